package config

import (
	"errors"
	"fmt"
	"path/filepath"

	common "github.com/binweave/binweave/internal/config"
)

// ParseFlow reads one flow that an admin has posted to the worker of a configuration file. The
// account is not the machine's, so the flow runs no program and reads only what is put there for it.
func ParseFlow(text []byte, file string) (flow Flow, err error) {
	l := loader{common.Loader{Posted: true}}
	if l.Dir, err = filepath.Abs(filepath.Join(filepath.Dir(file), "shared")); err != nil {
		return flow, err
	}
	root, f := common.ParseDocument(text)
	if f == nil && root.Shape == common.ListShape && len(root.Items) == 1 { // as copied from under flows
		root = root.Items[0]
	}
	if f == nil {
		f = root.Locate(common.Required(l.flow(&flow))(root))
	}
	if f != nil {
		return flow, fmt.Errorf("line %d: %s", f.Line, f)
	}
	runs := flow.Source.SQL.ODBC != ""
	for _, s := range flow.Sinks {
		runs = runs || s.Type == TypePlugin || s.SQL.ODBC != ""
	}
	if runs {
		return flow, errors.New("a plugin or an ODBC driver runs code on the worker's machine; add this flow to the configuration file instead")
	}
	return flow, nil
}

package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
)

// postedEnv begins the variables that a posted flow may name.
const postedEnv = "MORAY_"

// ParseFlow reads one flow that an admin has posted to the worker of a configuration file. The
// account is not the machine's, so the flow runs no program and reads only what is put there for it.
func ParseFlow(text []byte, file string) (flow Flow, err error) {
	l := loader{posted: true}
	if l.dir, err = filepath.Abs(filepath.Join(filepath.Dir(file), "shared")); err != nil {
		return flow, err
	}
	root, f := parseDocument(text)
	if f == nil && root.shape == listShape && len(root.items) == 1 { // as copied from under flows
		root = root.items[0]
	}
	if f == nil {
		f = l.flow(&flow)(root)
	}
	if f != nil {
		return flow, fmt.Errorf("line %d: %s", f.line, f)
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

// mayRead refuses a posted flow a file outside its folder.
func (l loader) mayRead(path string) error {
	if l.posted && !filepath.IsLocal(path) {
		return errors.New("a flow that is posted reads files only in the folder shared, beside the configuration file; put it there, and give its name")
	}
	return nil
}

func (l loader) passwordFromEnv(name string) (Secret, error) {
	if l.posted && !strings.HasPrefix(name, postedEnv) {
		return "", fmt.Errorf("a flow that is posted reads only variables whose names begin with %s; export one for the workers", postedEnv)
	}
	return passwordFromEnv(name)
}

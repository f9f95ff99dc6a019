// Package packaging has the starting configurations, beside the other files of a release.
package packaging

import (
	_ "embed"
	"regexp"
	"strconv"
)

// The configurations that `binweave init` fills in.
var (
	//go:embed binweave.yaml
	Server string
	//go:embed moray.yaml
	Moray string
)

var (
	passwordBlank = regexp.MustCompile(`CHANGE_ME`)
	dataDirLine   = regexp.MustCompile(`(?m)^data_dir: .*$`)
)

// Fill gives each user of a configuration a password, and sets its data directory unless that is empty.
func Fill(text, dataDir string, password func() string) string {
	text = passwordBlank.ReplaceAllStringFunc(text, func(string) string { return password() })
	if dataDir == "" {
		return text
	}
	return dataDirLine.ReplaceAllLiteralString(text, "data_dir: "+strconv.Quote(dataDir))
}

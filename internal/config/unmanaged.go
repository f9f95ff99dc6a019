package config

import (
	"fmt"
	"regexp"

	"github.com/binweave/binweave/internal/mysql/pattern"
)

// databasePattern has a dot only after a backslash, so that a table's name is not taken for a database's.
var databasePattern = regexp.MustCompile(`(?s)^([^\\.]|\\.)+$`)

func unmanagedDatabase(to *string) Decoder {
	return Required(Scalar(to, func(s string) (string, error) {
		if !databasePattern.MatchString(s) {
			return "", fmt.Errorf(`%s does not name databases; write one such as percona or "tmp_*", with a backslash before any dot in the name`, SafeQuote(s))
		}
		return s, nil
	}))
}

// IsUnmanaged reports a database that gets no owner by being written. Moray's own is
// always one, since each flow keeps its progress there on whichever node it writes. So is
// that of Percona's tools, which are run on each node.
func (c *Config) IsUnmanaged(db string, foldsCase bool) bool {
	patterns := pattern.Patterns{FoldsCase: foldsCase}
	for _, text := range c.Unmanaged {
		patterns.List = append(patterns.List, pattern.Pattern{DB: text})
	}
	return db == pattern.StateDB || db == "percona" || patterns.Match(db, "")
}

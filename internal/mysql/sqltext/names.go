package sqltext

import (
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// OwnDatabase is binweave's database on a node, which holds the sequence table.
const OwnDatabase = "binweave"

// FenceTriggerPrefix starts the name of every fence trigger.
const FenceTriggerPrefix = "binweave_fence_"

// Object names a table or a view. An empty Table means the database itself, or a
// routine, an event or a trigger known only by its name in that database.
type Object struct {
	DB    string `json:"db"`
	Table string `json:"table"`
}

// String returns "db" or "db.table", without quotes.
func (o Object) String() string {
	if o.Table == "" {
		return o.DB
	}
	return o.DB + "." + o.Table
}

// Lower returns the name in lower case.
func (o Object) Lower() Object { return Object{strings.ToLower(o.DB), strings.ToLower(o.Table)} }

// Fold spells the name as the binlog of a server does, which foldsCase if lower_case_table_names is set.
func (o Object) Fold(foldsCase bool) Object {
	if foldsCase {
		return o.Lower()
	}
	return o
}

// IsUserDatabase reports a database that is neither MySQL's nor binweave's.
func IsUserDatabase(db string) bool {
	return !slices.Contains([]string{"mysql", "sys", "information_schema", "performance_schema", OwnDatabase}, strings.ToLower(db))
}

// Quote returns text as a string literal.
func Quote(text string) string { return "'" + mysql.Escape(text) + "'" }

// QuoteName returns the parts as one qualified identifier.
func QuoteName(parts ...string) string {
	quoted := make([]string, len(parts))
	for i, part := range parts {
		quoted[i] = "`" + strings.ReplaceAll(part, "`", "``") + "`"
	}
	return strings.Join(quoted, ".")
}

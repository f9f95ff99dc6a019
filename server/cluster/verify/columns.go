package verify

import (
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/mysql/table"
)

// memberText is the type of a second reading of an ENUM or a SET, by its text.
const memberText = "member text"

// withMemberTexts adds that reading for each column whose definition has a ?, which may stand for any emoji.
func withMemberTexts(t *table.Table) *table.Table {
	extended := *t
	extended.Columns = slices.Clone(t.Columns)
	for _, c := range t.Columns {
		if table.MayBeInexact(c.Members) {
			extended.Columns = append(extended.Columns, table.Column{Name: c.Name, Type: memberText})
		}
	}
	return &extended
}

// compared is the expression whose value must be the same on both sides. Large values, which are never part of a key, are hashed.
func compared(c table.Column) string {
	name := sqltext.QuoteName(c.Name)
	switch {
	case c.Type == "json": // a date prints like a string, but JSON_SEARCH finds only strings
		return fmt.Sprintf("CONCAT_WS(' ', SHA2(%s, 256), JSON_LENGTH(JSON_SEARCH(%[1]s, 'all', '%%')))", name)
	case strings.HasSuffix(c.Type, "blob") || strings.HasSuffix(c.Type, "text"):
		return "SHA2(" + name + ", 256)"
	}
	return c.Select()
}

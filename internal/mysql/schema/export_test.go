package schema

import (
	"slices"

	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// Cascades reports whether a table's stored definition has a foreign key that changes its rows.
func (c *Catalog) Cascades(o sqltext.Object) bool {
	return slices.ContainsFunc(c.now.table(o.Fold(c.opts.FoldsCase)).Foreign, func(f foreignKey) bool { return f.Cascades })
}

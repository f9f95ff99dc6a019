package merge

import (
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/seqevent"
)

// gh-ost and pt-online-schema-change make tables beside the one that they alter, and name them after it.
// Those belong to whoever holds that table, also if another node holds the database. fence.Rule says the same.

// writerOf returns the chain that says who may write a table of a database, or nil.
func writerOf(database map[string]*Owner, table []byte) *Owner {
	own := database[string(table)]
	if len(table) > 0 && table[0] == '_' && (own == nil || own.Joined) {
		own = database[sqltext.MigratedTable(string(table))]
	}
	return decide(database, own)
}

// isMigration reports a RENAME of a table to the name of one of its own copies.
func isMigration(move [2]seqevent.Unit) bool {
	from, to := move[0], move[1]
	return from.DB == to.DB && sqltext.MigratedTable(to.Table) == from.Table
}

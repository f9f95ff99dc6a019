// Package wire writes transactions as bytes and reads them back, for a link to
// another Moray and for files that last no longer than the process.
//
// Each transaction leans on those before it in the same stream. Numbers are
// varints, and bytes follow their length:
//
//	transaction  flags, [series], number less the last, [server], time less the last,
//	             size, [sweep], [statement], count, change…, count, command…
//	change       op and flags, table, [the table's definition], [needs], [before], [after]
//	value        0 absent, 1 null, 2 as before, or 3 × (length + 1) + kind, then its bytes
//	command      database, count, bytes…
//
// A table is its place among those defined so far, counted from 1, or 0 to define the first anew.
package wire

import "github.com/binweave/binweave/internal/mysql/binlog"

// Flags of a transaction.
const (
	more = 1 << iota
	copied
	newSeries
	newServer
	hasSweep
	hasStatement
	timeless
)

// Flags of a change, above its op.
const (
	unchecked = 4 << iota
	partial
	blind
	needs
	cascadesLogged
)

const (
	asBefore = 2
	// maxTables bounds the dictionary, to which each version of each table adds.
	maxTables = 1 << 14
)

// recent is what the last transaction had.
type recent struct {
	id     binlog.GTID
	server binlog.UUID
	micros int64
}

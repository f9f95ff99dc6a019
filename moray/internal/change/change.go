// Package change is what travels in a flow: transactions of row changes, with
// the version of each table, and what a source and a sink must do with them.
//
// A transaction belongs to the stage that holds it.
package change

import (
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/schema"
)

// Op is what a change does.
type Op uint8

// The operations.
const (
	Insert Op = iota + 1
	Update
	Delete
)

func (op Op) String() string { return [...]string{"", "insert", "update", "delete"}[op] }

// Change is one row's. An insert has no Before, and a delete no After.
type Change struct {
	Op Op
	// Unchecked is set if foreign keys must neither refuse the change nor cascade from it.
	Unchecked bool
	// CascadesLogged is set, with Unchecked, if the source's foreign keys did act and their changes are in the log too.
	CascadesLogged bool
	// Partial is set for an insert or update whose images, taken together, lack some of the source's row.
	Partial bool
	// Blind is set if the source does not know what the target has. An insert
	// then replaces any row of its key, and a delete may find none.
	Blind         bool
	Table         *rowcodec.Table
	Before, After rowcodec.Row
	// Needs, if set, is the part of a snapshot that holds the row. The change
	// is only for the sinks that have that part.
	Needs *binlog.GTID
}

// Statement is DDL.
type Statement = schema.Statement

// Command is one that a Redis has run.
type Command struct {
	DB   int
	Args [][]byte
}

// Sweep marks the ends of a full copy of a Redis.
type Sweep uint8

// At SweepEnd a sink removes the keys that it was not given since SweepBegin.
const (
	SweepBegin Sweep = iota + 1
	SweepEnd
	// SweepOwnBegin is SweepBegin for a copy whose end removes only keys that the flow has written.
	// It and that end each have one command, which holds a redislink.Copy.
	SweepOwnBegin
)

// Origin is where a transaction was before a Moray wrote it to the source.
type Origin struct {
	Server binlog.UUID `json:"server"`
	GTID   binlog.GTID `json:"gtid,omitzero"`
}

// MadeOn reports whether it is of a MySQL server's own making, or was read there.
func (o Origin) MadeOn(server binlog.UUID) bool { return o.Server == server || o.GTID.UUID == server }

// Txn is a transaction or, if it is large, a part of one. It has changes, a
// statement, commands, a sweep, or nothing for the sink.
type Txn struct {
	// ID is its GTID, or one that the source has made up and will make up again.
	// It is zero if the Txn only carries a Position.
	ID binlog.GTID
	// Server is the one from which it was read.
	Server    binlog.UUID
	Time      time.Time
	Changes   []Change
	Statement *Statement
	Commands  []Command
	Sweep     Sweep
	// More is set on all parts but the last.
	More bool
	// Copy marks inserts of a snapshot, which need no order among each other.
	Copy bool
	// Size is about the bytes that it holds in memory.
	Size int
	// Position, which only some have, is where the source goes on after it.
	Position []byte
}

// Origin is what a sink marks the transaction with.
func (t *Txn) Origin() Origin { return Origin{t.Server, t.ID} }

// Empty reports whether there is nothing for a sink.
func (t *Txn) Empty() bool {
	return len(t.Changes) == 0 && t.Statement == nil && len(t.Commands) == 0 && t.Sweep == 0
}

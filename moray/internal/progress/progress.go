// Package progress is the table in which a MySQL target keeps what each flow
// has applied. Since a row of it opens each of Moray's transactions, a flow
// that reads the target's binlog learns from it where the transaction began.
package progress

import (
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
)

// Create makes the table. Each of a flow's sessions has a slot, and what is applied is the union of their sets.
const Create = "CREATE TABLE IF NOT EXISTS " + Name + ` (
  flow    VARBINARY(160) NOT NULL,
  slot    SMALLINT UNSIGNED NOT NULL,
  token   VARBINARY(64) NOT NULL,
  applied LONGBLOB NOT NULL,
  mark    LONGBLOB NOT NULL,
  PRIMARY KEY (flow, slot)
) ENGINE=InnoDB`

// Name is the table's.
const Name = pattern.StateDB + ".progress"

// Table is the same table, for reading its row images.
var Table = &rowcodec.Table{DB: pattern.StateDB, Name: "progress", Columns: []rowcodec.Column{
	{Type: rowcodec.VarChar, Size: 160}, {Type: rowcodec.SmallInt}, {Type: rowcodec.VarChar, Size: 64}, {Type: rowcodec.Blob, Size: 4}, {Type: rowcodec.Blob, Size: 4},
}}

// MarkColumn indexes the column that holds a Mark.
const MarkColumn = 4

// version is that of the whole row.
const version = 1

// Mark describes the transaction that wrote a row or, in slot 0, the one that follows.
type Mark struct {
	Origin change.Origin `json:"origin,omitzero"`
	// Bounds has the lowest and the highest GTID of each series, if the commit holds several transactions.
	Bounds []binlog.GTID `json:"bounds,omitempty"`
	// Thread is the thread id under which the flow does what cannot share a
	// transaction with the row: DDL, and writes to tables without transactions.
	Thread uint32 `json:"thread,omitempty"`
	// Series gives the flow's DDL its GTIDs on the target.
	Series binlog.UUID `json:"series,omitzero"`
	// Pending is set from just before such work until it is known to be done.
	Pending *Pending `json:"pending,omitempty"`
}

// MarkOf returns the mark of a commit that holds one or more transactions.
func MarkOf(origins []change.Origin) Mark {
	m := Mark{Origin: origins[0]}
	if len(origins) == 1 {
		return m
	}
	for _, o := range origins {
		if i := slices.IndexFunc(m.Bounds, func(g binlog.GTID) bool { return g.Series == o.GTID.Series }); i < 0 {
			m.Bounds = append(m.Bounds, o.GTID, o.GTID)
		} else {
			low, high := &m.Bounds[i].Number, &m.Bounds[i+1].Number
			*low, *high = min(*low, o.GTID.Number), max(*high, o.GTID.Number)
		}
	}
	return m
}

// IsEcho reports whether a commit has come from a flow's target, and halts if only a part of it has.
func (m Mark) IsEcho(began func(change.Origin) (bool, error)) (bool, error) {
	echo, err := began(m.Origin)
	for i := 0; i < len(m.Bounds) && err == nil; i++ {
		var also bool
		if also, err = began(change.Origin{Server: m.Origin.Server, GTID: m.Bounds[i]}); err == nil && also != echo {
			has, lacks := m.Origin.GTID, m.Bounds[i]
			if also {
				has, lacks = lacks, has
			}
			return false, change.Haltf(binlog.GTID{}, "", "a Moray has brought several transactions in this one, of which the target has %s and lacks %s, as after a failover; "+
				"apply by hand what it lacks, and `binweave moray skip` it; if none of that Moray's writes are to go on, set echo: all", has, lacks)
		}
	}
	return echo, err
}

// Pending is how to tell, after a crash, whether work was done. With neither
// GTID nor Before, there is no telling.
type Pending struct {
	// GTID is the statement's on the target.
	GTID binlog.GTID `json:"gtid,omitzero"`
	// Before is a digest of what the statement changes, for a target without GTIDs.
	Before string `json:"before,omitempty"`
}

// Encode returns the column's value.
func (m Mark) Encode() []byte { return statefile.Encode(version, m) }

// Decode is the inverse of Encode.
func Decode(data []byte) (m Mark, err error) {
	err = statefile.Decode(data, version, &m)
	return m, err
}

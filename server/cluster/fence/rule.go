package fence

import (
	"maps"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/merge"
)

// Rule says what a node may write in one database.
type Rule struct {
	DB string
	// HasViews is set if a view in the database depends on something that the node may write.
	// MySQL updates such a view with each ALTER of what lies beneath it, which READ ONLY would refuse.
	HasViews bool
	// closed covers the database itself and every table that is not in tables.
	closed bool
	tables map[string]bool
}

// RuleFor returns what the owners leave to a channel's node. A later entry overrides an earlier one.
func RuleFor(channel, db string, owners []merge.Owner) Rule {
	r := Rule{DB: db, tables: map[string]bool{}}
	for _, o := range owners {
		closed := o.Released || o.Channel != channel
		switch {
		case o.DB != db || o.Unproven:
		case o.Table == "":
			r.closed = closed
		default:
			r.tables[o.Table] = closed
		}
	}
	return r
}

// entry finds a table's own owner. As in the merger, the tables of an online schema change go with the one that is altered.
func (r Rule) entry(table string) (closed, found bool) {
	if closed, found = r.tables[table]; found || len(r.tables) == 0 {
		return closed, found
	}
	closed, found = r.tables[sqltext.MigratedTable(table)]
	return closed, found
}

// Forbids reports whether the node may not write a table or, for "", the database itself.
func (r Rule) Forbids(table string) bool {
	if closed, ok := r.entry(table); ok {
		return closed
	}
	return r.closed
}

// movesWithDatabase reports a table that has no owner of its own.
func (r Rule) movesWithDatabase(table string) bool {
	_, own := r.entry(table)
	return !own
}

func (r Rule) all(closed bool) bool {
	return r.closed == closed && !slices.Contains(slices.Collect(maps.Values(r.tables)), !closed)
}

// ForbidsAll reports a node that owns nothing in the database.
func (r Rule) ForbidsAll() bool { return r.all(true) }

// ForbidsNothing reports a node that needs no fence.
func (r Rule) ForbidsNothing() bool { return r.all(false) }

// WantsReadOnly reports whether the fence on a server of some version is READ ONLY, and not triggers.
func (r Rule) WantsReadOnly(version int) bool {
	return r.ForbidsAll() && !r.HasViews && version >= firstReadOnlyVersion
}

// What changes of fences take, as measured on a small server.
const (
	// StatementTime is that of one DDL statement or commit.
	StatementTime = 4 * time.Millisecond
	// ALTER SCHEMA locks and reads every table, and a closed switch is followed by a list of them.
	readOnlyTimePerTable = 150 * time.Microsecond
	listTimePerTable     = 20 * time.Microsecond
)

// Estimate returns how long a server with these tables needs to go from one rule to another, once it is prepared.
func Estimate(version int, tables []string, now, after Rule) time.Duration {
	var took time.Duration
	if was, will := now.WantsReadOnly(version), after.WantsReadOnly(version); was && will {
		return 0
	} else if was || will {
		return StatementTime + time.Duration(len(tables))*readOnlyTimePerTable
	}
	for _, table := range tables {
		switch {
		case now.Forbids(table) == after.Forbids(table):
		case len(tables) > fewTables && after.movesWithDatabase(table):
			took += listTimePerTable
		default:
			took += time.Duration(len(events)) * StatementTime
		}
	}
	return took
}

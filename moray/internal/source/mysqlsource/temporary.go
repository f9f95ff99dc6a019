package mysqlsource

import (
	"context"
	"slices"
	"strconv"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
)

// A session whose binlog_format is not ROW logs the DDL of its temporary tables, and only CREATE and DROP
// say TEMPORARY. A TRUNCATE or ALTER of one reads like that of the real table whose name it hides. So the
// position lists the temporary tables that are open. The event's flag for "used a temporary table" is not
// enough by itself: it stays set for the rest of a stored procedure.
//
// The list lacks what a session made before the stream began. A flagged statement on a table that is not
// listed is therefore carried only if the event shows that the table is real, or if the session is newer
// than the stream. Otherwise the flow halts, and the operator says which it was.

// subject is the kind of table that a statement concerns.
type subject int

const (
	onReal subject = iota
	onTemporary
	onEither
)

// temporaryTable is one that a session on the source has made and not dropped.
type temporaryTable struct {
	Server uint32 `json:"server"`
	Thread uint32 `json:"thread"`
	DB     string `json:"db"`
	Table  string `json:"table"`
}

// maxTemporary bounds the list. A server that crashes logs no DROP, so the oldest entries are the stale ones.
const maxTemporary = 2000

// followTemporary keeps the list of temporary tables, and says which kind a statement concerns.
func (s *stream) followTemporary(ctx context.Context, e binlog.Event, st *change.Statement) (subject, error) {
	if e.Flags()&binlog.FlagThreadSpecific == 0 || len(st.Objects) == 0 {
		return onReal, nil
	}
	of := func(o sqltext.Object) temporaryTable {
		o = s.fold(o)
		return temporaryTable{e.ServerID(), e.ThreadID(), o.DB, o.Table}
	}
	isOpen := func(o sqltext.Object) bool { return slices.Contains(s.at.Temporary, of(o)) }
	forget := func(o sqltext.Object) {
		s.at.Temporary = slices.DeleteFunc(s.at.Temporary, func(t temporaryTable) bool { return t == of(o) })
	}
	action := schema.Describe(st)
	creates := action.Verb == "CREATE" && action.Noun == "TABLE"
	switch {
	case action.Temporary:
		for _, o := range st.Objects {
			forget(o)
			if action.Verb == "CREATE" {
				s.at.Temporary = append(s.at.Temporary[max(len(s.at.Temporary)+1-maxTemporary, 0):], of(o))
			}
		}
		return onReal, nil // nothing carries these, but a CREATE … SELECT may have written other tables
	case creates && isOpen(action.Model):
		if name := st.Objects[0]; !s.txn.unwanted && s.selection.Has(name.DB, name.Table) {
			return onTemporary, change.Haltf(binlog.GTID{}, name.String(), "it is made like the temporary table %s, which the target does not have; "+
				"create it there by hand, put its CREATE TABLE in the source's schema file, and `binweave moray skip` the statement", action.Model)
		}
		return onTemporary, nil
	case creates && action.Model.Table == "", action.Noun != "TABLE" && action.Noun != "INDEX",
		action.Verb == "RENAME", action.Verb == "DROP" && action.Noun == "TABLE":
		return onReal, nil // RENAME TABLE takes no temporary table, and the server splits a DROP TABLE
	case creates:
	case len(action.Moves) > 0 && isOpen(action.Moves[0][0]):
		forget(action.Moves[0][0])
		s.at.Temporary = append(s.at.Temporary, of(action.Moves[0][1]))
		return onTemporary, nil
	case !slices.ContainsFunc(st.Objects, func(o sqltext.Object) bool { return !isOpen(o) }):
		return onTemporary, nil
	case showsRealTable(action, st.Session):
		return onReal, nil
	}
	// LIKE destroys nothing, and its result is checked against the rows. So it is only
	// doubted where sessions can be told apart, or it would always halt through binweave.
	if creates && e.ServerID() != s.at.Newer.Server {
		return onReal, nil
	}
	if newer, err := s.isNewerSession(ctx, e); err != nil || newer {
		return onReal, err
	}
	return onEither, nil
}

// showsRealTable reports a statement that MySQL would not log in this way for a temporary table, or that changes nothing.
func showsRealTable(action schema.Action, logged binlog.Session) bool {
	switch action.Verb {
	case "TRUNCATE":
		// Only in statement format does it list its database, and only then is that of a temporary table logged.
		// But MySQL 5.7, whose events have no UTF8MB4, lists none for a temporary table outside InnoDB.
		return !logged.ListsDatabases && logged.UTF8MB4 != 0
	case "ANALYZE", "OPTIMIZE", "REPAIR":
		return true
	}
	// A temporary table has no partitions, and no atomic ALTER.
	return action.Partitions || logged.HasXID
}

func haltAtEither(e binlog.Event, st *change.Statement) error {
	action := schema.Describe(st)
	name, alsoDo := st.Objects[0], ""
	if action.Verb != "TRUNCATE" {
		alsoDo = "put the table's present CREATE TABLE in the source's schema file, unless binlog_row_metadata is FULL, and "
	}
	if action.Model.Table != "" {
		name = action.Model
	}
	return change.Haltf(binlog.GTID{}, st.Objects[0].String(), "in this %s, %s may be a temporary table that session %d made before the flow began, "+
		"and the log does not tell; if it was the real table, run the statement on the target by hand; either way, %s`binweave moray skip` the statement",
		action.Verb, name, e.ThreadID(), alsoDo)
}

// sessionWatermark is the id of a session that began at a known time. A server numbers its sessions
// upwards until it restarts. The zero value is that of binweave, which does not know its nodes' sessions.
type sessionWatermark struct {
	Server uint32 `json:"server"`
	Thread uint32 `json:"thread"`
	// Time is by the server's clock, in seconds since 1970.
	Time int64 `json:"time"`
}

// readWatermark opens a session on the source. It also returns when that server was started.
func (s *Source) readWatermark(ctx context.Context) (now sessionWatermark, started int64, err error) {
	if s.isBinweave {
		return now, 0, nil
	}
	session, err := connect(ctx, s.opts.Flow.Source.MySQL)
	if err != nil {
		return now, 0, err
	}
	defer session.Close()
	status, err := session.GlobalStatus("Uptime")
	if err != nil {
		return now, 0, err
	}
	row, err := session.Row("SELECT @@server_id AS server, CONNECTION_ID() AS thread, UNIX_TIMESTAMP() AS time")
	number := func(text string) int64 {
		n, _ := strconv.ParseInt(text, 10, 64)
		return n
	}
	now = sessionWatermark{uint32(number(row["server"])), uint32(number(row["thread"])), number(row["time"])}
	return now, now.Time - number(status["uptime"]), err
}

// isNewerSession reports whether the session of a statement is known to have begun after the stream did.
func (s *stream) isNewerSession(ctx context.Context, e binlog.Event) (bool, error) {
	mark, cursor, when := s.at.Newer, s.at.Cursor, s.txn.part.Time.Unix()
	switch {
	case s.at.Start == (config.Start{}) && cursor.Assigned == 0 && cursor.Origin.Given.IsEmpty():
		return true, nil // the stream began with the source's first transaction
	case when < mark.Time:
		return false, nil
	case e.ServerID() == mark.Server && e.ThreadID() > mark.Thread:
		return true, nil
	}
	// A server that was started since has only newer sessions.
	now, started, err := s.readWatermark(ctx)
	return e.ServerID() == now.Server && mark.Time < started && started <= when, err
}

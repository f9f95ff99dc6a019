package mysqlsink

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/progress"
)

// DDL commits by itself, so slot 0 says beforehand how to tell whether it ran:
// by the GTID that it is given, or else by a digest of what it changes.

// Answers that say that an object is there already, or that another flow has made the same change.
var (
	answersExists = []uint16{mysql.ER_DB_CREATE_EXISTS, mysql.ER_TABLE_EXISTS_ERROR, mysql.ER_SP_ALREADY_EXISTS, mysql.ER_TRG_ALREADY_EXISTS, mysql.ER_EVENT_ALREADY_EXISTS}
	answersDone   = []uint16{
		mysql.ER_DUP_FIELDNAME, mysql.ER_DUP_KEYNAME, mysql.ER_CANT_DROP_FIELD_OR_KEY, mysql.ER_MULTIPLE_PRI_KEY, mysql.ER_FK_DUP_NAME,
		mysql.ER_KEY_DOES_NOT_EXITS, mysql.ER_SAME_NAME_PARTITION, mysql.ER_BAD_TABLE_ERROR,
		mysql.ER_SP_DOES_NOT_EXIST, mysql.ER_TRG_DOES_NOT_EXIST, mysql.ER_EVENT_DOES_NOT_EXIST, 3821, 3822, // the last two are for CHECK
	}
)

// applyDDL runs a transaction's statement, after all before it and before all after it.
func (s *Sink) applyDDL(j *job) error {
	t, st := j.txn, j.txn.Statement
	action, table := schema.Describe(st), ""
	if len(st.Objects) > 0 {
		table = st.Objects[0].String()
	}
	if s.opts.Shared && (action.Empties || action.Exchanges || action.Moves != nil) {
		return change.Haltf(t.ID, table, "this %s would take other flows' rows with it; do by hand what should be done, and `binweave moray skip` it", action.Verb)
	}
	applied, err := s.drain()
	if err == nil {
		err = s.onControl(func(control *session) error { return ddlRunner{s, control}.apply(t, action, table, applied) })
	}
	if err != nil {
		return asHalt(withGTID(err, t.ID), t.ID, table, "fix that on the target, or `binweave moray skip` the statement: "+excerpt(st.SQL))
	}
	s.catalog.invalidate(st.SQL)
	s.scheduler.recordApplied(j, applied)
	return nil
}

// ddlRunner runs DDL on the control session.
type ddlRunner struct {
	*Sink
	control *session
}

// apply adds the statement's GTID to applied.
func (s ddlRunner) apply(t *change.Txn, action schema.Action, table string, applied *binlog.GTIDSet) error {
	if t.Statement.Partly {
		if err := s.checkDropDatabase(t); err != nil {
			return err
		}
	}
	if err := s.names.follow(s.control, t.Statement, action); err != nil {
		return err
	}
	if err := s.applyOnce(t, action, table, applied); err != nil {
		return err
	}
	applied.Add(t.ID)
	return s.claim.writeControlSlot(s.control, t, applied, nil)
}

// checkDropDatabase halts before a DROP DATABASE that would take tables which are not the flow's.
func (s ddlRunner) checkDropDatabase(t *change.Txn) error {
	db := s.catalog.fold(t.Statement.Objects[0].DB, "").DB
	tables, err := s.control.Column("SELECT table_name FROM information_schema.tables WHERE table_schema = " + sqltext.Quote(db))
	carried := map[sqltext.Object]bool{}
	for _, name := range t.Statement.Tables {
		carried[s.catalog.fold(db, name)] = true
	}
	for _, name := range tables {
		if table := s.catalog.fold(db, name); !carried[table] {
			return change.Haltf(t.ID, table.String(), "this DROP DATABASE would take a table that the flow has not brought; "+
				"drop by hand what should go, and `binweave moray skip` it")
		}
	}
	return err
}

func excerpt(sql string) string {
	return fmt.Sprintf("%.200s", strings.Join(strings.Fields(sql), " "))
}

func (s ddlRunner) applyOnce(t *change.Txn, action schema.Action, table string, applied *binlog.GTIDSet) error {
	pending, err := s.pendingMark(t.Statement)
	if err != nil {
		return err
	}
	if was := s.claim.interrupted(t); was != nil {
		now, err := s.digest(t.Statement)
		if err != nil || was.Before != now {
			return err
		} else if action.Moves != nil || action.Exchanges {
			return change.Haltf(t.ID, table, "it was broken off, and a target without GTIDs cannot tell whether it swapped tables that are alike; "+
				"if it did, `binweave moray skip` it, and otherwise `binweave moray resume --retry`: %s", excerpt(t.Statement.SQL))
		}
	}
	zone, err := timeZoneOf(s.control, t.Statement, action)
	if err != nil {
		return err
	}
	if err := s.claim.writeControlSlot(s.control, t, applied, pending); err != nil {
		return err
	}
	err = s.runStatement(t.Statement, action, zone, pending.GTID)
	if action.Verb == "CREATE" && conn.Failed(err, answersExists...) || s.opts.Shared && conn.Failed(err, answersDone...) {
		return s.log(change.Conflict{GTID: t.ID.String(), Table: table, Op: "ddl", Cause: conn.ServerError(err).Error(), Outcome: outcomeIgnored, SQL: excerpt(t.Statement.SQL)})
	} else if refused(err) { // what is changed by hand from now on must not be taken for the statement's work
		if failed := s.claim.writeControlSlot(s.control, t, applied, nil); failed != nil {
			return failed
		}
	}
	return err
}

// pendingMark returns how it will show that a statement has run.
func (s ddlRunner) pendingMark(st *change.Statement) (*progress.Pending, error) {
	if !s.target.gtids {
		before, err := s.digest(st)
		return &progress.Pending{Before: before}, err
	}
	executed, err := s.control.Executed()
	if err != nil {
		return nil, err
	}
	next := binlog.GTID{Series: binlog.Series{UUID: s.claim.mark.Series}}
	next.Number = executed.Filter(func(x binlog.Series) bool { return x == next.Series }).Count() + 1
	for executed.Contains(next) { // the server would skip the statement
		next.Number++
	}
	return &progress.Pending{GTID: next}, nil
}

// digest sums up the definitions of a statement's tables, or else the names in its databases.
func (s ddlRunner) digest(st *change.Statement) (string, error) {
	sum := sha256.New()
	for _, o := range st.Objects {
		in := " WHERE %s_schema = " + sqltext.Quote(o.DB) + ")"
		names, err := s.control.Rows(fmt.Sprintf("SELECT (SELECT COUNT(*) FROM information_schema.schemata WHERE schema_name = %s) AS a, ", sqltext.Quote(o.DB)) +
			"(SELECT COUNT(*) FROM information_schema.routines" + strings.Replace(in, "%s", "routine", 1) + " AS b, " +
			"(SELECT COUNT(*) FROM information_schema.triggers" + strings.Replace(in, "%s", "trigger", 1) + " AS c, " +
			"(SELECT GROUP_CONCAT(event_name ORDER BY 1) FROM information_schema.events" + strings.Replace(in, "%s", "event", 1) + " AS d")
		create := ""
		if err == nil && o.Table != "" {
			create, err = showCreate(s.control, sqltext.QuoteName(o.DB, o.Table))
		}
		if err != nil && !conn.Gone(err) {
			return "", err
		}
		fmt.Fprintln(sum, names, create)
	}
	return fmt.Sprintf("%x", sum.Sum(nil)), nil
}

// runStatement runs DDL as its own session did, and under a GTID if one is given.
func (s ddlRunner) runStatement(st *change.Statement, action schema.Action, zone string, gtid binlog.GTID) error {
	c := s.control
	writesThere := slices.ContainsFunc(st.Objects, func(o sqltext.Object) bool { return o.DB == st.DB })
	// The default database need not be carried, unless the statement writes there.
	err := c.Exec("USE " + sqltext.QuoteName(cmp.Or(st.DB, pattern.StateDB)))
	if conn.Failed(err, mysql.ER_BAD_DB_ERROR, mysql.ER_DBACCESS_DENIED_ERROR) && (action.Noun == "DATABASE" || !writesThere) {
		err = c.Exec("USE " + pattern.StateDB)
	}
	if err == nil {
		err = c.Exec(sessionOf(st, zone, c.Version))
	}
	if err == nil && gtid.Number != 0 {
		err = c.Exec("SET gtid_next = '" + gtid.String() + "'")
	}
	if err == nil {
		err = c.Exec(cmp.Or(st.Raw, st.SQL))
	}
	if failed := c.Exec(append([]string{"ROLLBACK", "SET gtid_next = 'AUTOMATIC'"}, settings...)...); failed != nil {
		return fmt.Errorf("after DDL: %s", failed.Error()) // no verdict on the statement
	}
	return err
}

// createLike makes a table that a script has named. Doing so twice does no harm.
func (s *Sink) createLike(t *change.Txn, table *rowcodec.Table) error {
	if s.exclusive.worker == nil || !s.exclusive.marked {
		applied, err := s.drain()
		if err != nil {
			return err
		}
		announce := func(control *session) error {
			return s.claim.writeControlSlot(control, t, applied, s.claim.interrupted(t))
		}
		if err := s.onControl(announce); err != nil {
			return err
		}
	}
	like := "CREATE TABLE IF NOT EXISTS " + sqltext.QuoteName(table.DB, table.Name) + " LIKE " + sqltext.QuoteName(table.Like.DB, table.Like.Table)
	return s.onControl(func(control *session) error {
		err := control.Exec("SET "+acceptsAnyTable, like)
		if conn.Failed(err, mysql.ER_BAD_DB_ERROR) && table.DB != table.Like.DB {
			err = control.Exec("CREATE DATABASE IF NOT EXISTS "+sqltext.QuoteName(table.DB), like)
		}
		return err
	})
}

package schema_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// history is a catalog and its entries, as JSON.
type history struct {
	*schema.Catalog
	entries [][]byte
}

func (h *history) Version() int { return len(h.entries) }

func open(t testing.TB, entries [][]byte) *history {
	t.Helper()
	h := &history{entries: slices.Clone(entries)}
	h.Catalog = schema.New(schema.Options{Save: func(_ context.Context, e schema.Entry) error {
		data, err := json.Marshal(e)
		h.entries = append(h.entries, data)
		return err
	}})
	for _, data := range entries {
		var e schema.Entry
		if err := json.Unmarshal(data, &e); err != nil {
			t.Fatal(err)
		}
		h.Restore(e)
	}
	return h
}

// site is a session on a real server, and a history that follows the server's binlog.
type site struct {
	*testing.T
	server *mysqltest.Server
	// conn is under test, and observer asks the questions.
	conn, observer *client.Conn
	log            *binlog.Scanner
	history        *history
	// logged has the DDL so far, and checked what the history has answered.
	logged  []*schema.Statement
	checked []answer
}

type answer struct {
	version  int
	tableMap binlog.Event
	table    *rowcodec.Table
}

func newSite(t *testing.T, server *mysqltest.Server) *site {
	server.MustExec(t, "SET sql_log_bin = 0", "CREATE DATABASE IF NOT EXISTS binweave", "CREATE TABLE IF NOT EXISTS binweave.probe (n INT)")
	s := &site{T: t, server: server}
	s.history = open(t, nil)
	name, offset, err := server.Position()
	s.must(err)
	file, err := os.Open(filepath.Join(server.DataDir, name))
	s.must(err)
	_, err = file.Seek(offset, io.SeekStart)
	s.must(err)
	s.log = binlog.NewScanner(file, 1<<16)
	s.conn, err = server.Connect()
	s.must(err)
	s.observer, err = server.Connect()
	s.must(err)
	t.Cleanup(func() {
		s.observer.Close()
		s.conn.Close()
		file.Close()
	})
	return s
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// exec runs statements and returns the table maps that they logged.
func (s *site) exec(statements ...string) map[sqltext.Object]binlog.Event {
	s.Helper()
	for _, sql := range statements {
		if _, err := s.conn.Execute(sql); err != nil {
			s.Fatalf("%v: %s", err, sql)
		}
	}
	tableMaps := map[sqltext.Object]binlog.Event{}
	for {
		e, err := s.log.Next()
		if errors.Is(err, io.EOF) {
			return tableMaps
		}
		s.must(err)
		if e.Type() == binlog.TypeTableMap {
			names, err := binlog.ParseTableMap(e)
			s.must(err)
			tableMaps[sqltext.Object{DB: string(names.DB), Table: string(names.Table)}] = slices.Clone(e)
		} else if q, err := binlog.ParseQuery(e); err == nil && string(q.SQL) != "BEGIN" {
			text := rowcodec.ToUTF8(q.SQL, q.ClientCollation())
			st := &schema.Statement{SQL: string(text), Raw: string(q.SQL), DB: string(q.DB), Session: q.Session(e)}
			st.Objects = sqltext.Read(text, st.DB, q.SQLMode()).Objects
			s.must(s.history.Apply(s.Context(), st))
			s.logged = append(s.logged, st)
		}
	}
}

func (s *site) last() string { return s.logged[len(s.logged)-1].SQL }

func (s *site) query(format string, args ...any) (rows [][]string) {
	s.Helper()
	result, err := s.observer.Execute(fmt.Sprintf(format, args...))
	s.must(err)
	if result.Resultset == nil {
		return nil
	}
	for i, values := range result.Values {
		row := make([]string, len(values))
		for j := range values {
			row[j], _ = result.GetString(i, j)
			if values[j].Value() == nil {
				row[j] = "NULL"
			}
		}
		rows = append(rows, row)
	}
	return rows
}

// tableMaps changes none of the tables: a statement maps all that it might write.
func (s *site) tableMaps(tables ...sqltext.Object) map[sqltext.Object]binlog.Event {
	s.Helper()
	targets, join := "binweave.probe", "binweave.probe"
	for _, o := range tables {
		targets += ", " + sqltext.QuoteName(o.DB, o.Table)
		join += " LEFT JOIN " + sqltext.QuoteName(o.DB, o.Table) + " ON FALSE"
	}
	s.query("INSERT INTO binweave.probe VALUES (1)")
	s.query("DELETE %s FROM %s", targets, join)
	return s.exec()
}

// described returns a table as the server describes it now.
func (s *site) described(o sqltext.Object) *rowcodec.Table {
	t := &rowcodec.Table{DB: o.DB, Name: o.Table}
	for _, row := range s.query("SHOW FULL COLUMNS FROM %s", sqltext.QuoteName(o.DB, o.Table)) {
		charset, _, _ := strings.Cut(strings.Replace(row[2], "NULL", "", 1), "_")
		c, err := rowcodec.Declare(row[1], charset)
		s.must(err)
		c.Name, c.Nullable, c.Generated = row[0], row[3] == "YES", strings.Contains(row[6], " GENERATED")
		t.Columns = append(t.Columns, c)
	}
	// The server lists first the key that it takes for the primary one.
	parts := s.query("SHOW INDEX FROM %s", sqltext.QuoteName(o.DB, o.Table))
	for _, part := range parts {
		if part[2] != parts[0][2] {
			break
		} else if part[2] != "PRIMARY" && (part[1] != "0" || part[4] == "NULL" || part[7] != "NULL" || part[9] == "YES") {
			t.Key = nil
			break
		}
		t.Key = append(t.Key, t.Find(part[4]))
	}
	return t
}

// agree compares all but the columns behind functional indexes, which the server does not show.
func (s *site) agree(how string, got, want *rowcodec.Table) {
	s.Helper()
	shown := slices.DeleteFunc(slices.Clone(got.Columns), func(c rowcodec.Column) bool { return c.Generated && strings.HasPrefix(c.Name, "!hidden!") })
	if got.String() != want.String() || len(shown) != len(want.Columns) || !slices.Equal(got.Key, want.Key) {
		s.Fatalf("%s, after %s:\n got %+v\nwant %+v", how, s.last(), *got, *want)
	}
	for i, c := range want.Columns {
		c.Former = got.Columns[i].Former // the server does not know them
		if !reflect.DeepEqual(got.Columns[i], c) {
			s.Fatalf("%s, after %s: in %s\n got %+v\nwant %+v", how, s.last(), want, got.Columns[i], c)
		}
	}
}

func (s *site) lookUp(h *history, tableMap binlog.Event) *rowcodec.Table {
	s.Helper()
	t, err := h.Table(s.Context(), tableMap)
	if err != nil {
		s.Fatalf("after %s: %v", s.last(), err)
	}
	return t
}

// check compares all that a history knows of a database with what the server says.
func (s *site) check(h *history, db string) {
	s.Helper()
	var names []string
	var tables []sqltext.Object
	for _, row := range s.query("SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = %s", sqltext.Quote(db)) {
		o := sqltext.Object{DB: db, Table: row[0]}
		names = append(names, o.Table)
		if h.IsView(o) != (row[1] == "VIEW") {
			s.Fatalf("after %s: IsView is wrong for the %s %s", s.last(), row[1], o)
		} else if !h.IsView(o) {
			tables = append(tables, o)
		}
	}
	slices.Sort(names)
	if !slices.Equal(h.Tables(db), names) {
		s.Fatalf("after %s: the tables are %q, not %q", s.last(), names, h.Tables(db))
	}
	least, full := s.tableMaps(tables...), map[sqltext.Object]binlog.Event{}
	if !s.server.Is57() {
		s.exec("SET GLOBAL binlog_row_metadata = FULL")
		full = s.tableMaps(tables...)
		s.exec("SET GLOBAL binlog_row_metadata = MINIMAL")
	}
	cascading := slices.Concat(s.query("SELECT table_name FROM information_schema.referential_constraints WHERE constraint_schema = %s "+
		"AND CONCAT(update_rule, delete_rule) REGEXP 'CASCADE|SET'", sqltext.Quote(db))...)
	for _, o := range tables {
		want, got := s.described(o), s.lookUp(h, least[o])
		s.agree("by its DDL", got, want)
		s.checked = append(s.checked, answer{h.Version(), least[o], got})
		if h.Cascades(o) != slices.Contains(cascading, o.Table) {
			s.Fatalf("after %s: Cascades is wrong for %s", s.last(), o)
		} else if full[o] == nil {
			continue
		}
		s.agree("by its DDL and full metadata", s.lookUp(h, full[o]), want)
		for i := range want.Columns {
			want.Columns[i].Generated = false // which no table map tells
		}
		s.agree("by full metadata alone", s.lookUp(open(s, nil), full[o]), want)
	}
	for _, row := range s.query("SELECT trigger_name, event_object_table FROM information_schema.triggers WHERE trigger_schema = %s", sqltext.Quote(db)) {
		if table, _ := h.TriggerTable(db, row[0]); table != row[1] {
			s.Fatalf("after %s: trigger %s is on %q, not %q", s.last(), row[0], row[1], table)
		}
	}
}

// checkPast opens the history again at each version at which it was checked.
func (s *site) checkPast() {
	var h *history
	for _, a := range s.checked {
		if h == nil || h.Version() != a.version {
			h = open(s, s.history.entries[:a.version])
		}
		if got := s.lookUp(h, a.tableMap); !reflect.DeepEqual(got, a.table) {
			s.Fatalf("at version %d:\n got %+v\nwant %+v", a.version, *got, *a.table)
		}
	}
}

// replay runs a statement as a target would, and keeps it out of the log.
func (s *site) replay(st *schema.Statement) {
	s.Helper()
	from := st.Session
	statements := []string{fmt.Sprintf("SET sql_log_bin = 0, sql_mode = %d, foreign_key_checks = %t, explicit_defaults_for_timestamp = %t, collation_server = %d",
		from.SQLMode, !from.NoForeignKeyChecks, !from.ImplicitTimestamps, from.Server)}
	if action := schema.Describe(st); st.DB != "" && (action.Noun != "DATABASE" || action.Verb == "ALTER") {
		statements = append(statements, "USE "+sqltext.QuoteName(st.DB))
	}
	if err := s.server.Exec(append(statements, st.SQL)...); err != nil {
		s.Fatalf("%v\n%s", err, st.SQL)
	}
}

// contents describes a database's tables, views, foreign keys and triggers under other names.
func (s *site) contents(db string, rename func(sqltext.Object) sqltext.Object) map[string]string {
	all, in := map[string]string{}, sqltext.Quote(db)
	name := func(db, table string) string { return rename(sqltext.Object{DB: db, Table: table}).String() }
	for _, row := range s.query("SELECT table_name, column_name, column_type, collation_name FROM information_schema.columns "+
		"WHERE table_schema = %s ORDER BY ordinal_position", in) {
		all[name(db, row[0])] += fmt.Sprint(row[1:])
	}
	for _, row := range s.query("SELECT table_name, column_name, referenced_table_schema, referenced_table_name FROM information_schema.key_column_usage "+
		"WHERE table_schema = %s AND referenced_table_name IS NOT NULL", in) {
		all[name(db, row[0])+" "+row[1]+" refers to "+name(row[2], row[3])] = ""
	}
	for _, row := range s.query("SELECT trigger_name, event_object_table FROM information_schema.triggers WHERE trigger_schema = %s", in) {
		all["trigger "+row[0]] = name(db, row[1])
	}
	return all
}

func unchanged(o sqltext.Object) sqltext.Object { return o }

// renamed gives every database and table another name.
func renamed(o sqltext.Object) sqltext.Object {
	o.DB += " 2"
	if o.Table != "" {
		o.Table = "`" + o.Table
	}
	return o
}

// checkRenamed plays the DDL that it has not played yet under other names, and compares the outcome.
func (s *site) checkRenamed(played *int, databases ...string) {
	s.Helper()
	for _, st := range s.logged[*played:] {
		s.replay(schema.Rewrite(schema.ForTarget(st), renamed))
	}
	*played = len(s.logged)
	for _, db := range databases {
		if got, want := s.contents(db+" 2", unchanged), s.contents(db, renamed); !maps.Equal(got, want) {
			s.Fatalf("after %s:\n got %q\nwant %q", s.last(), got, want)
		}
	}
}

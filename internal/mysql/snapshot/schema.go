package snapshot

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// The kinds of object.
const (
	KindDatabase = "DATABASE"
	KindTable    = "TABLE"
	KindView     = "VIEW"
	KindTrigger  = "TRIGGER"
	KindEvent    = "EVENT"
)

// kinds is in the order of creation. Triggers follow the rows, which must not fire them.
var kinds = []string{KindDatabase, KindTable, "FUNCTION", "PROCEDURE", KindView, KindTrigger, KindEvent}

// object is anything that has a CREATE statement.
type object struct {
	kind, db, name string
	// table is the one with which it moves, if any.
	table  string
	create string
	// These are what the session that created it had set.
	collation, sqlMode, timeZone string
	engine                       string
	// n is a table's estimated rows, or a trigger's place in the order of firing.
	n, rowSize int64
	// broken marks a view that refers to something that is gone.
	broken bool
}

func (o *object) settings() string {
	if o.kind == KindDatabase || o.kind == KindTable {
		return ""
	}
	return fmt.Sprintf("collation_connection = %s, sql_mode = %s, time_zone = %s", sqltext.Quote(o.collation), sqltext.Quote(o.sqlMode), sqltext.Quote(o.timeZone))
}

// hasRows reports a table whose rows are its own.
func (o *object) hasRows() bool {
	return o.kind == KindTable && !slices.Contains([]string{"BLACKHOLE", "MRG_MYISAM", "FEDERATED"}, strings.ToUpper(o.engine))
}

// volatile reports a table that keeps no earlier state.
func (o *object) volatile() bool { return o.hasRows() && o.engine != "InnoDB" }

func (o *object) String() string {
	return strings.ToLower(o.kind) + " " + strings.TrimSuffix(o.db+"."+o.name, ".")
}

func (o *object) sqlName() string {
	if o.kind == KindDatabase {
		return sqltext.QuoteName(o.db)
	}
	return sqltext.QuoteName(o.db, o.name)
}

// schema is a node's objects, in an order in which they can be created, but for views on views.
type schema struct {
	objects []*object
	ids     map[string]string
	// settledAt is the server's counts of statements when the tables were last seen in place.
	settledAt atomic.Value
}

// listings has each query with its column for the database.
var listings = [][2]string{
	{"SELECT 'DATABASE' AS kind, schema_name AS db FROM information_schema.schemata", "schema_name"},
	{"SELECT IF(table_type = 'VIEW', 'VIEW', 'TABLE') AS kind, table_schema AS db, table_name AS name, table_name AS tbl, table_rows AS n, " +
		"engine AS engine, table_comment AS comment, avg_row_length AS size FROM information_schema.tables", "table_schema"},
	{"SELECT routine_type AS kind, routine_schema AS db, routine_name AS name FROM information_schema.routines", "routine_schema"},
	{"SELECT 'TRIGGER' AS kind, trigger_schema AS db, trigger_name AS name, event_object_table AS tbl, action_order AS n FROM information_schema.triggers", "trigger_schema"},
	{"SELECT 'EVENT' AS kind, event_schema AS db, event_name AS name FROM information_schema.events", "event_schema"},
}

// readSchema leaves out some databases.
func readSchema(s *conn.Session, without []string) (*schema, error) {
	var all []*object
	list := "'mysql', 'sys', 'information_schema', 'performance_schema'"
	for _, db := range without {
		list += ", " + sqltext.Quote(db)
	}
	for _, listing := range listings {
		rows, err := s.Rows(listing[0] + " WHERE CAST(" + listing[1] + " AS BINARY) NOT IN (" + list + ")")
		if err != nil {
			return nil, err
		}
		for _, r := range rows {
			o := &object{kind: r["kind"], db: r["db"], name: r["name"], table: r["tbl"], engine: r["engine"]}
			o.n, _ = strconv.ParseInt(r["n"], 10, 64) // NULL is as 0
			o.rowSize, _ = strconv.ParseInt(r["size"], 10, 64)
			o.broken = o.kind == KindView && strings.Contains(r["comment"], "references invalid")
			if sqltext.IsUserDatabase(o.db) && (o.kind != KindTrigger || !strings.HasPrefix(o.name, sqltext.FenceTriggerPrefix)) {
				all = append(all, o)
			}
		}
	}
	slices.SortFunc(all, func(a, b *object) int {
		if a.kind == KindTrigger && b.kind == KindTrigger && a.db == b.db { // they fire in the order of their creation
			return cmp.Or(cmp.Compare(a.n, b.n), cmp.Compare(a.name, b.name))
		}
		return cmp.Or(cmp.Compare(slices.Index(kinds, a.kind), slices.Index(kinds, b.kind)), cmp.Compare(a.db, b.db), cmp.Compare(a.name, b.name))
	})
	for _, o := range all {
		if err := o.read(s); err != nil {
			return nil, err
		}
	}
	ids, err := tableIDs(s)
	return &schema{objects: all, ids: ids}, err
}

// tableIDs maps InnoDB's names of tables and partitions to what is stored under them.
func tableIDs(s *conn.Session) (map[string]string, error) {
	ids, list := map[string]string{}, "innodb_tables"
	if s.Version < 80000 {
		list = "innodb_sys_tables"
	}
	return ids, s.Stream("SELECT name, table_id FROM information_schema."+list, func(c [][]byte) error {
		ids[string(c[0])] = string(c[1])
		return nil
	})
}

var movesTable = regexp.MustCompile(`(?i)\b(?:RENAME|EXCHANGE)\b`)

// mustStayInPlace looks for a table that has taken another's name. InnoDB refuses to read a table that is
// newer than the view, but reads an older one under any name. The check needs a list of all
// tables, so it is left out while no statement that moves one has run.
func (sch *schema) mustStayInPlace(s *conn.Session) error {
	rows, err := s.Rows("SHOW GLOBAL STATUS WHERE Variable_name IN ('Com_rename_table', 'Com_alter_table')")
	counts := fmt.Sprint(rows)
	if err != nil || len(rows) == 2 && sch.settledAt.Load() == counts {
		return err
	}
	threads, err := s.Rows("SHOW FULL PROCESSLIST") // a statement is counted when it begins
	if err != nil {
		return err
	}
	now, err := tableIDs(s)
	old := map[string]bool{}
	for _, id := range sch.ids {
		old[id] = true
	}
	for name, id := range now {
		if was := sch.ids[name]; was != "" && was != id && old[id] {
			return fmt.Errorf("table %s %w", name, ErrChanged)
		}
	}
	if err == nil && !slices.ContainsFunc(threads, func(r conn.Row) bool { return movesTable.MatchString(r["Info"]) }) {
		sch.settledAt.Store(counts)
	}
	return err
}

var (
	readOnlyNote  = regexp.MustCompile(` ?/\* READ ONLY = 1 \*/$`)
	eventStatus   = regexp.MustCompile(` ON COMPLETION (?:NOT )?PRESERVE (ENABLE|DISABLE(?: ON \w+)?) `)
	autoIncrement = regexp.MustCompile(`(?m)^(\) ENGINE=\w+) AUTO_INCREMENT=\d+`)
)

// read fills in the definition.
func (o *object) read(s *conn.Session) error {
	if o.broken {
		return nil
	}
	r, err := s.Row("SHOW CREATE " + o.kind + " " + o.sqlName())
	if err != nil {
		return err
	}
	o.create = cmp.Or(r["SQL Original Statement"], r["Create "+o.kind[:1]+strings.ToLower(o.kind[1:])])
	switch o.kind {
	case KindDatabase:
		o.create = readOnlyNote.ReplaceAllString(o.create, "")
	case KindTable:
	default:
		o.collation, o.sqlMode, o.timeZone = r["collation_connection"], r["sql_mode"], cmp.Or(r["time_zone"], "+00:00")
	}
	if o.create == "" {
		return fmt.Errorf("%s does not show the definition of %s; grant the channel's account SELECT on *.*", s, o)
	}
	return nil
}

// Disabled is the definition for a copy, in which an event does not run: its writes come through the log.
func (d *Definition) Disabled() string {
	if at := eventStatus.FindStringSubmatchIndex(d.SQL); at != nil && d.Kind == KindEvent {
		return d.SQL[:at[2]] + "DISABLE" + d.SQL[at[3]:]
	}
	return d.SQL
}

// shape is the definition without what changes as rows are written.
func (o *object) shape() string { return withoutCounter(o.create) }

func withoutCounter(create string) string { return autoIncrement.ReplaceAllString(create, "$1") }

// mustBeUnchanged fails if the definition is no longer the same.
func (o *object) mustBeUnchanged(s *conn.Session) error {
	now := *o
	err := now.read(s)
	if err == nil && now.shape() != o.shape() {
		return fmt.Errorf("%s %w", o, ErrChanged)
	}
	return err
}

func (sch *schema) mustEqual(after *schema) error {
	for i, o := range after.objects {
		if i >= len(sch.objects) || sch.objects[i].String() != o.String() || sch.objects[i].shape() != o.shape() {
			return fmt.Errorf("%s %w", o, ErrChanged)
		}
	}
	if extra := sch.objects[min(len(after.objects), len(sch.objects)):]; len(extra) > 0 {
		return fmt.Errorf("%s %w", extra[0], ErrChanged)
	}
	sch.objects = after.objects // their counters are no lower than any row's
	return nil
}

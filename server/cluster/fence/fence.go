// Package fence keeps a node from writing what it does not own, while its
// applier goes on.
//
// A node that may write nothing in a database has it READ ONLY. Otherwise, and
// before MySQL 8.0.22, each forbidden table has three triggers that fail.
// Sessions that change fences must have sql_log_bin off.
package fence

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/merge"
)

const firstReadOnlyVersion = 80022

var events = []string{"INSERT", "UPDATE", "DELETE"}

// Rule says what a node may write in one database.
type Rule struct {
	DB string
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

func (r Rule) forbids(table string) bool {
	if closed, ok := r.tables[table]; ok {
		return closed
	}
	return r.closed
}

func (r Rule) all(closed bool) bool {
	return r.closed == closed && !slices.Contains(slices.Collect(maps.Values(r.tables)), !closed)
}

// ForbidsAll reports a node that owns nothing in the database.
func (r Rule) ForbidsAll() bool { return r.all(true) }

// ForbidsNothing reports a node that needs no fence.
func (r Rule) ForbidsNothing() bool { return r.all(false) }

// State is the fences that a node has in one database.
type State struct {
	Exists, ReadOnly bool
	Tables           []string

	session *conn.Session
	db      string
	// triggers holds their names by table and event.
	triggers map[[2]string][]string
}

// ReadOnlyDatabases returns the set of those that are.
func ReadOnlyDatabases(s *conn.Session) (map[string]bool, error) { return readOnly(s, "TRUE") }

func readOnly(s *conn.Session, where string) (map[string]bool, error) {
	set := map[string]bool{}
	if s.Version < firstReadOnlyVersion {
		return set, nil
	}
	names, err := s.Column("SELECT schema_name FROM information_schema.schemata_extensions WHERE options LIKE '%READ ONLY=1%' AND " + where)
	for _, name := range names {
		set[name] = true
	}
	return set, err
}

// Read reads a database's fences.
func Read(s *conn.Session, db string) (*State, error) {
	state := &State{session: s, db: db, triggers: map[[2]string][]string{}}
	var err error
	if state.Tables, err = s.Tables(db); conn.Failed(err, mysql.ER_BAD_DB_ERROR, mysql.ER_WRONG_DB_NAME, mysql.ER_TOO_LONG_IDENT) {
		return state, nil
	} else if err != nil {
		return nil, err
	}
	set, err := readOnly(s, "schema_name = "+sqltext.Quote(db))
	if err != nil {
		return nil, err
	}
	state.Exists, state.ReadOnly = true, len(set) > 0
	err = s.Stream("SELECT trigger_name, event_object_table, event_manipulation FROM information_schema.triggers WHERE event_object_schema = "+sqltext.Quote(db),
		func(c [][]byte) error {
			if name, on := string(c[0]), [2]string{string(c[1]), string(c[2])}; strings.HasPrefix(name, sqltext.FenceTriggerPrefix) {
				state.triggers[on] = append(state.triggers[on], name)
			}
			return nil
		})
	return state, err
}

func (f *State) setReadOnly(value int) string {
	return fmt.Sprintf("ALTER SCHEMA %s READ ONLY = %d", sqltext.QuoteName(f.db), value)
}

// Missing returns the statements that add what a rule asks for.
func (f *State) Missing(r Rule) []string {
	switch {
	case !f.Exists || f.ReadOnly:
		return nil
	case r.ForbidsAll() && f.session.Version >= firstReadOnlyVersion:
		return []string{f.setReadOnly(1)}
	default:
		return f.missingTriggers(r)
	}
}

// Prerequisites returns the triggers that must exist before READ ONLY can give way to
// a rule. Only the node's applier can make them.
func (f *State) Prerequisites(r Rule) []string {
	if !f.ReadOnly || r.ForbidsAll() {
		return nil
	}
	return f.missingTriggers(r)
}

func (f *State) missingTriggers(r Rule) (statements []string) {
	for _, table := range f.Tables {
		for _, event := range events {
			if r.forbids(table) && len(f.triggers[[2]string{table, event}]) == 0 {
				// The name says nothing of the table, since a trigger stays with one that is renamed.
				statements = append(statements, fmt.Sprintf(
					"CREATE DEFINER = %s TRIGGER %s BEFORE %s ON %s FOR EACH ROW SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'binweave: this node does not own the table'",
					f.session.Account, sqltext.QuoteName(f.db, sqltext.FenceTriggerPrefix+strings.ToLower(rand.Text())), event, sqltext.QuoteName(f.db, table)))
			}
		}
	}
	return statements
}

// Surplus returns the statements that lift what a rule does not ask for. Prerequisites must be empty.
func (f *State) Surplus(r Rule) (statements []string) {
	if r.ForbidsAll() {
		return nil
	}
	if f.ReadOnly {
		statements = append(statements, f.setReadOnly(0))
	}
	return append(statements, f.dropTriggers(r)...)
}

// Leftovers returns the statements that drop the triggers which READ ONLY has
// made needless. Only the node's applier can run them.
func (f *State) Leftovers(r Rule) []string {
	if !f.ReadOnly || !r.ForbidsAll() {
		return nil
	}
	return f.dropTriggers(Rule{})
}

func (f *State) dropTriggers(r Rule) (statements []string) {
	for _, table := range f.Tables {
		for _, event := range events {
			for _, name := range f.triggers[[2]string{table, event}] {
				if !r.forbids(table) {
					statements = append(statements, "DROP TRIGGER IF EXISTS "+sqltext.QuoteName(f.db, name))
				}
			}
		}
	}
	return statements
}

// Probe returns statements that change nothing, and wait for the same sessions as Surplus would.
func (f *State) Probe(r Rule) []string {
	if f.ReadOnly {
		return []string{f.setReadOnly(1)}
	}
	var locks []string
	for _, table := range f.Tables {
		if !r.forbids(table) && len(f.triggers[[2]string{table, events[0]}]) > 0 {
			locks = append(locks, sqltext.QuoteName(f.db, table)+" WRITE")
		}
	}
	if len(locks) == 0 {
		return nil
	}
	return []string{"LOCK TABLES " + strings.Join(locks, ", "), "UNLOCK TABLES"}
}

// Raise adds the fences that a rule asks for, and reports whether any were missing.
// When it returns, no transaction that wrote a fenced table is open, but for a
// prepared XA transaction on MySQL 5.7.
func Raise(s *conn.Session, r Rule) (raised bool, err error) {
	const rounds = 10
	for range rounds {
		f, err := Read(s, r.DB)
		if err != nil {
			return raised, err
		}
		statements := f.Missing(r)
		if len(statements) == 0 {
			return raised, nil
		}
		raised, err = true, s.Exec(statements...)
		mayHaveGrown := err == nil && r.closed && statements[0] != f.setReadOnly(1)
		if !mayHaveGrown && !conn.Failed(err, mysql.ER_NO_SUCH_TABLE) {
			return true, err
		}
	}
	return true, fmt.Errorf("%s keeps creating tables in %s faster than they can be fenced; try again later", s, r.DB)
}

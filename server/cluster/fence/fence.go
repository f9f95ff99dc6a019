// Package fence keeps a node from writing what it does not own, while its
// applier goes on.
//
// A node that may write nothing in a database has it READ ONLY. Otherwise, and
// before MySQL 8.0.22, each forbidden table has three triggers. A plain trigger
// always fails, and a switched one fails while its database's switch is closed.
//
// Each list of statements may be cut short anywhere, and opens no table that its rule forbids.
// Sessions that change fences must have sql_log_bin off.
package fence

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

const (
	firstReadOnlyVersion = 80022
	// fewTables is how many tables get their triggers quickly enough to need no switch.
	fewTables = 8
	// probedTables is the most for which a trial ALTER SCHEMA is worth the time that it holds up the applier.
	probedTables = 1000

	switchedPrefix = sqltext.FenceTriggerPrefix + "switched_"

	errNoSuchDatabase = 3503
)

var events = []string{"INSERT", "UPDATE", "DELETE"}

// State is the fences that a node has in one database.
type State struct {
	Exists, ReadOnly bool
	Tables           []string

	session *conn.Session
	db      string
	// triggers holds their names by kind, table and event.
	triggers map[place][]string
	// turn is the last turn of the database's switch.
	turn           int64
	hasSwitchTable bool
}

type kind bool

const plain, switched kind = false, true

type place struct {
	kind         kind
	table, event string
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

// DatabasesWithTriggers lists those that have a fence trigger.
func DatabasesWithTriggers(s *conn.Session) ([]string, error) {
	return s.Column("SELECT DISTINCT CAST(trigger_schema AS BINARY) FROM information_schema.triggers WHERE trigger_name LIKE '" + sqltext.FenceTriggerPrefix + "%'")
}

// ReadTables is Read for a caller that needs only Exists, ReadOnly and Tables.
func ReadTables(s *conn.Session, db string) (*State, error) {
	state := &State{session: s, db: db, triggers: map[place][]string{}}
	var err error
	if state.Tables, err = s.Tables(db); conn.Failed(err, mysql.ER_BAD_DB_ERROR, mysql.ER_WRONG_DB_NAME, mysql.ER_TOO_LONG_IDENT) {
		return state, nil
	} else if err != nil {
		return nil, err
	}
	set, err := readOnly(s, "schema_name = "+sqltext.Quote(db))
	state.Exists, state.ReadOnly = true, len(set) > 0
	return state, err
}

// Read reads a database's fences.
func Read(s *conn.Session, db string) (*State, error) {
	state, err := ReadTables(s, db)
	if err != nil || !state.Exists {
		return state, err
	}
	if err := state.readSwitch(); err != nil {
		return nil, err
	}
	err = s.Stream("SELECT trigger_name, event_object_table, event_manipulation FROM information_schema.triggers WHERE event_object_schema = "+sqltext.Quote(db),
		func(c [][]byte) error {
			if name := string(c[0]); strings.HasPrefix(name, sqltext.FenceTriggerPrefix) {
				on := place{kind(strings.HasPrefix(name, switchedPrefix)), string(c[1]), string(c[2])}
				state.triggers[on] = append(state.triggers[on], name)
			}
			return nil
		})
	return state, err
}

func (f *State) setReadOnly(value int) string {
	return fmt.Sprintf("ALTER SCHEMA %s READ ONLY = %d", sqltext.QuoteName(f.db), value)
}

// create returns the statements that give a table a trigger of a kind, for each event that has none of the kinds in enough.
func (f *State) create(k kind, table string, enough ...kind) (statements []string) {
	for _, event := range events {
		if slices.ContainsFunc(enough, func(has kind) bool { return len(f.triggers[place{has, table, event}]) > 0 }) {
			continue
		}
		prefix, body := sqltext.FenceTriggerPrefix, refuse
		if k == switched {
			prefix, body = switchedPrefix, switchedBody(f.db)
		}
		// The name says nothing of the table, since a trigger stays with one that is renamed.
		statements = append(statements, fmt.Sprintf("CREATE DEFINER = %s TRIGGER %s BEFORE %s ON %s FOR EACH ROW %s",
			f.session.Account, sqltext.QuoteName(f.db, prefix+strings.ToLower(rand.Text())), event, sqltext.QuoteName(f.db, table), body))
	}
	return statements
}

// drop returns the statements that drop a table's triggers of some kinds.
func (f *State) drop(table string, kinds ...kind) (statements []string) {
	for _, k := range kinds {
		for _, event := range events {
			for _, name := range f.triggers[place{k, table, event}] {
				statements = append(statements, "DROP TRIGGER IF EXISTS "+sqltext.QuoteName(f.db, name))
			}
		}
	}
	return statements
}

func (f *State) has(table string, k kind) bool {
	return slices.ContainsFunc(events, func(event string) bool { return len(f.triggers[place{k, table, event}]) > 0 })
}

// dropWhereAllowed drops the triggers of some kinds from the tables that a rule allows.
func (f *State) dropWhereAllowed(r Rule, kinds ...kind) (statements []string) {
	for _, table := range f.Tables {
		if !r.Forbids(table) {
			statements = append(statements, f.drop(table, kinds...)...)
		}
	}
	return statements
}

// usesSwitch reports a table whose triggers should be switched ones.
func (f *State) usesSwitch(r Rule, table string) bool {
	return len(f.Tables) > fewTables && r.movesWithDatabase(table)
}

// missingTriggers counts on the switch being closed if the rule forbids the database.
func (f *State) missingTriggers(r Rule) (statements []string) {
	enough := []kind{plain}
	if r.closed || !f.isOpen() {
		enough = append(enough, switched)
	}
	for _, table := range f.Tables {
		if r.Forbids(table) {
			statements = append(statements, f.create(kind(f.usesSwitch(r, table)), table, enough...)...)
		}
	}
	return statements
}

// plainTriggers makes the forbidden tables independent of the switch.
func (f *State) plainTriggers(r Rule) (statements []string) {
	for _, table := range f.Tables {
		if r.Forbids(table) {
			statements = append(statements, f.create(plain, table, plain)...)
		}
	}
	return statements
}

// Missing returns the statements that add what a rule asks for.
func (f *State) Missing(r Rule) []string {
	switch {
	case !f.Exists || f.ReadOnly:
		return nil
	case r.WantsReadOnly(f.session.Version):
		return []string{f.setReadOnly(1)}
	case r.closed && f.isOpen():
		return slices.Concat(f.dropWhereAllowed(r, switched), []string{f.closeSwitch()}, f.missingTriggers(r))
	default:
		return f.missingTriggers(r)
	}
}

// Prerequisites returns the triggers that must exist before READ ONLY can give way to
// a rule. Only the node's applier can make them.
func (f *State) Prerequisites(r Rule) []string {
	if !f.ReadOnly || r.WantsReadOnly(f.session.Version) {
		return nil
	}
	return f.missingTriggers(r)
}

// Surplus returns the statements that lift what a rule does not ask for. Prerequisites must be empty.
func (f *State) Surplus(r Rule) (statements []string) {
	if r.WantsReadOnly(f.session.Version) {
		return nil
	}
	open := f.isOpen()
	if f.ReadOnly {
		if r.closed && open {
			statements, open = append(statements, f.closeSwitch()), false
		}
		statements = append(statements, f.setReadOnly(0))
	}
	statements = append(statements, f.dropWhereAllowed(r, plain)...)
	switch {
	case open || !slices.ContainsFunc(f.Tables, func(table string) bool { return !r.Forbids(table) && f.has(table, switched) }):
		return statements
	case r.closed:
		return append(statements, f.dropWhereAllowed(r, switched)...)
	}
	return slices.Concat(statements, f.plainTriggers(r), f.openSwitch())
}

// Preparation returns the statements that leave little for Missing and Surplus to do when one rule gives way
// to another. They do not change what the node can write. Under READ ONLY only its applier can run them.
func (f *State) Preparation(now, after Rule) (statements []string) {
	switch {
	case after.WantsReadOnly(f.session.Version):
		return nil
	case f.ReadOnly:
		return append(f.Prerequisites(after), f.dropWhereAllowed(after, plain, switched)...)
	case len(f.Tables) <= fewTables || now.closed == after.closed:
		return nil
	case after.closed && !f.isOpen():
		if len(f.dropWhereAllowed(now, switched)) > 0 {
			return nil // to open the switch would lift a fence
		}
		statements = append(f.plainTriggers(now), f.openSwitch()...)
	case !after.closed && f.isOpen():
		return nil // the switched triggers would not stand in for the plain ones
	}
	for _, table := range f.Tables {
		switch {
		case after.closed && after.movesWithDatabase(table):
			statements = append(statements, f.create(switched, table, switched)...)
		case after.closed || !now.Forbids(table):
		case after.Forbids(table):
			statements = append(statements, f.create(plain, table, plain)...)
		case after.movesWithDatabase(table):
			statements = append(append(statements, f.create(switched, table, switched)...), f.drop(table, plain)...)
		}
	}
	return statements
}

// Leftovers returns the statements that drop the triggers which READ ONLY or an open switch
// has made needless. Under READ ONLY only the node's applier can run them.
func (f *State) Leftovers(r Rule) []string {
	switch {
	case f.ReadOnly && r.WantsReadOnly(f.session.Version):
		return f.dropWhereAllowed(Rule{}, plain, switched)
	case !f.ReadOnly && !r.closed && f.isOpen():
		return f.dropWhereAllowed(Rule{}, switched)
	}
	return nil
}

// DropTriggers drops a table's fence triggers without the help of the applier, which may have stopped.
// READ ONLY is lifted for that moment, in which only the merger refuses a write.
func (f *State) DropTriggers(table string) error {
	statements := f.drop(table, plain, switched)
	if !f.ReadOnly || len(statements) == 0 {
		return f.session.Exec(statements...)
	}
	err := f.session.Exec(append([]string{f.setReadOnly(0)}, statements...)...)
	return errors.Join(err, f.session.Exec(f.setReadOnly(1)))
}

// Probe returns statements that change no fence, and wait for the same sessions as Surplus would.
func (f *State) Probe(r Rule) (statements []string) {
	if len(f.Tables) > fewTables {
		statements = f.createSwitchTable()
	}
	var locks []string
	for _, table := range f.Tables {
		if !r.Forbids(table) && (f.has(table, plain) || r.closed && f.has(table, switched)) {
			locks = append(locks, sqltext.QuoteName(f.db, table)+" WRITE")
		}
	}
	switch {
	case f.ReadOnly && len(f.Tables) <= probedTables:
		return append(statements, f.setReadOnly(1))
	case !f.ReadOnly && len(locks) > 0:
		return append(statements, "LOCK TABLES "+strings.Join(locks, ", "), "UNLOCK TABLES")
	}
	return statements
}

// Raise is the function Raise for a state that was read just before. In a large
// database it spares a second reading of the triggers, unless the tables have changed.
func (f *State) Raise(r Rule) error {
	if len(f.Tables) > fewTables && !r.WantsReadOnly(f.session.Version) {
		if err := f.session.Exec(f.Missing(r)...); err != nil && !conn.Gone(err) {
			return err
		} else if err == nil {
			if now, err := ReadTables(f.session, f.db); err != nil || now.ReadOnly == f.ReadOnly && slices.Equal(now.Tables, f.Tables) {
				return err
			}
		}
	}
	_, err := Raise(f.session, r)
	return err
}

// Raise adds the fences that a rule asks for, and reports whether any were missing.
// When it returns, no transaction that wrote a fenced table is open. Only READ ONLY
// is sure to have waited for prepared XA transactions too.
func Raise(s *conn.Session, r Rule) (raised bool, err error) {
	read := Read
	if r.WantsReadOnly(s.Version) {
		read = ReadTables
	}
	const rounds = 10
	for range rounds {
		f, err := read(s, r.DB)
		if err != nil {
			return raised, err
		}
		statements := f.Missing(r)
		if len(statements) == 0 {
			return raised, nil
		}
		raised, err = true, s.Exec(statements...)
		mayHaveGrown := err == nil && r.closed && !r.WantsReadOnly(s.Version)
		if !mayHaveGrown && !conn.Failed(err, mysql.ER_NO_SUCH_TABLE, mysql.ER_BAD_DB_ERROR, errNoSuchDatabase) {
			return true, err
		}
	}
	return true, fmt.Errorf("%s keeps creating tables in %s faster than they can be fenced; try again later", s, r.DB)
}

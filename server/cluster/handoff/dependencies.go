package handoff

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
)

// The kinds of Dependency that differ in their effect.
const (
	kindOfView       = "view"
	kindOfForeignKey = "foreign key"
)

// Dependency is a trigger, view, routine, event or foreign key, and one table or view that it uses.
type Dependency struct {
	Kind, Name string
	// Home is the unit with which it moves.
	Home, Uses seqevent.Unit
}

func (d Dependency) String() string {
	switch d.Kind {
	case kindOfForeignKey:
		return fmt.Sprintf("foreign key %s of %s refers to %s", d.Name, d.Home, d.Uses)
	case "trigger":
		return fmt.Sprintf("trigger %s of %s uses %s", d.Name, d.Home, d.Uses)
	}
	return fmt.Sprintf("%s %s.%s uses %s", d.Kind, d.Home.DB, d.Name, d.Uses)
}

// IsView reports a dependency that stops no write to a table.
func (d Dependency) IsView() bool { return d.Kind == kindOfView }

var definitionQueries = []string{
	viewsQuery,
	`SELECT 'TRIGGER' AS kind, trigger_schema AS db, trigger_name AS name, event_object_table AS tbl, action_statement AS body, sql_mode AS mode
		FROM information_schema.triggers WHERE trigger_schema <> 'sys' AND trigger_name NOT LIKE '` + sqltext.FenceTriggerPrefix + `%'`,
	`SELECT routine_type AS kind, routine_schema AS db, routine_name AS name, routine_definition AS body, sql_mode AS mode
		FROM information_schema.routines WHERE routine_schema <> 'sys'`,
	`SELECT 'EVENT' AS kind, event_schema AS db, event_name AS name, event_definition AS body, sql_mode AS mode FROM information_schema.events`,
}

// definition is a view or a stored program. Its Uses is not set.
type definition struct {
	Dependency
	refs []reference
}

func readDefinitions(s *conn.Session) (all []definition, _ error) {
	for _, query := range definitionQueries {
		rows, err := s.Rows(query)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			kind, body := strings.ToLower(row["kind"]), row["body"]
			// The information schema drops the escapes from a program's strings.
			if kind != kindOfView && strings.ContainsAny(body, `'"`) {
				shown, err := s.Row("SHOW CREATE " + kind + " " + sqltext.QuoteName(row["db"], row["name"]))
				if s.Broken { // or else it was just dropped
					return nil, err
				}
				body = cmp.Or(shown["SQL Original Statement"], shown["Create "+row["kind"][:1]+kind[1:]], body)
			}
			home := s.Fold(seqevent.Unit{DB: row["db"], Table: row["tbl"]})
			all = append(all, definition{Dependency{Kind: kind, Name: row["name"], Home: home}, references(body, home.DB, lexerMode(row["mode"]))})
		}
	}
	return all, nil
}

// resolve lists the tables and views that each definition names, itself or in the routines that it calls.
func resolve(definitions []definition, foldsCase bool) (all []Dependency) {
	routineName := func(db, name string) sqltext.Object {
		return sqltext.Object{DB: db, Table: strings.ToLower(name)}.Fold(foldsCase)
	}
	routines := map[sqltext.Object][]reference{}
	for _, d := range definitions {
		if name := routineName(d.Home.DB, d.Name); d.Kind == "procedure" || d.Kind == "function" {
			routines[name] = append(routines[name], d.refs...)
		}
	}
	for _, d := range definitions {
		seen := map[reference]bool{}
		for queue := slices.Clone(d.refs); len(queue) > 0; queue = queue[1:] {
			ref := reference{queue[0].Fold(foldsCase), queue[0].isRoutine}
			switch {
			case seen[ref] || !sqltext.IsUserDatabase(ref.DB):
			case ref.isRoutine:
				queue = append(queue, routines[routineName(ref.DB, ref.Table)]...)
			default:
				d.Uses = ref.Object
				all = append(all, d.Dependency)
			}
			seen[ref] = true
		}
	}
	return all
}

// readDependencies lists those of a node's dependencies that match.
func readDependencies(s *conn.Session, matches func(Dependency) bool) (found []Dependency, _ error) {
	definitions, err := readDefinitions(s)
	if err != nil {
		return nil, err
	}
	all := resolve(definitions, s.FoldsCase)
	keys, err := s.Rows(`SELECT constraint_name AS name, constraint_schema AS db, table_name AS tbl,
		unique_constraint_schema AS parent_db, referenced_table_name AS parent FROM information_schema.referential_constraints`)
	if err != nil {
		return nil, err
	}
	for _, r := range keys {
		all = append(all, Dependency{kindOfForeignKey, r["name"], seqevent.Unit{DB: r["db"], Table: r["tbl"]}, seqevent.Unit{DB: r["parent_db"], Table: r["parent"]}})
	}
	for _, d := range all {
		if !matches(d) {
			continue
		}
		// The name may be a variable's, a column's or a temporary table's.
		exists, err := s.Value("SELECT 1 FROM information_schema.tables WHERE table_schema = " + sqltext.Quote(d.Uses.DB) + " AND table_name = " + sqltext.Quote(d.Uses.Table))
		if err != nil {
			return nil, err
		} else if exists != "" {
			found = append(found, d)
		}
	}
	return found, nil
}

// Span is a dependency whose ends have different owners.
type Span struct {
	Dependency
	// Other is the owner of what it uses.
	Other string
}

// Spans lists the dependencies of what a node owns on what other nodes own.
func (m *Mover) Spans(s *conn.Session) (spans []Span, _ error) {
	holder := func(u seqevent.Unit) string {
		if owner, _ := m.cluster.Merger.Owner(u); !owner.Released {
			return owner.Channel
		}
		return ""
	}
	found, err := readDependencies(s, func(d Dependency) bool {
		return holder(d.Home) == s.Name && holder(d.Uses) != s.Name && holder(d.Uses) != ""
	})
	for _, d := range found {
		spans = append(spans, Span{d, holder(d.Uses)})
	}
	return spans, err
}

// dependencies lists those that a batch would leave with two owners. A trigger then keeps its table from being
// written anywhere, a routine or an event fails, and the writes to the ends of a foreign key have no right order.
func (j *job) dependencies(to *conn.Session, b batch, req Request) (blockers []Blocker, _ error) {
	if req.IgnoreDependencies {
		return nil, nil
	}
	moving := b.where(func(mv *move) bool { return mv.owner.Channel != mv.To || mv.owner.Released }).units()
	staying := func(d Dependency) (end seqevent.Unit, owner merge.Owner) {
		if end = d.Home; j.movesWith(end, moving...) {
			end = d.Uses
		}
		owner, _ = j.cluster.Merger.Owner(end)
		return end, owner
	}
	found, err := readDependencies(to, func(d Dependency) bool {
		end, owner := staying(d)
		switch {
		case j.movesWith(d.Home, moving...) == j.movesWith(d.Uses, moving...), j.movesWith(end, b.units()...), owner.Channel == to.Name && !owner.Released:
			return false
		case d.Kind == kindOfForeignKey:
			return !req.IgnoreForeignKeys
		}
		return owner.Channel != "" // what has no owner is writable on the new one too
	})
	for _, d := range found {
		end, _ := staying(d)
		kind, otherwise := kindDependency, "split them with --ignore-dependencies"
		if d.Kind == kindOfForeignKey {
			kind, otherwise = kindForeignKey, "stop writing to both and move each with --ignore-foreign-keys"
		}
		blockers = append(blockers, block(kind, to.Name, fmt.Errorf("%s, and %s would stay behind; name both in one handoff, or %s", d, end, otherwise))...)
	}
	return blockers, err
}

package preflight

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// object is anything that has a CREATE statement. Its kind is the word after CREATE.
type object struct{ kind, db, name string }

func database(db string) object { return object{kind: snapshot.KindDatabase, db: db} }

func (o object) String() string {
	return strings.ToLower(o.kind) + " " + strings.TrimSuffix(o.db+"."+o.name, ".")
}

func (o object) sqlName() string {
	if o.kind == snapshot.KindDatabase {
		return sqltext.QuoteName(o.db)
	}
	return sqltext.QuoteName(o.db, o.name)
}

func compareObjects(a, b object) int {
	return cmp.Or(cmp.Compare(a.db, b.db), cmp.Compare(a.name, b.name), cmp.Compare(a.kind, b.kind))
}

var inventoryQueries = []string{
	"SELECT 'DATABASE' AS kind, schema_name AS db FROM information_schema.schemata",
	"SELECT IF(table_type = 'VIEW', 'VIEW', 'TABLE') AS kind, table_schema AS db, table_name AS name, " +
		"table_type = 'VIEW' AND table_comment LIKE '%references invalid%' AS broken FROM information_schema.tables",
	"SELECT routine_type AS kind, routine_schema AS db, routine_name AS name FROM information_schema.routines",
	"SELECT 'TRIGGER' AS kind, trigger_schema AS db, trigger_name AS name FROM information_schema.triggers",
	"SELECT 'EVENT' AS kind, event_schema AS db, event_name AS name FROM information_schema.events",
}

// inventory lists the users' objects on a node, and apart the views that refer to something that is gone.
func inventory(s *conn.Session) (all map[object]bool, broken []object, _ error) {
	all = map[object]bool{}
	for _, query := range inventoryQueries {
		rows, err := s.Rows(query)
		if err != nil {
			return nil, nil, err
		}
		for _, row := range rows {
			o := object{row["kind"], row["db"], row["name"]}
			if !sqltext.IsUserDatabase(o.db) || o.kind == snapshot.KindTrigger && strings.HasPrefix(o.name, sqltext.FenceTriggerPrefix) {
				continue
			}
			all[o] = true
			if row["broken"] == "1" {
				broken = append(broken, o)
			}
		}
	}
	return all, broken, nil
}

// incidental is what two equal definitions may differ in.
var incidental = regexp.MustCompile(` AUTO_INCREMENT=\d+| /\* READ ONLY = 1 \*/`)

func (o object) definition(s *conn.Session) (string, error) {
	row, err := s.Row("SHOW CREATE " + o.kind + " " + o.sqlName())
	text := cmp.Or(row["SQL Original Statement"], row["Create "+o.kind[:1]+strings.ToLower(o.kind[1:])])
	return incidental.ReplaceAllString(text, ""), err
}

// compareCopies says in what the nodes' copies of an object differ, or "" if in nothing that counts.
// The rows of a Percona Toolkit table with a primary key do not count: pooled is then set, and each node gets the others' rows.
func compareCopies(o object, nodes []*participant) (difference string, pooled bool, _ error) {
	definitions, checksums := map[string]bool{}, map[string]bool{}
	for _, n := range nodes {
		text, err := o.definition(n.session)
		if err != nil {
			return "", false, err
		}
		definitions[text] = true
		pooled = o.kind == snapshot.KindTable && o.db == "percona" && strings.Contains(text, "\n  PRIMARY KEY ")
	}
	if len(definitions) > 1 {
		return "definitions", false, nil
	} else if pooled || o.kind != snapshot.KindTable {
		return "", pooled, nil
	}
	for _, n := range nodes {
		n.session.Timeout = 0 // it reads the whole table
		row, err := n.session.Row("CHECKSUM TABLE " + o.sqlName())
		if err != nil {
			return "", false, err
		} else if row["Checksum"] == "" {
			return "", false, fmt.Errorf("%s gives no checksum of %s; run CHECK TABLE there", n.session, o)
		}
		checksums[row["Checksum"]] = true
	}
	if len(checksums) > 1 {
		return "rows", false, nil
	}
	return "", false, nil
}

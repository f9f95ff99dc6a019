package handoff

import (
	"strings"
	"testing"

	"github.com/binweave/binweave/seqevent"
)

func TestMissingGrants(t *testing.T) {
	on := func(privilege, level, db, object, column string) grant {
		return grant{account: "app", privilege: privilege, level: level, db: db, object: object, column: column}
	}
	var (
		global, readsAll = on("INSERT", levelGlobal, "", "", ""), on("SELECT", levelGlobal, "", "", "")
		database         = on("INSERT", levelDatabase, "my_db", "", "")
		pattern          = on("INSERT", levelDatabase, `my\_%`, "", "")
		elsewhere        = on("INSERT", levelDatabase, `my\_`, "", "")
		table, column    = on("INSERT", levelTable, "my_db", "t", ""), on("INSERT", levelTable, "my_db", "t", "c")
		routine          = on("EXECUTE", "PROCEDURE", "my_db", "p", "")
		ofRole           = grant{account: "writer", privilege: "INSERT", level: levelDatabase, db: "my_db"}
		role             = on("writer", levelRole, "", "", "")
	)
	for name, c := range map[string]struct {
		table    string
		from, to []grant
		want     string
	}{
		"a database":               {"", []grant{database}, []grant{elsewhere, table}, "GRANT INSERT ON `my_db`.* TO app"},
		"held by a pattern":        {"", []grant{database, column}, []grant{pattern}, ""},
		"held globally":            {"", []grant{pattern}, []grant{global}, ""},
		"a global writer":          {"", []grant{global, readsAll}, nil, "GRANT INSERT, SELECT ON `my_db`.* TO app"},
		"a global reader":          {"", []grant{readsAll, elsewhere}, nil, ""},
		"only the table is needed": {"t", []grant{database, routine}, []grant{table}, ""},
		"a column is too little":   {"t", []grant{database}, []grant{column}, "GRANT INSERT ON TABLE `my_db`.`t` TO app"},
		"another table":            {"u", []grant{table}, nil, ""},
		"a column and a routine":   {"", []grant{column, routine}, nil, "GRANT EXECUTE ON PROCEDURE `my_db`.`p` TO app; GRANT INSERT (`c`) ON TABLE `my_db`.`t` TO app"},
		"a locked account":         {"", []grant{database, on("", levelUnlocked, "", "", "")}, []grant{database}, "ALTER USER app ACCOUNT UNLOCK"},
		"a role":                   {"", []grant{role, ofRole}, []grant{ofRole}, "GRANT writer TO app"},
	} {
		needed := neededGrants(c.from, seqevent.Unit{DB: "my_db", Table: c.table}, func(table string) bool { return c.table == "" || table == c.table })
		if got := strings.Join(missingGrants(needed, c.to)["app"], "; "); got != c.want {
			t.Errorf("%s: %q, want %q", name, got, c.want)
		}
	}
}

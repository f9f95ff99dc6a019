package handoff

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/seqevent"
)

func TestTablesThatAProgramUses(t *testing.T) {
	routine := func(db, name, body string) definition {
		return definition{Dependency{Kind: "procedure", Name: name, Home: seqevent.Unit{DB: db}}, references(body, db, 0)}
	}
	library := []definition{routine("lib", "Log", "BEGIN INSERT log VALUES (1); CALL log(); END"), routine("lib", "pure", "RETURN 1")}
	for body, want := range map[string]string{
		"INSERT INTO b.t (x, y) VALUES (NEW.x, REPLACE(y, 'a', 'b')) ON DUPLICATE KEY UPDATE x = 1, y = 2":       "b.t",
		"UPDATE LOW_PRIORITY t, `b`.`u v` AS b JOIN w USING (id) SET t.x = b.orders, y = 2":                      "a.t b.u v a.w",
		"SELECT x, y INTO p, q FROM t FORCE INDEX FOR ORDER BY (i), (SELECT 1, z FROM b.u) d, c.v FOR UPDATE":    "a.t b.u c.v",
		"select `a`.`t`.`id` AS `id` from ((`a`.`t` join `b`.`u` on((1 = 1))) left join `c`.`v` on(f(x, y)))":    "a.t b.u c.v",
		"BEGIN DELETE FROM t WHERE x IN (SELECT x FROM b.u) ORDER BY x, y; TRUNCATE b.v; REPLACE w SET x=1; END": "a.t b.u b.v a.w",
		"IF NOT EXISTS (SELECT 1 FROM t) THEN SET @x = 'FROM b.u'; /* FROM b.v */ END IF":                        "a.t",
		"BEGIN SET @q = 'DELETE FROM b.u'; PREPARE s FROM @q; EXECUTE s; END":                                    "b.u",
		"BEGIN CALL lib.log; SET @x = lib.pure(); SELECT 1 FROM mysql.user; END":                                 "lib.log",
	} {
		var got []string
		for _, d := range resolve(append([]definition{routine("a", "p", body)}, library...), false) {
			if d.Name == "p" {
				got = append(got, d.Uses.String())
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s uses %q, want %s", body, got, want)
		}
	}
}

func TestDatabasesWithViewsOverWhatIsWritable(t *testing.T) {
	in := func(db, name string) sqltext.Object { return sqltext.Object{DB: db, Table: name} }
	v := views{
		in("direct", "v"):   {in("theirs", "t"), in("mine", "t")},
		in("indirect", "v"): {in("direct", "v")},
		in("beside", "v"):   {in("direct", "t")},
		in("loop", "v"):     {in("loop", "v")},
	}
	got := slices.Sorted(maps.Keys(v.databasesOver(func(o sqltext.Object) bool { return o.DB == "mine" })))
	if fmt.Sprint(got) != "[direct indirect]" {
		t.Errorf("got %v", got)
	}
}

package integration

import (
	"testing"

	"github.com/binweave/binweave/internal/testkit/servicetest"
)

func TestMorayHaltsAtAValueThatTheTargetWouldRound(t *testing.T) {
	t.Parallel()
	pg := servicetest.Postgres(t)
	for name, c := range map[string]struct{ from, to, value string }{
		"scale":   {"numeric(12,4)", "numeric(8,2)", "0.0049"},
		"integer": {"numeric(12,4)", "int", "1.5"},
		"day":     {"timestamp", "date", "'2024-01-31 10:00'"},
		"second":  {"timestamp", "timestamp(0)", "'2024-01-31 10:00:00.5'"},
		"single":  {"float8", "real", "1.0000000001"},
	} {
		pg.Exec("CREATE SCHEMA IF NOT EXISTS live", "CREATE SCHEMA IF NOT EXISTS copy", "DROP TABLE IF EXISTS live.t, copy.t",
			"CREATE TABLE live.t (id int PRIMARY KEY, v "+c.from+", at timestamptz DEFAULT now())", "INSERT INTO live.t VALUES (1, "+c.value+")",
			"CREATE TABLE copy.t (id int PRIMARY KEY, v "+c.to+", at timestamptz)")
		w := runMoray(t, polling(postgresAt("poll", pg), postgresAt("sql", pg), object{"table": "live.t", "timestamp": "at"}).with("name", name))
		w.waitForHaltWith(name, "would round it")
		wantPairs(t, pg, "SELECT id, id FROM copy.t", map[string]string{})
		pg.Exec("ALTER TABLE copy.t ALTER v TYPE " + c.from)
		w.command("resume", name)
		w.waitForPairs(pg, "SELECT id, v::text FROM live.t")
		w.stop()
	}
}

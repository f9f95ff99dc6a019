package integration

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

type postgresServer = servicetest.PostgresServer

func postgresAt(kind string, s *postgresServer) object {
	return object{
		"type": kind, "dialect": "postgres", "host": mysqltest.Host, "port": s.Port,
		"database": servicetest.PostgresDatabase, "user": servicetest.PostgresUser, "password": servicetest.PostgresPassword,
	}
}

// polling copies the schema live into the schema copy.
func polling(source, sink object, tables ...object) object {
	return object{"name": "poll", "rename": []object{{"from": "live", "to": "copy"}}, "sink": sink,
		"source": source.with("tables", tables).with("interval", "50ms").with("overlap", "4s").with("compare", "off")}
}

// waitForPairs waits until a query of two columns gives the same for the schemas live and copy.
func (w *worker) waitForPairs(pg *postgresServer, query string) {
	w.t.Helper()
	var got, want map[string]string
	defer func() {
		if !maps.Equal(got, want) {
			w.t.Errorf("the copy has %.2000s, want %.2000s", fmt.Sprint(got), fmt.Sprint(want))
		}
	}()
	w.waitUnhalted("the rows arriving", func([]flowStatus) bool {
		got, want = pg.Pairs(strings.NewReplacer("live.", "copy.", "WHERE NOT gone", "").Replace(query)), pg.Pairs(query)
		return len(want) > 0 && maps.Equal(got, want)
	})
}

func TestMorayPollsWithoutLosingARow(t *testing.T) {
	t.Parallel()
	pg := servicetest.Postgres(t)
	// The writers' clock is in a zone behind the database's, and counts whole seconds.
	const now, rows = "date_trunc('second', now() AT TIME ZONE 'America/Denver')", "SELECT id, v FROM live.t WHERE NOT gone"
	pg.Exec("CREATE SCHEMA live", "CREATE TABLE live.t (id int PRIMARY KEY, v int, gone boolean DEFAULT false, at timestamp DEFAULT "+now+")",
		"INSERT INTO live.t (id, v) SELECT n, n FROM generate_series(1, 12000) n", "INSERT INTO live.t VALUES (0, 0, false, NULL), (-1, 0, false, '2999-01-01')")
	flow := polling(postgresAt("poll", pg), postgresAt("sql", pg), object{"table": "live.t", "timestamp": "at", "deleted": "gone"})
	w := runMoray(t, flow)
	w.waitForPairs(pg, rows)

	late, err := pg.DB.Begin()
	must(t, err)
	_, err = late.Exec("UPDATE live.t SET v = -1, at = " + now + " WHERE id = 1")
	must(t, err)
	for range 3 { // these may share a timestamp, and the last is later than the open transaction's
		pg.Exec("UPDATE live.t SET v = v + 1, at = "+now+" WHERE id = 2", "SELECT pg_sleep(0.4)")
		w.waitForPairs(pg, rows)
	}
	must(t, late.Commit())
	pg.Exec("UPDATE live.t SET gone = true, at = " + now + " WHERE id = 3")
	w.waitForPairs(pg, rows)
	if sent := w.waitForFlow("poll", "counting", func(f flowStatus) bool { return f.Rows >= 12007 }).Rows; sent != 12007 {
		t.Errorf("the flow has sent %d rows for 12,007 changes", sent)
	}

	// Only a comparison finds these.
	w.kill()
	pg.Exec("DELETE FROM live.t WHERE id > 6000", "INSERT INTO live.t VALUES (-2, 0, false, '2001-01-01')")
	w.setFlows(flow.withSource("compare", "1s"))
	w.start()
	w.waitForPairs(pg, rows)
	wantWords(t, w.stderr(), "older than the overlap")

	w.stop()
	must(t, os.RemoveAll(filepath.Join(w.dir, "data", "flows", "poll", "book")))
	pg.Exec("UPDATE live.t SET gone = true WHERE id = 4")
	w.start()
	wantWords(t, w.waitForHalt("poll", ""), "book", "rewind")
	w.command("rewind", "poll", "--to", "start")
	w.waitForPairs(pg, rows)

	pg.Exec("ALTER TABLE live.t ADD extra int", "UPDATE live.t SET extra = 1, v = 9, at = "+now+" WHERE id = 5")
	w.waitForFlow("poll", "halting", func(f flowStatus) bool { return strings.Contains(f.Error, "the target lacks the column extra") })
	pg.Exec("ALTER TABLE copy.t ADD extra int")
	w.command("resume", "poll")
	w.waitForPairs(pg, rows)

	pg.Exec("ALTER TABLE copy.t ADD CHECK (v <> -7)", "UPDATE live.t SET v = -7, at = "+now+" WHERE id = 5")
	refusal := w.waitForFlow("poll", "halting", func(f flowStatus) bool { return strings.Contains(f.Error, "the target refuses a change") }).Error
	wantWords(t, refusal, "or change the row at the source")
	if strings.Contains(refusal, "skip") {
		t.Errorf("a flow that cannot skip says: %s", refusal)
	}
	pg.Exec("UPDATE live.t SET v = 7, at = " + now + " WHERE id = 5")
	w.command("resume", "poll")
	w.waitForPairs(pg, rows)

	w.setFlows(flow.withSource("tables", []object{{"table": "live.none", "timestamp": "at"}, {"table": "live.t", "timestamp": "v"}}))
	wantWords(t, run(t, w.args("check")...).stdout, "no such table", "does not hold a date")
}

func TestMorayPollsIntoTheSourcesOwnSchema(t *testing.T) {
	t.Parallel()
	pg := servicetest.Postgres(t)
	const rows = "SELECT id, (mail, shout)::text FROM live.t"
	pg.Exec("CREATE SCHEMA live", "CREATE SCHEMA copy", "CREATE TABLE live.t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, mail text UNIQUE, "+
		"shout text GENERATED ALWAYS AS (upper(mail)) STORED, flag numeric(3,1) DEFAULT 0, at timestamptz DEFAULT now())",
		"CREATE TABLE copy.t (LIKE live.t INCLUDING ALL)", "INSERT INTO live.t (mail) VALUES ('a'), ('b')")
	table := object{"table": "live.t", "timestamp": "at", "deleted": "flag"}
	flow := polling(postgresAt("poll", pg), postgresAt("sql", pg), table).withSource("compare", "1h")
	w := runMoray(t, flow.with("rename", nil))
	halts := func(name, words string) {
		t.Helper()
		w.waitForFlow(name, "halting with "+words, func(f flowStatus) bool { return f.State == "halted" && strings.Contains(f.Error, words) })
	}
	halts("poll", "the target is the source itself")
	w.stop()
	w.setFlows(flow)
	w.start()
	w.waitForFlow("poll", "streaming", func(f flowStatus) bool { return f.State == "streaming" })
	w.waitForPairs(pg, rows)

	pg.Exec("DELETE FROM live.t WHERE mail = 'a'; INSERT INTO live.t (mail) VALUES ('a')")
	eventually(t, "the row that has another's address", func() bool { return pg.Pairs("SELECT id, mail FROM copy.t")["3"] == "a" })
	w.setFlows(flow.with("rename", []object{{"from": "live", "to": "other"}}))
	eventually(t, "all rows under the new name", func() bool { return len(pg.Pairs("SELECT id, mail FROM other.t")) == 2 })

	w.setFlows(flow.with("name", "twins").withSource("tables", []object{table.with("key", "flag")}),
		flow.with("name", "cache").with("sink", redisAt(servicetest.Redis(t, "").Port).with("keys", []object{{"key": "u:{mail}"}})))
	halts("twins", "would become one")
	halts("cache", "make the name of the key's columns")
}

// pollEveryType is for the two ways to PostgreSQL. Its ODBC driver reads dates itself, and takes no infinity.
func pollEveryType(w *worker, pg *postgresServer, lastDay string, end func(kind string) object) {
	const name = `"Odd ""name""?"`
	pg.Exec("CREATE SCHEMA live", `CREATE TABLE live.`+name+` (k text, b bytea, n numeric, d numeric(30,10), i bigint, f float8, t time, day date, j jsonb,
		u uuid, list int[], yes boolean, "a'b$1" text, at timestamptz DEFAULT now(), PRIMARY KEY (k, b))`,
		`INSERT INTO live.`+name+` VALUES ('é😀''; --', '\x00ff', 1e80 + 0.1, -12345678901234567890.0123456789, -9223372036854775808, 0.1 + 0.2::float8, '23:59:59.999999',
		'0001-01-01', '{"a": [1.10, null]}', gen_random_uuid(), '{1,NULL}', true, repeat('long', 5000)), ('', '', 'NaN', NULL, NULL, '-Infinity', NULL, '`+lastDay+`', 'null', NULL, NULL, NULL, '')`)
	flow := polling(end("poll"), end("sql"), object{"table": "live.`Odd \"name\"?`", "timestamp": "AT"})
	w.setFlows(flow.withSource("compare", "1s"))
	w.start()
	query := `SELECT k || b::text, (n, d, i, f, t::interval, day, j, u::text, list::text, yes::int, "a'b$1", at)::text FROM live.` + name
	w.waitForPairs(pg, query)
	pg.Exec(`UPDATE live.` + name + ` SET b = '\x01', at = now() WHERE yes`)
	w.waitForPairs(pg, query)
}

func TestMorayPollsEveryPostgresType(t *testing.T) {
	t.Parallel()
	pg := servicetest.Postgres(t)
	pollEveryType(configureMoray(t), pg, "infinity", func(kind string) object { return postgresAt(kind, pg) })
}

const (
	everyMySQLType = `(id BIGINT UNSIGNED PRIMARY KEY, tiny TINYINT, d DECIMAL(65,30), f FLOAT, g DOUBLE, bits BIT(9), y YEAR, day DATE, t TIME(2), dt DATETIME(3),
		at TIMESTAMP(6) NULL, l VARCHAR(9) CHARSET latin1, e ENUM('a', 'b'), s SET('a', 'b'), raw VARBINARY(9), j JSON) CHARSET utf8mb4`
	everyMySQLValue = `(18446744073709551615, -128, -0.000000000000000000000000000001, 1.5, 1e308, 257, 2155, '1000-01-01', '-838:59:59', '2026-01-02 03:04:05.678',
		'2026-01-01 08:00:00.000001', 'é', 'b', 'a,b', 0x00FF, '{"k": "😀"}')`
)

func TestMorayWritesMySQLTypesToPostgres(t *testing.T) {
	t.Parallel()
	source, pg := borrowServer(t), servicetest.Postgres(t)
	source.MustExec(t, "SET NAMES utf8mb4, time_zone = '+08:00', sql_mode = ''", "CREATE DATABASE shop", "CREATE TABLE shop.t "+everyMySQLType,
		"INSERT INTO shop.t VALUES "+everyMySQLValue, "INSERT INTO shop.t (id, day) VALUES (1, '0000-00-00')", "CREATE TABLE shop.log (n INT)", "INSERT INTO shop.log VALUES (1), (1)")
	w := runMoray(t, object{"name": "pg", "source": mysqlAt(source.Port), "snapshot": true, "sink": postgresAt("sql", pg)})
	w.waitFor("pg", executed(t, source))
	source.MustExec(t, "UPDATE shop.t SET id = 2 WHERE id = 1", "INSERT INTO shop.log VALUES (1)", "INSERT INTO shop.t (id, l) VALUES (3, 'a\\0b')")
	wantWords(t, w.waitForHalt("pg", lastGTID(t, source)), "shop.t", "0x00")
	got, want := pg.Pairs("SELECT id, r::text FROM shop.t r UNION SELECT 0, count(*)::text FROM shop.log"), map[string]string{
		"0": "3", "2": "(2,,,,,,,,,,,,,,,)",
		"18446744073709551615": `(18446744073709551615,-128,-0.000000000000000000000000000001,1.5,1e+308,257,2155,1000-01-01,-838:59:59,"2026-01-02 03:04:05.678",` +
			`"2026-01-01 00:00:00.000001+00",é,b,"a,b","\\x00ff","{""k"": ""😀""}")`,
	}
	if !maps.Equal(got, want) {
		t.Errorf("PostgreSQL has %v\nwant %v", got, want)
	}
	w.command("skip", "pg")
	source.MustExec(t, "DROP DATABASE shop")
	w.waitPast("pg", executed(t, source))
	if left := pg.Pairs("SELECT id, 0 FROM shop.t UNION SELECT n, 0 FROM shop.log"); left == nil || len(left) > 0 {
		t.Errorf("after DROP DATABASE, PostgreSQL has %v", left)
	}
}

func TestMorayPollsMySQL(t *testing.T) {
	t.Parallel()
	s := borrowServer(t)
	s.MustExec(t, "SET NAMES utf8mb4", "CREATE DATABASE live", "CREATE TABLE live.t "+everyMySQLType, "INSERT INTO live.t VALUES "+everyMySQLValue,
		"CREATE DATABASE exact", "CREATE TABLE exact.t LIKE live.t")
	end := mysqlAt(s.Port).with("dialect", "mysql")
	bySQL := polling(end.with("type", "poll"), end.with("type", "sql"), object{"table": "live.t", "timestamp": "at"}).withSource("compare", "1s")
	w := runMoray(t, bySQL, bySQL.with("name", "exact").with("sink", mysqlAt(s.Port)).with("rename", []object{{"from": "live", "to": "exact"}}))
	for _, change := range []string{"DO 0", "INSERT INTO live.t (id, f, at) VALUES (1, 1.2345678, NOW())", "DELETE FROM live.t WHERE id > 1"} {
		s.MustExec(t, change)
		w.waitUnhalted("the rows arriving", func([]flowStatus) bool {
			read := func(db string) string {
				rows, _ := s.Query("SELECT id, tiny, d, f + 0e0, g, bits + 0, y, day, t + 0e0, dt + 0e0, l, e, s, raw, j FROM " + db + ".t ORDER BY id")
				return fmt.Sprint(rows)
			}
			return read("copy") == read("live") && checksums(t, s, "exact")["exact.t"] == checksums(t, s, "live")["live.t"]
		})
	}
}

package integration

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/binweave/binweave/internal/testkit/servicetest"
)

func TestMoraySkipsOneRowOfASnapshotAndNoMore(t *testing.T) {
	t.Parallel()
	source, target, pg := borrowServer(t), borrowServer(t), servicetest.Postgres(t)
	createTable(t, source, "d")
	source.MustExec(t, "SET cte_max_recursion_depth = 5000",
		"INSERT INTO d.t (id, v) WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000) SELECT i, 'source' FROM n")
	createTable(t, target, "d")
	target.MustExec(t, "INSERT INTO d.t (id, v) VALUES (7, 'target'), (8, 'target')")
	pg.Exec("CREATE SCHEMA d", "CREATE TABLE d.t (id int PRIMARY KEY CHECK (id <> 7), v bytea)")
	w := configureMoray(t, flowOf("mysql", source, target).with("snapshot", true), bySQL("d", source, postgresAt("sql", pg)).with("snapshot", true).with("lua", "fails.lua"))
	w.writeFile("fails.lua", "function transform(change) assert(change.after.id ~= 8, 'not this one') return change end")
	w.start()
	for _, name := range []string{"mysql", "d"} {
		skipped := ""
		for range 2 {
			halted := w.waitForFlow(name, "halting at a row", func(f flowStatus) bool { return f.State == "halted" && f.HaltedAt != skipped })
			wantWords(t, halted.Error, "this one row")
			w.command("skip", name)
			skipped = halted.HaltedAt
		}
		w.waitPast(name, executed(t, source))
	}
	w.waitFor("mysql", executed(t, source))
	w.waitFor("d", executed(t, source))
	wantValue(t, target, "SELECT CONCAT(COUNT(*), ' ', SUM(v = 'target')) FROM d.t", "3000 2")
	wantPairs(t, pg, "SELECT encode(v, 'escape'), count(*) FROM d.t GROUP BY v", map[string]string{"source": "2998"})
}

// redisStrings returns the rows that a flow has written to one database as JSON.
func redisStrings(t *testing.T, s *redisServer, database int) map[string]string {
	client := redis.NewClient(&redis.Options{Addr: loopback(s.Port), DB: database})
	defer client.Close()
	keys, err := client.Keys(t.Context(), "*").Result()
	must(t, err)
	rows := map[string]string{}
	for _, key := range keys {
		if !strings.HasPrefix(key, "moray:") {
			rows[key], err = client.Get(t.Context(), key).Result()
			must(t, err)
		}
	}
	return rows
}

// Each table's rows must reach a sink that is no MySQL under the same keys and with the same values, by snapshot as by stream.
const disputedValues = `CREATE DATABASE d CHARSET utf8mb4; USE d;
CREATE TABLE vote (id INT PRIMARY KEY, mark ENUM('👍', '👎', '?', 'ok'), tags SET('🔥', '🧊', 'new'), wide ENUM('😀', 'é') CHARSET utf16, raw ENUM('a', 'b') CHARSET binary);
INSERT INTO vote VALUES (1, '👍', '🔥,new', '😀', 'a'), (2, '👎', '🧊', 'é', 'b'), (3, '?', '', NULL, NULL);
CREATE TABLE by_emoji (mark ENUM('👍', '👎') PRIMARY KEY); INSERT INTO by_emoji VALUES ('👍'), ('👎');
CREATE TABLE page (url VARCHAR(1000) NOT NULL, code INT NOT NULL UNIQUE, PRIMARY KEY (url(191))); INSERT INTO page VALUES ('https://a.example/1', 1);
CREATE TABLE blob_key (b BLOB, n INT, PRIMARY KEY (b(4), n)); INSERT INTO blob_key VALUES (x'00ff00ff00', 1);
CREATE TABLE by_unique (a INT NULL UNIQUE, b INT NOT NULL, UNIQUE (b)); INSERT INTO by_unique VALUES (NULL, 1), (NULL, 2);
SET sql_generate_invisible_primary_key = 1; CREATE TABLE hidden_key (n INT); INSERT INTO hidden_key VALUES (1), (1);
CREATE TABLE local (ts TIMESTAMP(1) PRIMARY KEY, day DATE AS (DATE(ts)) VIRTUAL); INSERT INTO local (ts) VALUES ('2024-01-02 03:00:00.5');
CREATE TABLE kinds (id INT(5) ZEROFILL PRIMARY KEY, b BINARY(4), c CHAR(4), f FLOAT, fm FLOAT(7, 3), y YEAR, bits BIT(9), n DECIMAL(6, 2) ZEROFILL, t TIME(2), j JSON);
INSERT INTO kinds VALUES (1, x'0100', 'a  ', 1.2345678, 1.5, 0, b'100000001', 1.5, '-01:02:03.40', JSON_ARRAY(1.50, 1.5e0, CAST('2024-01-02' AS DATE), x'ff', 18446744073709551615));`

func TestMoraySnapshotAndStreamGiveTheSameRows(t *testing.T) {
	t.Parallel()
	source, cache := startServer(t, "", "--show-gipk-in-create-table-and-information-schema=OFF", "--default-time-zone=+08:00"), startRedis(t)
	playScript(t, source, disputedValues)
	into := func(name string, database int) object {
		sink := redisAt(cache.Port).with("database", database).with("keys", []object{{"format": "json"}})
		return object{"name": name, "source": mysqlAt(source.Port), "sink": sink}
	}
	w := runMoray(t, into("stream", 1), into("copy", 2).with("snapshot", true))
	w.waitFor("stream", executed(t, source))
	w.waitFor("copy", executed(t, source))
	streamed, copied := redisStrings(t, cache, 1), redisStrings(t, cache, 2)
	if len(streamed) != 13 || !maps.Equal(streamed, copied) {
		t.Errorf("by stream:\n%s\nby snapshot:\n%s", fmt.Sprint(streamed), fmt.Sprint(copied))
	}
	wantWords(t, copied["d:vote:1"], "👍", "🔥,new", "😀")
}

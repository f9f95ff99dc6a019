package integration

import (
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/servicetest"
)

const cardNumber = "4111111111111111"

// Each step renames something that a filter or a script goes by, and then adds a row.
var cardMigrations = []string{
	"ALTER TABLE users RENAME COLUMN card TO card_number",
	"ALTER TABLE users CHANGE card_number PAN VARCHAR(30)",
	// As pt-online-schema-change does it: the copy's definition is written out.
	"CREATE TABLE _users_new (id INT PRIMARY KEY, PAN VARCHAR(30)); ALTER TABLE _users_new CHANGE PAN number VARCHAR(30); " +
		"INSERT INTO _users_new SELECT * FROM users; RENAME TABLE users TO _users_old, _users_new TO users; DROP TABLE _users_old",
	"DROP TABLE users; CREATE TABLE users (id INT PRIMARY KEY, number VARCHAR(30))",
	"RENAME TABLE users TO customers",
}

func TestMorayKeepsHidingWhatIsRenamed(t *testing.T) {
	t.Parallel()
	source, redis := startServer(t, "", "--binlog-row-metadata=FULL"), startRedis(t)
	playScript(t, source, "CREATE DATABASE d; CREATE TABLE d.users (id INT PRIMARY KEY, card VARCHAR(30))")
	unknown := executed(t, source) // a flow that starts here never sees the table's definition
	scripts := map[string]string{
		"field": `if change.table == "users" then for row in rows(change) do row.card = mask(row.card, 0, 4) end end`,
		"pairs": `for row in rows(change) do for name, value in pairs(row) do if name == "card" then row[name] = mask(value, 0, 4) end end end`,
		"both":  `for row in rows(change) do row.card = mask(row.card, 0, 4) if change.table == "other" then row.number, row.card_number = 1, 2 end end`,
	}
	flow := func(name string) object {
		sink := redisAt(redis.Port).with("keys", []object{{"key": "{@flow}:{@table}:{id}", "format": "json"}})
		return object{"name": name, "source": mysqlAt(source.Port), "sink": sink, "ddl": "ignore"}
	}
	filters := []object{{"tables": "d.users", "skip_columns": "card"}}
	flows := []object{flow("filter").with("filters", filters), flow("late").with("filters", filters).withSource("start", object{"gtid_set": unknown})}
	w := configureMoray(t)
	for name, body := range scripts {
		w.writeFile(name+".lua", "function transform(change) "+body+" return change end")
		flows = append(flows, flow(name).with("lua", name+".lua"))
	}
	w.setFlows(flows...)
	table := "users"
	for i, migration := range cardMigrations {
		if strings.HasSuffix(migration, "customers") {
			table = "customers"
		}
		playScript(t, source, "USE d;"+migration+"; INSERT INTO "+table+" VALUES ("+string(rune('1'+i))+", '"+cardNumber+"')")
		if i%2 == 0 { // the names outlast a restart
			w.start()
			for _, f := range flows {
				w.waitFor(f["name"].(string), executed(t, source))
			}
			w.stop()
		}
	}
	rows := redisStrings(t, redis, 0)
	for key, row := range rows {
		if strings.Contains(row, cardNumber) {
			t.Errorf("%s is %s", key, row)
		}
	}
	if len(rows) != len(flows)*len(cardMigrations) || rows["field:customers:5"] != `{"id":5,"number":"************1111"}` || rows["filter:users:1"] != `{"id":1}` {
		t.Errorf("the rows are %v", rows)
	}
}

func TestMorayKeepsHidingARenamedColumnOfAPolledTable(t *testing.T) {
	t.Parallel()
	pg := servicetest.Postgres(t)
	pg.Exec("CREATE SCHEMA live", "CREATE TABLE live.t (id int PRIMARY KEY, card text, at timestamptz DEFAULT now())", "INSERT INTO live.t VALUES (1, '"+cardNumber+"')",
		"CREATE SCHEMA copy", "CREATE TABLE copy.t (id int PRIMARY KEY, card_number text, at timestamptz)")
	w := runMoray(t, polling(postgresAt("poll", pg), postgresAt("sql", pg), object{"table": "live.t", "timestamp": "at"}).with("filters", []object{{"skip_columns": "card"}}))
	w.waitForPairs(pg, "SELECT id, id FROM live.t")
	w.stop()
	pg.Exec("ALTER TABLE live.t RENAME card TO card_number", "INSERT INTO live.t VALUES (2, '"+cardNumber+"')")
	w.start()
	w.waitForPairs(pg, "SELECT id, id FROM live.t")
	wantPairs(t, pg, "SELECT id, card_number IS NULL FROM copy.t", map[string]string{"1": "true", "2": "true"})
}

package integration

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func playScript(t *testing.T, s *server, script string) {
	t.Helper()
	must(t, s.Script(strings.NewReader("SET NAMES utf8mb4; "+script)))
}

const shopScript = `
local function home(row) return "orders_" .. row.day:sub(1, 4) end

function transform(change)
  if change.table == "sessions" then return nil end
  if change.table == "orders" then
    if change.op == "update" and home(change.before) ~= home(change.after) then
      return {{op = "delete", table = home(change.before), before = change.before}, {op = "insert", table = home(change.after), after = change.after}}
    end
    change.table = home(change.after or change.before)
  end
  for row in rows(change) do
    if change.table == "users" then
      row.email, row.name, row.password, row.site = sha256(row.email), mask(row.name, 1), nil, "北京"
    elseif change.table == "visits" then
      row.address = mask(row.address, 3)
    elseif change.table == "sums" then
      row.next_id, row.gross = row.id - 1, row.net + "0.01"
    end
  end
  return change
end
`

// The first rows arrive by the snapshot, and the rest by the stream.
func TestMorayRunsAScript(t *testing.T) {
	t.Parallel()
	source, target := startServer(t, ""), startServer(t, "")
	playScript(t, source, `CREATE DATABASE shop; USE shop;
		CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(64) UNIQUE, name VARCHAR(9) CHARSET latin1, password TEXT, loud VARCHAR(9) AS (UPPER(name)) STORED);
		CREATE TABLE sessions (id INT PRIMARY KEY);
		CREATE TABLE visits (address VARCHAR(20), n INT);
		CREATE TABLE orders (id INT PRIMARY KEY, day DATE, note TEXT);
		CREATE TABLE sums (id BIGINT UNSIGNED PRIMARY KEY, net DECIMAL(65,30), next_id BIGINT UNSIGNED, gross DECIMAL(65,30));
		INSERT INTO users (id, email, name, password) VALUES (1, 'ann@x', 'Ann', 'secret'), (2, 'bob@x', 'Bob', 'secret');
		INSERT INTO sessions VALUES (1);
		INSERT INTO visits VALUES ('10.0.0.1', 1), ('10.0.0.22', 1);
		INSERT INTO orders VALUES (1, '2023-12-31', 'a'), (2, '2023-01-01', 'b');
		INSERT INTO sums (id, net) VALUES (18446744073709551615, 12345678901234567890123456789012345.123456789012345678901234567891)`)
	playScript(t, target, `CREATE DATABASE shop;
		CREATE TABLE shop.users (id INT PRIMARY KEY, email VARCHAR(64) UNIQUE, name VARCHAR(9), site VARCHAR(2), loud VARCHAR(9) AS (UPPER(name)) STORED)`)
	w := configureMoray(t, flowOf("f", source, target).with("snapshot", true).with("lua", "shop.lua"))
	w.writeFile("shop.lua", "\ufeff"+strings.ReplaceAll(shopScript, "\n", "\r\n"))
	w.start()
	w.waitFor("f", executed(t, source))
	playScript(t, source, `USE shop;
		INSERT INTO users (id, email, name, password) VALUES (3, NULL, 'Éva', 'secret');
		UPDATE users SET name = 'Anna' WHERE id = 1;
		DELETE FROM users WHERE id = 2;
		INSERT INTO sessions VALUES (2);
		UPDATE visits SET n = 2 WHERE address = '10.0.0.22';
		DELETE FROM visits WHERE n = 1;
		UPDATE orders SET day = '2024-01-01' WHERE id = 1;
		UPDATE orders SET note = 'c' WHERE id = 2;
		INSERT INTO sums (id, net) VALUES (9007199254740993, 0.1)`)
	w.waitFor("f", executed(t, source))

	wantValue(t, target, "SELECT GROUP_CONCAT(CONCAT_WS(' ', id, email, name, loud, site) ORDER BY id) FROM shop.users",
		fmt.Sprintf("1 %x A*** A*** 北京,3 É** É** 北京", sha256.Sum256([]byte("ann@x"))))
	wantValue(t, target, "SELECT (SELECT COUNT(*) FROM shop.sessions) + (SELECT COUNT(*) FROM shop.orders)", "0")
	wantValue(t, target, "SELECT GROUP_CONCAT(address, ' ', n) FROM shop.visits", "10.****** 2")
	wantValue(t, target, "SELECT GROUP_CONCAT(id, note) FROM shop.orders_2023", "2c")
	wantValue(t, target, "SELECT GROUP_CONCAT(id, note) FROM shop.orders_2024", "1a")
	const sums = "SELECT GROUP_CONCAT(CONCAT_WS(' ', id, net, %s) ORDER BY id) FROM shop.sums"
	wantValue(t, target, fmt.Sprintf(sums, "next_id, gross"), source.MustValue(t, fmt.Sprintf(sums, "id - 1, net + 0.01")))
}

func TestMorayHaltsAtALuaErrorUntilItIsMended(t *testing.T) {
	t.Parallel()
	source, target := startServer(t, ""), startServer(t, "")
	playScript(t, source, "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v TEXT); INSERT INTO d.t VALUES (1, 'a'); INSERT INTO d.t VALUES (2, 'b'), (3, NULL)")
	bad := lastGTID(t, source)
	playScript(t, source, "INSERT INTO d.t VALUES (4, 'd')")
	const script, rows = "function transform(c)\n  %s c.after.v = c.after.v:upper() end\n  return c\nend", "SELECT GROUP_CONCAT(id, IFNULL(v, '-') ORDER BY id) FROM d.t"
	w := configureMoray(t, flowOf("f", source, target).with("lua", "up.lua"))
	w.writeFile("up.lua", fmt.Sprintf(script, "do"))
	w.writeFile("samples.json", `{"after": {"v": "a"}} {"after": {"v": null}}`)
	try := []string{"moray", "try", filepath.Join(w.dir, "up.lua"), filepath.Join(w.dir, "samples.json")}
	wantWords(t, fail(t, try...), "sample 2", "up.lua:2", "NULL")
	w.start()
	wantWords(t, w.waitForHalt("f", bad), bad, "d.t", "up.lua:2", "NULL")
	wantValue(t, target, rows, "1A")

	w.writeFile("up.lua", fmt.Sprintf(script, "if c.after.v ~= NULL then"))
	wantWords(t, succeed(t, try...), `{"v": "A"}`, `{"v": null}`)
	w.waitPast("f", executed(t, source))
	wantValue(t, target, rows, "1A,2B,3-,4D")
}

func TestMorayFiltersAndRenames(t *testing.T) {
	t.Parallel()
	source, target := startServer(t, ""), startServer(t, "")
	playScript(t, source, `CREATE DATABASE shop; USE shop;
		CREATE TABLE users (id INT PRIMARY KEY, name TEXT, secret VARCHAR(9) DEFAULT 'none', hint CHAR(2) AS (CONCAT(LEFT(name, 1), LEFT(secret, 1))) STORED);
		CREATE TABLE orders (id INT PRIMARY KEY, n INT);
		INSERT INTO users (id, name, secret) VALUES (1, 'Ann', 'hunter2');
		INSERT INTO orders VALUES (1, 1)`)
	w := runMoray(t, flowOf("f", source, target).with("snapshot", true).
		with("filters", []object{
			{"tables": []string{"shop.users"}, "skip_columns": []string{"SECRET"}},
			{"tables": []string{"shop.orders"}, "skip_ops": []string{"delete", "truncate", "drop"}},
		}).
		with("rename", []object{{"from": "shop.users", "to": "copy.people"}, {"from": "shop", "to": "copy"}}))
	w.waitFor("f", executed(t, source))
	playScript(t, source, `USE shop;
		UPDATE users SET name = 'Anna', secret = 'hunter3';
		CREATE TABLE _users_gho LIKE users;
		ALTER TABLE _users_gho ADD age INT DEFAULT 30;
		INSERT INTO _users_gho (id, name, secret) SELECT id, name, secret FROM users;
		RENAME TABLE users TO _users_del, _users_gho TO users;
		DROP TABLE _users_del;
		SET binlog_row_image = minimal;
		INSERT INTO users (id, name, secret) VALUES (2, 'Bob', 'hunter4');
		UPDATE users SET secret = 'hunter5';
		UPDATE orders SET n = 2; DELETE FROM orders; INSERT INTO orders VALUES (2, 0); TRUNCATE orders; DROP TABLE orders; DROP DATABASE shop`)
	w.waitFor("f", executed(t, source))
	wantValue(t, target, "SELECT GROUP_CONCAT(CONCAT_WS(' ', id, name, secret, hint, age) ORDER BY id) FROM copy.people", "1 Anna none An 30,2 Bob none Bn 30")
	wantValue(t, target, "SELECT GROUP_CONCAT(id, ' ', n ORDER BY id) FROM copy.orders", "1 2,2 0")
	wantValue(t, target, "SELECT GROUP_CONCAT(table_schema, '.', table_name ORDER BY table_name) FROM information_schema.tables WHERE table_schema IN ('shop', 'copy')",
		"copy.orders,copy.people")
}

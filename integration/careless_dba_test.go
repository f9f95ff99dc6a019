package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// This file has what the careless DBA does, and careless_test.go what must hold afterwards.

// deed is a statement that a node has logged.
type deed struct {
	node int
	sql  string
	// names lists what it is about, as DB, DB.OBJECT or an account's user name.
	names []string
	// Its GTID's number is above after and at most last. A handoff may have written others between the two.
	after, last int64
}

// dba runs random statements on random nodes, and ignores every refusal.
type dba struct {
	*managed
	*rand.Rand
	// strays is the share of statements that go to any node, whoever owns their object.
	// At 0 the DBA is tidy, and avoids what is all but sure to halt a channel.
	strays float64

	replica *server
	// sessions has one for each node, and then one for the replica.
	sessions []*client.Conn
	admin    *client.Conn
	// uplinks carry the nodes' binlogs to binweave, and deaf marks the nodes that receive no global log.
	uplinks  []*mysqltest.Proxy
	deaf     [3]bool
	creators map[string]int
	handoffs sync.WaitGroup
	// split marks the databases of tables that were handed off alone, and joined the ends of foreign keys between two owners.
	split  map[string]bool
	joined suspects

	deeds  []deed
	mu     sync.Mutex
	diary  []string
	moved  int
	serial int
}

func (d *dba) note(format string, args ...any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.diary = append(d.diary, fmt.Sprintf(format, args...))
}

func (d *dba) oneOf(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d *dba) name(prefix string, n int) string { return fmt.Sprint(prefix, d.IntN(n)) }

// queryLines returns the rows of a query, each with its columns joined by tabs.
func queryLines(session *client.Conn, query string) (rows []string, _ error) {
	result, err := session.Execute(query)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", query, err)
	}
	for r := range result.Values {
		cells := make([]string, len(result.Fields))
		for c := range cells {
			cells[c], _ = result.GetString(r, c)
			if result.Values[r][c].Value() == nil {
				cells[c] = "NULL"
			}
		}
		rows = append(rows, strings.Join(cells, "\t"))
	}
	return rows, nil
}

func (d *dba) ask(node int, query string) []string {
	rows, err := queryLines(d.sessions[node], query)
	must(d.t, err)
	return rows
}

func (d *dba) executed(node int) string { return d.ask(node, "SELECT @@GLOBAL.gtid_executed")[0] }

// written returns the number of a node's latest own transaction.
func (d *dba) written(node int) int64 {
	_, own, found := strings.Cut(d.executed(node), d.nodes[node].UUID)
	if !found {
		return 0
	}
	own, _, _ = strings.Cut(own, ",")
	return number(d.t, own[strings.LastIndexAny(own, ":-")+1:])
}

// on runs a statement on a node. The names fill its %s, in order.
func (d *dba) on(node int, format string, names ...string) (done bool) {
	var args []any
	for _, name := range names {
		args = append(args, name)
	}
	x := deed{node: node, sql: fmt.Sprintf(format, args...), names: names, after: d.written(node)}
	_, err := d.sessions[node].Execute(x.sql)
	if x.last = d.written(node); x.last > x.after {
		d.deeds = append(d.deeds, x)
	}
	if err != nil {
		d.note("%s refuses %s: %.60v", channelOf(node), x.sql, err)
	} else {
		d.note("%s:%d %s", channelOf(node), x.last, x.sql)
	}
	return err == nil
}

// owner returns the node that binweave names for DB or DB.TABLE, or else the database's creator.
func (d *dba) owner(name string) int {
	db, table, _ := strings.Cut(name, ".")
	rows, err := queryLines(d.admin, fmt.Sprintf("SELECT channel FROM binweave.owners WHERE db = '%s' AND tbl IN ('%s', '') ORDER BY tbl DESC LIMIT 1", db, table))
	must(d.t, err)
	for node := range d.nodes {
		if slices.Contains(rows, channelOf(node)) {
			return node
		}
	}
	return d.creators[db]
}

// change runs a statement where its first name belongs, or strays. A DBA who otherwise never strays still runs into READ ONLY.
func (d *dba) change(format string, names ...string) {
	node, strays, bumps := d.IntN(len(d.nodes)), d.Float64() < d.strays, d.IntN(6) == 0
	db, _, _ := strings.Cut(names[0], ".")
	if bumps {
		strays = strays || len(d.ask(node, "SELECT 1 FROM information_schema.schemata_extensions WHERE options <> '' AND schema_name = '"+db+"'")) > 0
	}
	if !strays {
		node = d.owner(names[0])
	}
	d.on(node, format, names...)
}

// existing returns the first column of one row of a query on any node, or else the fallback. It draws as many numbers either way.
func (d *dba) existing(query, fallback string) string {
	rows, at := d.ask(d.IntN(len(d.nodes)), query+" ORDER BY 1"), d.Float64()
	if len(rows) == 0 {
		return fallback
	}
	return rows[int(at*float64(len(rows)))]
}

func (d *dba) database() string {
	return d.existing("SELECT schema_name FROM information_schema.schemata WHERE schema_name LIKE 'd_'", "d0")
}

func (d *dba) object(pattern string) string {
	return d.existing("SELECT CONCAT(table_schema, '.', table_name) FROM information_schema.tables WHERE table_schema LIKE 'd_' AND table_name LIKE '"+pattern+"'", "d0.t0")
}

func (d *dba) table() string    { return d.object("t%") }
func (d *dba) newTable() string { return d.database() + d.name(".t", 5) }

func (d *dba) createDatabase() {
	d.catchUpIfTidy()
	db := d.name("d", 4)
	statement := d.oneOf("CREATE DATABASE %s", "CREATE DATABASE %s", "CREATE DATABASE IF NOT EXISTS %s")
	for range 1 + d.IntN(2) {
		node := d.IntN(len(d.nodes))
		if d.Float64() < d.strays/2 {
			statement += " CHARACTER SET latin1"
		}
		if _, known := d.creators[db]; d.on(node, statement, db) && !known {
			d.creators[db] = node
		}
	}
	d.catchUpIfTidy()
	d.createTable(db + d.name(".t", 5))
}

func (d *dba) catchUpIfTidy() {
	if d.strays == 0 {
		d.catchUp()
	}
}

// dares reports whether the DBA runs a statement that writes under two names.
func (d *dba) dares(a, b string) bool { return d.strays > 0 || d.owner(a) == d.owner(b) }

func (d *dba) createTable(name string) {
	d.change("CREATE TABLE "+d.oneOf("", "", "IF NOT EXISTS ")+"%s (id INT PRIMARY KEY, n INT, parent INT, note VARCHAR(20))", name)
}

func (d *dba) changeDatabase() {
	statement, db := d.oneOf("DROP DATABASE %s", "DROP DATABASE IF EXISTS %s", "ALTER DATABASE %s CHARACTER SET "+d.oneOf("latin1", "utf8mb4")), d.database()
	if d.strays > 0 || !d.split[db] {
		d.change(statement, db)
	}
	d.catchUpIfTidy()
}

func (d *dba) changeTable() {
	table, column := d.table(), d.name("c", 2)
	db, _, _ := strings.Cut(table, ".")
	switch d.IntN(14) {
	case 0, 1:
		d.createTable(d.newTable())
	case 2, 3:
		d.change("CREATE TABLE %s LIKE %s", d.newTable(), table)
	case 4:
		d.change("CREATE TABLE %s AS SELECT * FROM %s", d.newTable(), table)
	case 5, 6:
		d.change("ALTER TABLE %s ADD "+column+" INT DEFAULT "+d.name("", 9)+d.oneOf("", " AFTER id"), table)
	case 7:
		d.change("ALTER TABLE %s "+d.oneOf("DROP "+column, "DROP note", "MODIFY n BIGINT", "ADD INDEX (n)", "RENAME COLUMN note TO remark"), table)
	case 8:
		if to := db + d.name(".t", 5); d.dares(table, to) {
			d.change(d.oneOf("RENAME TABLE %s TO %s", "ALTER TABLE %s RENAME TO %s"), table, to)
		}
	case 9:
		if to := d.newTable(); d.dares(table, to) {
			d.change("RENAME TABLE %s TO %s", table, to)
		}
	case 10, 11:
		parent := d.table()
		d.change("ALTER TABLE %s ADD FOREIGN KEY (parent) REFERENCES %s (id)"+d.oneOf("", " ON DELETE CASCADE", " ON DELETE SET NULL"), table, parent)
		if d.owner(table) != d.owner(parent) {
			d.joined.add(table, parent)
		}
	case 12:
		d.change(d.oneOf("DROP TABLE %s", "DROP TABLE IF EXISTS %s"), table)
	default:
		d.change("TRUNCATE %s", table)
	}
}

// changeProgram is about views, triggers, events and routines.
func (d *dba) changeProgram() {
	db, table := d.database(), d.table()
	home, _, _ := strings.Cut(table, ".")
	switch d.IntN(10) {
	case 0, 1, 2:
		d.change("CREATE OR REPLACE VIEW %s AS SELECT "+d.oneOf("*", "id, n", "id, note")+" FROM %s", db+d.name(".v", 2), d.object("%"))
	case 3:
		d.change("DROP VIEW IF EXISTS %s", d.object("v%"))
	case 4:
		d.change("CREATE TRIGGER %[2]s BEFORE INSERT ON %[1]s FOR EACH ROW SET NEW.n = NEW.n + 1", table, home+d.name(".g", 2))
	case 5:
		if other := d.table(); d.dares(table, other) {
			d.change("CREATE TRIGGER %[2]s AFTER UPDATE ON %[1]s FOR EACH ROW UPDATE %[3]s SET n = n + 1 WHERE id = NEW.id", table, home+d.name(".g", 2), other)
		}
	case 6:
		d.change("DROP TRIGGER "+d.oneOf("", "IF EXISTS ")+"%s", home+d.name(".g", 2))
	case 7:
		d.change("CREATE EVENT %s ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO DELETE FROM %s", db+".e", table)
	case 8:
		d.change(d.oneOf("DROP EVENT IF EXISTS %s", "ALTER EVENT %s DISABLE", "ALTER EVENT %s COMMENT 'nightly'"), db+".e")
	default:
		d.change(d.oneOf("CREATE PROCEDURE %s() SELECT 1", "CREATE PROCEDURE %s() SELECT 2", "DROP PROCEDURE IF EXISTS %s"), db+".p")
	}
}

func (d *dba) write() {
	table, id := d.table(), d.name("", 6)
	d.serial++
	switch d.IntN(8) {
	case 0, 1, 2:
		d.change(fmt.Sprintf("INSERT INTO %%s (id, n, parent) VALUES (%s, %d, %s) ON DUPLICATE KEY UPDATE n = n + 1", id, d.serial, d.oneOf("NULL", d.name("", 6))), table)
	case 3:
		d.change("INSERT IGNORE INTO %s (id, n) VALUES (0, 0), (1, 10), (2, 20), (3, 30)", table)
	case 4:
		d.change(fmt.Sprintf("UPDATE %%s SET n = n + %d, parent = %s", d.serial, d.oneOf("parent", id)), table)
	case 5:
		d.change("INSERT IGNORE INTO %s (id, n) SELECT id, n FROM %s", table, d.table())
	default:
		d.change("DELETE FROM %s WHERE id "+d.oneOf("=", "<")+id, table)
	}
}

func (d *dba) changeAccount() {
	node, user := d.IntN(len(d.nodes)), d.name("u", 2)
	privilege, password := d.oneOf("SELECT", "INSERT", "SELECT, UPDATE"), " IDENTIFIED BY '"+d.name("secret", 3)+"'"
	switch d.IntN(12) {
	case 0:
		for node := range d.nodes {
			d.on(node, "CREATE USER %s"+password, user)
		}
	case 1, 2:
		d.on(node, "CREATE USER "+d.oneOf("", "IF NOT EXISTS ")+"%s"+password, user)
	case 3, 4:
		d.on(node, "ALTER USER %s"+d.oneOf(password, " ACCOUNT LOCK", " WITH MAX_USER_CONNECTIONS 5"), user)
	case 5:
		d.on(node, "DROP USER "+d.oneOf("", "IF EXISTS ")+"%s", user)
	case 6, 7:
		d.on(node, "GRANT "+privilege+" ON "+d.oneOf("*", d.database())+".* TO %s", user)
	case 8:
		d.on(node, "GRANT "+privilege+" ON %[2]s TO %[1]s", user, d.table())
	case 9:
		d.on(node, "REVOKE "+privilege+" ON "+d.oneOf("*", d.database())+".* FROM %s", user)
	case 10:
		d.on(node, "REVOKE ALL, GRANT OPTION FROM %s", user)
	default:
		d.catchUpIfTidy()
		d.on(node, "RENAME USER %s TO %s", user, d.name("u", 3))
		d.catchUpIfTidy()
	}
}

// lag holds up one link, or lets it go.
func (d *dba) lag() {
	switch node := d.IntN(len(d.nodes)); {
	case d.IntN(3) > 0:
		d.setDeaf(node, !d.deaf[node])
	default:
		d.handoffs.Wait() // a handoff would wait for the link, and the test for the handoff
		d.note("the binlog of %s is held up", channelOf(node))
		d.uplinks[node].Hold()
	}
}

// setDeaf leaves the applier alone, since starting that could hide that it had failed.
func (d *dba) setDeaf(node int, deaf bool) {
	if d.deaf[node] == deaf {
		return
	}
	statement := map[bool]string{true: "STOP", false: "START"}[deaf] + " REPLICA IO_THREAD"
	d.note("%s %s", channelOf(node), statement)
	d.nodes[node].MustExec(d.t, statement)
	d.deaf[node] = deaf
}

func (d *dba) restoreLinks() {
	d.note("all links are restored")
	for node, link := range d.uplinks {
		link.Release()
		d.setDeaf(node, false)
	}
}

// handoff may go on beside the statements that follow.
func (d *dba) handoff() {
	unit, to, waits := d.oneOf(d.database(), d.database(), d.table()), channelOf(d.IntN(len(d.nodes))), d.IntN(3) > 0 || d.strays == 0
	d.handoffs.Wait()
	d.restoreLinks()
	if waits {
		d.settle()
	}
	if db, _, isTable := strings.Cut(unit, "."); isTable {
		d.split[db] = true
	}
	d.note("handoff %s --to %s begins", unit, to)
	d.handoffs.Go(func() {
		out := run(d.t, "handoff", unit, "--to", to, "--timeout", "2s", "--config", d.configFile())
		d.note("handoff %s: %.300s", unit, strings.TrimSpace(out.stdout+out.stderr))
		if out.exit == 0 {
			d.moved++
		}
	})
	if waits {
		d.handoffs.Wait()
	}
}

func (d *dba) catchUp() {
	d.handoffs.Wait()
	d.restoreLinks()
	d.settle()
}

// work takes some steps, and returns once nothing moves any more.
func (d *dba) work(steps int) {
	defer d.handoffs.Wait()
	var choices []func()
	for _, c := range []struct {
		weight int
		step   func()
	}{
		{3, d.createDatabase}, {2, d.changeDatabase}, {16, d.changeTable}, {8, d.changeProgram}, {16, d.write},
		{8, d.changeAccount}, {4, d.lag}, {2, d.handoff}, {4, d.catchUp},
	} {
		choices = append(choices, slices.Repeat([]func(){c.step}, c.weight)...)
	}
	for range 3 {
		d.createDatabase()
	}
	d.catchUp()
	for range steps {
		choices[d.IntN(len(choices))]()
	}
	d.catchUp()
}

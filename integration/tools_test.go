package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// manageWithoutSuper is manage with an account that has, from MySQL 8 on, the dynamic privileges in place of SUPER.
func manageWithoutSuper(t *testing.T, version string, nodes ...*server) *managed {
	t.Helper()
	const dynamic = "SYSTEM_VARIABLES_ADMIN, REPLICATION_SLAVE_ADMIN, "
	admin := map[string]string{mysqltest.V57: "SUPER", mysqltest.V80: dynamic + "SET_USER_ID"}[version]
	if admin == "" {
		admin = dynamic + "SET_ANY_DEFINER"
	}
	var channels []object
	for i, node := range nodes {
		node.MustExec(t, "SET sql_log_bin = 0", "CREATE USER weaver IDENTIFIED BY 's3cret'", "GRANT REPLICATION SLAVE, REPLICATION CLIENT, SELECT, INSERT, CREATE, ALTER, TRIGGER, "+
			"CREATE TEMPORARY TABLES, LOCK TABLES, SHOW VIEW, EVENT, PROCESS, RELOAD, "+admin+" ON *.* TO weaver")
		channels = append(channels, byGTID(channelOf(i), node.Port).with("user", "weaver").with("password", "s3cret"))
	}
	m := &managed{serve(t, channels...), nodes}
	m.command("setup")
	return m
}

// alterAsGhost adds a column to shop.t with the statements of gh-ost. It calls copying while the copy exists.
func alterAsGhost(t *testing.T, node *server, column string, copying func()) {
	t.Helper()
	node.MustExec(t,
		"drop /* gh-ost */ table if exists `shop`.`_t_gho`", "drop /* gh-ost */ table if exists `shop`.`_t_del`", "drop /* gh-ost */ table if exists `shop`.`_t_ghc`",
		"create /* gh-ost */ table `shop`.`_t_ghc` (id bigint auto_increment, hint varchar(64) not null, value varchar(4096) not null, primary key(id), unique key hint_uidx(hint)) auto_increment=256",
		"create /* gh-ost */ table `shop`.`_t_gho` like `shop`.`t`", "alter /* gh-ost */ table `shop`.`_t_gho` add "+column+" int")
	copying()
	node.MustExec(t,
		"insert /* gh-ost */ into `shop`.`_t_ghc` (id, hint, value) values (NULLIF(1, 0), 'heartbeat', 'now') on duplicate key update value = VALUES(value)",
		"insert /* gh-ost `shop`.`t` */ ignore into `shop`.`_t_gho` (`id`, `v`) (select `id`, `v` from `shop`.`t` force index (`PRIMARY`) lock in share mode)",
		"create /* gh-ost */ table `shop`.`_t_del` (id int auto_increment primary key) engine=InnoDB comment='ghost-cut-over-sentry'",
		"lock /* gh-ost */ tables `shop`.`t` write, `shop`.`_t_del` write", "drop /* gh-ost */ table if exists `shop`.`_t_del`", "unlock tables",
		"rename /* gh-ost */ table `shop`.`t` to `shop`.`_t_del`, `shop`.`_t_gho` to `shop`.`t`", "drop /* gh-ost */ table if exists `shop`.`_t_ghc`")
}

func TestTheUsualStatementsHaltNoChannel(t *testing.T) {
	t.Parallel()
	for _, version := range []string{mysqltest.V57, mysqltest.V84} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			a, b, replica := startServer(t, version), startServer(t, version), startServer(t, version)
			m := manageWithoutSuper(t, version, a, b)
			m.feed(replica)
			createShop(t, a)
			insert(t, a, "shop", 1, 3)
			m.command("handoff", "shop", "--to", "rw1")

			// Each RDS instance has a heartbeat of its own, which the replica lacks.
			for i, node := range m.nodes {
				node.MustExec(t, "CREATE TABLE mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT)", "SET binlog_format = STATEMENT",
					fmt.Sprintf("INSERT INTO mysql.rds_heartbeat2(id, value) values (1,%d) ON DUPLICATE KEY UPDATE value = %[1]d", i))
			}

			// gh-ost runs on the database's owner, and then twice on that of the table alone.
			alterAsGhost(t, a, "one", func() { m.awaitWriters("shop._t_gho", "rw1") })
			m.command("handoff", "shop.t", "--to", "rw2")
			for _, column := range []string{"two", "three"} {
				alterAsGhost(t, b, column, func() { m.awaitWriters("shop._t_gho", "rw2") })
			}
			m.awaitWriters("shop.t", "rw2")
			m.wantWriters("shop.u", "rw1")
			m.converge([]string{"shop"}, replica)
			wantIDs(t, replica, "shop", "1,2,3")
			wantValue(t, a, "SELECT value FROM mysql.rds_heartbeat2", "0")

			// rw2 restarts, and opens MEMORY tables: two of rw1's, one of them inside a transaction, and one of its own.
			fill := func(node *server, db string) {
				node.MustExec(t, "CREATE DATABASE "+db, "CREATE TABLE "+db+".t (id INT PRIMARY KEY) ENGINE=MEMORY", "INSERT INTO "+db+".t VALUES (1), (2)")
			}
			fill(a, "cache")
			fill(a, "sessions")
			fill(b, "scratch")
			m.converge([]string{"cache", "sessions", "scratch"}, replica)
			for node, db := range map[*server]string{a: "scratch", b: "sessions"} {
				eventually(t, "the fence of "+db, func() bool { return node.Exec("UPDATE "+db+".t SET id = id") != nil })
			}
			must(t, b.Stop())
			must(t, b.Restart())
			b.MustExec(t, "DO (SELECT COUNT(*) FROM cache.t)", "DO (SELECT COUNT(*) FROM scratch.t)",
				"BEGIN", "INSERT INTO shop.t (id) VALUES (4)", "DO (SELECT COUNT(*) FROM sessions.t)", "COMMIT")
			m.converge([]string{"shop", "scratch"}, replica)
			for _, s := range []*server{a, replica} {
				wantIDs(t, s, "cache", "1,2")
				wantIDs(t, s, "sessions", "1,2")
				wantIDs(t, s, "scratch", "")
				wantIDs(t, s, "shop", "1,2,3,4")
			}
			wantWords(t, m.awaitAlarmNamed("ddl_clash"), "rw2 has restarted", "MEMORY")
			wantWords(t, m.refused("handoff", "cache", "--to", "rw2", "--timeout", "1s"), "MEMORY")
			must(t, os.RemoveAll(filepath.Join(m.dataDir(), "skipped")))

			// A client's own statement of that form is still a violation.
			a.MustExec(t, "INSERT INTO shop.u (id) VALUES (1)", "SET binlog_format = STATEMENT", "DELETE FROM `shop`.`u`")
			wantWords(t, m.waitForState("rw1", "halted").Error, "statement format")
		})
	}
}

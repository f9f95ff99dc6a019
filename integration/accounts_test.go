package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// accountsOf describes a server's accounts whose names start with t_: hashes, options, default roles and grants.
func accountsOf(t *testing.T, s *server) string {
	t.Helper()
	var lines []string
	for _, row := range s.MustQuery(t, `SELECT CONCAT(QUOTE(user), '@', QUOTE(host)), password_expired FROM mysql.user WHERE user LIKE 't\_%' ORDER BY 1`) {
		lines = append(lines, s.MustValue(t, "SHOW CREATE USER "+row[0])+" expired="+row[1])
		for _, grant := range s.MustQuery(t, "SHOW GRANTS FOR "+row[0]) {
			lines = append(lines, grant[0])
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func linesNotIn(text, other string) (lines string) {
	for line := range strings.Lines(text + "\n") {
		if !strings.Contains(other+"\n", line) {
			lines += line
		}
	}
	return lines
}

// settle waits until the servers have applied the nodes' transactions.
func (m *managed) settle(servers ...*server) {
	m.t.Helper()
	all := executed(m.t, m.nodes...)
	m.waitFor(all)
	for _, s := range servers {
		must(m.t, s.WaitFor(all))
	}
}

func (m *managed) wantSameAccounts(servers ...*server) string {
	m.t.Helper()
	m.settle(servers...)
	want := accountsOf(m.t, servers[0])
	for i, s := range servers[1:] {
		if got := accountsOf(m.t, s); got != want {
			m.t.Fatalf("server %d has\n%sin place of the first one's\n%s", i+1, linesNotIn(got, want), linesNotIn(want, got))
		}
	}
	return want
}

// BINWEAVE_ALL_VERSIONS=1 adds MySQL 8.0 and 9, which log some statements differently.
func TestAccountsEndTheSameEverywhere(t *testing.T) {
	t.Parallel()
	versions := []string{mysqltest.V57, mysqltest.V84}
	if os.Getenv("BINWEAVE_ALL_VERSIONS") != "" {
		versions = mysqltest.Versions
	}
	for _, version := range versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			testAccounts(t, startServer(t, version), startServer(t, version), startServer(t, version))
		})
	}
}

func testAccounts(t *testing.T, a, b, replica *server) {
	from8 := func(node *server, statements ...string) {
		if !node.Is57() {
			node.MustExec(t, statements...)
		}
	}
	// Both nodes have logged the same statements before they become a cluster, and each has something of its own.
	for _, node := range []*server{a, b} {
		node.MustExec(t, "CREATE USER t_early", "GRANT PROCESS ON *.* TO t_early", "SET sql_log_bin = 0", "CREATE USER same IDENTIFIED BY 'hush-0'", "CREATE USER uneven")
	}
	a.MustExec(t, "SET sql_log_bin = 0", "CREATE USER t_lone IDENTIFIED BY 'hush-1'", "GRANT RELOAD ON *.* TO uneven")
	m := &managed{configure(t, asRoot("rw1", a.Port), asRoot("rw2", b.Port)), []*server{a, b}}
	m.start()
	m.waitFor(executed(t, a, b))
	said := m.command("setup")
	wantWords(t, said, "`t_lone`@`%` is on rw1, and missing on rw2", "`uneven`@`%` differs between rw1 and rw2 in its grants")
	if strings.Contains(said, "`same`") || strings.Contains(said, "t_early") {
		t.Fatalf("setup reports an account that is the same:\n%s", said)
	}
	a.MustExec(t, "ALTER USER t_lone IDENTIFIED BY 'hush-2'")

	// A script on one node is not disturbed by its own statements coming back.
	createTable(t, a, "shop")
	a.MustExec(t, "CREATE PROCEDURE shop.p() SELECT 1", "CREATE TABLE shop.brief (id INT)")
	for range 10 {
		a.MustExec(t, "DROP USER IF EXISTS t_app", "CREATE USER t_app IDENTIFIED BY 'hush-3' WITH MAX_QUERIES_PER_HOUR 900", "GRANT SELECT, INSERT ON shop.* TO t_app")
	}
	a.MustExec(t, "USE shop", "CREATE USER t_old@Localhost, t_locked ACCOUNT LOCK", "GRANT SELECT (v), UPDATE ON t TO t_old@localhost WITH GRANT OPTION",
		"GRANT EXECUTE ON PROCEDURE p TO t_app", "GRANT ALL ON t TO t_app", "REVOKE DELETE ON t FROM t_app", "GRANT DELETE ON t TO t_app",
		"GRANT SELECT, INSERT ON brief TO t_app", "DROP TABLE brief", "REVOKE INSERT ON brief FROM t_app",
		"RENAME USER t_old@localhost TO t_new", "SET PASSWORD FOR t_new = 'hush-4'", "CREATE USER IF NOT EXISTS t_new IDENTIFIED BY 'hush-5'",
		"CREATE USER t_definer", "CREATE DEFINER = t_definer VIEW v AS SELECT 1", "RENAME USER t_definer TO t_moved", "DROP USER t_moved", "CREATE USER t_definer")
	from8(a, "CREATE ROLE t_role, t_role2", "GRANT SELECT ON shop.* TO t_role", "GRANT t_role, t_role2 TO t_app WITH ADMIN OPTION", "SET DEFAULT ROLE ALL TO t_app",
		"CREATE USER t_rich IDENTIFIED BY RANDOM PASSWORD DEFAULT ROLE t_role REQUIRE SSL PASSWORD HISTORY 3 FAILED_LOGIN_ATTEMPTS 3 COMMENT 'it''s'",
		"ALTER USER t_app IDENTIFIED BY 'hush-6' RETAIN CURRENT PASSWORD", "ALTER USER t_app DISCARD OLD PASSWORD", "GRANT BACKUP_ADMIN ON *.* TO t_rich")
	m.wantSameAccounts(a, b)

	// A snapshot brings the accounts along.
	file := filepath.Join(t.TempDir(), "seed.sql")
	said += m.command("snapshot", "--accounts", "--out", file)
	seed, err := os.Open(file)
	must(t, err)
	defer seed.Close()
	must(t, replica.Script(seed))
	all := []*server{a, b, m.feed(replica)}
	m.wantSameAccounts(all...)

	// Each node runs statements before it has heard of the other's.
	cross := func(onA, onB []string) {
		t.Helper()
		againA, againB := stopApplier(t, a), stopApplier(t, b)
		a.MustExec(t, onA...)
		m.waitFor(executed(t, a))
		b.MustExec(t, onB...)
		againA()
		againB()
	}
	twins := []string{"CREATE USER t_twin IDENTIFIED BY 'hush-7'", "CREATE USER IF NOT EXISTS t_twin2 IDENTIFIED BY 'hush-8'", "GRANT SELECT ON shop.t TO t_twin",
		"REVOKE INSERT ON shop.* FROM t_app", "DROP USER t_locked"}
	onA := append([]string{"ALTER USER t_app IDENTIFIED BY 'hush-9'", "DROP USER t_new", "DROP TABLE shop.t"}, twins[:2]...)
	onB := append([]string{"ALTER USER t_app IDENTIFIED BY 'hush-10'", "GRANT SELECT ON shop.* TO t_new"}, twins...)
	onA = append(onA, twins[3:]...)
	if !a.Is57() {
		onA = append(onA, "DROP ROLE t_role2", "CREATE ROLE t_role3", "REVOKE t_role FROM t_rich")
		onB = append(onB, "SET DEFAULT ROLE t_role2 TO t_app", "CREATE ROLE t_role3", "REVOKE t_role FROM t_rich")
	}
	a.MustExec(t, "REVOKE SELECT (v) ON shop.t FROM t_new")
	m.settle(all...)
	cross(onA, onB)
	accounts := m.wantSameAccounts(all...)
	wantWords(t, accounts, "t_twin2", "t_lone", "t_early")
	wantValue(t, a, "SELECT account_locked FROM mysql.user WHERE user = 't_new'", "Y")
	hash := a.MustValue(t, "SELECT authentication_string FROM mysql.user WHERE user = 't_app'")

	// An account that channels log in with changes on its node only.
	b.MustExec(t, "CREATE USER root@'10.9.9.9'", "ALTER USER root@'%' WITH MAX_USER_CONNECTIONS 99")
	m.settle(all...)
	wantValue(t, a, "SELECT COUNT(*) FROM mysql.user WHERE user = 'root' AND (host = '10.9.9.9' OR max_user_connections = 99)", "0")

	// A RENAME that crosses another statement halts, and the remedy works, also after a crash.
	cross([]string{"RENAME USER t_twin TO t_single"}, []string{"ALTER USER t_twin IDENTIFIED BY 'hush-11'"})
	halt := m.waitForState("rw2", "halted").Error
	wantWords(t, halt, lastGTID(t, b), "`t_twin`@`%`", "--accept")
	m.wantUnmerged(lastGTID(t, b))
	m.kill()
	m.start()
	m.waitForState("rw2", "halted")
	said += halt + m.command("resolve", "rw2", "--accept")
	m.settle(all...)
	findings, _ := m.findings()
	a.MustExec(t, "DROP USER IF EXISTS t_twin, t_single")
	m.wantSameAccounts(all...)

	said += fmt.Sprint(findings) + m.stderr()
	wantWords(t, fmt.Sprint(findings), "`uneven`@`%` differs")
	for _, secret := range []string{"hush-", hash, "IDENTIFIED"} {
		if strings.Contains(said, secret) {
			t.Errorf("binweave has shown %q:\n%s", secret, said)
		}
	}
}

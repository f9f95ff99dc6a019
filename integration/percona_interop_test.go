//go:build interop

package integration

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// percona runs a program of Percona Toolkit on a node. dsn adds to what reaches the node.
func percona(t *testing.T, node *server, tool, dsn string, args ...string) {
	t.Helper()
	dsn = fmt.Sprintf("h=%s,P=%d,u=root%s", mysqltest.Host, node.Port, dsn)
	if out, err := exec.Command(tool, append(args, "--no-version-check", dsn)...).CombinedOutput(); err != nil {
		t.Fatalf("%s %s: %v\n%s", tool, strings.Join(args, " "), err, out)
	}
}

// Debian's toolkit knows no MySQL after 8.0.
func TestInteropPerconaToolkitHaltsNoChannel(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("pt-table-checksum"); err != nil {
		t.Skip("percona-toolkit is not installed")
	}
	for _, version := range []string{mysqltest.V57, mysqltest.V80} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			a, b, replica := startServer(t, version), startServer(t, version), startServer(t, version)
			m := manageWithoutSuper(t, version, a, b)
			m.feed(replica)
			createShop(t, a)
			insert(t, a, "shop", 1, 50)
			m.command("handoff", "shop", "--to", "rw1")
			databases := []string{"shop", "percona"}

			// The checksums cover the schema binweave too, which the replica lacks.
			for _, node := range m.nodes {
				percona(t, node, "pt-table-checksum", "", "--recursion-method=none", "--chunk-size=20", "--databases=shop,binweave")
				m.converge(databases, replica)
			}
			wantValue(t, replica, "SELECT CONCAT(SUM(this_cnt), ' ', SUM(this_crc <> master_crc)) FROM percona.checksums WHERE db = 'shop'", "50 0")

			// Its results may lie in a database with an owner, and they show a replica that differs.
			a.MustExec(t, "CREATE TABLE shop.sums LIKE percona.checksums")
			m.converge(databases, replica)
			eventually(t, "the fence of shop.sums", func() bool {
				return b.Exec("BEGIN", "INSERT INTO shop.sums (db, tbl, chunk, this_crc, this_cnt) VALUES ('', '', 0, '', 0)", "ROLLBACK") != nil
			})
			replica.MustExec(t, "SET sql_log_bin = 0", "INSERT INTO shop.u (id) VALUES (1)")
			percona(t, a, "pt-table-checksum", "", "--recursion-method=none", "--replicate=shop.sums", "--tables=shop.t,shop.u")
			for s, want := range map[*server]string{b: "", replica: "u"} {
				must(t, s.WaitFor(executed(t, a)))
				wantValue(t, s, "SELECT IFNULL(GROUP_CONCAT(tbl), '') FROM shop.sums WHERE this_cnt <> master_cnt", want)
			}
			a.MustExec(t, "TRUNCATE shop.u", "DROP TABLE shop.sums")

			for _, node := range m.nodes {
				percona(t, node, "pt-heartbeat", "", "--database=percona", "--create-table", "--update", "--interval=0.2", "--run-time=1")
			}
			m.converge(databases, replica)
			wantValue(t, replica, "SELECT COUNT(*) FROM percona.heartbeat", "2")

			// The table is altered under load on its database's owner, and then where it was moved by itself.
			for i, node := range m.nodes {
				m.command("handoff", "shop.t", "--to", channelOf(i))
				load, id := newBackground(t), 100000*(i+1)
				load.repeat(200*time.Millisecond, func(*rand.Rand, int) error {
					id++
					err := node.Exec(fmt.Sprintf("INSERT INTO shop.t (id) VALUES (%d)", id))
					if err != nil && strings.Contains(err.Error(), "ERROR 1213") { // a deadlock with the tool
						id--
						return nil
					}
					return err
				})
				percona(t, node, "pt-online-schema-change", ",D=shop,t=t", "--recursion-method=none", "--alter", fmt.Sprintf("ADD c%d INT", i), "--chunk-size=20", "--sleep=0.3", "--execute")
				load.finish()
				m.awaitWriters("shop.t", channelOf(i))
				m.converge(databases, replica)
				wantValue(t, replica, fmt.Sprintf("SELECT COUNT(*) FROM shop.t WHERE id > %d AND c%d IS NULL", 100000*(i+1), i), fmt.Sprint(id-100000*(i+1)))
			}
			m.wantWriters("shop.u", "rw1")
		})
	}
}

package binlogserver_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

func TestStoredFunctionCannotPassForBuiltIn(t *testing.T) {
	t.Parallel()
	s, nodes := twoNodes(t, mysqltest.V84)
	for _, name := range []string{"char_func", "mid", "now", "trim"} {
		nodes.servers["east"].MustExec(t, "CREATE FUNCTION shard.`"+name+"`() RETURNS INT DETERMINISTIC RETURN 4111")
	}
	c := s.connect("repl")
	c.do("USE shard")
	for _, call := range []string{"char_func()", "`mid`()", "`now`()", "`trim`()", "mid ()", "mid/**/()", "m\u0130d()", "md5('')"} {
		c.fails("SELECT DATABASE(), ABS(1), "+call, mysql.ER_NOT_SUPPORTED_YET, "the function")
	}
	c.gives("SELECT CHAR(65), MID('abc', 2, 1), IF (1 IN (1), 'c', '')", "A|b|c")
	c.fails("SELECT NOW(6), CURRENT_USER", mysql.ER_NOT_SUPPORTED_YET, "only a node can answer; select it by itself")
}

func thousandRows(t *testing.T, node *mysqltest.Server) {
	node.MustExec(t, "CREATE TABLE shop.n (i INT)", "INSERT INTO shop.n VALUES (1)"+strings.Repeat(", (1)", 999))
}

// awaitQueries waits until the node runs so many queries on shop.n.
func awaitQueries(t *testing.T, node *mysqltest.Server, n int) {
	t.Helper()
	eventually(t, fmt.Sprint(n, " queries on the node"), func() bool {
		return len(node.MustQuery(t, "SELECT id FROM information_schema.processlist WHERE info LIKE '%shop.n e'")) == n
	})
}

func TestStalledClientReleasesTheNodesLocks(t *testing.T) {
	t.Parallel()
	s, nodes := twoNodes(t, mysqltest.V84)
	node, c := nodes.servers["west"], s.connect("reader")
	c.do("SET net_write_timeout = 3600")
	thousandRows(t, node)
	c.send([]byte("\x03SELECT RPAD(a.i, 1000, 'x') FROM shop.n a, shop.n b"))
	must(c.ReadPacket())
	node.MustExec(t, "SET lock_wait_timeout = 30", "DROP TABLE shop.n")
	equal(t, "warnings", s.logged.FilterMessageSnippet("stopped reading").Len(), 1)
}

func TestKillEndsTheQueryOnTheNode(t *testing.T) {
	t.Parallel()
	s, nodes := twoNodes(t, mysqltest.V84)
	node, admin := nodes.servers["west"], s.connect("admin")
	thousandRows(t, node)
	for _, kill := range []string{"KILL QUERY ", "KILL "} {
		c := s.connect("reader")
		c.send([]byte("\x03SELECT SUM(a.i + b.i + c.i + d.i + e.i) FROM shop.n a, shop.n b, shop.n c, shop.n d, shop.n e"))
		awaitQueries(t, node, 1)
		admin.do(fmt.Sprint(kill, c.GetConnectionID()))
		// KILL CONNECTION may close it before the error is sent, as in MySQL.
		if _, err := c.event(); kill == "KILL QUERY " || !strings.Contains(fmt.Sprint(err), mysql.ErrBadConn.Error()) {
			refused(t, kill, err, mysql.ER_QUERY_INTERRUPTED, "interrupted")
		}
		awaitQueries(t, node, 0)
	}
}

func TestMergedResultsShareOneBudget(t *testing.T) {
	t.Parallel()
	s, _ := twoNodes(t, mysqltest.V84)
	// Seven tables, of which each gives a row of the size.
	sized := func(mib int) string {
		return fmt.Sprintf("SELECT RPAD('', %d, 'x') FROM information_schema.tables WHERE table_schema IN ('shop', 'shard', 'only_west')", mib<<20)
	}
	holder, other := s.connect("repl"), s.connect("repl")
	other.fails(sized(10), mysql.ER_OUT_OF_RESOURCES, "64 MiB")
	equal(t, "rows of a result that fits", other.do(sized(8)).RowNumber(), 7)

	holder.send([]byte("\x03" + sized(8)))
	must(holder.ReadPacket())
	other.fails(sized(2), mysql.ER_OUT_OF_RESOURCES, "64 MiB")
	holder.Close()
	eventually(t, "the budget's return", func() bool {
		_, err := other.Execute(sized(2))
		return err == nil
	})
}

package integration

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

type server = mysqltest.Server

// idle holds default servers between tests, as emptying one is quicker than starting one.
var idle = make(chan *server, 16)

// borrowServer returns an empty default server. A test that restarts its server or
// changes its settings or accounts calls startServer instead.
func borrowServer(t *testing.T) (s *server) {
	t.Helper()
	mysqltest.Require(t, "")
	select {
	case s = <-idle:
	default:
		var err error
		s, err = mysqltest.Launch(mysqltest.Config{})
		must(t, err)
	}
	t.Cleanup(func() {
		if !t.Failed() && s.Reset() == nil {
			select {
			case idle <- s:
				return
			default:
			}
		}
		s.Close()
	})
	return s
}

func closeIdleServers() {
	for len(idle) > 0 {
		(<-idle).Close()
	}
}

// startServer returns a server of the test's own; version "" is the default.
func startServer(t *testing.T, version string, flags ...string) *server {
	t.Helper()
	return mysqltest.Start(t, mysqltest.Config{Version: version, Flags: flags})
}

func proxyTo(t *testing.T, port int) *mysqltest.Proxy {
	t.Helper()
	p, err := mysqltest.NewProxy(port)
	must(t, err)
	t.Cleanup(p.Close)
	return p
}

// createTable makes DB.t, the table that most tests write to, in two transactions.
func createTable(t *testing.T, node *server, db string) {
	t.Helper()
	node.MustExec(t, "CREATE DATABASE "+db, "CREATE TABLE "+db+".t (id INT PRIMARY KEY, v LONGBLOB)")
}

// insert adds one row to DB.t for each id from first to last, each in its own transaction.
func insert(t *testing.T, node *server, db string, first, last int) {
	t.Helper()
	var statements []string
	for id := first; id <= last; id++ {
		statements = append(statements, fmt.Sprintf("INSERT INTO %s.t VALUES (%d, SHA2(%[2]d, 256))", db, id))
	}
	node.MustExec(t, statements...)
}

// insertMany is one statement that adds rows 1 to n, for n up to 100,000, of about 70 bytes each.
func insertMany(db string, n int) string {
	return fmt.Sprintf(`INSERT INTO %s.t
		WITH RECURSIVE r (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM r WHERE i < 316)
		SELECT a.i * 317 + b.i + 1 AS id, SHA2(a.i * 317 + b.i, 256) FROM r a, r b HAVING id <= %d`, db, n)
}

func createSequenceTable(t *testing.T, nodes ...*server) {
	t.Helper()
	for _, node := range nodes {
		node.MustExec(t, "CREATE DATABASE IF NOT EXISTS binweave", mysqltest.SequenceTable)
	}
}

// lock and unlock are the statements of sequence events, for a unit written DB or DB.TABLE.
func lock(seq int, unit string, after int) string { return sequenceEvent(seq, "lock", unit, after) }
func unlock(seq int, unit string) string          { return sequenceEvent(seq, "unlock", unit, 0) }

func sequenceEvent(seq int, action, unit string, after int) string {
	db, table, _ := strings.Cut(unit, ".")
	return fmt.Sprintf("INSERT INTO binweave.sequence_events (seq, action, db, tbl, after_seq) VALUES (%d, '%s', '%s', '%s', %d)",
		seq, action, db, table, after)
}

// executed is the union of the servers' GTID sets.
func executed(t *testing.T, servers ...*server) string {
	t.Helper()
	var sets []string
	for _, s := range servers {
		sets = append(sets, s.MustValue(t, "SELECT @@GLOBAL.gtid_executed"))
	}
	return servers[0].MustValue(t, "SELECT GTID_SUBTRACT('"+strings.Join(sets, ",")+"', '')")
}

// lastGTID is the newest transaction that was written on the node itself.
func lastGTID(t *testing.T, node *server) string {
	t.Helper()
	_, own, _ := strings.Cut(executed(t, node), node.UUID)
	own, _, _ = strings.Cut(own, ",")
	return node.UUID + ":" + own[strings.LastIndexAny(own, ":-")+1:]
}

// purge starts a new binlog file on the node and deletes all older ones.
func purge(t *testing.T, node *server) {
	t.Helper()
	node.MustExec(t, "FLUSH BINARY LOGS")
	file, _, err := node.Position()
	must(t, err)
	eventually(t, "purging the node's binlogs", func() bool { // a departing reader can still hold one
		node.MustExec(t, "PURGE BINARY LOGS TO '"+file+"'")
		return len(node.MustQuery(t, "SHOW BINARY LOGS")) == 1
	})
}

// event is a row of SHOW BINLOG EVENTS.
type event struct {
	file       string
	start, end int64
	kind, info string
}

// events lists all that the node's binlogs hold.
func events(t *testing.T, node *server) (all []event) {
	t.Helper()
	for _, file := range node.MustQuery(t, "SHOW BINARY LOGS") {
		for _, row := range node.MustQuery(t, "SHOW BINLOG EVENTS IN '"+file[0]+"'") {
			all = append(all, event{file: row[0], start: number(t, row[1]), kind: row[2], end: number(t, row[4]), info: row[5]})
		}
	}
	return all
}

func number(t *testing.T, text string) int64 {
	t.Helper()
	n, err := strconv.ParseInt(text, 10, 64)
	must(t, err)
	return n
}

// checksums describes the rows of the named databases and tables, of which there must be some.
func checksums(t *testing.T, s *server, names ...string) map[string]string {
	t.Helper()
	sums, err := s.Checksums(names...)
	must(t, err)
	if len(sums) == 0 {
		t.Fatalf("server %d has no table in %v", s.ServerID, names)
	}
	return sums
}

// wantSameRows waits until the replica has all of the owner's GTIDs, and compares their rows.
func wantSameRows(t *testing.T, replica, owner *server, names ...string) {
	t.Helper()
	must(t, replica.WaitFor(executed(t, owner)))
	if got, want := checksums(t, replica, names...), checksums(t, owner, names...); !maps.Equal(got, want) {
		t.Fatalf("the replica's rows differ\nreplica: %v\nowner:   %v", got, want)
	}
}

// waitForSameRows is for an owner that has no GTIDs to wait for.
func waitForSameRows(t *testing.T, replica, owner *server, db string) {
	t.Helper()
	want := checksums(t, owner, db)
	eventually(t, "the replica getting the rows of "+db, func() bool {
		must(t, replica.ReplicationError())
		got, err := replica.Checksums(db)
		return err == nil && maps.Equal(got, want)
	})
}

// wantIDs checks the ids in DB.t, written as "1,2,3".
func wantIDs(t *testing.T, s *server, db, want string) {
	t.Helper()
	wantValue(t, s, "SELECT IFNULL(GROUP_CONCAT(id ORDER BY id), '') FROM "+db+".t", want)
}

func wantValue(t *testing.T, s *server, query, want string) {
	t.Helper()
	if got := s.MustValue(t, query); got != want {
		t.Fatalf("%s: got %q, want %q", query, got, want)
	}
}

func freePort(t *testing.T) int {
	t.Helper()
	port, err := mysqltest.ReservePort()
	must(t, err)
	return port
}

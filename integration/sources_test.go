package integration

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

// exercise writes DDL and every kind of transaction to a new database, over two binlog files.
func exercise(t *testing.T, node *server, db string, sessionSettings ...string) {
	t.Helper()
	createTable(t, node, db)
	node.MustExec(t, append(sessionSettings, "USE "+db,
		"INSERT INTO t VALUES (1, REPEAT('a', 9000)), (2, 'two'), (3, NULL)",
		"BEGIN", "UPDATE t SET v = 'deux' WHERE id = 2", "SAVEPOINT s", "DELETE FROM t WHERE id = 3", "COMMIT",
		"XA START 'g'", "INSERT INTO t VALUES (4, 'kept')", "XA END 'g'", "XA PREPARE 'g'", "XA COMMIT 'g'",
		"XA START 'g'", "INSERT INTO t VALUES (5, 'undone')", "XA END 'g'", "XA PREPARE 'g'", "XA ROLLBACK 'g'",
		"XA START 'g'", "INSERT INTO t VALUES (6, 'one phase')", "XA END 'g'", "XA COMMIT 'g' ONE PHASE",
		"FLUSH BINARY LOGS",
		"ALTER TABLE t ADD note VARCHAR(10) DEFAULT '全局'",
		"UPDATE t SET note = 'café' WHERE id = 4")...)
}

func TestEveryVersionFeedsOneLog(t *testing.T) {
	t.Parallel()
	dbs := []string{"v57", "v80", "v84", "v96"}
	var nodes []*server
	for _, version := range mysqltest.Versions {
		nodes = append(nodes, startServer(t, version))
	}
	var byGTIDs, byPositions, byFolders []object
	for i, node := range nodes {
		exercise(t, node, dbs[i])
		byGTIDs = append(byGTIDs, byGTID(dbs[i], node.Port))
		byPositions = append(byPositions, byPosition(dbs[i], node.Port))
		byFolders = append(byFolders, byFiles(dbs[i], node.DataDir))
	}
	for version, channels := range map[string][]object{mysqltest.V96: byGTIDs, mysqltest.V84: byPositions, mysqltest.V80: byFolders} {
		t.Run("to a replica of "+version, func(t *testing.T) {
			w := serve(t, channels...)
			w.waitFor(executed(t, nodes...))
			w.kill() // each version is also asked to resume
			w.start()
			for i, node := range nodes {
				node.MustExec(t, "UPDATE "+dbs[i]+".t SET note = '"+version+"' WHERE id = 2")
			}
			w.wantExactly(executed(t, nodes...))
			replica := w.feed(startServer(t, version))
			for i, node := range nodes {
				wantSameRows(t, replica, node, dbs[i])
			}
		})
	}
}

func TestNodeWithoutGTIDs(t *testing.T) {
	t.Parallel()
	node := startServer(t, "", "--gtid-mode=OFF", "--enforce-gtid-consistency=OFF")
	w := serve(t, byGTID("east", node.Port)) // binweave finds out that it must go by position
	replica := w.feed(borrowServer(t))
	exercise(t, node, "d")
	waitForSameRows(t, replica, node, "d")
	w.kill()

	// Once MyISAM is involved, the undone row is logged, with a ROLLBACK TO after it.
	node.MustExec(t, "USE d", "CREATE TABLE m (id INT) ENGINE = MyISAM", "BEGIN", "INSERT INTO t (id) VALUES (7)", "SAVEPOINT s",
		"INSERT INTO t (id) VALUES (8)", "INSERT INTO m VALUES (1)", "ROLLBACK TO s", "INSERT INTO t (id) VALUES (9)", "COMMIT")
	w.start()
	waitForSameRows(t, replica, node, "d")
	wantIDs(t, replica, "d", "1,2,4,6,7,9")

	anonymous := slices.DeleteFunc(events(t, node), func(e event) bool { return e.kind != "Anonymous_Gtid" })
	merged := transactions(t, w.files())
	wantEachOnce(t, merged, w.status().Global.GTIDSet)
	if len(merged) != len(anonymous) {
		t.Errorf("the global log has %d transactions, and the node %d", len(merged), len(anonymous))
	}
	if contains(t, node.UUID+":1-1000", merged[0].gtid) {
		t.Errorf("%s was made up under the node's own UUID, which it may use later", merged[0].gtid)
	}
}

func TestNodeWithoutChecksums(t *testing.T) {
	t.Parallel()
	node := startServer(t, "", "--binlog-checksum=NONE")
	exercise(t, node, "plain")
	node.MustExec(t, "SET GLOBAL binlog_checksum = CRC32")
	exercise(t, node, "summed")
	node.MustExec(t, "SET GLOBAL binlog_checksum = NONE")
	node.MustExec(t, "DELETE FROM plain.t WHERE id = 1")
	forEachLink(t, func(t *testing.T, east func(*server) object) {
		w := serve(t, east(node))
		w.wantExactly(executed(t, node))
		wantSameRows(t, w.feed(borrowServer(t)), node, "plain", "summed")
	})
}

func TestSessionTurnsCompressionOn(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	w := serve(t, byGTID("east", node.Port))
	w.waitForState("east", "streaming")
	createSequenceTable(t, node)
	const compress = "SET binlog_transaction_compression = ON"
	node.MustExec(t, compress, lock(1, "d", 0))
	exercise(t, node, "d", compress)
	createTable(t, node, "big")
	node.MustExec(t, compress, insertMany("big", 20_000))
	if !slices.ContainsFunc(events(t, node), func(e event) bool { return e.kind == "Transaction_payload" }) {
		t.Fatal("the node compressed nothing")
	}
	w.wantExactly(executed(t, node))
	wantSameRows(t, w.feed(borrowServer(t)), node, "d", "big")
	wantSequence(t, sequence(w), "1 lock d east")
}

func TestSampleDatabaseReachesAReplicaUnchanged(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	w := serve(t, byGTID("east", node.Port))
	replica := w.feed(borrowServer(t))
	for _, file := range filepath.SplitList(cmp.Or(os.Getenv("BINWEAVE_SAMPLE_SQL"), "testdata/sample.sql")) {
		must(t, node.Script(bytes.NewReader(readFile(t, file))))
	}
	wantSameRows(t, replica, node, userDatabases(t, node)...)
	w.wantExactly(executed(t, node))
	for _, query := range []string{
		"SELECT table_schema, table_name, view_definition FROM information_schema.views ORDER BY 1, 2",
		"SELECT trigger_schema, trigger_name, action_statement FROM information_schema.triggers ORDER BY 1, 2",
		"SELECT routine_schema, routine_name, routine_definition FROM information_schema.routines ORDER BY 1, 2",
	} {
		if !slices.EqualFunc(replica.MustQuery(t, query), node.MustQuery(t, query), slices.Equal) {
			t.Errorf("the replica answers otherwise than the node: %s", query)
		}
	}
}

func userDatabases(t *testing.T, s *server) []string {
	t.Helper()
	return slices.Concat(s.MustQuery(t, "SELECT schema_name FROM information_schema.schemata "+
		"WHERE schema_name NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema', 'binweave')")...)
}

func TestTLSToANode(t *testing.T) {
	t.Parallel()
	cert, key := servicetest.SelfSigned(t)
	stranger, _ := servicetest.SelfSigned(t)
	node := startServer(t, "", "--ssl-ca="+cert, "--ssl-cert="+cert, "--ssl-key="+key)
	node.MustExec(t, "SET sql_log_bin = 0", "ALTER USER "+mysqltest.ReplUser+" REQUIRE SSL",
		"CREATE USER certified IDENTIFIED BY '"+mysqltest.ReplPassword+"' REQUIRE X509",
		"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO certified")
	createTable(t, node, "d")
	east := byGTID("east", node.Port)
	otherName, certified := east.with("host", "localhost"), east.with("user", "certified")

	for name, c := range map[string]struct {
		channel, tls object
		refusal      string
	}{
		"preferred":                   {east, object{"mode": "preferred"}, ""},
		"required":                    {east, object{"mode": "required"}, ""},
		"verify_ca under any name":    {otherName, object{"mode": "verify_ca", "ca": cert}, ""},
		"verify_identity":             {east, object{"mode": "verify_identity", "ca": cert}, ""},
		"client certificate":          {certified, object{"mode": "required", "cert": cert, "key": key}, ""},
		"disabled":                    {east, object{"mode": "disabled"}, "denied"},
		"verify_ca of a stranger":     {east, object{"mode": "verify_ca", "ca": stranger}, "certificate"},
		"verify_identity, other name": {otherName, object{"mode": "verify_identity", "ca": cert}, "certificate"},
		"no client certificate":       {certified, object{"mode": "required"}, "denied"},
	} {
		t.Run(name, func(t *testing.T) {
			w := serve(t, c.channel.with("tls", c.tls))
			if c.refusal == "" {
				w.wantExactly(executed(t, node))
				return
			}
			wantWords(t, w.waitForRetry("east"), c.refusal)
			w.wantUnmerged(node.UUID + ":1")
		})
	}
}

func TestTransactionWithoutAGTIDIsNotJumpedOver(t *testing.T) {
	t.Parallel()
	node := startServer(t, "")
	mode := func(modes ...string) {
		for _, mode := range modes {
			node.MustExec(t, "SET GLOBAL gtid_mode = "+mode)
		}
	}
	createTable(t, node, "d")
	w := serve(t, byGTID("east", node.Port))
	w.waitFor(executed(t, node))

	// Files that hold nothing cost a detour, which ends by GTID again.
	w.stop()
	purge(t, node)
	node.MustExec(t, "FLUSH BINARY LOGS")
	insert(t, node, "d", 1, 1)
	w.start()
	w.wantExactly(executed(t, node))
	wantValue(t, node, "SELECT command FROM information_schema.processlist WHERE command LIKE 'Binlog%' ORDER BY id DESC LIMIT 1", "Binlog Dump GTID")

	w.stop()
	mode("ON_PERMISSIVE")
	unread, _, err := node.Position()
	must(t, err)
	mode("OFF_PERMISSIVE")
	insert(t, node, "d", 2, 2)
	mode("ON_PERMISSIVE", "ON")
	insert(t, node, "d", 3, 3)
	eventually(t, "purging what was read", func() bool {
		node.MustExec(t, "PURGE BINARY LOGS TO '"+unread+"'")
		return node.MustQuery(t, "SHOW BINARY LOGS")[0][0] == unread
	})
	w.start()
	wantWords(t, w.waitForChannel("east", "halting", func(c channelStatus) bool {
		w.wantUnmerged(lastGTID(t, node))
		return c.State == "halted"
	}).Error, "anonymous", "gtid_mode=ON_PERMISSIVE")

	mode("ON_PERMISSIVE")
	w.command("channel", "start", "east")
	replica := w.feed(borrowServer(t))
	must(t, replica.WaitFor(executed(t, node)))
	wantIDs(t, replica, "d", "1,2,3")
}

func TestFilesOfServerIDZero(t *testing.T) {
	t.Parallel()
	node := startServer(t, "", "--server-id=0")
	createTable(t, node, "d")
	insert(t, node, "d", 1, 1)
	wantEachOnce(t, transactions(t, mergeOffline(t, "east="+node.DataDir)), executed(t, node))
	wantSameRows(t, serve(t, byFiles("east", node.DataDir)).feed(borrowServer(t)), node, "d")
}

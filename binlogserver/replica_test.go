package binlogserver_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

var shop = []string{
	"CREATE DATABASE shop",
	"CREATE TABLE shop.t (id INT PRIMARY KEY, v LONGBLOB)",
	"INSERT INTO shop.t VALUES (1, 'one'), (2, REPEAT('two', 200000))",
}

// caughtUp waits for the replica and compares its rows with the node's.
func (s *source) caughtUp(replica, node *mysqltest.Server) {
	s.Helper()
	check(s, replica.WaitFor(s.executed()))
	const sums = "SELECT id, LENGTH(v), CRC32(v) FROM shop.t ORDER BY id"
	equal(s, "the replica's rows", replica.MustQuery(s, sums), node.MustQuery(s, sums))
}

// status returns a column of SHOW REPLICA STATUS by its new name.
func status(replica *mysqltest.Server, column string) string {
	if replica.Is57() {
		column = strings.NewReplacer("Source", "Master", "Replica_", "Slave_").Replace(column)
	}
	return must(replica.ReplicaStatus(""))[column]
}

// stopsWith waits until the replica's receiver has given up, and checks why.
func stopsWith(t *testing.T, replica *mysqltest.Server, words string) {
	t.Helper()
	eventually(t, "the replica stops", func() bool { return replica.ReplicationError() != nil })
	if got := status(replica, "Last_IO_Error"); !strings.Contains(got, "1236") || !strings.Contains(got, words) {
		t.Errorf("the replica stopped with %v\nwant error 1236 with %q", replica.ReplicationError(), words)
	}
}

func eachVersion(t *testing.T, test func(t *testing.T, version string)) {
	for _, version := range mysqltest.Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(t, version)
		})
	}
}

func TestReplicasFollow(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, version string) {
		for _, file := range []string{"", first} {
			t.Run("from="+file, func(t *testing.T) {
				s := serve(t)
				node, replica := borrow(t, mysqltest.V57), borrow(t, version)
				proxy := must(mysqltest.NewProxy(s.port))
				defer proxy.Close()
				s.run(node, shop...)
				s.rotate()
				s.rotate()
				s.run(node, "UPDATE shop.t SET v = 'uno' WHERE id = 1")

				// Nothing but the address, the account and where to start.
				from := "SOURCE_AUTO_POSITION=1"
				if file != "" {
					from = fmt.Sprintf("SOURCE_AUTO_POSITION=0, SOURCE_LOG_FILE='%s', SOURCE_LOG_POS=4", file)
				}
				spell := func(sql string) string { return sql }
				if replica.Is57() {
					spell = strings.NewReplacer("REPLICATION SOURCE", "MASTER", "SOURCE", "MASTER", "REPLICA", "SLAVE").Replace
				}
				replica.MustExec(t, spell(fmt.Sprintf("CHANGE REPLICATION SOURCE TO SOURCE_HOST='127.0.0.1', SOURCE_PORT=%d, SOURCE_USER='repl', SOURCE_PASSWORD='%s', %s",
					proxy.Port, secret, from)), spell("START REPLICA"))
				s.caughtUp(replica, node)
				s.connect("repl").gives("SHOW REPLICAS", fmt.Sprintf("%d||%d|%d|%s", replica.ServerID, replica.Port, serverID, replica.UUID))

				s.run(node, "DELETE FROM shop.t WHERE id = 2")
				s.rotate()
				s.run(node, "ALTER TABLE shop.t ADD note TEXT", "INSERT INTO shop.t VALUES (3, 'three', '')")
				s.caughtUp(replica, node)

				// It resumes in the middle of a file, and again after a cut inside a transaction.
				replica.MustExec(t, spell("STOP REPLICA"))
				s.run(node, "BEGIN", "INSERT INTO shop.t VALUES (4, REPEAT('a', 90000), '')", "INSERT INTO shop.t VALUES (5, REPEAT('b', 90000), '')", "COMMIT")
				proxy.CutAfter(120000)
				replica.MustExec(t, spell("START REPLICA"))
				s.caughtUp(replica, node)
				equal(t, "cuts", proxy.Cuts(), 1)
				equal(t, "position", status(replica, "Source_Log_File")+":"+status(replica, "Read_Source_Log_Pos"), s.head())
			})
		}
	})
}

func TestHeartbeatsKeepIdleReplicas(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, version string) {
		s, replica := serve(t), borrow(t, version)
		var proxy *mysqltest.Proxy
		idles := func() {
			t.Helper()
			// More bytes than a login takes can only be heartbeats.
			proxy.HoldAfter(10000)
			check(t, mysqltest.Poll(func() (bool, error) { return proxy.Holding(), replica.ReplicationError() }))
			proxy.Release()
			equal(t, "position", status(replica, "Source_Log_File")+":"+status(replica, "Read_Source_Log_Pos"), s.head())
		}
		for i, file := range []string{"", first} {
			proxy = must(mysqltest.NewProxy(s.port)) // a new one, since 5.7 may connect once more as it is stopped
			defer proxy.Close()
			check(t, replica.Follow(mysqltest.Source{Port: proxy.Port, File: file, Position: 4, Options: "SOURCE_HEARTBEAT_PERIOD=0.001"}))
			idles()
			s.write(fmt.Sprint(east, ":", i+1))
			check(t, replica.WaitFor(s.executed()))
			s.rotate()
			idles()
			if n := proxy.Accepted(); n != 1 {
				t.Fatalf("%d connections; the replica's log ends:\n%s", n, replica.ErrorLog())
			}
			check(t, replica.Reset())
		}
	})
}

func TestEventsAroundThePacketSize(t *testing.T) {
	t.Parallel()
	s, node := serve(t), borrow(t, mysqltest.V57)
	s.run(node, shop[0], shop[1], "INSERT INTO shop.t VALUES (0, '')")
	events := eventsOf(s.file(first))
	overhead := len(events[len(events)-2])
	// A packet holds one byte before the event.
	sizes := []int{mysql.MaxPayloadLen - 2, mysql.MaxPayloadLen - 1, mysql.MaxPayloadLen}
	var inserts []string
	for i, size := range sizes {
		inserts = append(inserts, fmt.Sprintf("INSERT INTO shop.t VALUES (%d, LEFT(REPEAT(REPEAT('0123456789abcdefg', 1000), 1000), %d))", i+1, size-overhead))
	}
	s.run(node, inserts...)
	var logged []int
	for _, e := range eventsOf(s.file(first)) {
		if len(e) > 1<<20 {
			logged = append(logged, len(e))
		}
	}
	equal(t, "event sizes", logged, sizes)

	replica := borrow(t, mysqltest.V84)
	check(t, replica.Follow(mysqltest.Source{Port: s.port}))
	s.caughtUp(replica, node)

	for version, option := range map[string]string{
		mysqltest.V57: "--ssl-mode=DISABLED",
		mysqltest.V80: "--compression-algorithms=zlib",
		mysqltest.V96: "--compression-algorithms=zstd",
	} {
		dir := t.TempDir()
		_, err := s.tool(version, "mysqlbinlog", nil, option, "--read-from-remote-server", "--raw", "--result-file="+dir+"/", first)
		check(t, err)
		if !slices.Equal(must(os.ReadFile(filepath.Join(dir, first))), s.file(first)) {
			t.Errorf("mysqlbinlog %s %s saved other bytes than the file has", version, option)
		}
	}
}

var gtidNext = regexp.MustCompile(`GTID_NEXT= '[-0-9a-f]{36}:(\d+)'`)

func TestMysqlbinlog(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, version string) {
		s, node := serve(t), borrow(t, mysqltest.V57)
		s.run(node, shop[0], shop[1])
		middle := s.head().Offset
		s.run(node, "INSERT INTO shop.t VALUES (1, 'one')")
		s.rotate()
		s.run(node, "INSERT INTO shop.t VALUES (2, 'two')", "INSERT INTO shop.t VALUES (3, 'three')")

		remote := "--read-from-remote-source="
		if version == mysqltest.V57 {
			remote = "--read-from-remote-master="
		}
		for _, c := range []struct{ args, want string }{
			{"--read-from-remote-server " + first, "1 2 3 'one'"},
			{"--read-from-remote-server --to-last-log " + first, "1 2 3 'one' 4 'two' 5 'three'"},
			{fmt.Sprintf("--read-from-remote-server --start-position=%d %s %s", middle, first, second), "3 'one' 4 'two' 5 'three'"},
			{remote + "BINLOG-DUMP-NON-GTIDS " + second, "4 'two' 5 'three'"},
			{remote + "BINLOG-DUMP-GTIDS --to-last-log --exclude-gtids=" + node.UUID + ":1-2:4 " + first, "3 'one' 5 'three'"},
			{"--read-from-remote-server --ssl-mode=REQUIRED " + second, "4 'two' 5 'three'"},
		} {
			out, err := s.tool(version, "mysqlbinlog", nil, append(strings.Fields(c.args), "--verify-binlog-checksum", "--verbose")...)
			check(t, err)
			var got []string
			for line := range strings.Lines(out) {
				if m := gtidNext.FindStringSubmatch(line); m != nil {
					got = append(got, m[1])
				} else if value, ok := strings.CutPrefix(line, "###   @2="); ok {
					got = append(got, strings.TrimSpace(value))
				}
			}
			equal(t, c.args, strings.Join(got, " "), c.want)
		}
		_, err := s.tool(version, "mysqlbinlog", nil, "--read-from-remote-server", "global-bin.000009")
		if err == nil || !strings.Contains(err.Error(), "Could not find first log file name") {
			t.Errorf("an unknown file gave %v", err)
		}

		// A live backup, which mysqlbinlog flushes after each event.
		dir := t.TempDir()
		backup := must(mysqltest.Spawn(exec.Command(mysqltest.Require(t, version).Tool("mysqlbinlog"), "--no-defaults",
			"--host="+mysqltest.Host, "--port="+strconv.Itoa(s.port), "--user=repl", "--password="+secret,
			"--read-from-remote-server", "--raw", "--stop-never", "--result-file="+dir+"/", first)))
		defer backup.Kill()
		for _, name := range []string{second, third} {
			eventually(t, "the backup has "+name, func() bool {
				saved, _ := os.ReadFile(filepath.Join(dir, name))
				return slices.Equal(saved, s.file(name)) || backup.Exited()
			})
			s.rotate()
			s.run(node, "UPDATE shop.t SET v = CONCAT(v, '!')")
		}
		for _, closed := range []string{first, second} {
			equal(t, closed, must(os.ReadFile(filepath.Join(dir, closed))), s.file(closed))
		}
	})
}

// Every mysqlbinlog that follows has server id 1, unless it is given another.
func TestSecondMysqlbinlogEvictsTheFirst(t *testing.T) {
	t.Parallel()
	s := serve(t)
	follow := func() <-chan error {
		ended := make(chan error, 1)
		go func() {
			_, err := s.tool(mysqltest.V84, "mysqlbinlog", nil, "--read-from-remote-server", "--stop-never", first)
			ended <- err
		}()
		return ended
	}
	mysqltest.Require(t, mysqltest.V84)
	older := follow()
	eventually(t, "the first follows", func() bool { return s.dumps() == 1 })
	newer := follow()
	eventually(t, "the first ends", func() bool { return len(older) == 1 })
	if err := <-older; !strings.Contains(fmt.Sprint(err), "A replica with the same server_uuid/server_id") {
		t.Errorf("the first ended with %v", err)
	}
	eventually(t, "the second follows alone", func() bool { return s.dumps() == 1 })
	equal(t, "the second has ended", len(newer) == 1, false)
	s.stop()
	<-newer
}

func TestSyncerFallsBackFromSemiSync(t *testing.T) {
	t.Parallel()
	s, node := serve(t), borrow(t, mysqltest.V84)
	s.run(node, shop...)
	syncer := replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		ServerID: 7, Host: mysqltest.Host, Port: uint16(s.port), User: "repl", Password: secret,
		SemiSyncEnabled: true, VerifyChecksum: true, DisableRetrySync: true, Logger: slog.New(slog.DiscardHandler),
	})
	defer syncer.Close()
	stream := must(syncer.StartSyncGTID(must(mysql.ParseMysqlGTIDSet(""))))
	s.run(node, "INSERT INTO shop.t VALUES (3, 'three')")
	ctx, cancel := context.WithTimeout(t.Context(), mysqltest.WaitLimit)
	defer cancel()
	var got [][]string
	for len(got) < 3 {
		e, err := stream.GetEvent(ctx)
		check(t, err)
		if changed, ok := e.Event.(*replication.RowsEvent); ok {
			for _, row := range changed.Rows {
				got = append(got, []string{fmt.Sprint(row[0]), fmt.Sprintf("%s", row[1])})
			}
		}
	}
	equal(t, "the rows", got, node.MustQuery(t, "SELECT * FROM shop.t ORDER BY id"))
}

func TestReplicaGetsMySQLsErrors(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, version string) {
		s, replica := serve(t), borrow(t, version)
		s.write(east + ":1")
		s.rotate()
		s.write(east + ":2")
		check(t, s.log.Purge(second))
		for _, c := range []struct {
			from mysqltest.Source
			has  string
			want string
		}{
			{mysqltest.Source{}, "", "Cannot replicate because the source purged required binary logs"},
			{mysqltest.Source{}, east + ":1," + serverUUID + ":1", "Replica has more GTIDs than the source has"},
			{mysqltest.Source{File: first, Position: 4}, "", "Could not find first log file name in binary log index file"},
			{mysqltest.Source{File: second, Position: 99999}, "", "position > file size"},
			{mysqltest.Source{File: second, Position: s.head().Offset - 30}, "", "truncated in the middle of event"},
		} {
			c.from.Port = s.port
			if c.has != "" {
				replica.MustExec(t, "SET GLOBAL gtid_purged = '"+c.has+"'")
			}
			check(t, replica.Follow(c.from))
			stopsWith(t, replica, c.want)
			check(t, replica.Reset())
		}
		replica.MustExec(t, "SET GLOBAL gtid_purged = '"+east+":1,"+west+":1-9'")
		check(t, replica.Follow(mysqltest.Source{Port: s.port}))
		check(t, replica.WaitFor(s.executed()))
	})
}

func TestTaggedGTIDsNeedANewReplica(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, version string) {
		s, replica := serve(t), borrow(t, version)
		s.write(east+":1", east+":ops:1", east+":2")
		s.rotate()
		s.write(east + ":3")
		check(t, replica.Follow(mysqltest.Source{Port: s.port}))
		if binlog.VersionNumber(version) < 80300 {
			stopsWith(t, replica, "a transaction with a tagged GTID")
			check(t, replica.WaitFor(east+":1"))
			equal(t, "received", status(replica, "Retrieved_Gtid_Set"), east+":1")

			// Past it, by position, it reads on though PREVIOUS_GTIDS has a tag.
			check(t, replica.Reset())
			check(t, replica.Follow(mysqltest.Source{Port: s.port, File: second, Position: 4}))
			check(t, replica.WaitFor(east+":3"))
			return
		}
		check(t, replica.WaitFor(s.executed()))
		replica.MustExec(t, "STOP REPLICA", "RESET REPLICA", "START REPLICA")
		s.write(east + ":ops:2")
		check(t, replica.WaitFor(s.executed()))
		equal(t, "received after a restart", status(replica, "Retrieved_Gtid_Set"), east+":ops:2")
	})
}

func TestReplicaWithANodesServerID(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, version string) {
		nodes := newCluster()
		s := serve(t, nodes.plug)
		node, replica := borrow(t, mysqltest.V57), borrow(t, version)
		s.run(node, shop...)
		replica.MustExec(t, fmt.Sprint("SET GLOBAL server_id = ", node.ServerID))

		// The log alone shows the clash while the node is unknown.
		check(t, replica.Follow(mysqltest.Source{Port: s.port}))
		stopsWith(t, replica, "as the server that wrote "+node.UUID+":1 has")
		check(t, replica.Reset())

		nodes.add("east", node)
		check(t, replica.Follow(mysqltest.Source{Port: s.port, File: first, Position: s.head().Offset}))
		stopsWith(t, replica, "as the node of channel east has")

		check(t, node.Follow(mysqltest.Source{Port: s.port, File: first, Position: 4}))
		s.write(west + ":1")
		check(t, node.WaitFor(s.executed()))
	})
}

func TestReplicaOptions(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, version string) {
		s := serve(t)
		node, replica := borrow(t, mysqltest.V57), borrow(t, version)
		s.run(node, shop...)
		check(t, replica.Follow(mysqltest.Source{Port: s.port}))
		s.caughtUp(replica, node)
		proxy := must(mysqltest.NewProxy(s.port))
		defer proxy.Close()

		type variant struct{ before, options, after string }
		semiSync := variant{"INSTALL PLUGIN rpl_semi_sync_replica SONAME 'semisync_replica.so'; SET GLOBAL rpl_semi_sync_replica_enabled = ON", "",
			"UNINSTALL PLUGIN rpl_semi_sync_replica"}
		variants := []variant{
			{options: "SOURCE_SSL=1, SOURCE_COMPRESSION_ALGORITHMS='zlib'"},
			{options: "SOURCE_SSL=0, SOURCE_COMPRESSION_ALGORITHMS='zstd'"},
		}
		stop := "STOP REPLICA"
		if replica.Is57() {
			old := strings.NewReplacer("replica", "slave")
			stop, semiSync = "STOP SLAVE", variant{old.Replace(semiSync.before), "", old.Replace(semiSync.after)}
			variants = []variant{{"SET GLOBAL slave_compressed_protocol = ON", "SOURCE_SSL=1", "SET GLOBAL slave_compressed_protocol = OFF"}}
		}
		replica.MustExec(t, stop)
		for i, v := range append(variants, semiSync) {
			if v.before != "" {
				replica.MustExec(t, strings.Split(v.before, ";")...)
			}
			if v != semiSync {
				proxy.CutAfter(200000) // which only a compressed row stays under
			}
			s.run(node, fmt.Sprintf("INSERT INTO shop.t VALUES (%d, REPEAT('compressible', 100000))", 10+i))
			check(t, replica.Follow(mysqltest.Source{Port: proxy.Port, Options: v.options}))
			s.caughtUp(replica, node)
			s.run(node, fmt.Sprintf("INSERT INTO shop.t VALUES (%d, 'after a pause')", 20+i))
			s.caughtUp(replica, node)
			equal(t, "cuts with "+v.options, proxy.Cuts(), 0)
			proxy.Release()
			if v == semiSync {
				equal(t, "semi-sync", replica.MustQuery(t, "SHOW STATUS LIKE 'Rpl_semi_sync_%_status'")[0][1], "OFF")
			}
			replica.MustExec(t, stop)
			if v.after != "" {
				replica.MustExec(t, v.after)
			}
		}
	})
}

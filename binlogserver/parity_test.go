package binlogserver_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/storage"
)

// twin is one of two servers that hold the same transactions in files of the
// same numbers. It describes what it sends in terms that both share.
type twin struct {
	connect   func() session
	dir, base string
	uuid      string
	// write commits a transaction on both.
	write func()
}

// twins returns binweave and a MySQL 8.4 with transactions 1-3 in file 1, 4-5
// in file 2, none in file 3 and 6 in file 4, all of the latter's UUID.
func twins(t *testing.T) (s *source, node *mysqltest.Server, ours, theirs twin) {
	nodes := newCluster()
	s, node = serveWithClock(t, time.Now, nodes.plug, (&operator{}).plug), borrow(t, mysqltest.V84)
	nodes.add("east", node)
	rotate := func() {
		node.MustExec(t, "FLUSH BINARY LOGS")
		s.rotate()
	}
	id := 2
	write := func() {
		id++
		s.run(node, fmt.Sprintf("INSERT INTO shop.t VALUES (%d, 'x')", id))
	}
	s.run(node, shop...)
	rotate()
	write()
	write()
	rotate()
	rotate()
	write()
	ours = twin{func() session { return s.connect("admin") }, s.dir, storage.BaseName, serverUUID, write}
	theirs = twin{func() session { return root(t, node) }, node.DataDir, "binlog", node.UUID, write}
	return s, node, ours, theirs
}

func (w twin) name(file int) string { return fmt.Sprintf("%s.%06d", w.base, file) }

// offsets returns where each event of a file starts, and then the file's end.
func (w twin) offsets(name string) []int64 {
	offsets := []int64{binlog.FirstEvent}
	for _, e := range eventsOf(must(os.ReadFile(filepath.Join(w.dir, name)))) {
		offsets = append(offsets, offsets[len(offsets)-1]+int64(len(e)))
	}
	return offsets
}

// offset returns the start of an event; -1 is the file's end.
func (w twin) offset(file, event int) int64 {
	offsets := w.offsets(w.name(file))
	return offsets[(event+len(offsets))%len(offsets)]
}

// place gives a position as the numbers of its file and its event.
func (w twin) place(name string, offset int64) string {
	if offset == 0 {
		return "none"
	}
	return fmt.Sprint(strings.TrimPrefix(name, w.base), "#", slices.Index(w.offsets(name), offset))
}

func (w twin) reader(settings ...string) session {
	c := w.connect()
	c.do("SET " + strings.Join(append([]string{"@source_binlog_checksum = @@global.binlog_checksum"}, settings...), ", "))
	return c
}

// transcript describes a dump's events, up to a limit or else to its end.
func (w twin) transcript(c session, limit int) string {
	var out strings.Builder
	var file string
	for n := 0; n != limit; n++ {
		e, err := c.event()
		if err != nil {
			return out.String() + ending(err)
		}
		fmt.Fprintf(&out, "type %d, flags %#x, dated %t, checksum %t", e.Type(), e.Flags(), le.Uint32(e) != 0, e.Intact())
		if !e.Intact() {
			e = binlog.AddChecksum(nil, e)
		}
		if file != "" {
			fmt.Fprint(&out, ", end ", w.place(file, int64(e.LogPos())))
		}
		switch e.Type() {
		case binlog.TypeRotate:
			to := must(binlog.ParseRotate(e))
			file = to.File
			fmt.Fprint(&out, ", to ", w.place(to.File, to.Offset))
		case binlog.TypeHeartbeat:
			fmt.Fprint(&out, ", in ", strings.TrimPrefix(string(e.Body()), w.base))
		case binlog.TypeHeartbeatV2:
			fmt.Fprint(&out, ", at ", w.place(file, binlog.HeartbeatOffset(e, 0)))
		case binlog.TypeGTID:
			var g binlog.GTIDEvent
			check(c.t, g.Parse(e))
			fmt.Fprint(&out, ", ", g.GTID)
		case binlog.TypePreviousGTIDs:
			fmt.Fprint(&out, ", ", must(binlog.DecodeGTIDSet(e.Body())))
		}
		out.WriteByte('\n')
	}
	return out.String()
}

func ending(err error) string {
	if e, ok := errors.AsType[*mysql.MyError](err); ok {
		return fmt.Sprint("error ", e.Code, " ", e.State)
	} else if err == io.EOF { //nolint:errorlint // the EOF packet, not a failed read that wraps it
		return "EOF packet"
	}
	return "closed"
}

func TestDumpsAreMySQLs(t *testing.T) {
	t.Parallel()
	s, node, ours, theirs := twins(t)
	same := func(what string, request func(twin) session) {
		t.Helper()
		var got [2]string
		for i, w := range []twin{ours, theirs} {
			c := request(w)
			got[i] = w.transcript(c, -1)
			c.Close()
		}
		equal(t, what, got[0], got[1])
	}
	byPosition := func(file int) {
		for _, event := range []int{0, 1, 2, 3, -2, -1} {
			same(fmt.Sprint("file ", file, ", event ", event), func(w twin) session {
				return w.reader().dump(7, nonBlocking, w.name(file), w.offset(file, event))
			})
		}
	}
	byGTID := func() {
		for _, have := range []string{"", "$:1", "$:1-3", "$:1-4", "$:1-5", "$:1-6", "$:2:4", "$:1-3:5-6", "$:6", "$:1-4," + west + ":1-9", "$:1-5," + west + ":ops:1"} {
			for _, flags := range []uint16{nonBlocking, nonBlocking | heartbeatV2, nonBlocking | 4} {
				same(fmt.Sprint("set ", have, ", flags ", flags), func(w twin) session {
					return w.reader().dumpGTID(7, flags, "", strings.ReplaceAll(have, "$", node.UUID))
				})
			}
		}
		for _, file := range []int{1, 2, 9} {
			for _, have := range []string{"", node.UUID + ":4", node.UUID + ":1-4"} {
				same(fmt.Sprint("set ", have, " in file ", file), func(w twin) session { return w.reader().dumpGTID(0, 0, w.name(file), have) })
			}
		}
	}
	for file := 1; file <= 4; file++ {
		byPosition(file)
	}
	byGTID()
	for what, request := range map[string]func(twin) session{
		"no name":          func(w twin) session { return w.reader().dump(0, 0, "", 4) },
		"a name of NULs":   func(w twin) session { return w.reader().dumpGTID(0, 0, "\x00\x00\x00", node.UUID+":1-3") },
		"a trailing NUL":   func(w twin) session { return w.reader().dump(0, 0, w.name(4)+"\x00", 4) },
		"a name with ./":   func(w twin) session { return w.reader().dump(0, 0, "./"+w.name(4), 4) },
		"an unknown name":  func(w twin) session { return w.reader().dump(0, 0, w.name(9), 4) },
		"position 0":       func(w twin) session { return w.reader().dump(0, 0, w.name(1), 0) },
		"past the end":     func(w twin) session { return w.reader().dump(0, 0, w.name(4), w.offset(4, -1)+1) },
		"inside an event":  func(w twin) session { return w.reader().dump(0, 0, w.name(4), w.offset(4, 2)+1) },
		"no checksum":      func(w twin) session { return w.connect().dump(0, 0, w.name(4), 4) },
		"checksum NONE":    func(w twin) session { return w.reader("@source_binlog_checksum = 'NONE'").dump(0, 0, w.name(3), 4) },
		"GTIDs of its own": func(w twin) session { return w.reader().dumpGTID(0, 0, "", w.uuid+":1-99") },
	} {
		same(what, request)
	}

	node.MustExec(t, "PURGE BINARY LOGS TO '"+theirs.name(2)+"'")
	check(t, s.log.Purge(second))
	byGTID()
	same("a purged file", func(w twin) session { return w.reader().dump(0, 0, w.name(1), 4) })
	same("no name after a purge", func(w twin) session { return w.reader().dump(0, 0, "", 4) })
}

func TestLiveDumpsAreMySQLs(t *testing.T) {
	t.Parallel()
	_, _, ours, theirs := twins(t)
	// atEnd returns a dump that has received all there is.
	atEnd := func(w twin, id uint32, flags uint16, settings ...string) session {
		c := w.reader(settings...).dump(id, flags, w.name(4), w.offset(4, -1))
		w.transcript(c, 2)
		return c
	}
	idle := func(flags uint16) func(twin) string {
		return func(w twin) string {
			return w.transcript(w.reader("@source_heartbeat_period = 1000000").dump(uint32(10+flags), flags, w.name(4), w.offset(4, -1)), 4)
		}
	}
	for what, play := range map[string]func(twin) string{
		"heartbeats":    idle(0),
		"heartbeats v2": idle(heartbeatV2),
		"the same id": func(w twin) string {
			older := atEnd(w, 20, 0)
			atEnd(w, 20, 0)
			return w.transcript(older, -1)
		},
		"the same UUID": func(w twin) string {
			older := atEnd(w, 21, 0, "@replica_uuid = '"+west+"'")
			atEnd(w, 22, 0, "@replica_uuid = '"+west+"'")
			return w.transcript(older, -1)
		},
		"KILL": func(w twin) string {
			c := atEnd(w, 23, 0)
			w.connect().do(fmt.Sprint("KILL ", c.GetConnectionID()))
			return w.transcript(c, -1)
		},
	} {
		equal(t, what, play(ours), play(theirs))
	}

	a, b := ours.reader().dump(30, 0, ours.name(4), 4), theirs.reader().dump(30, 0, theirs.name(4), 4)
	ours.write()
	const events = 3 + 2*5 // the file's head, the transaction it had, and the new one
	equal(t, "a new transaction", ours.transcript(a, events), theirs.transcript(b, events))
}

func TestBadPacketsAreAnsweredAsByMySQL(t *testing.T) {
	t.Parallel()
	_, _, ours, theirs := twins(t)
	const gtidDump = "\x1e\x01\x00\x07\x00\x00\x00\x00\x00\x00\x00\x04\x00\x00\x00\x00\x00\x00\x00"
	for what, packet := range map[string]string{
		"an empty packet":           "",
		"an unknown command":        "\xf0",
		"an empty database":         "\x02",
		"a short dump":              "\x12\x04\x00",
		"a short GTID dump":         "\x1e\x01\x00\x07",
		"a set longer than sent":    gtidDump + "\xff\x00\x00\x00\x01",
		"a set that lacks entries":  gtidDump + "\x08\x00\x00\x00\x05\x00\x00\x00\x00\x00\x00\x00",
		"a short registration":      "\x15\x07\x00\x00\x00\x09host",
		"a short execution":         "\x17\x01",
		"an unknown statement id":   "\x17\x09\x00\x00\x00\x00\x01\x00\x00\x00",
		"a reset of an unknown id":  "\x1a\x09\x00\x00\x00",
		"a short option":            "\x1b",
		"an unknown option":         "\x1b\x09\x00",
		"preparing nonsense":        "\x16FROBNICATE",
		"preparing nothing":         "\x16",
		"preparing two statements":  "\x16SELECT 1; SELECT 2",
		"preparing with no such db": "\x16SELECT * FROM nope.t",
	} {
		answer := func(w twin) string {
			c := w.reader()
			defer c.Close()
			c.send([]byte(packet))
			if _, err := c.event(); err != nil {
				return ending(err)
			}
			return "no error"
		}
		equal(t, what, answer(ours), answer(theirs))
	}
	for _, sql := range []string{"", " ", ";", "/* only a comment */"} {
		equal(t, sql, ours.connect().outcome(sql, whole), theirs.connect().outcome(sql, whole))
	}
}

// clientStatements has the kinds of statement that the clients which no test
// runs send to their source. After ~ the values are the server's own, so only the
// columns and the number of rows can agree; after ? only the columns. ´ is a backquote.
var clientStatements = map[string]string{
	"Canal": `
		set wait_timeout=9999999
		set net_write_timeout=7200
		set net_read_timeout=7200
		set names 'binary'
		set @master_binlog_checksum= @@global.binlog_checksum
		set @slave_uuid=uuid()
		SET @mariadb_slave_capability='4'
		SET @master_heartbeat_period=15000000000
		select @@global.binlog_checksum
		~select @@version_comment
		~show variables like 'server_id'
		show variables like 'binlog_format'
		show variables like 'binlog_row_image'
		show global variables  like 'rds\_%'
		show global variables  like 'polarx\_%'
		~show binary log status
		~show binlog events limit 1
		show replica status
		SHOW STATUS LIKE 'Ssl_version'
		SHOW STATUS LIKE 'Ssl_cipher'
		select 1
		KILL CONNECTION 4000000000
		show databases
		show full tables from ´shop´ where Table_type = 'BASE TABLE'
		show create table ´shop´.´t´;
		show create table ´shop´.´nope´
		desc ´shop´.´t´`,
	"Maxwell": `
		~SHOW VARIABLES LIKE 'server_id'
		SHOW VARIABLES LIKE 'log_bin'
		SHOW VARIABLES LIKE 'binlog_format'
		SHOW VARIABLES LIKE 'binlog_row_image'
		SHOW VARIABLES LIKE 'gtid_mode'
		SHOW VARIABLES LIKE 'log_slave_updates'
		SHOW VARIABLES LIKE 'enforce_gtid_consistency'
		~SELECT @@server_id as server_id
		select @@lower_case_table_names
		select @@character_set_server
		~SHOW BINARY LOG STATUS
		SELECT SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME FROM INFORMATION_SCHEMA.SCHEMATA ORDER BY SCHEMA_NAME
		SELECT TABLES.TABLE_NAME, CCSA.CHARACTER_SET_NAME FROM INFORMATION_SCHEMA.TABLES JOIN information_schema.COLLATION_CHARACTER_SET_APPLICABILITY AS CCSA ON TABLES.TABLE_COLLATION = CCSA.COLLATION_NAME WHERE TABLES.TABLE_SCHEMA = 'shop'
		SELECT TABLE_NAME, COLUMN_NAME, DATA_TYPE, CHARACTER_SET_NAME, ORDINAL_POSITION, COLUMN_TYPE, DATETIME_PRECISION, COLUMN_KEY FROM ´information_schema´.´COLUMNS´ WHERE TABLE_SCHEMA = 'shop' ORDER BY TABLE_NAME, ORDINAL_POSITION
		SELECT TABLE_NAME, COLUMN_NAME, ORDINAL_POSITION FROM information_schema.KEY_COLUMN_USAGE WHERE CONSTRAINT_NAME = 'PRIMARY' AND TABLE_SCHEMA = 'shop' ORDER BY TABLE_NAME, ORDINAL_POSITION
		show global variables like 'binlog_checksum'
		set @master_binlog_checksum= @@global.binlog_checksum
		~select @@server_id
		set @master_heartbeat_period=5000000000
		show global variables like 'gtid_purged'`,
	"DM": `
		~SELECT VERSION()
		~SHOW GLOBAL VARIABLES LIKE 'server_id'
		~SHOW GLOBAL VARIABLES LIKE 'server_uuid'
		~SHOW GLOBAL VARIABLES LIKE 'max_connections'
		SHOW GLOBAL VARIABLES LIKE 'GTID_MODE'
		SHOW GLOBAL VARIABLES LIKE 'log_bin'
		SHOW GLOBAL VARIABLES LIKE 'binlog_format'
		SHOW GLOBAL VARIABLES LIKE 'binlog_row_image'
		SHOW GLOBAL VARIABLES LIKE 'sql_mode'
		SHOW VARIABLES LIKE 'sql_mode'
		~SHOW BINARY LOG STATUS
		~SHOW BINARY LOGS
		SHOW REPLICAS
		select @@GLOBAL.gtid_purged
		select @@GLOBAL.gtid_executed
		~SELECT UNIX_TIMESTAMP()
		SELECT @@lower_case_table_names;
		?SHOW PROCESSLIST
		KILL 4000000000
		SHOW DATABASES
		SHOW FULL TABLES IN ´shop´ WHERE Table_Type != 'VIEW'
		SELECT TABLE_NAME, TABLE_TYPE FROM information_schema.TABLES WHERE TABLE_SCHEMA = 'shop'
		SHOW CREATE DATABASE ´shop´
		SHOW CREATE TABLE ´shop´.´t´
		SHOW GLOBAL VARIABLES LIKE 'BINLOG_CHECKSUM'
		SET @master_binlog_checksum='NONE', @source_binlog_checksum='NONE'
		SET @master_heartbeat_period = 30000000000, @source_heartbeat_period = 30000000000
		SHOW VARIABLES WHERE Variable_name IN ('rpl_semi_sync_master_enabled', 'rpl_semi_sync_source_enabled')`,
	"gh-ost": `
		~select /* gh-ost */ @@global.version, @@global.port, @@global.hostname
		select /* gh-ost */ @@global.extra_port
		select /* gh-ost */ @@global.log_bin, @@global.binlog_format, @@global.binlog_row_image
		select /* gh-ost */ @@global.log_slave_updates, @@global.gtid_mode, @@global.enforce_gtid_consistency
		show /* gh-ost */ replica status
		~show /* gh-ost */ binary log status
		~show /* gh-ost */ table status from ´shop´ like 't'
		show /* gh-ost */ create table ´shop´.´t´`,
}

func TestClientStatementsAreAnsweredAsByMySQL(t *testing.T) {
	t.Parallel()
	_, _, ours, theirs := twins(t)
	for client, script := range clientStatements {
		c, oracle := ours.connect(), theirs.connect()
		oracle.do("SET NAMES utf8mb4")
		for line := range strings.Lines(strings.ReplaceAll(strings.TrimSpace(script), "´", "`")) {
			line = strings.TrimSpace(line)
			sql := strings.TrimLeft(line, "~?")
			show := func(r *mysql.Result) string {
				switch line[0] {
				case '?':
					return shape(r)
				case '~':
					return fmt.Sprint(shape(r), ": ", r.RowNumber())
				}
				return shape(r) + ": " + rows(r)
			}
			equal(t, client+": "+sql, c.outcome(sql, show), oracle.outcome(sql, show))
		}
	}

	// DM and gh-ost look for the two replication privileges.
	ours.connect().gives("SHOW GRANTS FOR CURRENT_USER", "GRANT SELECT, RELOAD, PROCESS, SUPER, LOCK TABLES, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO `admin`@`%`")
}

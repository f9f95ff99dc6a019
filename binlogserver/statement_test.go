package binlogserver_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/storage"
)

func root(t *testing.T, s *mysqltest.Server) session {
	conn := must(s.Connect())
	t.Cleanup(func() { conn.Close() })
	return session{conn, t}
}

// outcome prints a result, or the code and state of an error.
func (c session) outcome(sql string, show func(*mysql.Result) string, args ...any) string {
	result, err := c.Execute(sql, args...)
	if e, ok := errors.AsType[*mysql.MyError](err); ok {
		return fmt.Sprint("error ", e.Code, " ", e.State)
	}
	check(c.t, err)
	if result.Resultset == nil {
		return "OK"
	}
	return show(result)
}

func whole(result *mysql.Result) string { return fmt.Sprintf("%q %s", columns(result), rows(result)) }

// shape prints each column's name, and for numbers their type.
func shape(result *mysql.Result) (text string) {
	for _, f := range result.Fields {
		text += " " + string(f.Name)
		if f.Type == mysql.MYSQL_TYPE_LONG || f.Type == mysql.MYSQL_TYPE_LONGLONG {
			text += fmt.Sprintf("(%d,%d)", f.Type, f.Flag&mysql.UNSIGNED_FLAG)
		}
	}
	return text
}

func TestColumnsAreMySQLs(t *testing.T) {
	t.Parallel()
	for version, statements := range map[string][]string{
		mysqltest.V84: {
			"SHOW REPLICA STATUS", "SHOW REPLICAS", "SHOW BINARY LOGS", "SHOW BINARY LOG STATUS", "SHOW BINLOG EVENTS",
			"SHOW PROCESSLIST", "SHOW FULL PROCESSLIST", "SHOW VARIABLES", "SHOW GLOBAL STATUS", "SHOW WARNINGS",
			"SELECT @@server_id, @@GLOBAL.gtid_mode, @@log_bin, UNIX_TIMESTAMP(), CONNECTION_ID(), GTID_SUBSET('', '')",
		},
		mysqltest.V80: {"SHOW SLAVE STATUS", "SHOW SLAVE HOSTS", "SHOW MASTER LOGS", "SHOW MASTER STATUS"},
	} {
		t.Run(version, func(t *testing.T) {
			c, oracle := serve(t).connect("repl"), root(t, borrow(t, version))
			for _, sql := range statements {
				equal(t, sql, c.outcome(sql, shape), oracle.outcome(sql, shape))
			}
		})
	}
}

func TestAnswersAreMySQLs(t *testing.T) {
	t.Parallel()
	s := serve(t, (&operator{}).plug)
	c, oracle := s.connect("admin"), root(t, borrow(t, mysqltest.V84))
	for sql := range strings.Lines(strings.NewReplacer("$E", east, "$W", west).Replace(`
		SELECT 1
		select 1 AS one, 'two', "th""r\nee", NULL, -4, 1.5, 18446744073709551615, '' FROM DUAL;
		SELECT 1 WHERE 0
		SELECT 1 LIMIT 1, 1
		SELECT 2 + 3 * 4, 1 < 2, 'a' = 'A', NULL = 1, 2 IN (1, NULL), 'ab' LIKE 'A_', NOT 1, NULL IS NULL, 0 AND NULL
		SELECT *
		SELECT nope
		SELECT ?
		SELECT DATABASE(), LOWER('É'), UPPER('é'), CONCAT('a', 1), CONCAT('a', NULL)
		SELECT DATE_SUB('2024-03-31 10:00:00', INTERVAL 1 MONTH), '2024-12-31 23:00:00' + INTERVAL 2 HOUR
		SELECT GTID_SUBTRACT('$E:1-9,\n$W:1-3', '$E:2-3:5'), GTID_SUBTRACT('$E:1:ops:1-2', '$E:OPS:1'), GTID_SUBTRACT('', '')
		SELECT GTID_SUBSET('$E:2', '$E:1-3'), GTID_SUBSET('$E:4', '$E:1-3'), GTID_SUBSET(NULL, '')
		SELECT GTID_SUBSET('nonsense', '')
		SELECT GTID_SUBSET('')
		SELECT WAIT_FOR_EXECUTED_GTID_SET(''), WAIT_FOR_EXECUTED_GTID_SET('$E:1', 0.01)
		SELECT WAIT_FOR_EXECUTED_GTID_SET('$E:1', -1)
		SELECT @@global.binlog_checksum, @@GLOBAL.GTID_MODE, @@log_bin, @@session.autocommit, @@binlog_format
		SELECT @@nope
		SELECT @@session.server_id
		SELECT @@global.rpl_semi_sync_source_enabled
		SELECT @@global.rpl_semi_sync_master_enabled
		SHOW VARIABLES WHERE Variable_name IN ('rpl_semi_sync_master_enabled', 'rpl_semi_sync_source_enabled')
		show global variables  like 'BINLOG\_CHECKSUM';
		SHOW VARIABLES WHERE Variable_name LIKE 'log\_%\_updates' AND Value = 'ON'
		SHOW SESSION STATUS LIKE 'Ssl_version'
		SET @A = 1, @b := 'x', @c = @@global.binlog_checksum
		SELECT @a, @B, @c, @unset
		SET @a = 2, nope = 1
		SELECT @a
		SET autocommit = 0, SESSION wait_timeout = 99, @@net_write_timeout = 7200, sql_safe_updates = ON
		SELECT @@autocommit, @@wait_timeout, @@global.wait_timeout, @@net_write_timeout, @@sql_safe_updates
		SET autocommit = DEFAULT
		SET autocommit = 'perhaps'
		SET wait_timeout = 'long'
		SET time_zone = 'Nowhere/Land'
		SET time_zone = '+08:00'
		SET gtid_executed = ''
		SET NAMES latin1
		SELECT @@character_set_client, @@character_set_results, @@time_zone
		SET NAMES nope
		SET NAMES 'binary'
		SET NAMES utf8mb4 COLLATE utf8mb4_bin
		SET character_set_results = NULL
		SELECT @@character_set_results, @@collation_connection
		SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED
		SET TRANSACTION ISOLATION LEVEL REPEATABLE READ
		SET SESSION TRANSACTION READ ONLY
		SELECT @@session.transaction_isolation, @@session.transaction_read_only
		SET SESSION TRANSACTION READ WRITE
		/*!40101 SET @v = 1 */
		/*!99999 SET @v = 2 */
		/* gh-ost */ select /* gh-ost */ @v # why
		START TRANSACTION
		ROLLBACK
		UNLOCK TABLES
		SELECT 1; SELECT 2
		SELECT 'open
		FROBNICATE
		SHOW BINARY
		SHOW BINLOG EVENTS IN 'nope.000001'
		PURGE BINARY LOGS TO 'nope.000001'
		PURGE BINARY LOGS
		KILL 4000000000
		KILL QUERY 4000000000
		SHOW GRANTS FOR nobody
		SHOW REPLICA STATUS FOR CHANNEL 'nope'
		STOP REPLICA FOR CHANNEL 'nope'
		START REPLICA FOR CHANNEL 'nope'
		RESET REPLICA ALL FOR CHANNEL 'nope'
		START REPLICA
		STOP REPLICA
		CHANGE REPLICATION SOURCE TO SOURCE_HOST = '' FOR CHANNEL 'a'
		CHANGE REPLICATION SOURCE TO SOURCE_PORT = 'x' FOR CHANNEL 'a'
		CHANGE REPLICATION SOURCE TO SOURCE_HEARTBEAT_PERIOD = 4294968 FOR CHANNEL 'a'
		CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_AUTO_POSITION = 1 FOR CHANNEL 'a'
		CHANGE REPLICATION SOURCE TO SOURCE_LOG_POS = 4 FOR CHANNEL 'a'
		CHANGE REPLICATION SOURCE TO SOURCE_USER = 'u'
		RESET REPLICA ALL`)) {
		sql = strings.TrimSpace(sql)
		equal(t, sql, c.outcome(sql, whole), oracle.outcome(sql, whole))
	}
	for _, args := range [][]any{{int8(-1), "x'\\\x00", nil}, {uint64(1 << 63), 2.5, ""}} {
		const sql = "SELECT ? AS a, '?' AS b, ? AS c, /* ? */ ? AS d"
		equal(t, fmt.Sprint(args), c.outcome(sql, whole, args...), oracle.outcome(sql, whole, args...))
	}
}

func TestStateOfTheLog(t *testing.T) {
	t.Parallel()
	s := serve(t)
	s.write(east + ":1")
	s.rotate()
	s.write(west+":1", east+":2")
	c := s.connect("repl")
	executed := east + ":1-2,\n" + west + ":1"
	for _, sql := range []string{"SHOW MASTER STATUS", "show /* x */ binary\r\nlog\tStatus ;"} {
		c.gives(sql, fmt.Sprintf("%s|%d|||%s", second, len(s.file(second)), executed))
	}
	for _, sql := range []string{"SHOW BINARY LOGS", "show master logs"} {
		c.gives(sql, fmt.Sprintf("%s|%d|No;%s|%d|No", first, len(s.file(first)), second, len(s.file(second))))
	}
	check(t, s.log.Purge(second))
	c.gives("SELECT @@server_id, @@server_uuid, @@port, @@gtid_executed, @@global.gtid_purged",
		fmt.Sprintf("%d|%s|%d|%s|%s:1", serverID, serverUUID, s.port, executed, east))
	c.gives("show global variables like 'gtid_purged'", "gtid_purged|"+east+":1")

	c.send(append([]byte{mysql.COM_QUERY}, "SELECT WAIT_FOR_EXECUTED_GTID_SET('"+west+":2-3')"...))
	s.write(west + ":2")
	admin := s.connect("admin")
	eventually(t, "it waits", func() bool { return strings.Contains(rows(admin.do("SHOW PROCESSLIST")), "SELECT WAIT_FOR") })
	s.write(west + ":3")
	for range 3 { // the count of columns, the column and its end
		must(c.ReadPacket())
	}
	equal(t, "the row", must(c.ReadPacket()), []byte("\x010"))
}

func TestShowBinlogEventsIsMySQLs(t *testing.T) {
	t.Parallel()
	s, node := serve(t), borrow(t, mysqltest.V84)
	s.run(node, shop...)
	s.run(node, "USE shop", "SET binlog_rows_query_log_events = ON", "UPDATE t SET v = ''", "ALTER TABLE t ADD n INT",
		"SET gtid_next = 'AUTOMATIC:ops'", "DELETE FROM t")
	c, oracle := s.connect("repl"), root(t, node)
	xid := regexp.MustCompile(` /\* xid=\d+ \*/$`) // which MySQL adds to DDL
	events := func(c session, sql string) (lines []string) {
		result := c.do(sql)
		for i := range result.Values {
			info := must(result.GetString(i, 5))
			if !strings.HasPrefix(info, "COMMIT") {
				info = xid.ReplaceAllString(info, "")
			}
			lines = append(lines, fmt.Sprintln(must(result.GetString(i, 2)), must(result.GetInt(i, 3)), info))
		}
		return lines
	}
	equal(t, "events", events(c, "SHOW BINLOG EVENTS LIMIT 2, 99"), events(oracle, "SHOW BINLOG EVENTS LIMIT 2, 99"))

	s.rotate()
	file := eventsOf(s.file(first))
	last, end := file[len(file)-1], len(s.file(first))
	rotation := fmt.Sprintf("%s|%d|Rotate|%d|%d|%s;pos=4", first, end-len(last), serverID, end, second)
	c.gives(fmt.Sprintf(`show binlog events in "%s" from %d`, first, end-len(last)), rotation)
	c.gives(fmt.Sprintf("SHOW BINLOG EVENTS FROM %d", end-len(last)-1), rotation)
	c.gives(fmt.Sprintf("SHOW BINLOG EVENTS LIMIT 5 OFFSET %d", len(file)-1), rotation)
	c.gives("SHOW BINLOG EVENTS FROM 99999999", "")
	c.gives("SHOW BINLOG EVENTS IN '"+second+"' LIMIT 1",
		fmt.Sprintf("%s|4|Format_desc|%d|%d|Server ver: %s, Binlog ver: 4", second, serverID, file[0].LogPos(), binlog.FormatVersion))
}

func TestPurge(t *testing.T) {
	t.Parallel()
	s := serve(t)
	admin := s.connect("admin")
	left := func(want string) {
		t.Helper()
		var numbers []string
		for _, name := range must(filepath.Glob(filepath.Join(s.dir, storage.BaseName+".0*"))) {
			numbers = append(numbers, name[len(name)-1:])
		}
		equal(t, "the files", strings.Join(numbers, " "), want)
	}
	s.rotate()
	s.rotate()
	s.flood() // dated 2023-11-14 22:13:20 UTC
	s.rotate()
	s.rotate()
	s.connect("repl").fails("PURGE BINARY LOGS TO '"+second+"'", mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, "admin role")
	admin.fails("PURGE BINARY LOGS BEFORE 'yesterday'", mysql.ER_WRONG_VALUE, "yesterday")
	left("1 2 3 4 5")
	admin.do(`purge master logs to "` + second + `"`)
	left("2 3 4 5")
	admin.do("SET time_zone = '+02:00'")
	admin.do("PURGE BINARY LOGS BEFORE '2023-11-15 00:13:20'")
	left("3 4 5")

	stuck := s.reader().dump(7, 0, third, 4)
	stuck.reaches("previous")
	equal(t, "warnings", admin.do("PURGE BINARY LOGS BEFORE NOW() - INTERVAL 3 DAY").Warnings, 1)
	admin.gives("SHOW WARNINGS", fmt.Sprintf("Warning|1867|file %s was not purged because it was being read by connection %d, purged only 0 out of 2 files.",
		third, stuck.GetConnectionID()))
	left("3 4 5")
	stuck.reaches("at=5:4")
	admin.do("PURGE BINARY LOGS BEFORE '2023-11-15 00:13:21'")
	left("5")
}

func TestPurgeAheadOfAReader(t *testing.T) {
	t.Parallel()
	s := serve(t)
	s.flood()
	s.rotate()
	s.write(east + ":2")
	s.rotate()
	byPosition, byGTID := s.reader().dump(7, 0, first, 4), s.reader().dumpGTID(8, 0, "", "")
	lacksNothing := s.reader().dumpGTID(9, 0, "", east+":2")
	for _, reader := range []session{byPosition, byGTID, lacksNothing} {
		reader.reaches("e1")
	}
	check(t, s.log.Purge(third))
	byPosition.endsWith(1236, second+" was purged before the client reached it")
	byGTID.endsWith(1236, "the missing transactions are '"+east+":2'")
	lacksNothing.endsWith(mysql.ER_UNKNOWN_ERROR, "may connect again")
}

func TestKill(t *testing.T) {
	t.Parallel()
	s := serve(t)
	admin, repl, other := s.connect("admin"), s.connect("repl"), s.connect("reader")
	id := func(c session) string { return fmt.Sprint(c.GetConnectionID()) }
	repl.gives("SELECT CONNECTION_ID(), USER(), CURRENT_USER", id(repl)+"|repl@127.0.0.1|repl@%")
	repl.gives("SHOW PROCESSLIST", id(repl)+"|repl|"+repl.LocalAddr().String()+"|NULL|Query|0|executing|SHOW PROCESSLIST")
	equal(t, "sessions that an admin sees", admin.do("SHOW FULL PROCESSLIST").RowNumber(), 3)
	repl.fails("KILL "+id(other), mysql.ER_KILL_DENIED_ERROR, id(other))

	dump := s.reader().dumpGTID(7, 0, "", "")
	dump.reaches("previous")
	repl.do("kill connection " + id(dump))
	dump.isClosed()

	other.send(append([]byte{mysql.COM_QUERY}, "SELECT WAIT_FOR_EXECUTED_GTID_SET('"+east+":1')"...))
	eventually(t, "it waits", func() bool { return strings.Contains(rows(admin.do("SHOW PROCESSLIST")), "SELECT WAIT_FOR") })
	admin.do("KILL QUERY " + id(other))
	_, err := other.ReadOKPacket()
	refused(t, "the killed query", err, mysql.ER_QUERY_INTERRUPTED, "")
	other.gives("SELECT 1", "1")

	admin.send(le.AppendUint32([]byte{mysql.COM_PROCESS_KILL}, other.GetConnectionID()))
	must(admin.ReadOKPacket())
	other.isClosed()
	_, err = repl.Execute("KILL CONNECTION_ID()")
	refused(t, "killing oneself", err, mysql.ER_QUERY_INTERRUPTED, "")
	repl.isClosed()
}

func TestReportedVersion(t *testing.T) {
	t.Parallel()
	for version, want := range map[string]string{"": binlog.FormatVersion, "5.7.44-log": "5.7.44-log", "9.1.0": "9.1.0"} {
		c := serve(t, func(o *binlogserver.Options) { o.Version = version }).connect("repl")
		equal(t, "the greeting", c.GetServerVersion(), want)
		c.gives("SELECT VERSION(), @@version", want+"|"+want)
		c.do("SHOW MASTER STATUS")
		c.do("SHOW BINARY LOG STATUS")
		// Drivers choose names by the version.
		if version == "5.7.44-log" {
			c.gives("SELECT @@tx_isolation, @@query_cache_size /*!80000 , 8 */", "REPEATABLE-READ|0")
		} else {
			c.gives("SELECT @@transaction_isolation /*!80000 , 8 */", "REPEATABLE-READ|8")
		}
	}
}

func TestUnknownStatementsAreNamed(t *testing.T) {
	t.Parallel()
	c := serve(t).connect("admin")
	c.fails("OPTIMIZE TABLE t", mysql.ER_PARSE_ERROR, "'OPTIMIZE TABLE t'")
	c.gives("SHOW ERRORS", "Error|1064|You have an error in your SQL syntax: binweave does not understand the statement that begins 'OPTIMIZE TABLE t'")
	c.fails("show engine innodb status", mysql.ER_PARSE_ERROR, "'show engine innodb'")
	c.fails("FLUSH PRIVILEGES", mysql.ER_PARSE_ERROR, "'FLUSH PRIVILEGES'")
	c.fails("RESET MASTER", mysql.ER_NOT_SUPPORTED_YET, "'RESET MASTER'")
	c.fails("SET GLOBAL server_id = 1", mysql.ER_INCORRECT_GLOBAL_LOCAL_VAR, "server_id")
	c.fails("SET sql_mode = 'ANSI_QUOTES'", mysql.ER_NOT_SUPPORTED_YET, "sql_mode")
	c.fails("SET PASSWORD = '"+secret+"'", mysql.ER_PARSE_ERROR, "'SET PASSWORD'")
	c.fails("CREATE USER u IDENTIFIED BY '"+secret+"'", mysql.ER_OPTION_PREVENTS_STATEMENT, "'CREATE USER u'")
	c.fails("SHOW DATABASES", mysql.ER_UNKNOWN_ERROR, "no channel has a node")
	c.send([]byte{mysql.COM_DEBUG})
	_, err := c.ReadOKPacket()
	refused(t, "COM_DEBUG", err, mysql.ER_UNKNOWN_COM_ERROR, "command 13")
	c.gives("SELECT 1", "1")
}

func multiStatements(c *client.Conn) error { return c.SetCapability(mysql.CLIENT_MULTI_STATEMENTS) }

// each returns the rows or the error code of each of several statements.
func (c session) each(sql string) (results []string) {
	_, err := c.ExecuteMultiple(sql, func(result *mysql.Result, err error) {
		if e, ok := errors.AsType[*mysql.MyError](err); ok {
			results = append(results, strconv.Itoa(int(e.Code)))
		} else {
			results = append(results, rows(must(result, err)))
		}
	})
	check(c.t, err)
	return results
}

func TestSessionCommands(t *testing.T) {
	t.Parallel()
	c := serve(t).connect("repl", multiStatements)
	equal(t, "results", c.each("SET @a = ';'; SELECT @a /* ; */; SELECT 2;\r\n"), []string{"", ";", "2"})
	equal(t, "results up to an error", c.each("SELECT 1; SELECT @@nope; SET @a = 2"), []string{"1", "1193"})
	c.gives("SELECT @a", ";")

	c.send([]byte{mysql.COM_SET_OPTION, 1, 0})
	must(c.ReadPacket())
	c.fails("SELECT 1; SELECT 2", mysql.ER_PARSE_ERROR, "multi-statements")

	prepared := must(c.Prepare("SELECT CONCAT(?, '!')"))
	for _, part := range []string{"lo", "ng"} {
		c.send(append(le.AppendUint32([]byte{mysql.COM_STMT_SEND_LONG_DATA}, prepared.ID), "\x00\x00"+part...))
	}
	equal(t, "long data", rows(must(prepared.Execute(nil))), "long!")
	equal(t, "the next execution", rows(must(prepared.Execute("short"))), "short!")

	c.send([]byte{mysql.COM_RESET_CONNECTION})
	must(c.ReadOKPacket())
	c.gives("SELECT @a", "NULL")
	_, err := prepared.Execute("x")
	refused(t, "a statement from before the reset", err, mysql.ER_UNKNOWN_STMT_HANDLER, "")
}

type commander func(ctx context.Context, admin bool, verb string, args []byte, emit func([]byte) error) error

func (f commander) Command(ctx context.Context, admin bool, verb string, args []byte, emit func([]byte) error) error {
	return f(ctx, admin, verb, args, emit)
}

func TestCommands(t *testing.T) {
	t.Parallel()
	left := make(chan error)
	s := serve(t, func(o *binlogserver.Options) {
		o.Commander = commander(func(ctx context.Context, admin bool, verb string, args []byte, emit func([]byte) error) error {
			if verb == "quiet" {
				return nil
			}
			err := errors.Join(emit(fmt.Appendf(nil, "%t %s", admin, verb)), emit(args))
			switch verb {
			case "fail":
				return errors.New("it broke")
			case "watch":
				<-ctx.Done()
				left <- err
			}
			return err
		})
	})
	c := s.connect("admin")
	const args = "{\"a\": \"it's \\ \x00\n\"}"
	c.gives("binweave 'echo' "+mysqltest.Quote(args), "true echo;"+args)
	c.gives("BINWEAVE ? ?", "true echo;"+args, "echo", args)
	c.gives("BINWEAVE 'quiet'", "")
	c.fails("BINWEAVE 'fail'", mysql.ER_UNKNOWN_ERROR, "it broke")
	s.connect("repl").gives("BINWEAVE 'echo'", "false echo;")

	// Rows arrive while the command runs, and it ends when the client leaves.
	err := c.ExecuteSelectStreaming("BINWEAVE 'watch'", &mysql.Result{}, func([]mysql.FieldValue) error { return os.ErrClosed }, nil)
	equal(t, "the first row arrived", errors.Is(err, os.ErrClosed), true)
	c.Close()
	select {
	case <-left:
	case <-time.After(mysqltest.WaitLimit):
		t.Error("the command outlived its client")
	}
}

func TestShell(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, version string) {
		s := serve(t)
		long := strings.Repeat("compressible", 50000)
		want := fmt.Sprintf("binweave\n%s\t%d\t\t\t\n%s\n", first, s.head().Offset, long)
		options := []string{"--comments", "--compress"}
		if version != mysqltest.V57 {
			options = append(options, "--compression-algorithms=zstd")
		}
		for _, option := range options {
			script := "select @@version_comment limit 1;\r\n-- why\r\nSHOW MASTER STATUS;\nSELECT '" + long + "' AS v;\n"
			out, err := s.tool(version, "mysql", strings.NewReader(script), option, "--skip-column-names")
			check(t, err)
			equal(t, option, out, want)
		}
		// The shell of MySQL 9 runs its own commands only on request.
		out, err := s.tool(version, "mysql", nil, "--loose-commands", "--execute=status")
		check(t, err)
		if !strings.Contains(out, binlog.FormatVersion+" binweave") || !strings.Contains(out, "repl@127.0.0.1") {
			t.Errorf("status printed:\n%s", out)
		}
	})
}

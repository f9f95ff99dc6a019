package mysqlsink

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/moray/internal/change"
)

// settings are a session's, whatever the server's defaults. Without gap locks,
// workers with different keys seldom wait for each other.
var settings = append(
	conn.Settings{SQLMode: "NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES", LockWait: 10 * time.Second, Isolation: conn.ReadCommitted}.SQL(),
	conn.ServerDefaults+", rbr_exec_mode = 'STRICT' /*!80030 , sql_generate_invisible_primary_key = 0 */",
)

// A row event has its times as instants. What the server computes of them, such as the entries of an index
// on DATE(ts), must be what its other sessions compute, so the sink keeps the server's zone as a replica does.
const (
	useServerZone = "SET time_zone = DEFAULT"
	useUTC        = "SET time_zone = '+00:00'"
)

// session is a connection to the target. It has no deadline, since DDL or a
// scan may take hours: the monitor notices a target that is gone.
type session struct {
	conn    *client.Conn
	hangUp  context.CancelFunc
	address string
	// broken is set once the connection is lost.
	broken bool
	// slot is its row in the progress table, and closed, if set, frees that.
	slot   int
	closed func()
	// maxPacket is the server's max_allowed_packet.
	maxPacket int
	// events and encoded are room for the next BINLOG statement.
	events, encoded []byte
}

// connect logs in. The session ends with ctx at the latest.
func connect(ctx context.Context, target config.Endpoint) (*session, error) {
	ctx, hangUp := context.WithCancel(ctx)
	conn, err := conn.Dial(ctx, target)
	if err != nil {
		hangUp()
		return nil, fmt.Errorf("target: %w", err)
	}
	s := &session{conn: conn, hangUp: hangUp, address: target.Address(), closed: func() {}}
	err = mustTakeRowEvents(conn.GetServerVersion(), s.address)
	if err == nil {
		err = s.exec(settings...)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close ends the session. The server rolls back what it has not committed.
func (s *session) Close() {
	_ = s.conn.SetDeadline(time.Now().Add(time.Second))
	_ = s.conn.Quit() // or else the server logs an aborted connection
	s.hangUp()
	s.closed()
}

func (s *session) version() int { return binlog.VersionNumber(s.conn.GetServerVersion()) }

// run returns a result that the caller closes.
func (s *session) run(sql string) (*mysql.Result, error) {
	result, err := s.conn.Execute(sql)
	if answer, ok := errors.AsType[*mysql.MyError](err); ok {
		return nil, answer
	} else if err != nil {
		s.broken = true
		return nil, fmt.Errorf("lost the connection to the target at %s; check that it is up", s.address)
	}
	return result, nil
}

func (s *session) exec(statements ...string) error {
	for _, sql := range statements {
		result, err := s.run(sql)
		if err != nil {
			return err
		}
		result.Close()
	}
	return nil
}

// record is a row by column name, without those that are NULL.
type record map[string]string

func (s *session) records(sql string) (all []record, err error) {
	result, err := s.run(sql)
	if err != nil {
		return nil, err
	}
	defer result.Close()
	for r := range result.Values {
		row := record{}
		for c, field := range result.Fields {
			if text, _ := result.GetString(r, c); result.Values[r][c].Type != mysql.FieldValueTypeNull {
				row[string(field.Name)] = strings.Clone(text)
			}
		}
		all = append(all, row)
	}
	return all, nil
}

// first returns a query's first row, or nil.
func (s *session) first(sql string) (record, error) {
	all, err := s.records(sql)
	if len(all) == 0 {
		return nil, err
	}
	return all[0], err
}

func (s *session) executed() (*binlog.GTIDSet, error) {
	row, err := s.first("SELECT @@GLOBAL.gtid_executed AS executed")
	if err != nil {
		return nil, err
	}
	return binlog.ParseGTIDSet(row["executed"])
}

// Codes that go-mysql has no name for.
const (
	errSessionKilled  = 3169
	errSchemaReadOnly = 3989
)

// refused reports an answer of the server that trying again will not change.
func refused(err error) bool {
	_, answered := errors.AsType[*mysql.MyError](err)
	return answered && !conn.Busy(err) && !conn.Failed(err, mysql.ER_SERVER_SHUTDOWN, mysql.ER_QUERY_INTERRUPTED, errSessionKilled,
		mysql.ER_OPTION_PREVENTS_STATEMENT, mysql.ER_READ_ONLY_MODE, errSchemaReadOnly, mysql.ER_WARN_I_S_SKIPPED_TABLE)
}

// halting makes a halt of a refusal, and passes any other error on.
func halting(err error, id binlog.GTID, table, remedy string) error {
	if change.IsHalt(err) || !refused(err) {
		return err
	}
	if conn.Failed(err, mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_DBACCESS_DENIED_ERROR) {
		remedy = "`binweave moray check` shows the privileges to grant"
	}
	return change.Haltf(id, table, "the target refuses: %w; %s", err, remedy)
}

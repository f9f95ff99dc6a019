package mysqlsink

import (
	"context"
	"fmt"
	"time"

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
	*conn.Session
	address string
	// slot is its row in the progress table, and freeSlot gives that back.
	slot     int
	freeSlot func()
	// maxPacket is the server's max_allowed_packet.
	maxPacket int
	// events and encoded are room for the next BINLOG statement.
	events, encoded []byte
}

// connect logs in. The session ends with ctx at the latest.
func connect(ctx context.Context, target config.Endpoint) (*session, error) {
	c, err := conn.Login(ctx, target)
	if err != nil {
		return nil, fmt.Errorf("target: %w", err)
	}
	c.Name, c.Timeout = "", 0 // a target is no node
	s := &session{Session: c, address: target.Address(), freeSlot: func() {}}
	err = mustTakeRowEvents(c.ServerVersion(), s.address)
	if err == nil {
		err = s.Exec(settings...)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close ends the session. The server rolls back what it has not committed.
func (s *session) Close() {
	s.Session.Close()
	s.freeSlot()
}

// Codes that go-mysql has no name for.
const (
	errSessionKilled  = 3169
	errSchemaReadOnly = 3989
)

// refused reports an answer of the server that trying again will not change.
func refused(err error) bool {
	return conn.ErrorCode(err) != 0 && !conn.Busy(err) && !conn.Failed(err, mysql.ER_SERVER_SHUTDOWN, mysql.ER_QUERY_INTERRUPTED, errSessionKilled,
		mysql.ER_OPTION_PREVENTS_STATEMENT, mysql.ER_READ_ONLY_MODE, errSchemaReadOnly, mysql.ER_WARN_I_S_SKIPPED_TABLE)
}

// asHalt makes a halt of a refusal, and passes any other error on.
func asHalt(err error, id binlog.GTID, table, remedy string) error {
	if change.IsHalt(err) || !refused(err) {
		return err
	}
	if conn.Failed(err, mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_DBACCESS_DENIED_ERROR) {
		remedy = "`binweave moray check` shows the privileges to grant"
	}
	return change.Haltf(id, table, "the target refuses: %w; %s", conn.ServerError(err), remedy)
}

package mysqlsink

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/channel"
	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/internal/cluster"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/moray/internal/change"
)

// settings are a session's, whatever the server's defaults. Without gap locks,
// workers with different keys seldom wait for each other.
const settings = "SET NAMES utf8mb4, sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES', time_zone = '+00:00', timestamp = DEFAULT, " +
	"autocommit = 1, completion_type = 0, foreign_key_checks = 1, auto_increment_increment = 1, auto_increment_offset = 1, " +
	"lock_wait_timeout = 10, innodb_lock_wait_timeout = 10, wait_timeout = 2147483, max_execution_time = 0, " +
	"sql_select_limit = 18446744073709551615, sql_safe_updates = 0, sql_quote_show_create = 1 " +
	"/*!80030 , show_gipk_in_create_table_and_information_schema = 1, sql_generate_invisible_primary_key = 0 */"

// session is a connection to the target. It has no deadline, since DDL or a
// scan may take hours: the sink's watch notices a target that is gone.
type session struct {
	conn    *client.Conn
	address string
	// maxPacket is the server's max_allowed_packet.
	maxPacket int
	// events and encoded are room for the next BINLOG statement.
	events, encoded []byte
}

// connect logs in. The session ends with ctx.
func connect(ctx context.Context, target config.Channel) (*session, error) {
	conn, err := channel.Dial(ctx, target)
	if err != nil {
		return nil, fmt.Errorf("target: %w", err)
	}
	s := &session{conn: conn, address: target.Source()}
	if err := binlog.CheckVersion(conn.GetServerVersion()); err != nil {
		return nil, change.Haltf(binlog.GTID{}, "", "the target at %s cannot be written: %w", s.address, err)
	}
	return s, s.exec(settings, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
}

func (s *session) version() int { return binlog.VersionNumber(s.conn.GetServerVersion()) }

// run returns a result that the caller closes.
func (s *session) run(sql string) (*mysql.Result, error) {
	result, err := s.conn.Execute(sql)
	if answer, ok := errors.AsType[*mysql.MyError](err); ok {
		return nil, answer
	} else if err != nil {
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
	return answered && !cluster.Busy(err) && !cluster.Failed(err, mysql.ER_SERVER_SHUTDOWN, mysql.ER_QUERY_INTERRUPTED, errSessionKilled,
		mysql.ER_OPTION_PREVENTS_STATEMENT, mysql.ER_READ_ONLY_MODE, errSchemaReadOnly, mysql.ER_WARN_I_S_SKIPPED_TABLE)
}

// halting makes a halt of a refusal, and passes any other error on.
func halting(err error, id binlog.GTID, table, remedy string) error {
	if change.IsHalt(err) || !refused(err) {
		return err
	}
	if cluster.Failed(err, mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_DBACCESS_DENIED_ERROR) {
		remedy = "`binweave moray check` shows the privileges to grant"
	}
	return change.Haltf(id, table, "the target refuses: %w; %s", err, remedy)
}

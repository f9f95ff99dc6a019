package mysqltest

import (
	"fmt"
	"strconv"
	"strings"
)

// Source says what a server is to replicate from, on loopback.
type Source struct {
	Channel        string
	Port           int
	User, Password string // default: ReplUser and ReplPassword
	File           string // follow by file and position from here; "" is by GTID
	Position       int64
	Options        string // more of CHANGE REPLICATION SOURCE TO, such as "SOURCE_HEARTBEAT_PERIOD=1"
}

var words57 = strings.NewReplacer(
	"CHANGE REPLICATION SOURCE", "CHANGE MASTER", "GET_SOURCE_PUBLIC_KEY=1, ", "", "SOURCE_", "MASTER_", "REPLICA", "SLAVE")

func (s *Server) dialect(statement string) string {
	if s.Is57() {
		return words57.Replace(statement)
	}
	return statement
}

// Follow starts replication from src. The server reconnects every second for as long as it takes.
func (s *Server) Follow(src Source) error {
	if src.User == "" {
		src.User, src.Password = ReplUser, ReplPassword
	}
	options := "SOURCE_AUTO_POSITION=1"
	if src.File != "" {
		options = fmt.Sprintf("SOURCE_AUTO_POSITION=0, SOURCE_LOG_FILE=%s, SOURCE_LOG_POS=%d", Quote(src.File), src.Position)
	}
	if src.Options != "" {
		options += ", " + src.Options
	}
	channel := " FOR CHANNEL " + Quote(src.Channel)
	return s.Exec(
		s.dialect(fmt.Sprintf("CHANGE REPLICATION SOURCE TO SOURCE_HOST='%s', SOURCE_PORT=%d, SOURCE_USER=%s, SOURCE_PASSWORD=%s, "+
			"GET_SOURCE_PUBLIC_KEY=1, SOURCE_CONNECT_RETRY=1, SOURCE_RETRY_COUNT=86400, %s",
			Host, src.Port, Quote(src.User), Quote(src.Password), options))+channel,
		s.dialect("START REPLICA")+channel)
}

// Promote ends the server's replication from its primary, and lets it take writes.
func (s *Server) Promote() error {
	return s.Exec(s.dialect("STOP REPLICA FOR CHANNEL ''"), s.dialect("RESET REPLICA ALL FOR CHANNEL ''"), "SET GLOBAL read_only = OFF")
}

// StopReplica stops the server's replication from its primary, and StartReplica starts it again.
func (s *Server) StopReplica() error { return s.Exec(s.dialect("STOP REPLICA FOR CHANNEL ''")) }

// StartReplica undoes StopReplica.
func (s *Server) StartReplica() error { return s.Exec(s.dialect("START REPLICA FOR CHANNEL ''")) }

// Reset stops and forgets all replication, drops every user database, and empties the binlog and the GTID set.
func (s *Server) Reset() error {
	if err := s.Exec(s.dialect("STOP REPLICA"), s.dialect("RESET REPLICA ALL")); err != nil {
		return err
	}
	databases, err := s.Query("SELECT schema_name FROM information_schema.schemata " +
		"WHERE schema_name NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')")
	if err != nil {
		return err
	}
	statements := []string{"SET sql_log_bin = 0, foreign_key_checks = 0, lock_wait_timeout = 10, innodb_lock_wait_timeout = 10"}
	for _, db := range databases {
		if !s.Is57() {
			statements = append(statements, "ALTER SCHEMA "+identifier(db[0])+" READ ONLY = 0")
		}
		statements = append(statements, "DROP DATABASE "+identifier(db[0]))
	}
	if s.saysMaster() {
		return s.Exec(append(statements, "RESET MASTER")...)
	}
	return s.Exec(append(statements, "RESET BINARY LOGS AND GTIDS")...)
}

func (s *Server) saysMaster() bool { return s.Is57() || series(s.Version) == "8.0" }

// Executed returns the server's GTID set as it prints it, line breaks included.
func (s *Server) Executed() (string, error) { return s.Value("SELECT @@GLOBAL.gtid_executed") }

// Position returns the end of the server's binlog.
func (s *Server) Position() (file string, offset int64, err error) {
	query := "SHOW BINARY LOG STATUS"
	if s.saysMaster() {
		query = "SHOW MASTER STATUS"
	}
	status, err := s.Record(query)
	if err != nil {
		return "", 0, err
	}
	offset, err = strconv.ParseInt(status["Position"], 10, 64)
	return status["File"], offset, err
}

// ReplicaStatus returns SHOW REPLICA STATUS for one channel.
func (s *Server) ReplicaStatus(channel string) (map[string]string, error) {
	return s.Record(s.dialect("SHOW REPLICA STATUS") + " FOR CHANNEL " + Quote(channel))
}

// ReplicationError returns the error that stopped a receiver or an applier on any
// channel. A receiver that is still trying to reconnect has not stopped.
func (s *Server) ReplicationError() error {
	result, err := s.result(s.dialect("SHOW REPLICA STATUS"))
	if err != nil {
		return err
	}
	receiving := "Replica_IO_Running"
	if s.Is57() {
		receiving = "Slave_IO_Running"
	}
	for _, row := range cells(result) {
		get := func(column string) string { return row[result.FieldNames[column]] }
		if get("Last_SQL_Errno") != "0" {
			return fmt.Errorf("the applier stopped with error %s: %s\n%s", get("Last_SQL_Errno"), get("Last_SQL_Error"), s.ErrorLog())
		}
		if get("Last_IO_Errno") != "0" && get(receiving) == "No" {
			return fmt.Errorf("the receiver stopped with error %s: %s", get("Last_IO_Errno"), get("Last_IO_Error"))
		}
	}
	return nil
}

// WaitFor returns once the server has executed the GTID set, or its replication has stopped on an error.
func (s *Server) WaitFor(gtidSet string) error {
	err := Poll(func() (bool, error) {
		timedOut, err := s.Value("SELECT WAIT_FOR_EXECUTED_GTID_SET(" + Quote(gtidSet) + ", 1)")
		if err != nil || timedOut == "0" {
			return true, err
		}
		return false, s.ReplicationError()
	})
	if err != nil {
		missing, _ := s.Value("SELECT GTID_SUBTRACT(" + Quote(gtidSet) + ", @@GLOBAL.gtid_executed)")
		return fmt.Errorf("server %d lacks %s: %w", s.ServerID, missing, err)
	}
	return nil
}

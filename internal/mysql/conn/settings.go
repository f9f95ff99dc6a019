package conn

import (
	"cmp"
	"fmt"
	"time"
)

// Isolation is a transaction isolation level.
type Isolation string

// The levels that sessions use.
const (
	RepeatableRead Isolation = "REPEATABLE READ"
	ReadCommitted  Isolation = "READ COMMITTED"
)

// Settings gives a session known values, and holds those that differ between sessions.
//
// A new session inherits the server's global variables, and whatever init_connect
// sets. Every session that binweave or Moray opens therefore begins with the
// statements of SQL, which cover each variable that can change what the session
// reads or writes and that any account may set. The variables that need a privilege,
// or have no session value, are set or refused by the callers they concern.
type Settings struct {
	// SQLMode is a list of modes with commas between them, and may be empty.
	SQLMode string
	// LockWait bounds the wait for a metadata lock or a row lock. MySQL counts whole seconds, one at least.
	LockWait time.Duration
	// Isolation is RepeatableRead unless it is set.
	Isolation Isolation
}

const (
	// Text and times are read and written in one form.
	encoding = "NAMES utf8mb4, time_zone = '+00:00', timestamp = DEFAULT, lc_time_names = 'en_US'"
	// Each statement commits, and COMMIT neither chains nor disconnects.
	transactions = "autocommit = 1, completion_type = 0"
	// No result is cut short, refused for its size, or sorted by part of a value.
	results = "sql_select_limit = 18446744073709551615, max_join_size = 18446744073709551615, sql_big_selects = 1, max_execution_time = 0, " +
		"max_sort_length = 4096, group_concat_max_len = 16777216, sql_auto_is_null = 0"
	// Writes are checked as usual, and numbered from one.
	writes = "sql_safe_updates = 0, foreign_key_checks = 1, unique_checks = 1, auto_increment_increment = 1, auto_increment_offset = 1"
	// The server waits for a client that is busy elsewhere. The limit of wait_timeout is that on Windows.
	timeouts = "wait_timeout = 2147483, net_read_timeout = 3600, net_write_timeout = 3600"
	// SHOW CREATE quotes every name, and shows a generated invisible primary key.
	definitions = "sql_quote_show_create = 1 /*!80030 , show_gipk_in_create_table_and_information_schema = 1 */"
)

// SQL returns the statements that apply the settings, on MySQL 5.7 and later. They must run outside a transaction.
func (s Settings) SQL() []string {
	lockWait := max(int(s.LockWait/time.Second), 1)
	return []string{
		fmt.Sprintf("SET %s, %s, %s, %s, %s, sql_mode = '%s', lock_wait_timeout = %d, innodb_lock_wait_timeout = %[7]d, %s",
			encoding, transactions, results, writes, timeouts, s.SQLMode, lockWait, definitions),
		fmt.Sprintf("SET SESSION TRANSACTION ISOLATION LEVEL %s, READ WRITE", cmp.Or(s.Isolation, RepeatableRead)),
	}
}

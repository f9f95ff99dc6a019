package binlogserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"

	"github.com/binweave/binweave/binlogserver/internal/expression"
	"github.com/binweave/binweave/binlogserver/internal/wire"
)

// variable is a system variable. Its value is a bool, a uint64, a string, or a
// computed that gives one of them.
type variable struct {
	value any
	// session is set if a session has a value of its own, and settable if it may change it.
	session, settable bool
}

type computed func(context.Context, *session) any

// nodeVariables are the nodes' to decide. The values stand in where no node answers.
var nodeVariables = map[string]string{
	"binlog_format": "ROW", "binlog_row_image": "FULL", "binlog_row_metadata": "MINIMAL", "binlog_row_value_options": "",
	"character_set_server": "utf8mb4", "collation_server": "utf8mb4_general_ci", "lower_case_table_names": "0",
	"system_time_zone": "UTC", "time_zone": "SYSTEM",
}

// aliases are the names that MySQL 8.0.3 dropped.
var aliases = map[string]string{"tx_isolation": "transaction_isolation", "tx_read_only": "transaction_read_only"}

func (s *Server) defineVariables() map[string]variable {
	o := &s.opts
	hostname, _ := os.Hostname() // empty if the system does not know
	all := map[string]variable{}
	// The semi-sync variables are absent on purpose. The log waits for no
	// replica, and error 1193 is how a source says so.
	for name, value := range map[string]any{
		"server_id": uint64(o.ServerID), "hostname": hostname,
		"server_uuid": computed(func(context.Context, *session) any { return o.ServerUUID().String() }),
		"version":     o.Version, "version_comment": "binweave", "license": "Apache-2.0", "protocol_version": uint64(10),
		"log_bin": true, "log_replica_updates": true, "log_slave_updates": true, "binlog_checksum": "CRC32",
		"gtid_mode": "ON", "gtid_owned": "", "enforce_gtid_consistency": "ON", "binlog_encryption": false,
		"read_only": true, "super_read_only": true, "performance_schema": false, "init_connect": "",
		"character_set_system": "utf8mb3", "have_ssl": "YES", "require_secure_transport": o.RequireTLS,
		"max_connections": uint64(o.MaxConnections), "connect_timeout": wholeSeconds(o.HandshakeTimeout),
		"port":        computed(func(_ context.Context, c *session) any { return uint64(c.port) }),
		"gtid_purged": computed(func(context.Context, *session) any { return expression.FormatSet(o.Log.Purged()) }),
		"gtid_executed": computed(func(context.Context, *session) any {
			_, executed := o.Log.Head()
			return expression.FormatSet(executed)
		}),
	} {
		all[name] = variable{value: value}
	}
	for name, value := range map[string]any{
		"max_allowed_packet": uint64(o.MaxStatementSize), "net_buffer_length": uint64(16384), "binlog_transaction_compression": false,
	} {
		all[name] = variable{value: value, session: true}
	}
	// Drivers set these as they connect. Most make no difference to a session that cannot write.
	for name, value := range map[string]any{
		"autocommit": true, "transaction_isolation": "REPEATABLE-READ", "transaction_read_only": false,
		"wait_timeout": uint64(28800), "interactive_timeout": uint64(28800),
		"net_read_timeout": uint64(30), "net_write_timeout": wholeSeconds(o.WriteTimeout),
		"lock_wait_timeout": uint64(31536000), "innodb_lock_wait_timeout": uint64(50), "max_execution_time": uint64(0),
		"character_set_client": "utf8mb4", "character_set_connection": "utf8mb4", "character_set_results": "utf8mb4",
		"character_set_database": "utf8mb4", "collation_connection": "utf8mb4_general_ci", "collation_database": "utf8mb4_general_ci",
		"sql_mode":                 "ONLY_FULL_GROUP_BY,STRICT_TRANS_TABLES,NO_ZERO_IN_DATE,NO_ZERO_DATE,ERROR_FOR_DIVISION_BY_ZERO,NO_ENGINE_SUBSTITUTION",
		"auto_increment_increment": uint64(1), "auto_increment_offset": uint64(1), "sql_auto_is_null": false,
		"sql_quote_show_create": true, "sql_safe_updates": false, "sql_log_bin": true, "sql_notes": true,
		"foreign_key_checks": true, "unique_checks": true, "sql_select_limit": uint64(math.MaxUint64),
		"group_concat_max_len": uint64(1024), "information_schema_stats_expiry": uint64(86400),
		"timestamp": uint64(0), "lc_time_names": "en_US", "completion_type": "NO_CHAIN", "sql_big_selects": true,
		"max_join_size": uint64(math.MaxUint64), "max_sort_length": uint64(1024),
		"show_gipk_in_create_table_and_information_schema": true,
	} {
		all[name] = variable{value: value, session: true, settable: true}
	}
	for name := range nodeVariables {
		all[name] = variable{
			session:  name != "lower_case_table_names" && name != "system_time_zone" && name != "binlog_row_metadata",
			settable: name == "time_zone",
			value: computed(func(ctx context.Context, _ *session) any {
				value := s.globals.Get(ctx, name)
				if name == "lower_case_table_names" {
					return uint64(expression.Number(value))
				}
				return value
			}),
		}
	}
	if s.version < 80003 {
		all["query_cache_size"], all["query_cache_type"] = variable{value: uint64(0)}, variable{value: "OFF", session: true}
		for old, name := range aliases {
			all[old] = all[name]
		}
	}
	return all
}

func wholeSeconds(d time.Duration) uint64 { return uint64(math.Ceil(d.Seconds())) }

// setting returns the session's value of a variable, which may be a computed.
func (c *session) setting(name string) any {
	if value, ok := c.settings[cmp.Or(aliases[name], name)]; ok {
		return value
	}
	return c.server.variables[name].value
}

func (c *session) systemValue(ctx context.Context, name string, global bool) any {
	value := c.setting(name)
	if global {
		value = c.server.variables[name].value
	}
	if compute, ok := value.(computed); ok {
		return compute(ctx, c)
	}
	return value
}

// variable returns the value of @name or @@name in an expression.
func (c *session) variable(ctx context.Context, e *ast.VariableExpr) (any, error) {
	name := strings.ToLower(e.Name)
	if !e.IsSystem {
		return c.userVariables[name], nil
	}
	v, ok := c.server.variables[name]
	if !ok {
		return nil, mysql.NewDefaultError(mysql.ER_UNKNOWN_SYSTEM_VARIABLE, name)
	}
	if e.ExplicitScope && !e.IsGlobal && !v.session {
		return nil, mysql.NewDefaultError(mysql.ER_INCORRECT_GLOBAL_LOCAL_VAR, name, "GLOBAL")
	}
	if name == "gtid_executed" {
		if err := c.showPosition(false); err != nil {
			return nil, err
		}
	}
	switch value := c.systemValue(ctx, name, e.IsGlobal); value {
	case true:
		return int64(1), nil
	case false:
		return int64(0), nil
	default:
		return value, nil
	}
}

func (c *session) showVariables(ctx context.Context, show *ast.ShowStmt, out wire.Sink) error {
	t, err := c.filter(ctx, show, slices.Collect(maps.Keys(c.server.variables)), func(name string) any {
		return c.systemValue(ctx, name, show.GlobalScope)
	})
	if err != nil {
		return err
	}
	// Drivers list all variables as they connect, so only a choice of some counts.
	if len(t.Rows) < len(c.server.variables) && slices.ContainsFunc(t.Rows, func(r wire.Row) bool { return string(r[0]) == "gtid_executed" }) {
		if err := c.showPosition(len(t.Rows) > 1); err != nil {
			return err
		}
	}
	return t.SendTo(out)
}

func (c *session) showStatus(ctx context.Context, show *ast.ShowStmt, out wire.Sink) error {
	status := map[string]any{"Uptime": c.server.uptime(), "Threads_connected": len(c.server.list()), "Ssl_version": "", "Ssl_cipher": ""}
	if state := c.conn.TLS(); state != nil && !show.GlobalScope {
		status["Ssl_version"] = strings.Replace(tls.VersionName(state.Version), " ", "v", 1)
		status["Ssl_cipher"] = tls.CipherSuiteName(state.CipherSuite)
	}
	t, err := c.filter(ctx, show, slices.Collect(maps.Keys(status)), func(name string) any { return status[name] })
	if err != nil {
		return err
	}
	return t.SendTo(out)
}

func (s *Server) uptime() int64 { return int64(time.Since(s.started).Seconds()) }

// filter lists the names and values that a LIKE or WHERE lets through. It asks
// for no value that it does not need, since some come from the nodes.
func (c *session) filter(ctx context.Context, show *ast.ShowStmt, names []string, value func(string) any) (*wire.Table, error) {
	text := func(name string) string {
		switch v := value(name); v {
		case nil:
			return ""
		case true:
			return "ON"
		case false:
			return "OFF"
		default:
			return expression.Text(v)
		}
	}
	condition := show.Where
	if show.Pattern != nil {
		show.Pattern.Expr = columnNamed("Variable_name")
		condition = show.Pattern
	}
	t := &wire.Table{Head: []wire.Column{wire.Text("Variable_name"), wire.Text("Value")}}
	scope := c.scope(ctx)
	slices.Sort(names)
	for _, name := range names {
		if condition != nil {
			scope.Row = map[string]func() any{"variable_name": func() any { return name }, "value": func() any { return text(name) }}
			if match, err := scope.Eval(condition); err != nil {
				return nil, err
			} else if !expression.True(match) {
				continue
			}
		}
		t.Rows = append(t.Rows, wire.RowOf(name, text(name)))
	}
	return t, nil
}

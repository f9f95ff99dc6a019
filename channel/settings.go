package channel

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/conn"
)

// rows returns a statement's rows by column name.
func (l *dumpLink) rows(sql string) (rows []map[string]string, _ error) {
	result, err := l.query(sql)
	if err != nil || result.Resultset == nil {
		return nil, err
	}
	for r := range result.Values {
		row := map[string]string{}
		for c, field := range result.Fields {
			text, _ := result.GetString(r, c) // fails only for a cell that does not exist
			row[string(field.Name)] = strings.Clone(text)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

var newWords = strings.NewReplacer("master", "source", "slave", "replica")

// show returns those of some variables that exist, under the names of MySQL 8.4.
func (l *dumpLink) show(kind string, names ...string) (map[string]string, error) {
	return l.variables("SHOW GLOBAL " + kind + " WHERE Variable_name IN ('" + strings.Join(names, "', '") + "')")
}

func (l *dumpLink) variables(show string) (map[string]string, error) {
	rows, err := l.rows(show)
	if err != nil {
		return nil, fmt.Errorf("cannot read the node's settings: %w", err)
	}
	values := map[string]string{}
	for _, row := range rows {
		values[newWords.Replace(strings.ToLower(row["Variable_name"]))] = row["Value"]
	}
	return values, nil
}

// settings reads what not every version or node has.
func (l *dumpLink) settings(n *node) error {
	v, err := l.show("VARIABLES", "read_only", "log_replica_updates", "log_slave_updates",
		"binlog_expire_logs_seconds", "expire_logs_days", "binlog_expire_logs_auto_purge",
		"rpl_semi_sync_source_enabled", "rpl_semi_sync_master_enabled")
	if err != nil {
		return err
	}
	n.readOnly, n.logsUpdates = v["read_only"] != "OFF", v["log_replica_updates"] == "ON"
	_, n.Retention = Retention(v)
	if !l.cfg.SemiSync {
		return nil
	}
	enabled, installed := v["rpl_semi_sync_source_enabled"]
	n.acks = installed
	switch {
	case !installed && n.version < 80026:
		n.unacknowledged = lacksPlugin("master")
	case !installed:
		n.unacknowledged = lacksPlugin("source")
	case enabled != "ON":
		n.unacknowledged = errors.New("the node's commits do not wait for binweave; set rpl_semi_sync_source_enabled (or rpl_semi_sync_master_enabled) to ON there")
	default:
		// A server that will not tell its status is taken to be waiting.
		if v, _ = l.show("STATUS", "Rpl_semi_sync_source_status", "Rpl_semi_sync_master_status"); v["rpl_semi_sync_source_status"] == "OFF" {
			n.unacknowledged = errors.New("the node has timed out waiting for an acknowledgement, and commits without one until the channel has caught up; see `binweave status`")
		}
	}
	return nil
}

// binlogStatus returns the row of SHOW BINARY LOG STATUS. It is nil for an
// account without REPLICATION CLIENT, which `binweave check` reports.
func (l *dumpLink) binlogStatus(n *node) (map[string]string, error) {
	query := "SHOW BINARY LOG STATUS"
	if n.version < 80200 {
		query = "SHOW MASTER STATUS"
	}
	rows, err := l.rows(query)
	if err != nil && conn.ErrorCode(err) != mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR {
		return nil, fmt.Errorf("cannot read the node's settings: %w", err)
	}
	if len(rows) == 0 {
		return nil, nil
	}
	return rows[0], nil
}

// refuseFilters halts at a node whose binlog leaves databases out.
func (l *dumpLink) refuseFilters(n *node) error {
	status, err := l.binlogStatus(n)
	if err != nil || status["Binlog_Do_DB"]+status["Binlog_Ignore_DB"] == "" {
		return err
	}
	return halt("%s has binlog-do-db or binlog-ignore-db, so its binlog leaves changes out; "+
		"take them out of its my.cnf and restart it, or if that is meant, set allow_binlog_filters: true", l.cfg.Source())
}

func lacksPlugin(role string) error {
	return fmt.Errorf("the node lacks the semi-sync plugin, so its commits do not wait for binweave; run there: "+
		"INSTALL PLUGIN rpl_semi_sync_%[1]s SONAME 'semisync_%[1]s.so'; SET GLOBAL rpl_semi_sync_%[1]s_enabled = ON", role)
}

// Retention returns how long a node with these variables keeps its binlogs, or 0 for ever, and which one says so.
func Retention(variables map[string]string) (name string, kept time.Duration) {
	name, unit := "binlog_expire_logs_seconds", time.Second
	if value := variables[name]; value == "" || value == "0" {
		name, unit = "expire_logs_days", 24*time.Hour
	}
	if variables["binlog_expire_logs_auto_purge"] == "OFF" {
		return name, 0
	}
	count, _ := strconv.ParseInt(variables[name], 10, 64) // absent is as 0
	return name, time.Duration(count) * unit
}

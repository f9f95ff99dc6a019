package channel

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/conn"
)

// settings reads what not every version or node has.
func (l *dumpLink) settings(n *node) error {
	v, err := l.GlobalVariables("read_only", "log_replica_updates", "rpl_semi_sync_source_enabled",
		"binlog_expire_logs_seconds", "expire_logs_days", "binlog_expire_logs_auto_purge")
	if err != nil {
		return fmt.Errorf("cannot read the node's settings: %w", err)
	}
	n.readOnly, n.logsUpdates = v["read_only"] != "OFF", v["log_replica_updates"] == "ON"
	_, n.Retention = Retention(v)
	if mode := l.cfg.TLS.Mode; mode == config.TLSVerifyCA || mode == config.TLSVerifyIdentity {
		n.certificates = l.Certificates()
	}
	if !l.cfg.SemiSync {
		return nil
	}
	enabled, installed := v["rpl_semi_sync_source_enabled"]
	n.acks = installed
	switch {
	case !installed:
		n.unacknowledged = errors.New("the node lacks the semi-sync plugin, so its commits do not wait for binweave; run there: " +
			l.SpellName("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'; SET GLOBAL rpl_semi_sync_source_enabled = ON"))
	case enabled != "ON":
		n.unacknowledged = errors.New("the node's commits do not wait for binweave; set rpl_semi_sync_source_enabled (or rpl_semi_sync_master_enabled) to ON there")
	default:
		// A server that will not tell its status is taken to be waiting.
		if v, _ = l.GlobalStatus("Rpl_semi_sync_source_status"); v["rpl_semi_sync_source_status"] == "OFF" {
			n.unacknowledged = errors.New("the node has timed out waiting for an acknowledgement, and commits without one until the channel has caught up; see `binweave status`")
		}
	}
	return nil
}

// refuseFilters halts at a node whose binlog leaves databases out. An account
// without REPLICATION CLIENT cannot tell, which `binweave check` reports.
func (l *dumpLink) refuseFilters() error {
	status, err := l.BinlogStatus()
	if err != nil && !conn.Failed(err, mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR) {
		return fmt.Errorf("cannot read the node's settings: %w", err)
	}
	if status["Binlog_Do_DB"]+status["Binlog_Ignore_DB"] == "" {
		return nil
	}
	return halt("%s has binlog-do-db or binlog-ignore-db, so its binlog leaves changes out; "+
		"take them out of its my.cnf and restart it, or if that is meant, set allow_binlog_filters: true", l.cfg.Source())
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

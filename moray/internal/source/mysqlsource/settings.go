package mysqlsource

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

// atAnyHost opens something on the source, or else on the first of its standbys that answers. A halt ends the search.
func atAnyHost[T any](source common.Channel, what string, open func(host common.Channel) (*T, error)) (*T, error) {
	var failures []error
	for _, address := range source.Addresses() {
		opened, err := open(source.At(address))
		if err == nil || change.IsHalt(err) {
			return opened, err
		}
		failures = append(failures, err)
	}
	return nil, fmt.Errorf("%s: %w", what, errors.Join(failures...))
}

func connect(ctx context.Context, source common.Channel) (*conn.Session, error) {
	return atAnyHost(source, "source", func(host common.Channel) (*conn.Session, error) { return connectTo(ctx, host) })
}

func connectTo(ctx context.Context, host common.Channel) (*conn.Session, error) {
	host.Name = "" // or messages would call the server a node
	return conn.Connect(ctx, host.Endpoint())
}

// isBinweave tells binweave from a MySQL server.
func isBinweave(s *conn.Session) (bool, error) {
	comment, err := s.Value("SELECT @@GLOBAL.version_comment")
	return comment == "binweave", err
}

// errFiltersUnknown marks an account that may not see whether the binlog is filtered.
var errFiltersUnknown = errors.New("without REPLICATION CLIENT the account cannot see whether binlog-do-db or binlog-ignore-db keeps changes out of the binlog")

// checkLogsEverything halts for a source whose binlog leaves changes out.
func checkLogsEverything(s *conn.Session, cfg config.Source) error {
	if cfg.AllowBinlogFilters {
		return nil
	}
	omission, err := findOmission(s)
	if conn.Failed(err, mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR) {
		return errFiltersUnknown
	} else if err != nil || omission == "" {
		return err
	}
	return change.Haltf(binlog.GTID{}, "", "the source %s or, if no carried table can be concerned, give the source allow_binlog_filters: true", omission)
}

// findOmission returns a cause and its remedy, or "". MySQL filters DDL by the session's default
// database, so even a filter that lets the carried databases through can lose a TRUNCATE of their tables.
func findOmission(s *conn.Session) (string, error) {
	status, err := s.BinlogStatus()
	if err != nil {
		return "", err
	}
	for _, filter := range [][2]string{{"binlog-do-db", status["Binlog_Do_DB"]}, {"binlog-ignore-db", status["Binlog_Ignore_DB"]}} {
		if filter[1] != "" {
			return fmt.Sprintf("has %s=%s, so its binlog lacks the rows of the databases that this leaves out, and any DDL that runs after USE of one; "+
				"restart it without that option and filter with include and exclude", filter[0], filter[1]), nil
		}
	}
	setting := s.SpellName("log_replica_updates")
	if logged, err := s.Value("SELECT @@GLOBAL." + setting); err != nil || logged != "0" {
		return "", err
	}
	channels, err := s.ReplicaStatus()
	if err != nil || len(channels) == 0 {
		return "", err
	}
	return "is a replica with " + setting + " off, so its binlog lacks all that it replicates; restart it with that option on, read its own source,", nil
}

// systemZone returns what the source means by the time zone SYSTEM. binweave does not know that of its nodes.
func (s *Source) systemZone(ctx context.Context) (string, error) {
	if s.zone != "" || s.isBinweave {
		return s.zone, nil
	}
	session, err := connect(ctx, s.opts.Flow.Source.MySQL)
	if err != nil {
		return "", err
	}
	defer session.Close()
	s.zone, err = session.Value(conn.SelectSystemZone)
	return s.zone, err
}

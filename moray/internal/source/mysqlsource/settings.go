package mysqlsource

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

// askTimeout bounds a question to one host.
const askTimeout = 20 * time.Second

// firstAnswer asks the source, or else its standbys.
func firstAnswer[T any](cfg common.Channel, ask func(host common.Channel) (T, error)) (answer T, err error) {
	var failures []error
	for _, address := range cfg.Addresses() {
		if answer, err = ask(cfg.At(address)); err == nil {
			return answer, nil
		}
		failures = append(failures, err)
	}
	return answer, fmt.Errorf("source: %w", errors.Join(failures...))
}

// variables returns some of the global variables of the first host that answers.
func variables(ctx context.Context, cfg common.Channel, names ...string) (map[string]string, error) {
	return firstAnswer(cfg, func(host common.Channel) (map[string]string, error) { return variablesAt(ctx, host, names) })
}

// variablesAt asks only what binweave answers too. The LIMIT overrides sql_select_limit.
func variablesAt(ctx context.Context, cfg common.Channel, names []string) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	conn, err := conn.Dial(ctx, cfg.Endpoint())
	if err != nil {
		return nil, err
	}
	defer conn.Quit()
	result, err := conn.Execute("SELECT @@GLOBAL." + strings.Join(names, ", @@GLOBAL.") + " LIMIT 1")
	if err != nil {
		return nil, fmt.Errorf("cannot read the settings of %s: %w", cfg.Source(), err)
	}
	values := map[string]string{}
	for i, name := range names {
		text, err := result.GetString(0, i)
		if err != nil {
			return nil, fmt.Errorf("cannot read the %s of %s: %w", name, cfg.Source(), err)
		}
		values[name] = strings.Clone(text)
	}
	return values, nil
}

// onSession asks the first host that answers. The source must not be binweave.
func onSession[T any](ctx context.Context, cfg common.Channel, ask func(*conn.Session) (T, error)) (T, error) {
	return firstAnswer(cfg, func(host common.Channel) (none T, _ error) {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		host.Name = ""
		session, err := conn.Connect(ctx, host.Endpoint())
		if err != nil {
			return none, err
		}
		defer session.Close()
		return ask(session)
	})
}

// errFiltersUnknown marks an account that may not see whether the binlog is filtered.
var errFiltersUnknown = errors.New("without REPLICATION CLIENT the account cannot see whether binlog-do-db or binlog-ignore-db keeps changes out of the binlog")

// mustLogAll halts for a source whose binlog leaves changes out.
func mustLogAll(ctx context.Context, cfg config.Source) error {
	if cfg.AllowBinlogFilters {
		return nil
	}
	omission, err := onSession(ctx, cfg.MySQL, findOmission)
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
	setting, replicas := "log_replica_updates", "SHOW REPLICA STATUS"
	if s.Version < 80026 {
		setting, replicas = "log_slave_updates", "SHOW SLAVE STATUS"
	}
	if logged, err := s.Value("SELECT @@GLOBAL." + setting); err != nil || logged != "0" {
		return "", err
	}
	channels, err := s.Rows(replicas)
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
	var err error
	s.zone, err = onSession(ctx, s.opts.Flow.Source.MySQL, func(session *conn.Session) (string, error) { return session.Value(conn.SelectSystemZone) })
	return s.zone, err
}

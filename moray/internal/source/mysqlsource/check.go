package mysqlsource

import (
	"context"
	"errors"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

// Check adds what would stop a flow at its source, or slow it down.
func Check(ctx context.Context, cfg config.Flow, found *change.Findings) error {
	server := cfg.Source.MySQL
	session, err := connect(ctx, server)
	if err != nil {
		return err
	}
	defer session.Close()
	if binweave, err := isBinweave(session); err != nil {
		return err
	} else if binweave {
		return checkReadData(session, cfg, found)
	}
	v, err := session.GlobalVariables("log_bin", "binlog_format", "binlog_row_image", "gtid_purged")
	if err != nil {
		return err
	}
	if v["log_bin"] == "OFF" {
		found.Addf(change.LevelError, "the source keeps no binlog; start it with log_bin")
	} else if v["binlog_format"] != "ROW" {
		found.Addf(change.LevelError, "binlog_format is %s, and the flow halts at each write that is logged as a statement; SET GLOBAL binlog_format = ROW", v["binlog_format"])
	}
	if err := checkLogsEverything(session, cfg.Source); errors.Is(err, errFiltersUnknown) {
		found.Addf(change.LevelWarning, "%v; grant it", err)
	} else if err != nil {
		found.Addf(change.LevelError, "%v", err)
	}
	if v["binlog_row_image"] != "FULL" {
		found.Addf(change.LevelWarning, "binlog_row_image is %s, so scripts, routes and conflict policies see only part of a row, "+
			"and tables with several keys are applied by one worker; SET GLOBAL binlog_row_image = FULL", v["binlog_row_image"])
	}
	if v["gtid_purged"] != "" && !cfg.Snapshot && server.Start == (common.Start{}) {
		found.Addf(change.LevelWarning, "the source has purged its first binlogs, so a new flow carries only what came later; `snapshot: true` copies the rest")
	}
	if missing, grant, err := session.Lacks(conn.ToMerge...); err != nil {
		return err
	} else if missing != "" {
		found.Addf(change.LevelError, "the account lacks %s; run there: %s", missing, grant)
	}
	missing, grant, err := session.Lacks(conn.ToSnapshot...)
	if cfg.Snapshot && missing != "" {
		found.Addf(change.LevelError, "for a snapshot the account lacks %s; run there: %s", missing, grant)
	}
	return err
}

// checkReadData reports a user of binweave who may not take the flow's snapshot. binweave shows read_data as SELECT.
func checkReadData(session *conn.Session, cfg config.Flow, found *change.Findings) error {
	if !cfg.Snapshot {
		return nil
	}
	missing, _, err := session.Lacks("SELECT")
	if err == nil && missing != "" {
		found.Addf(change.LevelError, "for a snapshot, user %s needs read_data: true in binweave's configuration", cfg.Source.MySQL.User)
	}
	return err
}

package mysqlsink

import (
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
)

// target is what the server says of itself.
type target struct {
	uuid      binlog.UUID
	gtids     bool
	foldsCase bool
	maxPacket int
	// statements is set if its binlog_format must be changed for a session's rows to be logged as rows.
	statements bool
	executed   *binlog.GTIDSet
}

func describeTarget(s *session) (t target, err error) {
	row, err := s.Row("SELECT @@server_uuid AS uuid, @@gtid_mode AS gtids, @@lower_case_table_names AS folds, " +
		"@@max_allowed_packet AS packet, IF(@@log_bin, @@binlog_format, 'ROW') AS format")
	if err != nil {
		return t, err
	}
	t = target{gtids: row["gtids"] == "ON", foldsCase: row["folds"] != "0", statements: row["format"] != "ROW", executed: &binlog.GTIDSet{}}
	if _, err := fmt.Sscan(row["packet"], &t.maxPacket); err != nil {
		return t, err
	}
	t.uuid, err = binlog.ParseUUID(row["uuid"])
	return t, err
}

// mustTakeRowEvents halts for a server that would answer a BINLOG statement with OK and not apply it.
func mustTakeRowEvents(version, address string) error {
	if strings.Contains(version, "TiDB") {
		return change.Haltf(binlog.GTID{}, "", "the target at %s is TiDB, which ignores the BINLOG statements that the sink mysql writes rows with; "+
			"use a sink with type: sql and dialect: mysql", address)
	} else if err := binlog.CheckVersion(version); err != nil {
		return change.Haltf(binlog.GTID{}, "", "the target at %s cannot be written: %w", address, err)
	}
	return nil
}

// ddlErrors is what replica_skip_errors=ddl_exist_errors stands for. Only 1146, a missing table, can
// come of a row event, and each commit checks its tables.
var ddlErrors = []string{"1007", "1008", "1050", "1051", "1054", "1060", "1061", "1068", "1091", "1094", "1146"}

// mustReportErrors halts for a server that skips errors. It does so in BINLOG statements too, where
// it then drops the rest of the event silently, and no session can turn that off.
func mustReportErrors(s *session) error {
	variables, err := s.GlobalVariables("replica_skip_errors")
	name, value := s.SpellName("replica_skip_errors"), variables["replica_skip_errors"]
	for code := range strings.SplitSeq(value, ",") {
		if code != "" && code != "OFF" && !slices.Contains(ddlErrors, code) {
			return change.Haltf(binlog.GTID{}, "", "the target at %s has %s=%s, so a row that meets such an error would be dropped unseen, and the rows after it too; "+
				"restart it without that option, and decide conflicts with the sink's on_conflict", s.address, name, value)
		}
	}
	return err
}

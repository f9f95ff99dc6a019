package preflight

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/binweave/binweave/channel"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/server/cluster"
	"github.com/binweave/binweave/server/logtools/inspect"
	"github.com/binweave/binweave/storage"
)

// endedXA returns those of a standby's prepared XA transactions whose commit or
// rollback is in the global log. lacks is the part of the log from the standby's former
// primaries that the standby has not executed, and executed is the standby's own set.
//
// A transaction counts as ended only on evidence. One that was prepared before the
// channel's first binlog, or without logging, is unknown to the log and may be live.
func (sb *promotedStandby) endedXA(ctx context.Context, c *cluster.Cluster, prepared []string, lacks, executed *binlog.GTIDSet) ([]string, error) {
	if len(prepared) == 0 {
		return nil, nil
	}
	prepares, err := preparesEndedIn(ctx, c.Log, lacks, executed)
	if err != nil {
		return nil, err
	}
	endedXIDs, purged, err := channel.PreparedXIDs(ctx, sb.Channel, prepares)
	if err != nil {
		return nil, err
	}
	cursors, err := c.Merger.Cursors()
	if err != nil {
		return nil, err
	}
	for _, cursor := range cursors {
		for xid, end := range cursor.EndedXA {
			if lacks.Contains(end) {
				endedXIDs = append(endedXIDs, xid)
			}
		}
	}

	var ended, unknown []string
	for _, xid := range prepared {
		if slices.Contains(endedXIDs, xid) {
			ended = append(ended, xid)
		} else {
			unknown = append(unknown, xid)
		}
	}
	if len(unknown) == 0 || purged.IsEmpty() {
		return ended, nil
	}
	link, err := c.Subscription(sb.session)
	if err != nil || link != nil { // with a subscription, the operator has decided
		return ended, err
	}
	return nil, fmt.Errorf("standby %s has purged %s from its binlog, so binweave cannot tell whether the prepared XA transactions %s have ended in the global log; "+
		"ask their coordinator, roll back there with sql_log_bin=0 those that it has committed or rolled back, and subscribe the standby by hand if any is left; see docs/failover.md",
		sb.Source(), purged, strings.Join(unknown, " and "))
}

// preparesEndedIn returns the GTIDs that may be XA prepares which a standby has
// executed, and whose end it lacks. The log does not keep XIDs. It holds a prepare as an
// empty transaction, directly before the transaction that ends it.
func preparesEndedIn(ctx context.Context, log *storage.Log, lacks, executed *binlog.GTIDSet) (*binlog.GTIDSet, error) {
	_, head := log.Head()
	first, err := log.Landmark(storage.NearLacking(head.Minus(lacks)))
	if err != nil {
		return nil, err
	}
	// The landmark may lie between a prepare and its end.
	from := binlog.Position{File: first.Position.File, Offset: first.Position.Offset - 1}

	prepares := &binlog.GTIDSet{}
	var previous inspect.Transaction
	for t, err := range inspect.From(log, storage.NearPosition(from)) {
		if err != nil {
			return nil, err
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if lacks.Contains(t.GTID) && previous.Channel == t.Channel && len(previous.Changes) == 0 && executed.Contains(previous.GTID) {
			prepares.Add(previous.GTID)
		}
		previous = t
	}
	return prepares, nil
}

// preparedXA spells each XID as a binlog does.
func preparedXA(s *conn.Session) (xids []string, _ error) {
	rows, err := s.Rows("XA RECOVER CONVERT XID")
	if err != nil && !s.Broken {
		return nil, fmt.Errorf("%w; from 8.0 on, listing prepared XA transactions needs: GRANT XA_RECOVER_ADMIN ON *.* TO %s", err, s.Account)
	}
	for _, row := range rows {
		data, errData := hex.DecodeString(strings.TrimPrefix(row["data"], "0x"))
		split, errSplit := strconv.ParseUint(row["gtrid_length"], 10, 8)
		format, errFormat := strconv.ParseInt(row["formatID"], 10, 64)
		if errors.Join(errData, errSplit, errFormat) != nil || int(split) > len(data) {
			return nil, fmt.Errorf("%s lists an XA transaction that cannot be read: %q", s, row)
		}
		xids = append(xids, fmt.Sprintf("X'%x',X'%x',%d", data[:split], data[split:], format))
	}
	return xids, err
}

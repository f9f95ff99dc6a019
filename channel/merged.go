package channel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
)

// ErrUnmerged marks a node that has committed what the global log lacks.
var ErrUnmerged = errors.New("its node has transactions from before then that are not merged")

// CheckMerged asks a channel's node whether the global log has all that it committed up to a time.
// cursor and merged are the log's. It needs no running channel, and does not disturb one.
func CheckMerged(ctx context.Context, cfg config.Channel, cursor *record.Cursor, merged *binlog.GTIDSet, until time.Time) error {
	if cursor.Origin == nil {
		return errors.New("it has not started")
	}
	cfg.Unpromoted = false
	if len(cfg.Standbys) > 0 {
		// A standby that has nothing more may itself be behind.
		primary, found := Promoted(ctx, cfg, merged)
		if !found {
			return errors.New("no single host of it answers as the primary")
		}
		cfg = primary
	}
	var node source = &dumper{cfg: cfg, opts: &Options{}}
	if cfg.BinlogDir != "" {
		node = &folder{path: cfg.BinlogDir, start: cfg.Start, cursor: cursor}
	}
	l, n, err := node.connect(ctx)
	if err != nil {
		return err
	}
	defer l.Close()

	req := request{from: askable(cursor.Position)}
	if n.gtids && cursor.LastRead.GTID.Number != 0 {
		missing := n.executed.Minus(merged).Minus(cursor.Origin.Given).Minus(preparedGTIDs(cursor))
		missing = missing.Minus(n.purged.Filter(func(s binlog.Series) bool { return !n.owns(s) }))
		if missing.IsEmpty() {
			return nil
		}
		req = n.only(missing)
	} else if n.executed != nil && n.UUID != cursor.Node.UUID {
		return errors.New("its host is not the one that it has read")
	}
	var next txnFinder
	if req.have == nil {
		next.from = cursor.Position
	}
	switch err := next.find(ctx, l, req); {
	case err == nil && next.committed <= until.UnixMicro():
		return ErrUnmerged
	case err == nil, isEnd(err):
		return nil
	default:
		return fmt.Errorf("cannot read its node's binlog: %w", err)
	}
}

func preparedGTIDs(cursor *record.Cursor) *binlog.GTIDSet {
	set := &binlog.GTIDSet{}
	for _, p := range cursor.Prepared {
		set.Add(p.GTID)
	}
	return set
}

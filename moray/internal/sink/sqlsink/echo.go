package sqlsink

import (
	"context"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/progress"
	"github.com/binweave/binweave/moray/internal/sink/serial"
	"github.com/binweave/binweave/moray/internal/sqldb"
)

// A flow may read a MySQL target's binlog, so each batch begins there with a mark, as those of the sink mysql do.

// ownTransactions is a MySQL target's own transactions. A failover ends the session, so what it had at the start is enough.
type ownTransactions struct {
	server   binlog.UUID
	executed *binlog.GTIDSet
}

func (t *target) began(o change.Origin) (bool, error) {
	return t.own != nil && (o.MadeOn(t.own.server) || t.own.executed.Contains(o.GTID)), nil
}

// markKey is no flow's name, since those have no spaces.
func (t *target) markKey() string { return "sql " + t.flow }

func (t *target) prepareMarks(ctx context.Context) error {
	var executed string
	if err := t.session.QueryRowContext(ctx, "SELECT @@GLOBAL.gtid_executed").Scan(&executed); err != nil {
		return err
	}
	set, err := binlog.ParseGTIDSet(executed)
	if err != nil {
		return err
	}
	t.own = &ownTransactions{t.session.Server, set}
	const insert = "INSERT IGNORE INTO " + progress.Name + " VALUES (?, 1, '', '', '')"
	if _, err = t.session.ExecContext(ctx, insert, t.markKey()); sqldb.Refused(err) {
		if _, err = t.session.ExecContext(ctx, progress.Create); err == nil {
			_, err = t.session.ExecContext(ctx, insert, t.markKey())
		}
	}
	if sqldb.Refused(err) {
		return change.Haltf(binlog.GTID{}, "", "the flow can neither write %s nor make it: %w; let the account do both", progress.Name, err)
	}
	return err
}

// mark sets the token too, since a row that stays as it was is not logged.
func (t *target) mark(ctx context.Context, b serial.Batch) error {
	if t.own == nil || b.Empty() {
		return nil
	}
	_, err := t.session.ExecContext(ctx, "UPDATE "+progress.Name+" SET token = ?, mark = ? WHERE flow = ? AND slot = 1",
		digest(b.New), string(progress.MarkOf(b.Origins()).Encode()), t.markKey())
	return err
}

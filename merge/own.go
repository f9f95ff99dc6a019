package merge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/storage"
)

// openOwn opens the next transaction under the server's own UUID, as a barrier.
//
// After a restore from a backup, the nodes have numbers that the counter has not reached.
// Their channels bring those into the log, and none is given out again.
func (m *Merger) openOwn() binlog.GTIDEvent {
	m.counters.Own = max(m.counters.Own, m.order.merged.Last(m.ownSeries())) + 1
	g := binlog.GTIDEvent{GTID: binlog.GTID{Series: m.ownSeries(), Number: m.counters.Own}}
	g.ServerID, g.LastCommitted, m.barrier = m.opts.ServerID, m.log.Count(), m.log.Count()+1
	g.AllowStatements()
	g.Stamp(time.Now().UnixMicro())
	return g
}

func (m *Merger) ownSeries() binlog.Series { return binlog.Series{UUID: m.opts.ServerUUID} }

// ForceUnlock writes, under the server's own UUID, the unlock that a channel's
// node cannot. The unit must be as held says.
func (m *Merger) ForceUnlock(ctx context.Context, held Owner, unlock seqevent.Event) error {
	return m.do(ctx, func() error {
		if c := m.order.owners.deciding(unlock.Unit); c == nil || *c != held || c.Released || unlock.Seq <= m.counters.Seq {
			return fmt.Errorf("the owner of %s has just changed; look at `binweave owners`, and try again", unlock.Unit)
		}
		g, events := m.openOwn(), []seqevent.Event{unlock}
		m.recordEvents(held.Channel, &g, m.emitEmpty(&g, storage.Origin{}, events), events)
		return nil
	})
}

// SchemaChanges counts the DDL in the log that was merged since the server started.
func (m *Merger) SchemaChanges() int64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.published.schema
}

// ErrSchemaChanged marks targeted statements that were made for tables which may be gone.
var ErrSchemaChanged = errors.New("the nodes keep changing their schemas")

// Send appends targeted statements to the log, unless DDL was merged since SchemaChanges returned seen.
// executed is the set of the node that is to run them, which would skip a GTID that it has.
func (m *Merger) Send(ctx context.Context, seen int64, executed *binlog.GTIDSet, statements []binlog.TargetedStatement) error {
	return m.do(ctx, func() error {
		if m.schemaChanges != seen {
			return ErrSchemaChanged
		}
		m.counters.Own = max(m.counters.Own, executed.Last(m.ownSeries()))
		for _, statement := range statements {
			g := m.openOwn()
			m.scratch = statement.AppendBody(m.scratch[:0], g.Header)
			m.emitScratch(&g, storage.Origin{})
		}
		return nil
	})
}

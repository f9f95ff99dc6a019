package merge

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/relay"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/storage"
)

// emit appends a transaction to the log.
func (m *Merger) emit(in *Input, r *record.Record) error {
	m.emitPrepare(in, r)
	g, events, blank := r.Opening, r.Detail.Events, r.Flags&record.Blank != 0
	// Nothing on the node ties a new owner's writes to the old one's, or one
	// node's to another's DDL. A folded XA holds its locks from its prepare on.
	m.mapClock(in, &g, len(events) > 0 || r.Flags&record.DDL != 0 || r.Detail.XID != "")
	g.LastCommitted = max(g.LastCommitted, m.cluster.orderShared(in.name, m.log.Count()+1))

	if r.Flags&record.DDL != 0 {
		m.schemaChanges++
	}

	var at binlog.Position
	if blank {
		at = m.emitEmpty(&g, in.origin(r), events)
	} else {
		if len(in.tables) > maxTableIDs {
			clear(in.tables)
		}
		at = m.begin(&g, r.Detail.Spool.Size+int64(len(r.Body)), in.origin(r))
		err := m.eachEvent(in, r, func(e binlog.Event) {
			in.tables.rewrite(e, &m.counters.TableID)
			m.log.Append(e)
		})
		if err != nil {
			return err
		}
	}
	in.emitted++
	in.noteSpoolUsed(r)
	if len(events) > 0 {
		m.recordEvents(in.name, &g, at, events)
	}
	return nil
}

func (in *Input) origin(r *record.Record) storage.Origin {
	return storage.Origin{Channel: in.name, Start: in.position(), Length: r.End - r.Start}
}

// mapClock turns g's clock into that of the global log, for the next transaction.
func (m *Merger) mapClock(in *Input, g *binlog.GTIDEvent, barrier bool) {
	number := m.log.Count() + 1
	if barrier || !in.clock.continues(g.Sequence) {
		g.LastCommitted, m.barrier = number-1, number
	} else {
		g.LastCommitted = max(in.clock.resolve(g.LastCommitted), m.barrier)
	}
	in.clock.note(g.Sequence, number)
}

func (m *Merger) begin(g *binlog.GTIDEvent, bodySize int64, from storage.Origin) binlog.Position {
	at := m.log.Begin(g, bodySize, from)
	m.pending, m.dirty = m.pending+bodySize, true
	m.order.appended(g.GTID)
	return at
}

// eachEvent passes on the events of a record's body, which the visitor may change.
func (m *Merger) eachEvent(in *Input, r *record.Record, visit func(binlog.Event)) error {
	if r.Detail.Spool.ID != 0 {
		m.spooled.Reset(in.Queue.OpenSpool(r.Detail.Spool))
		defer m.spooled.Reset(nil)
		for {
			e, err := m.spooled.Next()
			if errors.Is(err, io.EOF) {
				break
			} else if errors.Is(err, binlog.ErrMalformed) || errors.Is(err, io.ErrUnexpectedEOF) {
				return fmt.Errorf("channel %s at %s: %w; %s", in.name, in.position(), err, relay.Remedy)
			} else if err != nil { // the relay has named the remedy
				return fmt.Errorf("channel %s at %s: %w", in.name, in.position(), err)
			}
			visit(e)
		}
	}
	visitAll(r.Body, visit)
	return nil
}

func visitAll(events []byte, visit func(binlog.Event)) {
	for len(events) > 0 {
		e := binlog.Event(events[:binlog.Event(events).Size()])
		events = events[len(e):]
		visit(e)
	}
}

// emitPrepare appends the empty transaction that stands for the first half of a folded XA.
func (m *Merger) emitPrepare(in *Input, r *record.Record) {
	p := r.Detail.Prepared
	if p == nil || p.GTIDEvent == nil {
		return
	}
	var g binlog.GTIDEvent
	if g.Parse(p.GTIDEvent) == nil && !m.order.merged.Contains(g.GTID) {
		g.LastCommitted = m.barrier
		m.emitEmpty(&g, storage.Origin{Channel: in.name, Start: p.Start, Length: p.Length}, nil)
	}
}

// appendEmpty appends the body of a transaction that changes nothing. It ends in
// a COMMIT statement, since an XID there stops a replica that is parallel by database.
func appendEmpty(dst []byte, h binlog.Header, events []seqevent.Event) []byte {
	dst = binlog.AppendQuery(dst, h, "BEGIN")
	for _, e := range events {
		dst = e.AppendMarker(dst, h)
	}
	return binlog.AppendQuery(dst, h, "COMMIT")
}

func (m *Merger) emitEmpty(g *binlog.GTIDEvent, from storage.Origin, events []seqevent.Event) binlog.Position {
	m.scratch = appendEmpty(m.scratch[:0], g.Header, events)
	return m.emitScratch(g, from)
}

// emitScratch appends a transaction whose body is in m.scratch.
func (m *Merger) emitScratch(g *binlog.GTIDEvent, from storage.Origin) binlog.Position {
	at := m.begin(g, int64(len(m.scratch)), from)
	visitAll(m.scratch, m.log.Append)
	return at
}

// recordEvents records the sequence events of the transaction just appended.
func (m *Merger) recordEvents(channel string, g *binlog.GTIDEvent, at binlog.Position, events []seqevent.Event) {
	for _, e := range events {
		m.counters.Seq = max(m.counters.Seq, e.Seq)
		entry := Merged{e, channel, g.GTID, at.File, at.Offset, time.UnixMicro(g.CommitTime), g.GTID.UUID == m.opts.ServerUUID}
		m.scratch = entry.append(m.scratch[:0])
		m.log.AddHistory(m.scratch)
	}
	m.order.apply(channel, events)
}

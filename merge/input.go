package merge

import (
	"fmt"
	"slices"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/relay"
	"github.com/binweave/binweave/storage"
)

// Input is the merger's end of one channel.
type Input struct {
	// Queue and Cursor, which stands at the queue's end, are for the channel.
	Queue  *relay.Queue
	Cursor *record.Cursor
	// CaughtUp reports whether the channel has queued all that its node has.
	// It must be set before the input is added.
	CaughtUp func() bool
	// Paused makes the input start as SetPaused leaves it.
	Paused bool

	name  string
	wake  chan<- struct{}
	ended atomic.Bool

	// The loop's own.
	records *record.Reader
	// front stands before next, and committed is its offset at the last commit.
	front     *record.Cursor
	committed int64
	next      *record.Record // nil while the queue is empty
	head      head
	halt      *Violation
	decision  decision
	// question is what next waits to learn, and unapplied lists what the answers say that its node had not applied.
	question  *Question
	unapplied []binlog.GTID
	// newest is the commit time of the last transaction passed.
	newest              int64
	emitted, violations int64
	// usedSpools holds the spools to drop after the next commit.
	usedSpools []relay.Spool
	clock      clock
	tables     tableIDs
}

// Open opens a channel's queue where the last commit left it. No input of that
// name may be in use.
func (m *Merger) Open(name string) (*Input, error) {
	front, err := m.Cursor(name)
	if err != nil {
		return nil, err
	}
	return m.open(front)
}

// Cursor returns where the last commit left a channel.
func (m *Merger) Cursor(name string) (*record.Cursor, error) {
	saved, err := storage.Saved[*record.Cursor](m.log, keyCursor+name)
	if err != nil {
		return nil, err
	}
	cursor := saved[""]
	if cursor == nil {
		cursor = record.NewCursor()
	}
	cursor.Channel = name
	return cursor, nil
}

func (m *Merger) open(front *record.Cursor) (_ *Input, err error) {
	name := front.Channel
	in := &Input{name: name, wake: m.wake, front: front, committed: front.Offset, Cursor: front.Clone(), tables: tableIDs{}}
	if in.Queue, err = m.opts.Relay.Queue(name, front.Offset, m.wake, in.Cursor.Replay); err != nil {
		return nil, fmt.Errorf("channel %s: %w", name, err)
	}
	in.records = record.NewReader(in.Queue)
	return in, nil
}

// End tells an offline merger that nothing more will be queued.
func (in *Input) End() {
	in.ended.Store(true)
	select {
	case in.wake <- struct{}{}:
	default:
	}
}

// position is where the next transaction lies in the node's binlog.
func (in *Input) position() binlog.Position {
	if in.next == nil || in.next.Kind == record.Prior {
		return in.front.Position
	}
	return binlog.Position{File: in.front.Position.File, Offset: in.next.Start}
}

func (in *Input) consume() {
	in.front.Apply(in.next)
	in.next, in.unapplied = nil, nil
}

// advance offers an input's next transaction to the order, and reports false
// if there is none yet. It takes on the way what needs no place in the order.
func (m *Merger) advance(in *Input) (found bool, err error) {
	for ; ; in.consume() {
		if in.next == nil {
			if in.next, err = in.records.Next(); err != nil {
				return false, fmt.Errorf("channel %s after %s: %w", in.name, in.front.Position, err)
			} else if in.next == nil {
				return false, nil
			}
		}
		r := in.next
		in.head = head{channel: in.name, time: r.Opening.CommitTime, events: r.Detail.Events, input: in}
		switch r.Kind {
		case record.Transaction:
		case record.Prior:
			in.head.time, in.head.prior = 0, true
		case record.Copy:
			if m.order.merged.Contains(r.Opening.GTID) {
				in.newest = r.Opening.CommitTime
				m.cluster.applied(in.name, r.Opening.GTID)
				continue
			}
			in.head.copyOf = r.Opening.GTID
		case record.Resume:
			if err := m.replaceFormer(in, r.Detail.Former); err != nil {
				return false, err
			}
			continue
		default:
			m.note(in, r)
			continue
		}
		m.order.offer(&in.head)
		return true, nil
	}
}

// replaceFormer puts an input in the place of the channel that read its node before.
func (m *Merger) replaceFormer(in *Input, former *record.Cursor) error {
	m.log.Put(keyFormer+former.Origin.Assigning.String(), nil)
	if slices.ContainsFunc(m.inputs, func(other *Input) bool { return other.name == former.Channel }) {
		return nil
	}
	for _, database := range m.order.owners.chains {
		for _, c := range database {
			if next := *c; c.Channel == former.Channel {
				next.Channel = in.name
				m.order.owners.set(next)
			}
		}
	}
	if was, isMember := m.cluster.members.all[former.Channel]; isMember {
		m.cluster.leave(former.Channel)
		m.cluster.members.put(in.name, was)
	}
	// Left behind, these would take a channel of the former name back in time.
	m.log.Put(keyCursor+former.Channel, nil)
	return m.opts.Relay.Drop(former.Channel)
}

// note takes a record that is no transaction.
func (m *Merger) note(in *Input, r *record.Record) {
	switch r.Kind {
	case record.Start:
		if baseline := r.Detail.Origin.Baseline.Minus(m.order.merged); !baseline.IsEmpty() {
			m.opts.Logger.Info("readers need what lies before the channel's start from elsewhere", zap.String("channel", in.name), zap.Stringer("gtids", baseline))
			m.log.AddBaseline(baseline)
			m.order.wake()
		}
	case record.Source:
		in.clock.reset()
		clear(in.tables)
	}
}

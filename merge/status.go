package merge

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/seqevent"
)

// Status is how far a channel is merged, as of the last commit.
type Status struct {
	// Position is where its first unmerged transaction is, or will be.
	Position binlog.Position
	// Oldest is when that was committed; zero if the queue was empty.
	Oldest time.Time
	// WaitingFor says in words what that waits for, and Awaited names the
	// channel that should bring it, if that is known.
	WaitingFor, Awaited string
	// AwaitsUnlock is set if what waits is a lock, and its unlock is missing.
	AwaitsUnlock bool
	Halt         *Violation
	// These count what was merged since the server started.
	Transactions, Violations int64
	// Prepared holds its XA transactions that are prepared and not ended, by XID.
	Prepared map[string]record.Prepared
}

// published is what other goroutines may see.
type published struct {
	channels map[string]Status
	owners   map[seqevent.Unit]Owner
	seq      uint64
	schema   int64
	changed  chan struct{}
}

func (m *Merger) publish(changed []Owner) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := &m.published
	if p.channels == nil || len(p.channels) != len(m.inputs) {
		p.channels = make(map[string]Status, len(m.inputs))
	}
	for _, in := range m.inputs {
		s := Status{Position: in.position(), Halt: in.halt, Transactions: in.emitted, Violations: in.violations}
		if len(in.front.Prepared) > 0 {
			s.Prepared = maps.Clone(in.front.Prepared)
		}
		if in.next != nil && !in.head.prior {
			s.Oldest = time.UnixMicro(in.head.time)
		}
		if slices.Contains(m.order.parked, &in.head) {
			s.WaitingFor, s.Awaited = m.order.waiting(&in.head)
			s.AwaitsUnlock = in.head.copyOf.Number == 0 && in.head.awaited().Action != seqevent.Unlock
		}
		p.channels[in.name] = s
	}
	p.seq, p.schema = m.counters.Seq, m.schemaChanges
	if len(changed) > 0 {
		for _, c := range changed {
			p.owners[c.Unit] = c
		}
		close(p.changed)
		p.changed = make(chan struct{})
	}
}

// Status returns how far a channel is merged.
func (m *Merger) Status(channel string) Status {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.published.channels[channel]
}

// Owners lists every unit that has an owner of its own or is released, by
// name, and returns a channel that closes when that changes.
func (m *Merger) Owners() ([]Owner, <-chan struct{}) {
	m.mu.RLock()
	all, changed := slices.Collect(maps.Values(m.published.owners)), m.published.changed
	m.mu.RUnlock()
	all = slices.DeleteFunc(all, func(o Owner) bool { return o.Joined })
	slices.SortFunc(all, func(a, b Owner) int { return cmp.Or(cmp.Compare(a.DB, b.DB), cmp.Compare(a.Table, b.Table)) })
	return all, changed
}

// OwnersIn lists the units of one database as Owners does, in no order.
func (m *Merger) OwnersIn(db string) (all []Owner) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, o := range m.published.owners {
		if o.DB == db && !o.Joined {
			all = append(all, o)
		}
	}
	return all
}

// Owner returns the entry that decides who owns a unit: its own, or else its database's.
func (m *Merger) Owner(u seqevent.Unit) (Owner, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if own, ok := m.published.owners[u]; ok && !own.Joined {
		return own, true
	}
	database, ok := m.published.owners[seqevent.Unit{DB: u.DB}]
	return database, ok
}

// ChainSeq returns the latest event of a unit's own chain, or 0, and a channel
// that closes when any chain moves.
func (m *Merger) ChainSeq(u seqevent.Unit) (uint64, <-chan struct{}) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.published.owners[u].Seq, m.published.changed
}

// HighestSeq returns the highest number of any sequence event met.
func (m *Merger) HighestSeq() uint64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.published.seq
}

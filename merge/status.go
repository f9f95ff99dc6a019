package merge

import (
	"cmp"
	"fmt"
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
	// UpTo is a time before which all that the node has committed is merged, or zero.
	UpTo time.Time
	// WaitingFor says in words what that waits for, and Awaited names the
	// channel that should bring it, if that is known.
	WaitingFor, Awaited string
	// AwaitsUnlock is set if what waits is a lock, and its unlock is missing.
	AwaitsUnlock bool
	// Question is set while the channel waits for Answer.
	Question *Question
	Halt     *Violation
	// These count what was merged since the server started.
	Transactions, Violations int64
	// Prepared holds its XA transactions that are prepared and not ended, by XID.
	Prepared map[string]record.Prepared
}

// published is what other goroutines may see.
type published struct {
	channels map[string]Status
	owners   map[seqevent.Unit]Owner
	// members tells of each whether it lacks DDL, and foldsCase of each channel whether its node ignores letter case.
	members, foldsCase map[string]bool
	unmanaged          map[string]bool
	reviews            map[string]FenceReview
	seq                uint64
	schema             int64
	changed            chan struct{}
}

func (m *Merger) publish(changed []change, clusterChanged bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := &m.published
	if p.channels == nil || len(p.channels) != len(m.inputs) {
		p.channels = make(map[string]Status, len(m.inputs))
	}
	for _, in := range m.inputs {
		s := Status{Position: in.position(), UpTo: in.front.UpTo(), Question: in.question, Halt: in.halt, Transactions: in.emitted, Violations: in.violations}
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
		if q := in.question; q != nil {
			s.WaitingFor = fmt.Sprintf("transaction %s waits for its node to tell whether it had applied the DDL of %s by then", q.Next, q.Earlier)
		}
		p.channels[in.name], p.foldsCase[in.name] = s, in.front.Node.FoldsCase
	}
	p.seq, p.schema = m.counters.Seq, m.schemaChanges
	if clusterChanged {
		m.publishCluster()
	}
	if len(changed) > 0 {
		for _, c := range changed {
			if now := m.order.owners.chain(c.unit); now != nil {
				p.owners[c.unit] = *now
			} else {
				delete(p.owners, c.unit)
			}
		}
		close(p.changed)
		p.changed = make(chan struct{})
	}
}

func (m *Merger) publishCluster() {
	c, p := m.cluster, &m.published
	p.members, p.unmanaged, p.reviews = c.lackingDDL(), maps.Clone(c.unmanaged.all), maps.Clone(c.reviews.all)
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
// The name may be in any letter case if the owner's node ignores that.
func (m *Merger) Owner(u seqevent.Unit) (Owner, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if folded, ok := m.published.deciding(u.Lower()); ok && m.published.foldsCase[folded.Channel] {
		return folded, true
	}
	return m.published.deciding(u)
}

func (p *published) deciding(u seqevent.Unit) (Owner, bool) {
	if own, ok := p.owners[u]; ok && !own.Joined {
		return own, true
	}
	database, ok := p.owners[seqevent.Unit{DB: u.DB}]
	return database, ok
}

// FoldsCase reports whether a channel's node ignores the letter case of databases and tables.
func (m *Merger) FoldsCase(channel string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.published.foldsCase[channel]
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

package relay

import (
	"context"
	"sync"

	"github.com/cockroachdb/pebble/v2"
)

// compactions lets Pebble run one compaction at a time, as its own scheduler
// does, and none once the relay is broken: it retries a failed one without a pause.
type compactions struct {
	broken context.Context
	db     pebble.DBForCompaction

	mu sync.Mutex
	// wanted is set while Pebble may be waiting for a grant.
	running, wanted, closed bool
	granting                sync.WaitGroup
}

func (c *compactions) Register(_ int, db pebble.DBForCompaction) { c.db = db }

func (c *compactions) Unregister() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.granting.Wait()
}

func (c *compactions) TrySchedule() (bool, pebble.CompactionGrantHandle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running || c.closed || c.broken.Err() != nil {
		c.wanted = true
		return false, nil
	}
	c.running = true
	return true, c
}

// Done passes the turn on.
func (c *compactions) Done() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.wanted && !c.closed && c.broken.Err() == nil {
		c.wanted = false
		c.granting.Add(1)
		c.mu.Unlock() // Schedule takes a lock under which TrySchedule is called
		started := c.db.Schedule(deferredGrant{c})
		c.granting.Done()
		c.mu.Lock()
		if started {
			return
		}
	}
	c.running = false
}

// deferredGrant is a turn that Done has offered to Pebble, rather than one that Pebble has asked for.
// Pebble does not ask again until it has declined such an offer, so the end of this turn must make the next one.
type deferredGrant struct{ *compactions }

func (a deferredGrant) Done() {
	a.mu.Lock()
	a.wanted = true
	a.mu.Unlock()
	a.compactions.Done()
}

func (*compactions) UpdateGetAllowedWithoutPermission()                {}
func (*compactions) Started()                                          {}
func (*compactions) MeasureCPU(pebble.CompactionGoroutineKind)         {}
func (*compactions) CumulativeStats(pebble.CompactionGrantHandleStats) {}

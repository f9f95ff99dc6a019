package merge

import (
	"container/heap"
	"fmt"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/seqevent"
)

// head is what the order needs to know of a channel's next transaction.
type head struct {
	channel string
	time    int64
	events  []seqevent.Event
	// prior marks events from before the channel's start.
	prior bool
	// copyOf is set if another channel supplies the transaction.
	copyOf binlog.GTID

	// passed counts the events known not to hold it up.
	passed int
	input  *Input
}

// order decides which channel goes next. It has no I/O, clock or goroutine.
type order struct {
	owners *owners
	// merged is the global log's own set, which grows as the caller appends.
	merged *binlog.GTIDSet
	ready  earliestFirst
	parked []*head
}

// offer makes h its channel's candidate.
func (o *order) offer(h *head) {
	if o.holdsUp(h) {
		o.parked = append(o.parked, h)
	} else {
		heap.Push(&o.ready, h)
	}
}

// holdsUp reports whether h must wait. If for an unlock, h.awaited tells of it.
func (o *order) holdsUp(h *head) bool {
	if h.copyOf.Number != 0 {
		return !o.merged.Contains(h.copyOf)
	}
	for ; h.passed < len(h.events); h.passed++ {
		e := h.awaited()
		if o.owners.awaits(e) && !slices.ContainsFunc(h.events[:h.passed], func(own seqevent.Event) bool { return own.Seq == e.After }) {
			return true
		}
		// An event from before a start counts only once its chain has come that far.
		if c := o.owners.chain(e.Unit); h.prior && o.owners.provenlyHeld(e.Unit) && c.Seq < e.Seq && c.Channel != h.channel {
			return true
		}
	}
	return false
}

func (h *head) awaited() seqevent.Event { return h.events[h.passed] }

// next removes and returns the earliest head that may go on, or nil.
func (o *order) next() *head {
	if len(o.ready) == 0 {
		return nil
	}
	return heap.Pop(&o.ready).(*head)
}

func (o *order) isReady(h *head) bool { return slices.Contains(o.ready, h) }

// withdraw takes back a candidate, if it is one.
func (o *order) withdraw(h *head) {
	if i := slices.Index(o.ready, h); i >= 0 {
		heap.Remove(&o.ready, i)
	}
	o.parked = slices.DeleteFunc(o.parked, func(p *head) bool { return p == h })
}

// apply notes that a channel's sequence events are merged.
func (o *order) apply(channel string, events []seqevent.Event) {
	for _, e := range events {
		o.owners.apply(channel, e, false)
	}
	o.wake()
}

// assume notes an event from before a channel's start, unless its chain is past it.
func (o *order) assume(channel string, e seqevent.Event) {
	if c := o.owners.chain(e.Unit); c == nil || c.Seq < e.Seq {
		o.owners.apply(channel, e, true)
		o.wake()
	}
}

// wake looks at all parked heads again.
func (o *order) wake() {
	parked := o.parked
	o.parked = o.parked[:0]
	for _, h := range parked {
		o.offer(h)
	}
}

// appended notes that a transaction is merged, for the copies that wait for it.
func (o *order) appended(g binlog.GTID) {
	if slices.ContainsFunc(o.parked, func(h *head) bool { return h.copyOf.Number == g.Number }) {
		o.wake()
	}
}

// waiting says what a parked head waits for, and which channel should bring
// it, if that is known.
func (o *order) waiting(h *head) (what, from string) {
	if h.copyOf.Number != 0 {
		return fmt.Sprintf("its copy of transaction %s waits for the original", h.copyOf), ""
	}
	e := h.awaited()
	what = fmt.Sprintf("%s waits for unlock %d", e, e.After)
	if e.Action == seqevent.Unlock {
		what = fmt.Sprintf("%s, from before the channel's start, waits for the earlier events of its chain", e)
	}
	if c := o.owners.deciding(e.Unit); c != nil && !c.Released && c.Channel != h.channel {
		from = c.Channel
	}
	return what, from
}

type earliestFirst []*head

func (q earliestFirst) Len() int      { return len(q) }
func (q earliestFirst) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *earliestFirst) Push(h any)   { *q = append(*q, h.(*head)) }

func (q earliestFirst) Less(i, j int) bool {
	if q[i].time != q[j].time {
		return q[i].time < q[j].time
	}
	return q[i].channel < q[j].channel
}

func (q *earliestFirst) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

package merge

import (
	"fmt"
	"maps"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/seqevent"
)

// txn is a transaction as the pure merger sees it.
type txn struct {
	label  string
	time   int64
	events []seqevent.Event
	writes []seqevent.Unit
	flags  record.Flags
	prior  bool
	// gtid is its own, or with isCopy that of its original.
	gtid   binlog.GTID
	isCopy bool
}

func (t txn) record() *record.Record {
	r := &record.Record{Flags: t.flags, Detail: &record.Detail{Events: t.events}}
	for _, u := range t.writes {
		r.Writes = r.Writes.Add([]byte(u.DB), []byte(u.Table))
	}
	return r
}

// backlog is what has arrived of one channel, and is not merged.
type backlog struct {
	queue    []txn
	head     *head
	halt     string
	accepted bool
	prepared map[string]record.Prepared
}

// driver feeds the order and the guard as the loop does, with no I/O.
type driver struct {
	order    order
	backlogs map[string]*backlog
}

func newDriver() *driver {
	return &driver{order: order{owners: newOwners(), merged: &binlog.GTIDSet{}}, backlogs: map[string]*backlog{}}
}

func (d *driver) backlog(channel string) *backlog {
	if d.backlogs[channel] == nil {
		d.backlogs[channel] = &backlog{prepared: map[string]record.Prepared{}}
	}
	return d.backlogs[channel]
}

func (d *driver) arrive(channel string, t txn) {
	l := d.backlog(channel)
	if l.queue = append(l.queue, t); len(l.queue) == 1 {
		d.offer(channel)
	}
}

func (d *driver) offer(channel string) {
	l := d.backlogs[channel]
	t := l.queue[0]
	l.head = &head{channel: channel, time: t.time, events: t.events, prior: t.prior}
	if t.isCopy {
		l.head.copyOf = t.gtid
	}
	d.order.offer(l.head)
}

func (d *driver) accept(channel string) {
	l := d.backlogs[channel]
	l.halt, l.accepted = "", true
	d.offer(channel)
}

// drain merges all that may be merged.
func (d *driver) drain(emit func(channel string, t txn)) {
	for h := d.order.next(); h != nil; h = d.order.next() {
		l := d.backlogs[h.channel]
		switch t := l.queue[0]; {
		case t.isCopy:
		case t.prior:
			d.order.assume(h.channel, t.events[0])
		default:
			if cause := d.order.owners.checkTxn(h.channel, t.record(), l.prepared); cause != "" && !l.accepted {
				l.halt = cause
				continue
			}
			l.accepted = false
			if t.gtid.Number != 0 {
				d.order.merged.Add(t.gtid)
				d.order.appended(t.gtid)
			}
			if len(t.events) > 0 {
				d.order.apply(h.channel, t.events)
			}
			emit(h.channel, t)
		}
		if l.queue = l.queue[1:]; len(l.queue) > 0 {
			d.offer(h.channel)
		}
	}
}

// stuck says why each channel that has something to merge does not.
func (d *driver) stuck() (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(d.backlogs)) {
		if l := d.backlogs[name]; l.halt != "" {
			lines = append(lines, fmt.Sprintf("%s halts: it %s", name, l.halt))
		} else if len(l.queue) > 0 {
			what, from := d.order.waiting(l.head)
			if from != "" {
				what += " from " + from
			}
			lines = append(lines, name+": "+what)
		}
	}
	return lines
}

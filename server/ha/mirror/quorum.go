package mirror

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/alarm"
)

// ackTimeout is how long a commit waits for a mirror before that is unlisted.
const ackTimeout = 2 * time.Second

// InSyncList is where the mirrors that may be elected are listed.
type InSyncList interface {
	// List replaces the list. After an error it may yet take effect, until the next succeeds.
	List(ctx context.Context, mirrors []string, commit int64) error
}

// Quorum is the mirrors that an elected leader waits for. Whoever may be
// on the in-sync list is among them, and has every confirmed commit.
type Quorum struct {
	source     *Source
	inSyncList InSyncList
	minMirrors int

	// The source's mutex guards the rest.
	members   map[string]*member
	confirmed int64
	// acknowledged wakes Confirm when a mirror has synced or left, and outdated wakes Run when the list must change.
	acknowledged, outdated chan struct{}
}

// member is a mirror for which commits wait.
type member struct {
	address string
	synced  int64
	// wanted says whether the mirror should be on the in-sync list, and listed that it is.
	// With neither, it is still catching up or, if leaving, may yet be listed.
	wanted, listed, leaving bool
}

// Lead returns the quorum of a new term, in which at least so many mirrors sync each commit.
func (s *Source) Lead(inSyncList InSyncList, minMirrors int) *Quorum {
	q := &Quorum{
		source: s, inSyncList: inSyncList, minMirrors: minMirrors, members: map[string]*member{}, confirmed: s.log.Commits(),
		acknowledged: make(chan struct{}, 1), outdated: make(chan struct{}, 1),
	}
	s.update(func() { s.quorum = q })
	return q
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (q *Quorum) lists(name string) bool { return q.members[name] != nil && q.members[name].listed }

// acknowledge takes a mirror's word of what it has synced. One that is a moment behind is
// waited for, or under a steady load it would never catch up.
func (q *Quorum) acknowledge(f *follower) {
	synced, s := f.Want.Commit, q.members[f.Name]
	if s == nil {
		if synced < q.confirmed && (synced < f.shipped || time.Since(f.shippedAt) > ackTimeout/2) {
			return
		}
		s = &member{address: f.Address}
		q.members[f.Name] = s
	}
	s.synced = synced
	if synced >= q.confirmed && !s.wanted && !s.leaving {
		s.wanted = true
		signal(q.outdated)
	}
	signal(q.acknowledged)
}

// Confirm returns once a commit may be served.
func (q *Quorum) Confirm(ctx context.Context, commit int64) error {
	var overdue <-chan time.Time
	for late := false; ; {
		if confirmed, lack := q.tryConfirm(commit, late); confirmed {
			q.source.alarms.Set(alarm.Publishing, "", nil)
			return nil
		} else if late {
			q.source.alarms.Set(alarm.Publishing, "", lack)
		}
		late = false
		if overdue == nil {
			overdue = time.After(ackTimeout)
		}
		select {
		case <-q.acknowledged:
		case <-overdue:
			late, overdue = true, nil
		case <-ctx.Done():
			q.source.alarms.Set(alarm.Publishing, "", nil)
			return context.Cause(ctx)
		}
	}
}

// tryConfirm confirms a commit if it can. If it is late, it gives up on the mirrors that lack it.
func (q *Quorum) tryConfirm(commit int64, late bool) (confirmed bool, lack error) {
	q.source.mu.Lock()
	defer q.source.mu.Unlock()
	copies, awaited := 0, false
	for name, s := range q.members {
		switch {
		case s.synced >= commit:
			copies++
		case !late:
			awaited = true
		case s.leaving:
			awaited, lack = true, fmt.Errorf("nothing new is served: mirror %s does not answer, and etcd cannot be told so; bring either back", s.address)
		case s.wanted:
			awaited, s.wanted, s.leaving = true, false, true
			signal(q.outdated)
		default:
			delete(q.members, name)
		}
	}
	confirmed = !awaited && copies >= q.minMirrors
	if confirmed {
		q.confirmed = commit
	} else if !awaited && late {
		lack = fmt.Errorf("nothing new is served: %d mirrors are in sync, and etcd.min_mirrors is %d; start a mirror, or lower that", copies, q.minMirrors)
	}
	return confirmed, lack
}

var errAlone = errors.New("no mirror is in sync, so what is served lies on this disk alone and no other server can be elected; start a mirror, or see its status")

// Run keeps the in-sync list up to date, and ends the term with ctx.
func (q *Quorum) Run(ctx context.Context) {
	source := q.source
	defer source.alarms.Set(alarm.NoMirror, "", nil)
	defer source.update(func() { source.quorum = nil })
	for stale := false; ; {
		wait := ackTimeout
		if stale {
			wait /= 10
		}
		select {
		case <-q.outdated:
			stale = true
		case <-time.After(wait):
			var alone error
			if !slices.ContainsFunc(source.Mirrors(), func(m Status) bool { return m.InSync && m.SilentSeconds < ackTimeout.Seconds() }) {
				alone = errAlone
			}
			source.alarms.Set(alarm.NoMirror, "", alone)
		case <-ctx.Done():
			return
		}
		stale = stale && q.list(ctx) != nil // the election reports etcd's faults
	}
}

func (q *Quorum) list(ctx context.Context) error {
	var wanted, leaving []string
	var confirmed int64
	q.source.update(func() {
		confirmed = q.confirmed
		for _, name := range slices.Sorted(maps.Keys(q.members)) {
			if s := q.members[name]; s.wanted {
				wanted = append(wanted, name)
			} else if s.leaving {
				leaving = append(leaving, name)
			}
		}
	})
	if err := q.inSyncList.List(ctx, wanted, confirmed); err != nil {
		return err
	}
	q.source.update(func() {
		for _, name := range wanted {
			q.members[name].listed = true
		}
		for _, name := range leaving {
			delete(q.members, name)
		}
	})
	signal(q.acknowledged)
	return nil
}

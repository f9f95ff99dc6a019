package merge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/record"
)

const (
	// batchLimit is how many bytes are appended before a commit is due, while
	// there is more to merge.
	batchLimit = 16 << 20
	// stride is how many transactions pass between two polls of empty queues.
	stride = 128
	// waiverInterval is how often a lock that the user vouched for is checked.
	waiverInterval = 50 * time.Millisecond
)

// Run merges until ctx ends or, offline, every input has. It commits what it
// has merged before it returns nil. It may be called once.
func (m *Merger) Run(ctx context.Context, inputs []*Input) error {
	defer close(m.ended)
	for _, in := range inputs {
		m.add(in)
	}
	// A new log gets its first file now; offline, once the baselines are known.
	m.dirty = true
	if m.opts.Offline {
		return m.runOffline(ctx)
	}
	for {
		err := m.poll()
		if err == nil {
			err = m.steps(stride)
		}
		if err == nil {
			err = m.commitAndWait(ctx)
		}
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			return m.commit()
		}
	}
}

// commitAndWait commits if that is due, takes a request, and waits while there is nothing to do.
func (m *Merger) commitAndWait(ctx context.Context) error {
	waivable, err := m.waive()
	if err != nil {
		return err
	}
	busy := len(m.order.ready) > 0
	if !busy || m.pending >= batchLimit {
		if err := m.commit(); err != nil {
			return err
		}
	}
	if busy {
		select {
		case r := <-m.requests:
			return m.serve(r)
		default:
			return nil
		}
	}
	var again <-chan time.Time
	if waivable {
		again = time.After(waiverInterval)
	}
	select {
	case r := <-m.requests:
		return m.serve(r)
	case <-m.wake:
	case <-again:
	case <-ctx.Done():
	}
	return nil
}

func (m *Merger) runOffline(ctx context.Context) error {
	for ctx.Err() == nil {
		// One input at a time, so that baselines and copies are met in one order.
		for len(m.emptyInputs) > 0 {
			in := m.emptyInputs[0]
			ended := in.ended.Load()
			if found, err := m.advance(in); err != nil {
				return err
			} else if found || ended {
				m.emptyInputs = slices.Delete(m.emptyInputs, 0, 1)
				continue
			}
			select {
			case <-m.wake:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if len(m.order.ready) == 0 {
			if _, err := m.waive(); err != nil {
				return err
			}
			if len(m.order.ready) == 0 {
				return errors.Join(m.stalled(), m.commit())
			}
		}
		if err := m.steps(stride); err != nil {
			return err
		}
		if m.pending >= batchLimit {
			if err := m.commit(); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// ErrStalled marks an offline merge whose channels wait for what no file holds.
var ErrStalled = errors.New("which is in none of the files")

// stalled names what the remaining channels wait for, earliest first: the
// others may only be waiting for that one.
func (m *Merger) stalled() error {
	var all []error
	for _, h := range slices.SortedFunc(slices.Values(m.order.parked), compareWaits) {
		what, _ := m.order.waiting(h)
		if len(all) == 0 {
			all = append(all, fmt.Errorf("channel %s at %s: %s, %w", h.channel, h.input.position(), what, ErrStalled))
		} else {
			all = append(all, fmt.Errorf("channel %s is held up as well, at %s: %s", h.channel, h.input.position(), what))
		}
	}
	return errors.Join(all...)
}

// poll looks for transactions in the queues that had none.
func (m *Merger) poll() error {
	var failed error
	m.emptyInputs = slices.DeleteFunc(m.emptyInputs, func(in *Input) bool {
		found, err := m.advance(in)
		failed = errors.Join(failed, err)
		return found
	})
	return failed
}

// steps merges up to n transactions.
func (m *Merger) steps(n int) error {
	for range n {
		h := m.order.next()
		if h == nil {
			return nil
		}
		in := h.input
		if err := m.take(in); err != nil {
			return err
		}
		if in.halt != nil || in.question != nil {
			continue
		}
		in.newest = h.time
		in.consume()
		if found, err := m.advance(in); err != nil {
			return err
		} else if !found {
			m.emptyInputs = append(m.emptyInputs, in)
			if m.opts.Offline {
				return nil
			}
		}
	}
	return nil
}

// take deals with the record whose turn it is, or halts its input.
func (m *Merger) take(in *Input) error {
	r := in.next
	switch r.Kind {
	case record.Copy:
		m.cluster.applied(in.name, r.Opening.GTID)
		return nil
	case record.Prior:
		m.counters.Seq = max(m.counters.Seq, r.Detail.Events[0].Seq)
		m.order.assume(in.name, r.Detail.Events[0])
		return nil
	}
	repeated := m.order.merged.Contains(r.Opening.GTID)
	if repeated && r.Flags&record.Home == 0 {
		m.emitPrepare(in, r)
		in.noteSpoolUsed(r)
		return nil // a UUID without a home: another channel brought it first
	}
	t := candidate{channel: in.name, Record: r, open: in.front.Prepared, unapplied: in.unapplied}
	judged := verdict{cause: "has a GTID that the global log already holds"}
	if !repeated {
		if err := m.readDDL(in, &t); err != nil {
			return err
		}
		judged = m.cluster.judge(&t)
		if judged.cause != "" || len(judged.claims) > 0 {
			m.cluster.judgeEmptying(&t, &judged, in.front.Node.FoldsCase)
		}
	}
	if judged.ask.Number != 0 {
		in.question = &Question{Earlier: judged.ask, Next: r.Opening.GTID}
		return nil
	}
	if judged.cause == "" {
		return m.admit(in, &t, &judged)
	}

	v := m.newViolation(in, judged.cause, repeated)
	v.remedy = judged.remedy
	decided := in.front.Offset < in.decision.until
	switch {
	case decided && in.decision.skip:
		m.skip(in, &t, v)
		return nil
	case (decided || m.opts.WarnOnly) && !v.skipOnly:
		m.opts.Logger.Warn("merged a violation", zap.String("violation", v.Error()))
		in.violations++
		if decided {
			in.decision.done = append(in.decision.done, v)
		}
		return m.admit(in, &t, &judged)
	case m.opts.Offline && v.skipOnly:
		return fmt.Errorf("%s; it cannot be merged: give the files to `binweave serve`, and quarantine it with `binweave resolve %s --skip`", v.Error(), in.name)
	case m.opts.Offline:
		return v
	}
	v.Time, in.halt = time.Now(), v
	m.opts.Logger.Error("halted", zap.String("channel", in.name), zap.String("error", v.WithRemedy()))
	return nil
}

// commit makes all that was merged durable and visible, and only then lets the
// relay give it up.
func (m *Merger) commit() error {
	for _, in := range m.inputs {
		if in.front.Offset != in.committed {
			m.log.Put(keyCursor+in.name, in.front)
			m.dirty = true
		}
	}
	changed := m.saveOwners()
	m.cluster.requestReviews(changed, m.log.Count())
	clusterChanged := m.cluster.save(m.log)
	if m.counters != m.saved {
		m.log.Put(keyCounters, m.counters)
	}
	if m.dirty || len(changed) > 0 || clusterChanged {
		if err := m.log.Commit(); err != nil {
			return err
		}
	}
	m.saved, m.pending, m.dirty = m.counters, 0, false
	m.publish(changed, clusterChanged)
	for _, in := range m.inputs {
		in.Queue.SetReaderBusy(!in.Paused && in.halt == nil && in.question == nil && !slices.Contains(m.order.parked, &in.head))
		if err := in.release(); err != nil {
			return fmt.Errorf("channel %s: cannot trim the relay: %w", in.name, err)
		}
	}
	return nil
}

// saveOwners returns the changes since the last commit, which are valid until the next change.
func (m *Merger) saveOwners() []change {
	o := m.order.owners
	changed := o.changes
	for _, c := range changed {
		if now := o.chain(c.unit); now != nil {
			m.log.Put(keyOwner+unitKey(c.unit), now)
		} else {
			m.log.Put(keyOwner+unitKey(c.unit), nil)
		}
	}
	o.changes = o.changes[:0]
	return changed
}

func (in *Input) noteSpoolUsed(r *record.Record) {
	if r.Detail.Spool.ID != 0 {
		in.usedSpools = append(in.usedSpools, r.Detail.Spool)
	}
}

func (in *Input) release() error {
	if in.committed == in.front.Offset {
		return nil
	}
	in.committed = in.front.Offset
	err := in.Queue.Trim(in.committed)
	for _, s := range in.usedSpools {
		err = errors.Join(err, in.Queue.DropSpool(s))
	}
	in.usedSpools = nil
	return err
}

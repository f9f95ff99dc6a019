package merge

import (
	"cmp"
	"slices"

	"go.uber.org/zap"

	"github.com/binweave/binweave/seqevent"
)

// compareWaits orders parked heads by the unlock that they wait for; copies come last.
func compareWaits(a, b *head) int {
	key := func(h *head) uint64 {
		if h.copyOf.Number != 0 {
			return 1<<64 - 1
		}
		return cmp.Or(h.awaited().After, h.awaited().Seq)
	}
	return cmp.Or(cmp.Compare(key(a), key(b)), cmp.Compare(a.time, b.time), cmp.Compare(a.channel, b.channel))
}

// waive counts one unlock that the user vouched for as merged, once all that
// may precede it is. It reports whether a lock waits for such an unlock.
func (m *Merger) waive() (waivable bool, err error) {
	m.restoreForcedUnlock()
	if len(m.opts.UnlocksBeforeStart) == 0 {
		return false, nil
	}
	for _, h := range slices.SortedFunc(slices.Values(m.order.parked), compareWaits) {
		if h.copyOf.Number != 0 {
			break
		}
		lock := h.awaited()
		if !slices.Contains(m.opts.UnlocksBeforeStart, lock.After) || m.order.owners.provenlyHeld(lock.Unit) {
			continue
		}
		if passed, err := m.allPassed(h); !passed || err != nil {
			return true, err
		}
		m.opts.Logger.Info("counts an unlock as merged, since it is said to lie before its channel's start", zap.Uint64("seq", lock.After))
		m.order.assume("", seqevent.Event{Seq: lock.After, Action: seqevent.Unlock, Unit: lock.Unit})
		return true, nil
	}
	return false, nil
}

// restoreForcedUnlock counts a forced unlock as merged if a lock waits for it, and the
// log holds exactly those transactions of the lost owner that it held at the takeover.
func (m *Merger) restoreForcedUnlock() {
	for _, h := range m.order.parked {
		if h.copyOf.Number != 0 || h.prior {
			continue
		}
		lock := h.awaited()
		last, forced := lock.ForcedUnlockAfter()
		if forced && m.order.merged.Last(last.Series) == last.Number {
			m.opts.Logger.Info("counts a forced unlock as merged, which an earlier copy of this log had", zap.Uint64("seq", lock.After))
			m.order.assume("", seqevent.Event{Seq: lock.After, Action: seqevent.Unlock, Unit: lock.Unit})
			return
		}
	}
}

// allPassed reports whether no channel can bring anything more from before h,
// unless h goes first.
func (m *Merger) allPassed(h *head) (bool, error) {
	if m.opts.Offline {
		return true, nil
	}
	behind := slices.DeleteFunc(slices.Clone(m.inputs), func(in *Input) bool {
		return slices.Contains(m.order.parked, &in.head) || !h.prior && in.newest > h.time
	})
	// Asked before the last look at the queues: a channel queues, and then says so.
	if slices.ContainsFunc(behind, func(in *Input) bool { return in.Paused || !in.CaughtUp() }) {
		return false, nil
	}
	err := m.poll()
	return !slices.ContainsFunc(behind, func(in *Input) bool { return in.next != nil }), err
}

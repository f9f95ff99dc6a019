package redissource

import (
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	// The gap between two full copies begins at firstGap, and triples up to lastGap. After a halt it is haltGap at least.
	firstGap, haltGap, lastGap = 2 * time.Second, 30 * time.Second, 10 * time.Minute
	// resetAfter is how long a flow must go without a new copy, after one has ended, for the gap to begin anew.
	resetAfter = time.Minute
)

// CopyLimiter spaces out a flow's full copies across its attempts, so that no fault
// makes the source fork over and over. It serves one goroutine at a time.
type CopyLimiter struct {
	// gap is the last of gaps.
	gap  time.Duration
	gaps backoff.ExponentialBackOff
	// began is when the last copy did, and ended is zero unless that one was applied whole.
	began, ended time.Time
}

// delay returns how long the next copy must wait.
func (l *CopyLimiter) delay(now time.Time) time.Duration {
	if !l.ended.IsZero() && now.Sub(l.ended) > resetAfter {
		*l = CopyLimiter{}
	}
	return max(l.began.Add(l.gap).Sub(now), 0)
}

func (l *CopyLimiter) begin(now time.Time) {
	l.gap, l.began, l.ended = l.gaps.NextBackOff(), now, time.Time{}
	l.raiseTo(firstGap)
}

// raiseTo makes the gaps grow from a new start, unless they are beyond it.
func (l *CopyLimiter) raiseTo(least time.Duration) {
	if l.gap < least {
		l.gaps = backoff.ExponentialBackOff{InitialInterval: least, Multiplier: 3, MaxInterval: lastGap}
		l.gap = l.gaps.NextBackOff()
	}
}

func (l *CopyLimiter) end(now time.Time) { l.ended = now }

// unfinished reports whether the last copy has broken off.
func (l *CopyLimiter) unfinished() bool { return !l.began.IsZero() && l.ended.IsZero() }

// Halted notes that an attempt has ended in a halt, which another copy would probably meet too.
func (l *CopyLimiter) Halted() {
	if l.unfinished() {
		l.raiseTo(haltGap)
	}
}

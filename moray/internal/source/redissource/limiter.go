package redissource

import "time"

const (
	// The gap between two full copies begins at firstGap, and triples up to lastGap. After a halt it is haltGap at least.
	firstGap, haltGap, lastGap = 2 * time.Second, 30 * time.Second, 10 * time.Minute
	// resetAfter is how long a flow must go without a new copy, after one has ended, for the gap to begin anew.
	resetAfter = time.Minute
)

// CopyLimiter spaces out a flow's full copies across its attempts, so that no fault
// makes the source fork over and over. It serves one goroutine at a time.
type CopyLimiter struct {
	gap time.Duration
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
	l.gap, l.began, l.ended = min(max(3*l.gap, firstGap), lastGap), now, time.Time{}
}

func (l *CopyLimiter) end(now time.Time) { l.ended = now }

// unfinished reports whether the last copy has broken off.
func (l *CopyLimiter) unfinished() bool { return !l.began.IsZero() && l.ended.IsZero() }

// Halted notes that an attempt has ended in a halt, which another copy would probably meet too.
func (l *CopyLimiter) Halted() {
	if l.unfinished() {
		l.gap = max(l.gap, haltGap)
	}
}

package redissource

import (
	"fmt"
	"testing"
	"time"
)

func TestCopiesAreSpacedOut(t *testing.T) {
	var l CopyLimiter
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	var delays []time.Duration
	takeCopy := func() {
		delay := l.delay(now)
		delays, now = append(delays, delay), now.Add(delay)
		l.begin(now)
	}
	for range 8 {
		takeCopy()
	}
	l.end(now)
	now = now.Add(2 * resetAfter)
	takeCopy()
	l.Halted()
	takeCopy()
	if got, want := fmt.Sprint(delays), "[0s 2s 6s 18s 54s 2m42s 8m6s 10m0s 0s 30s]"; got != want {
		t.Errorf("the copies wait %s, want %s", got, want)
	}
}

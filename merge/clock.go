package merge

// clockSpan is how many of a channel's latest transactions a dependency is
// resolved among. An older one is rounded up, which only costs parallelism.
const clockSpan = 4096

// clock maps one channel's logical clock, which starts afresh in each of its
// files, to the numbers of the global log.
type clock struct {
	// first and last are the source's sequence numbers met; 0 if none.
	first, last int64
	// global holds, for each source number, the latest transaction at or below it.
	global [clockSpan]int64
}

func (c *clock) reset() { c.first, c.last = 0, 0 }

// continues reports whether a source number belongs to the run met so far.
func (c *clock) continues(sequence int64) bool { return c.last != 0 && sequence > c.last }

// resolve returns the global number that a source's last_committed stands for.
func (c *clock) resolve(lastCommitted int64) int64 {
	if lastCommitted < c.first {
		return 0
	}
	return c.global[max(min(lastCommitted, c.last), c.last-clockSpan+1)%clockSpan]
}

// note records the global number of a source's transaction.
func (c *clock) note(sequence, global int64) {
	if sequence <= 0 {
		c.reset()
		return
	}
	if c.continues(sequence) {
		latest := c.global[c.last%clockSpan]
		for skipped := max(c.last, sequence-clockSpan) + 1; skipped < sequence; skipped++ {
			c.global[skipped%clockSpan] = latest
		}
	} else {
		c.first = sequence
	}
	c.last, c.global[sequence%clockSpan] = sequence, global
}

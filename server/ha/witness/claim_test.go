package witness

import (
	"errors"
	"testing"
)

func TestWhatASightingMeans(t *testing.T) {
	own := Claim{Generation: 2, Disk: "mine"}
	for _, c := range []struct {
		what string
		seen Sighting
		// The server steps down at once, or if the sighting lasts.
		atOnce, ifLasting, occupied bool
		next                        int64
	}{
		{what: "nothing", next: 3},
		{what: "its own record", seen: Sighting{Recorded: own}, next: 3},
		{what: "its own record under a former address", seen: Sighting{Recorded: Claim{2, "mine", "old"}}, next: 3},
		{what: "a predecessor's record", seen: Sighting{Recorded: Claim{1, "other", "a"}}, next: 3},
		{what: "a successor that is down", seen: Sighting{Recorded: Claim{5, "other", "a"}}, atOnce: true, ifLasting: true, next: 6},
		{what: "a later term of its own disk", seen: Sighting{Recorded: Claim{3, "mine", "a"}}, atOnce: true, ifLasting: true, next: 4},
		{what: "a mirror that was promoted first", seen: Sighting{Recorded: Claim{2, "other", "a"}}, atOnce: true, ifLasting: true, next: 3},
		{what: "a successor that may write nothing", seen: Sighting{Running: 4}, atOnce: true, ifLasting: true, occupied: true, next: 5},
		{what: "a lock of its own generation", seen: Sighting{Running: 2}, ifLasting: true, occupied: true, next: 3},
	} {
		all := Survey{{}, c.seen}
		atOnce, ifLasting := errors.Is(c.seen.supersedes(own, false), ErrSuperseded), errors.Is(all.Supersedes(own), ErrSuperseded)
		if occupied, next := all.Occupied() != nil, all.After(own); atOnce != c.atOnce || ifLasting != c.ifLasting || occupied != c.occupied || next != c.next {
			t.Errorf("%s: at once %v, if lasting %v, occupied %v, next %d", c.what, atOnce, ifLasting, occupied, next)
		}
	}
}

package election

import "testing"

func TestMayWin(t *testing.T) {
	record := Record{Leader: "a", InSync: []string{"a", "b"}, Commit: 5}
	for _, c := range []struct {
		what, name string
		held       bool
		commits    int64
		want       bool
	}{
		{"a mirror in sync", "b", false, 5, true},
		{"one while the lease lasts", "b", true, 5, false},
		{"one that has lost commits", "b", false, 4, false},
		{"a mirror that is not listed", "c", false, 9, false},
		{"the leader's next process", "a", true, 5, true},
		{"one with an older log", "a", true, 4, false},
	} {
		if got := (State{Record: record, Held: c.held}).MayWin(c.name, c.commits); got != c.want {
			t.Errorf("%s: got %v", c.what, got)
		}
	}
}

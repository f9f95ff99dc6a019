package searchsink

import "testing"

func TestAVersionTellsWhoseADocumentIs(t *testing.T) {
	const epoch = 1_800_000_000
	upgraded := &target{flow: "a", progress: progress{Epoch: epoch + 1, Untagged: epoch}}
	fresh := &target{flow: "b", progress: progress{Epoch: epoch, Untagged: -1}, requests: 1<<requestBits - 1}
	for _, c := range []struct {
		version         int64
		upgraded, fresh bool
	}{
		{upgraded.version(), true, false}, {fresh.version(), false, true}, {epoch<<30 | 7, true, false},
		{(epoch + 1) << 30, false, false}, {1, false, false}, {epoch * 1e9, false, false},
	} {
		if upgraded.wrote(c.version) != c.upgraded || fresh.wrote(c.version) != c.fresh {
			t.Errorf("version %d is taken for the wrong flow's", c.version)
		}
	}
	if upgraded.version() <= fresh.version() {
		t.Error("a later epoch has no higher version")
	}
}

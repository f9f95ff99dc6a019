package server

import (
	"testing"

	"github.com/binweave/binweave/internal/status"
	"github.com/binweave/binweave/merge"
)

func TestExplainWait(t *testing.T) {
	channels := []status.Part{{Name: "east", State: status.Waiting}, {Name: "west", State: status.Stopped}, {Name: "north", State: status.Streaming}}
	for want, merged := range map[string]merge.Status{
		" from channel north, which is streaming":       {Awaited: "north", AwaitsUnlock: true},
		" from channel south, which was removed":        {Awaited: "south", AwaitsUnlock: true},
		"; channel west, which is stopped, may have it": {AwaitsUnlock: true},
		"": {WaitingFor: "a copy of what waits for unlock 7"},
	} {
		if got := explainWait(merged, channels); got != want {
			t.Errorf("%+v: got %q, want %q", merged, got, want)
		}
	}
}

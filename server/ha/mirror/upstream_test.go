package mirror

import (
	"slices"
	"strings"
	"testing"
)

func TestUpstreamPassesTroubleDownAChain(t *testing.T) {
	b, c := Peer{"b/1", "b"}, Peer{"c/1", "c"}
	if healthy := (Upstream{}).Through(b).Through(c); healthy.Fault("b") != nil || !slices.Equal(healthy.Chain, []Peer{c, b}) {
		t.Errorf("behind an active server: %+v", healthy)
	}
	if err := (Upstream{Trouble: "a is gone"}).Through(b).Through(c).Fault("b"); err == nil || !strings.Contains(err.Error(), "a is gone") {
		t.Errorf("behind a dead head: %v", err)
	}
}

func TestUpstreamFindsARing(t *testing.T) {
	a, b := Peer{"a/1", "a"}, Peer{"b/1", "b"}
	var u Upstream
	for range 5 {
		u = u.Through(a).Through(b)
	}
	if len(u.Chain) != 2 || u.Trouble != "b and a copy each other, so none is active" {
		t.Errorf("got %+v", u)
	}
}

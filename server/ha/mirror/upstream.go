package mirror

import (
	"fmt"
	"slices"
	"strings"
)

// Upstream is what a source says of the way by which the log reaches it. Each server of a
// chain passes on what its own source has said, so the last one learns of a dead head.
type Upstream struct {
	// Chain lists the mirrors on the way, nearest first. It is empty for the active server.
	Chain []Peer `json:"chain,omitempty"`
	// Head is the server that the last of them copies.
	Head string `json:"head,omitempty"`
	// Trouble says why nothing new reaches the source, if that is so.
	Trouble string `json:"trouble,omitempty"`
}

// Peer is a server as its Follower introduces it.
type Peer struct {
	Name    string `json:"name"`
	Address string `json:"address"`
}

// Through returns what a mirror tells its own mirrors, given what its source has told it.
func (u Upstream) Through(self Peer) Upstream {
	if i := slices.Index(u.Chain, self); i >= 0 {
		ring := []string{self.Address}
		for _, p := range u.Chain[:i] {
			ring = append(ring, p.Address)
		}
		u = Upstream{Chain: u.Chain[:i], Trouble: strings.Join(ring, " and ") + " copy each other, so none is active"}
	}
	return Upstream{Chain: append([]Peer{self}, u.Chain...), Head: u.Head, Trouble: u.Trouble}
}

// Fault is Trouble as the error of a mirror that copies the server at an address. It is nil without any.
func (u Upstream) Fault(source string) error {
	if u.Trouble == "" {
		return nil
	}
	return fmt.Errorf("%s answers, but nothing new reaches it: %s; bring the active server back, or run `binweave promote` on the mirror nearest to it", source, u.Trouble)
}

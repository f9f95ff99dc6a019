// Package witness uses the nodes to keep one server of a log active, where there is no etcd.
//
// The log names the server that writes it, with a generation that grows at each promotion
// and each restore. That server shows its generation on every node in two ways:
//
//   - It holds a named lock, which needs no privilege and ends with its session. So others see that it runs.
//   - From the second generation on it adds an unlogged row to binweave.active_servers, if the node
//     has that schema and the account may write there. The row outlasts the server.
//
// A server that sees a later generation must step down, and so must the second of two with the
// same one. This rests on no clock, but it takes a node that both servers reach.
package witness

import (
	"errors"
	"fmt"
)

// Claim says which server writes a log.
type Claim struct {
	Generation int64 `json:"generation"`
	// Disk identifies the server's data directory, and Address is where its peers reach it.
	Disk    string `json:"disk"`
	Address string `json:"address"`
}

// ErrSuperseded marks the finding that another server writes the log, or has taken it over.
var ErrSuperseded = errors.New("another server has become the active one")

// Sighting is what one node shows of a log's servers.
type Sighting struct {
	Node string
	// Recorded is the latest claim in the node's table, or zero.
	Recorded Claim
	// Running is the latest generation whose lock another server holds, or 0.
	// Those before the onlooker's own are left out, since they step down.
	Running int64
}

// supersedes returns ErrSuperseded if the node has seen a successor of a claim. A lock of the claim's own
// generation counts only if it has lasted, since it may be that of a lost session of the same server.
func (s Sighting) supersedes(c Claim, lasting bool) error {
	switch r := s.Recorded; {
	case r.Generation > c.Generation, r.Generation == c.Generation && r.Disk != c.Disk:
		return fmt.Errorf("%w: node %s has a record that %s took this log over", ErrSuperseded, s.Node, r.Address)
	case s.Running > c.Generation, s.Running == c.Generation && lasting:
		return s.occupied()
	}
	return nil
}

func (s Sighting) occupied() error {
	return fmt.Errorf("%w: node %s is being read by another active server of this log", ErrSuperseded, s.Node)
}

// Survey is what the nodes that answer show.
type Survey []Sighting

// Supersedes returns ErrSuperseded if a server that restarts may not go on under its claim.
func (all Survey) Supersedes(c Claim) error {
	for _, s := range all {
		if err := s.supersedes(c, true); err != nil {
			return err
		}
	}
	return nil
}

// Occupied returns ErrSuperseded if an active server is running.
func (all Survey) Occupied() error {
	for _, s := range all {
		if s.Running > 0 {
			return s.occupied()
		}
	}
	return nil
}

// After returns the generation that follows a claim and all that the nodes have seen.
func (all Survey) After(c Claim) int64 {
	latest := c.Generation
	for _, s := range all {
		latest = max(latest, s.Recorded.Generation, s.Running)
	}
	return latest + 1
}

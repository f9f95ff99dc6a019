// Package cluster reaches the nodes by SQL, and waits for the global log to
// follow a node or a node to follow the log.
//
// A Cluster is safe for concurrent use.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/storage"
)

// Node is a channel's node.
type Node struct {
	config.Channel
	// Trouble says why the channel will not merge until an operator acts.
	Trouble string
	// Assigned is the UUID that the channel gives to transactions without a GTID.
	Assigned binlog.UUID
	// Supplies reports whether the channel is a UUID's home. It is nil while no server runs.
	Supplies func(binlog.UUID) bool
}

// Cluster is the nodes of one global log.
type Cluster struct {
	Config *config.Config
	Nodes  func() []Node
	// SkippedDir has a folder for each channel with transactions that were quarantined.
	SkippedDir string
	// The rest is zero while no server runs.
	Merger *merge.Merger
	Log    *storage.Log
	UUID   binlog.UUID
	// Leads fails if another server may have been elected in this one's place.
	Leads func() error
	// Confirm is Leads for a session that is about to change its node. It also fails if that node has seen a successor.
	Confirm func(*conn.Session) error
	// Share returns once the mirrors that may be elected have the data directory's JSON files.
	Share func() error
}

// ErrNoChannel marks a name that no channel has.
var ErrNoChannel = errors.New("there is no channel")

// FindChannel returns the one of all that has a channel's name, in any letter case.
func FindChannel[T any](all []T, nameOf func(T) string, name string) (none T, err error) {
	var names []string
	for _, one := range all {
		if strings.EqualFold(nameOf(one), strings.TrimSpace(name)) {
			return one, nil
		}
		names = append(names, nameOf(one))
	}
	return none, fmt.Errorf("%w %q; the channels are: %s", ErrNoChannel, name, strings.Join(names, ", "))
}

// Find returns a node by its channel's name.
func (c *Cluster) Find(name string) (Node, error) {
	return FindChannel(c.Nodes(), func(n Node) string { return n.Name }, name)
}

// Diverged fails for a node that has written what the log has left out, until
// the operator deletes those transactions' files.
func (c *Cluster) Diverged(channel string) error {
	if err := c.Clashes(channel); err != nil {
		return err
	}
	return Quarantined(c.SkippedDir, channel)
}

// Unclaimed returns the GTIDs that a channel has assigned to its node's own
// transactions, and that the node does not count as executed. It never gets
// them by replication, since they carry its server id.
func (c *Cluster) Unclaimed(s *conn.Session) (*binlog.GTIDSet, error) {
	node, err := c.Find(s.Name)
	if err != nil || c.Log == nil {
		return &binlog.GTIDSet{}, err
	}
	executed, err := s.Executed()
	if err != nil {
		return nil, err
	}
	return c.Head().Filter(func(s binlog.Series) bool { return s.UUID == node.Assigned }).Minus(executed), nil
}

// MustClaimAll is Unclaimed as an error.
func (c *Cluster) MustClaimAll(s *conn.Session) error {
	set, err := c.Unclaimed(s)
	if err == nil && !set.IsEmpty() {
		return fmt.Errorf("%s does not know the GTIDs that were given to its writes from before gtid_mode=ON; `binweave check` shows how to tell it", s)
	}
	return err
}

// Head returns the GTIDs in the global log.
func (c *Cluster) Head() *binlog.GTIDSet {
	_, set := c.Log.Head()
	return set
}

// Await returns once done does, which it asks whenever the log grows. It gives
// up when the channel that should bring it about cannot.
func (c *Cluster) Await(ctx context.Context, channel, what string, done func() bool) error {
	tick := time.NewTicker(2 * time.Millisecond) // the merger publishes its own state after the log's
	defer tick.Stop()
	for n := 1; ; n++ {
		_, grown := c.Log.Tail()
		if done() {
			return nil
		}
		if n%16 == 0 {
			if node, err := c.Find(channel); err != nil {
				return err
			} else if node.Trouble != "" {
				return fmt.Errorf("%s cannot be merged: %s", what, node.Trouble)
			}
		}
		select {
		case <-grown:
		case <-tick.C:
		case <-ctx.Done():
			return fmt.Errorf("channel %s lags: it has not merged %s in time; see `binweave status`", channel, what)
		}
	}
}

// Merged returns once a channel has brought a set of its node's transactions.
// An XA transaction that is only prepared counts, though the log lacks it yet.
func (c *Cluster) Merged(ctx context.Context, channel string, set *binlog.GTIDSet) error {
	return c.Await(ctx, channel, "what its node has committed", func() bool {
		missing := set.Minus(c.Head())
		prepared := &binlog.GTIDSet{}
		for _, p := range c.Merger.Status(channel).Prepared {
			if p.GTID.Number != 0 {
				prepared.Add(p.GTID)
			}
		}
		return prepared.ContainsSet(missing)
	})
}

// Drain returns once all that a node has committed so far is merged.
func (c *Cluster) Drain(ctx context.Context, s *conn.Session) error {
	set, err := s.Executed()
	if err != nil {
		return err
	}
	return c.Merged(ctx, s.Name, set)
}

// Sync returns once a server has applied all that some nodes have committed so far.
func (c *Cluster) Sync(ctx context.Context, s *conn.Session, nodes ...*conn.Session) error {
	for _, node := range nodes {
		if err := c.Drain(ctx, node); err != nil {
			return err
		}
	}
	return c.CatchUp(ctx, s)
}

// ErrBehind marks a server that is applying the log, and has not come far enough.
var ErrBehind = errors.New("lags behind the global log")

// CatchUp returns once a server has applied all that the log holds now.
func (c *Cluster) CatchUp(ctx context.Context, s *conn.Session) error {
	set := c.Head()
	for {
		if late, err := s.Value("SELECT WAIT_FOR_EXECUTED_GTID_SET(" + sqltext.Quote(set.String()) + ", 0.2)"); err != nil || late == "0" {
			return err
		}
		link, err := c.Subscription(s)
		switch {
		case err != nil:
			return err
		case link != nil && link.Stopped:
			return link.Fault(s)
		case ctx.Err() == nil:
		case link != nil && link.Trouble != "":
			return fmt.Errorf("%s %w: %s", s, ErrBehind, link.Trouble)
		default:
			has, err := s.Executed()
			if err != nil {
				return err
			}
			return fmt.Errorf("%s %w by %d transactions; try again once it has caught up", s, ErrBehind, set.Minus(has).Count())
		}
	}
}

package seed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster"
)

// catchUpTimeout bounds each wait for a channel or a node to catch up.
const catchUpTimeout = time.Minute

// Source gives views of all the cluster's data.
func Source(c *cluster.Cluster) snapshot.Source {
	return func(ctx context.Context, h *snapshot.Holder) (snapshot.Point, error) {
		at, err := freeze(ctx, c, Request{}, h)
		if err != nil {
			return snapshot.Point{}, err
		}
		// What the log lacks is XA that is only prepared. It arrives folded, at its commit.
		return snapshot.Point{Executed: at.executed.Minus(at.executed.Minus(c.Head())), Server: c.UUID}, nil
	}
}

// instant is what the nodes had when they were frozen. accounts is set on request.
type instant struct {
	executed *binlog.GTIDSet
	accounts []cluster.Account
}

// freeze takes the instant on the nodes that have the data.
func freeze(ctx context.Context, c *cluster.Cluster, req Request, h *snapshot.Holder) (at instant, _ error) {
	sources, err := c.OpenSources(ctx, conn.ToSnapshot)
	if err != nil {
		return at, err
	}
	h.CloseLater(sources.All...)
	sessions, err := choose(ctx, c, sources, req)
	if err != nil {
		return at, err
	}
	// A node that subscribes has every table, whoever owns it.
	var owners []merge.Owner
	if len(sources.Subscribed) == 0 {
		owners, _ = c.Merger.Owners()
	}
	var nodes []snapshot.Node
	for _, s := range sessions {
		node, err := c.Find(s.Name)
		if err != nil {
			return at, err
		}
		nodes = append(nodes, snapshot.Node{Session: s, Endpoint: node.Endpoint(), Supplies: supplies(owners, s.Name)})
	}
	var executed []*binlog.GTIDSet
	freezeNodes := func() (err error) {
		executed, err = h.Freeze(ctx, nodes)
		return err
	}
	if req.Accounts {
		at.accounts, err = accountsAt(ctx, c, nodes, len(sources.Subscribed) > 0, freezeNodes)
	} else {
		err = freezeNodes()
	}
	if err != nil {
		return at, err
	}
	at.executed, err = confirm(ctx, c, sessions, executed)
	now, _ := c.Merger.Owners()
	if err == nil && len(sources.Subscribed) == 0 && !slices.Equal(now, owners) {
		err = fmt.Errorf("an owner %w", snapshot.ErrChanged)
	}
	return at, err
}

// supplies returns a test for the tables that a channel's node owns, or that have no owner.
func supplies(owners []merge.Owner, channel string) func(db, table string) bool {
	return func(db, table string) bool {
		supplied := true
		for _, o := range owners { // a database sorts before its tables
			if o.DB == db && (o.Table == "" || o.Table == table) {
				supplied = o.Channel == channel
			}
		}
		return supplied
	}
}

// choose returns the nodes to read, once they have all that was committed before.
func choose(ctx context.Context, c *cluster.Cluster, sources *cluster.Sources, req Request) ([]*conn.Session, error) {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	candidates, all := sources.Subscribed, sources.Healthy
	if name := cmp.Or(req.From, req.Without); name != "" {
		node, err := c.Find(name)
		named := sources.Named(node.Name)
		switch {
		case err != nil:
			return nil, err
		case req.From == "" && len(candidates) > 0:
			return nil, errors.New("--without is for nodes that do not subscribe yet; one that does has all the data")
		case req.From == "":
			all = slices.DeleteFunc(slices.Clone(all), func(s *conn.Session) bool { return s == named })
		case !slices.Contains(candidates, named):
			return nil, fmt.Errorf("node %s is not known to have all the data, and `binweave check` says why; name another with --from", node.Name)
		default:
			candidates = []*conn.Session{named}
		}
	}
	holders := map[seqevent.Unit]*conn.Session{}
	for _, s := range all {
		contents, err := s.Contents()
		if err == nil {
			err = c.Drain(ctx, s)
		}
		if err != nil {
			return nil, err
		}
		for _, unit := range contents {
			holders[unit] = s
		}
	}
	if len(candidates) == 0 {
		return all, nil
	}
	s := candidates[0]
	if err := c.CatchUp(ctx, s); err != nil {
		return nil, err
	}
	has, err := s.Contents()
	if err != nil {
		return nil, err
	}
	for _, unit := range has {
		delete(holders, unit)
	}
	for unit, holder := range holders {
		return nil, fmt.Errorf("%s has %s and %s has not, so it was made without logging or %w", holder, unit, s, snapshot.ErrChanged)
	}
	return []*conn.Session{s}, nil
}

// confirm checks that the log has all that the nodes had executed at the instant. It returns the snapshot's GTID set.
func confirm(ctx context.Context, c *cluster.Cluster, nodes []*conn.Session, executed []*binlog.GTIDSet) (*binlog.GTIDSet, error) {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	set := &binlog.GTIDSet{}
	for i, node := range nodes {
		if err := c.Merged(ctx, node.Name, executed[i]); err != nil {
			return nil, err
		}
		for _, other := range nodes {
			if other != node && slices.ContainsFunc(executed[i].Series(), func(s binlog.Series) bool { return s.UUID == other.UUID }) {
				return nil, fmt.Errorf("%s has applied transactions of %s but does not subscribe to the global log, so rows would be copied twice; run `binweave setup`", node, other)
			}
		}
		set.AddSet(executed[i])
	}
	return set, nil
}

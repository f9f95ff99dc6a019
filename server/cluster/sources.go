package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/binweave/binweave/internal/mysql/conn"
)

// Sources is a session on every node that has a connection.
type Sources struct {
	All []*conn.Session
	// Healthy holds those that the global log follows, with nothing left out.
	Healthy []*conn.Session
	// Subscribed holds those of Healthy that apply the log, and so have every node's data.
	Subscribed []*conn.Session
}

// OpenSources connects to the nodes, whose accounts need the privileges. A node
// that is unreachable or unhealthy does no harm if another has its data.
func (c *Cluster) OpenSources(ctx context.Context, privileges []string) (_ *Sources, err error) {
	src := &Sources{}
	var faults error
	for _, node := range c.Nodes() {
		s, fault := conn.Connect(ctx, node.Endpoint())
		if fault == nil {
			src.All = append(src.All, s)
			err = errors.Join(err, s.Require(privileges...))
			fault = c.addIfHealthy(src, node, s)
		}
		faults = errors.Join(faults, fault)
	}
	if err == nil && len(src.Subscribed) == 0 {
		if err = faults; err == nil && len(src.All) == 0 {
			err = errors.New("there is no channel, and so no data")
		}
	}
	if err != nil {
		src.Close()
		return nil, err
	}
	return src, nil
}

// addIfHealthy adds a node to Healthy and Subscribed, or says why its data cannot be trusted.
func (c *Cluster) addIfHealthy(src *Sources, node Node, s *conn.Session) error {
	if node.Trouble != "" {
		return errors.New(node.Trouble)
	}
	if mode, err := s.Value("SELECT @@GLOBAL.gtid_mode"); err != nil {
		return err
	} else if mode != "ON" {
		return fmt.Errorf("%s needs gtid_mode=ON, to tie its rows to the global log; `binweave check` shows how", s)
	}
	if err := c.Diverged(s.Name); err != nil {
		return err
	}
	link, err := c.Subscription(s)
	if err != nil {
		return err
	}
	if err := c.MustMissNothing(s, link); err != nil {
		return err
	}
	src.Healthy = append(src.Healthy, s)
	if link != nil {
		src.Subscribed = append(src.Subscribed, s)
	}
	return nil
}

// Close ends the sessions.
func (src *Sources) Close() {
	for _, s := range src.All {
		s.Close()
	}
}

// Named returns the session on a channel's node, or nil.
func (src *Sources) Named(channel string) *conn.Session {
	if i := slices.IndexFunc(src.All, func(s *conn.Session) bool { return s.Name == channel }); i >= 0 {
		return src.All[i]
	}
	return nil
}

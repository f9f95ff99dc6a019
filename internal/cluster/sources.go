package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// Sources is a session on every node that has a connection.
type Sources struct {
	All []*Session
	// Subscribed holds those that apply the global log, and so have every node's data.
	Subscribed []*Session
}

// OpenSources connects to the nodes, whose accounts need the privileges. A node
// that cannot be reached is left out if another has its data.
func (c *Cluster) OpenSources(ctx context.Context, privileges []string) (_ *Sources, err error) {
	src := &Sources{}
	var unreachable error
	for _, node := range c.Nodes() {
		s, failed := Connect(ctx, node.Channel)
		if failed != nil {
			unreachable = errors.Join(unreachable, failed)
			continue
		}
		src.All = append(src.All, s)
		if err = c.vet(src, s, privileges); err != nil {
			break
		}
	}
	if err == nil && len(src.Subscribed) == 0 {
		if err = unreachable; err == nil && len(src.All) == 0 {
			err = errors.New("there is no channel, and so no data")
		}
	}
	if err != nil {
		src.Close()
		return nil, err
	}
	return src, nil
}

func (c *Cluster) vet(src *Sources, s *Session, privileges []string) error {
	if err := s.Require(privileges...); err != nil {
		return err
	}
	if mode, err := s.Value("SELECT @@GLOBAL.gtid_mode"); err != nil {
		return err
	} else if mode != "ON" {
		return fmt.Errorf("%s needs gtid_mode=ON, to tie its rows to the global log; `binweave check` shows how", s)
	}
	link, err := c.Subscription(s)
	if link != nil && link.Stopped {
		return fmt.Errorf("%s does not apply the global log: %s", s, link.Trouble)
	} else if link != nil {
		src.Subscribed = append(src.Subscribed, s)
	}
	return err
}

// Close ends the sessions.
func (src *Sources) Close() {
	for _, s := range src.All {
		s.Close()
	}
}

// Named returns the session on a channel's node, or nil.
func (src *Sources) Named(channel string) *Session {
	if i := slices.IndexFunc(src.All, func(s *Session) bool { return s.Name == channel }); i >= 0 {
		return src.All[i]
	}
	return nil
}

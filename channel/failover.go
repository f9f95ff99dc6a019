package channel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/record"
)

// standing is what a host is judged by: the part of a cursor that any goroutine may have.
type standing struct {
	node  record.Node
	homes []binlog.UUID
	// has is all that the channel has taken or started after, and held the part that a host must hold.
	has, held *binlog.GTIDSet
	// movable is set if the channel's place can be told by GTID.
	movable bool
}

func (c *Channel) standing() standing {
	homes := c.opts.Cluster.uuids(func(home string) bool { return home == c.name })
	c.mu.Lock()
	defer c.mu.Unlock()
	s := standing{node: c.status.Node, homes: homes, has: c.taken.Clone(), held: c.taken.Clone(), movable: c.movable}
	if c.given != nil {
		s.has.AddSet(c.given)
		s.held.AddSet(c.given.Filter(s.isHome))
	}
	return s
}

func (s *standing) isHome(series binlog.Series) bool { return slices.Contains(s.homes, series.UUID) }

// wrote reports whether the channel has met a host as a primary.
func (s *standing) wrote(uuid binlog.UUID) bool {
	return slices.ContainsFunc(s.has.Series(), func(series binlog.Series) bool { return series.UUID == uuid })
}

// choose looks at all hosts, keeps the alarms about them, and returns the one to read.
func (c *Channel) choose(ctx context.Context) (*host, error) {
	s := c.standing()
	hosts := probe(ctx, c.opts.Config, s.homes)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	for _, h := range hosts {
		if h.unfit == nil {
			h.unfit = c.vet(&s, h, hosts)
		}
	}
	best, err := s.pick(hosts)
	if best != nil {
		c.alert(&s, best, hosts)
	}
	return best, err
}

func (c *Channel) alert(s *standing, best *host, hosts []*host) {
	var moved, stray, unusable []string
	next := "promote a standby, or bring the primary back"
	if first := hosts[0]; best != first {
		state := "not promoted"
		if best.rank() == rankPrimary {
			state, next = "promoted", "run `binweave setup`, and make the standby the channel's host"
		}
		moved = []string{"the channel reads standby " + best.cfg.Source() + ", which is " + state}
		if first.unfit != nil {
			moved = append(moved, first.cfg.Source()+": "+first.unfit.Error())
		}
	}
	for _, h := range hosts {
		if h.node == nil {
			continue
		}
		// The host being read may have written more since it was asked.
		extra := h.executed.Filter(func(x binlog.Series) bool { return !best.owns(x) && (h.owns(x) || s.isHome(x)) }).Minus(best.executed).Minus(s.has)
		if !extra.IsEmpty() && !best.readOnly {
			stray = append(stray, fmt.Sprintf("%s has %s, which %s lacks and which is not merged", h.cfg.Source(), extra, best.cfg.Source()))
		}
		if why := h.unusable(); why != nil {
			unusable = append(unusable, h.cfg.Source()+": "+why.Error())
		}
	}
	c.raise(alarmFailover, moved, next)
	c.raise(alarmStray, stray, "set super_read_only there, save what matters of those transactions, and rebuild it")
	c.raise(alarmStandbys, unusable, "the channel cannot fail over until that is mended")
}

func (c *Channel) raise(name string, causes []string, remedy string) {
	var err error
	if causes != nil {
		err = errors.New(strings.Join(append(causes, remedy), "; "))
	}
	c.opts.Alarms.Set(name, c.name, err)
}

// unusable says why a channel cannot move to a host, however far that has come.
func (h *host) unusable() error {
	switch {
	case !h.gtids:
		return errors.New("gtid_mode is not ON, and standbys need GTIDs")
	case !h.logsUpdates && h.rank() != rankPrimary:
		return errors.New("log_replica_updates is off, so its binlog lacks its primary's transactions")
	case len(h.faults) > 0 && h.rank() != rankPrimary:
		return errors.New("its binlog may lack changes of its primary: " + h.faults[0].Problem)
	default:
		return nil
	}
}

var errForeign = errors.New("it is the node of channel")

// vet says why a host that has answered cannot be read.
func (c *Channel) vet(s *standing, h *host, hosts []*host) error {
	if missing := s.held.Minus(h.executed); !missing.IsEmpty() {
		return fmt.Errorf("it lacks %s, which this channel has already taken", missing)
	}
	if h.UUID == s.node.UUID {
		return nil
	}
	if home := c.opts.Cluster.Home(h.UUID); home != "" && home != c.name {
		return fmt.Errorf("%w %s", errForeign, home)
	}
	if err := h.unusable(); err != nil {
		return err
	}
	if !s.movable {
		return errors.New("the channel's last transaction had no GTID, and standbys need GTIDs")
	}
	// Only once a promoted standby has written do the sets tell its heir from a stale primary.
	listed := slices.ContainsFunc(hosts, func(other *host) bool { return other.cfg.Source() == s.node.Address })
	if tail := h.own().Minus(s.has); listed && s.node.Promoted && !s.wrote(s.node.UUID) && s.wrote(h.UUID) && !tail.IsEmpty() {
		return fmt.Errorf("it is a stale primary with %s, and %s was promoted in its place; if that one is gone for good, take it off the channel", tail, s.node.Address)
	}
	_, _, err := c.complete(h.node, s.has.Clone(), &binlog.GTIDSet{})
	return err
}

// pick prefers a primary, then the host read last, then the configuration's order.
func (s *standing) pick(hosts []*host) (best *host, _ error) {
	var reasons []string
	for _, h := range hosts {
		if h.unfit != nil {
			reasons = append(reasons, h.cfg.Source()+": "+h.unfit.Error())
		} else if best == nil || h.rank() > best.rank() || h.rank() == best.rank() && h.UUID == s.node.UUID {
			best = h
		}
	}
	for _, h := range hosts {
		if h == best || h.rank() != rankPrimary || errors.Is(h.unfit, errForeign) {
			continue
		}
		// A former primary's late writes are refused by not reading it. A new one's must not be passed over.
		fresh := h.own().Minus(s.has)
		isNew := !s.wrote(h.UUID) && !fresh.IsEmpty()
		switch {
		case best != nil && best.rank() == rankPrimary:
			if isNew && !best.executed.ContainsSet(fresh) && best.UUID != h.UUID {
				return nil, halt("%s and %s both take writes, and the second has %s, which the first lacks; "+
					"set super_read_only on the one that is not the primary, and start the channel again", best.cfg.Source(), h.cfg.Source(), fresh)
			}
		case h.unfit == nil:
		case !s.held.Filter(h.owns).Minus(h.executed).IsEmpty():
			return nil, halt("%s takes writes, but %s; %s", h.cfg.Source(), h.unfit.Error(), remedyDiverged)
		case isNew:
			return nil, halt("%s was promoted and has written %s, but %s; %s", h.cfg.Source(), fresh, h.unfit.Error(), remedyEarly)
		}
	}
	if best == nil {
		return nil, errors.New("no host can be read yet; a standby that is behind may catch up, and `binweave setup` brings a promoted one up to date: " + strings.Join(reasons, "; "))
	}
	return best, nil
}

// elect turns the dumper to the host that is to be read.
func (c *Channel) elect(ctx context.Context, d *dumper) (*host, error) {
	h, err := c.choose(ctx)
	if err != nil {
		return nil, err
	}
	if d.cfg.Source() != h.cfg.Source() {
		d.cfg, d.silences = h.cfg, 0
	}
	if h.UUID != c.cursor.Node.UUID {
		last := c.cursor.LastTaken
		if w := c.cursor.Origin.Witness; last.Start.File == "" && w.GTID.UUID == w.Host {
			last = w
		}
		for _, w := range []record.Witness{last, c.cursor.Left[h.UUID]} {
			if err := c.recognise(ctx, w); err != nil {
				return nil, err
			}
		}
		if err := c.refuseStray(ctx, h); err != nil {
			return nil, err
		}
	}
	return h, nil
}

// reconsider returns once a host other than the one being read should be, or its rank has changed, or ctx has ended.
func (c *Channel) reconsider(ctx context.Context, reading *host) {
	for pause.For(ctx, min(max(c.opts.Config.Heartbeat, 250*time.Millisecond), 2*time.Second)) {
		h, err := c.choose(ctx)
		// A host that streams is not given up for one look that failed.
		if errors.As(err, new(*fault)) || h != nil && (h.rank() > reading.rank() || h.UUID == reading.UUID && h.rank() != reading.rank()) {
			return
		}
	}
}

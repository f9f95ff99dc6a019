package channel

import (
	"context"
	"errors"
	"fmt"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
)

// Before a channel turns to another host, it looks into that one's binlog.

// recognise checks that a host other than the last has the same transaction under a GTID.
func (c *Channel) recognise(ctx context.Context, w record.Witness) error {
	for _, p := range c.cursor.Prepared {
		if p.GTID == w.GTID {
			return nil // the log has none of it, and an operator may stand in for it to roll it back
		}
	}
	if w.GTID.Number == 0 {
		return nil
	}
	l, n, err := c.source.connect(ctx)
	if err != nil {
		return err
	}
	defer l.Close()
	if n.purged.Contains(w.GTID) || w.Original == 0 && w.Host != n.UUID {
		return nil
	}
	one, seeker := &binlog.GTIDSet{}, &twinSeeker{want: w, sameHost: w.Host == n.UUID}
	one.Add(w.GTID)
	if err := (&reader{visitor: seeker}).run(ctx, l, request{have: n.executed.Minus(one)}); !errors.Is(err, errFound) {
		return fmt.Errorf("cannot read %s again on %s: %s", w.GTID, n.Address, err.Error())
	}
	if !seeker.same {
		return halt("transaction %s on %s is not the one that this channel took before, so that GTID was reused; %s", w.GTID, n.Address, remedyDiverged)
	}
	return nil
}

// twinSeeker compares by the original commit time, which replication keeps, or else by hash.
type twinSeeker struct {
	bystander
	want                  record.Witness
	sameHost, found, same bool
}

func (s *twinSeeker) begin(_ binlog.Position, _ binlog.Event, g *binlog.GTIDEvent) error {
	s.found = g.GTID == s.want.GTID
	if original := g.OriginalTime(); s.found && (original != 0 && s.want.Original != 0 || !s.sameHost) {
		s.same = original == s.want.Original || original == 0
		return errFound
	}
	return nil
}

func (s *twinSeeker) end(_ int64, hash uint64, _ binlog.Step) error {
	s.same = hash == s.want.Hash
	if s.found {
		return errFound
	}
	return nil
}

// refuseStray keeps the channel from a host that wrote something before it had the last
// transaction taken. The sets cannot show that, once the host has caught up by
// replication. Only a standby's first promotion makes such writes count.
func (c *Channel) refuseStray(ctx context.Context, h *host) error {
	s, last := c.standing(), c.cursor.LastTaken.GTID
	asked := h.own().Minus(s.has)
	if asked.IsEmpty() || last.Number == 0 || h.purged.Contains(last) || h.rank() == rankPrimary && !s.wrote(h.UUID) {
		return nil
	}
	l, n, err := c.source.connect(ctx)
	if err != nil {
		return err
	}
	defer l.Close()
	asked.Add(last)
	first := &firstSeeker{}
	if err := (&reader{visitor: first}).run(ctx, l, request{have: n.executed.Minus(asked)}); !errors.Is(err, errFound) {
		return fmt.Errorf("cannot read %s again on %s: %s", last, n.Address, err.Error())
	}
	if first.gtid != last {
		return fmt.Errorf("%s is not read: it wrote the stray %s before it had %s, which this channel has already taken; "+
			"bring back the host that was read last, or promote another standby", n.Address, first.gtid, last)
	}
	return nil
}

type firstSeeker struct {
	bystander
	gtid binlog.GTID
}

func (s *firstSeeker) begin(_ binlog.Position, _ binlog.Event, g *binlog.GTIDEvent) error {
	s.gtid = g.GTID
	return errFound
}

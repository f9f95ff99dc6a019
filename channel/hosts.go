package channel

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
)

// probeTimeout is how long a host has to answer before the others are judged without it.
const probeTimeout = 3 * time.Second

// probe asks all of a channel's hosts at once. homes are those it has read before.
func probe(ctx context.Context, cfg config.Channel, homes []binlog.UUID) []*host {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var hosts []*host
	var probes sync.WaitGroup
	for _, address := range cfg.Addresses() {
		h := &host{cfg: cfg.At(address)}
		hosts = append(hosts, h)
		probes.Go(func() {
			h.ineligible = h.query(ctx)
			if h.ineligible != nil && ctx.Err() != nil {
				h.ineligible = fmt.Errorf("it does not answer within %s", probeTimeout)
			}
		})
	}
	probes.Wait()
	for _, h := range hosts {
		if h.node == nil {
			continue
		}
		h.follows = slices.ContainsFunc(h.sources, func(u binlog.UUID) bool { return slices.Contains(homes, u) }) ||
			slices.ContainsFunc(hosts, func(other *host) bool {
				// A host's own word counts, since its source notices late that it has left.
				return other.node != nil && (slices.Contains(h.sources, other.UUID) || h.sources == nil && slices.Contains(other.replicas, h.UUID))
			})
	}
	return hosts
}

func (h *host) query(ctx context.Context) error {
	l, n, err := (&dumper{cfg: h.cfg}).open(ctx)
	if err != nil {
		return err
	}
	defer l.Close()
	// Only an account with REPLICATION CLIENT may ask for the status.
	rows, err := l.ReplicaStatus()
	if err == nil {
		h.sources = []binlog.UUID{}
	} else if l.Broken {
		return err
	}
	if h.faults, err = l.ApplierFaults(rows...); err != nil {
		return err
	}
	for _, row := range rows {
		running := row["Replica_IO_Running"] != "No" || row["Replica_SQL_Running"] != "No"
		if uuid, err := binlog.ParseUUID(row["Source_UUID"]); err == nil && running {
			h.sources = append(h.sources, uuid)
		}
	}
	rows, err = l.Replicas()
	if l.Broken {
		return err
	}
	for _, row := range rows {
		if uuid, err := binlog.ParseUUID(row["Replica_UUID"]); err == nil {
			h.replicas = append(h.replicas, uuid)
		}
	}
	h.node = n
	return nil
}

// Promoted finds the one host of a channel that takes writes and follows none of
// the others, whether or not the channel can read it. merged is the global log's set.
func Promoted(ctx context.Context, cfg config.Channel, merged *binlog.GTIDSet) (_ config.Channel, ok bool) {
	var writers []binlog.UUID
	for _, s := range merged.Series() {
		writers = append(writers, s.UUID)
	}
	var found []config.Channel
	for _, h := range probe(ctx, cfg, writers) {
		if h.rank() == rankPrimary {
			found = append(found, h.cfg)
		}
	}
	if len(found) != 1 {
		return cfg, false
	}
	return found[0], true
}

// history returns what the hosts are checked against.
func (c *Channel) history() history {
	homes := c.opts.Cluster.uuids(c.name)
	c.mu.Lock()
	defer c.mu.Unlock()
	s := history{node: c.status.Node, homes: homes, has: c.taken.Clone(), required: c.taken.Clone(), movable: c.movable}
	if c.given != nil {
		s.has.AddSet(c.given)
		s.required.AddSet(c.given.Filter(s.isHome))
	}
	return s
}

// stepHosts probes all hosts, and raises or clears the alarms about them.
func (c *Channel) stepHosts(ctx context.Context, s hostState) (hostState, hostAction) {
	past := c.history() // before the probe, so that a host cannot seem to lack what was taken meanwhile
	hosts := probe(ctx, c.opts.Config, past.homes)
	if ctx.Err() != nil {
		return s, hostAction{kind: actRefuse, err: ctx.Err()}
	}
	s, act := s.next(probeResult{past, hosts, c.peers()})
	for name, cause := range act.alarms {
		c.opts.Alarms.Set(name, c.name, cause)
	}
	return s, act
}

// chooseHost turns the dumper to the host that is to be read.
func (c *Channel) chooseHost(ctx context.Context, d *dumper) (hostState, error) {
	s, act := c.stepHosts(ctx, hostState{})
	if act.kind == actRefuse {
		return s, act.err
	}
	h := s.host
	if d.cfg.Source() != h.cfg.Source() {
		d.cfg, d.silences = h.cfg, 0
	}
	past := c.history()
	for _, check := range past.checksOf(h, c.cursor) {
		if err := c.runCheck(ctx, h, check); err != nil {
			return s, err
		}
	}
	return s, nil
}

func (c *Channel) runCheck(ctx context.Context, h *host, check hostCheck) error {
	l, n, err := c.connect(ctx, h)
	if err != nil {
		return err
	}
	defer l.Close()
	f, wanted := txnFinder{}, setOf(check.txn.GTID)
	if check.unread != nil {
		wanted.AddSet(check.unread)
	} else {
		f.gtid, f.wantsHash = check.txn.GTID, check.txn.Host == h.UUID
	}
	if err := f.find(ctx, l, n.only(wanted)); err != nil {
		// Not wrapped: a host that cannot be checked halts nothing, since another may yet be promoted.
		return fmt.Errorf("cannot read %s again on %s: %s", check.txn.GTID, n.Address, err.Error())
	}
	return check.verdict(h, f.found)
}

// awaitBetterHost returns once the channel is to choose again, or ctx has ended.
func (c *Channel) awaitBetterHost(ctx context.Context, s hostState) {
	for pause.For(ctx, min(max(c.opts.Config.Heartbeat, 250*time.Millisecond), 2*time.Second)) {
		if _, act := c.stepHosts(ctx, s); act.kind != actStay {
			return
		}
	}
}

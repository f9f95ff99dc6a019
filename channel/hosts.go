package channel

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
)

// probeTimeout is how long a host has to answer before the others are judged without it.
const probeTimeout = 3 * time.Second

// host is a channel's configured host or one of its standbys, as of one look.
type host struct {
	cfg config.Channel
	// node is nil if it could not be reached.
	*node
	// unfit says why it cannot be read.
	unfit error
	// sources and replicas hold the UUIDs that it replicates from and to.
	sources, replicas []binlog.UUID
	// follows is set if it replicates from another host of the channel.
	follows bool
	// faults are those of its replication from other servers.
	faults []conn.ApplierFault
}

// The ranks of a host.
const (
	rankReadOnly = iota
	rankFollows
	rankPrimary
)

func (h *host) rank() int {
	switch {
	case h.node == nil || h.readOnly:
		return rankReadOnly
	case h.follows:
		return rankFollows
	default:
		return rankPrimary
	}
}

// own returns the transactions that began on the host.
func (h *host) own() *binlog.GTIDSet { return h.executed.Filter(h.owns) }

// probe looks at all of a channel's hosts at once. homes are those it has read before.
func probe(ctx context.Context, cfg config.Channel, homes []binlog.UUID) []*host {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var hosts []*host
	var probes sync.WaitGroup
	for _, address := range cfg.Addresses() {
		h := &host{cfg: cfg.At(address)}
		hosts = append(hosts, h)
		probes.Go(func() {
			if h.unfit = h.look(ctx); h.unfit != nil && ctx.Err() != nil {
				h.unfit = fmt.Errorf("it does not answer within %s", probeTimeout)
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

func (h *host) look(ctx context.Context) error {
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
	if rows, err = l.Replicas(); l.Broken {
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

package server

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/server/ha/role"
	"github.com/binweave/binweave/server/ha/witness"
	"github.com/binweave/binweave/storage"
)

// This file has the role Active without etcd, where the nodes witness which server writes the log.

const (
	keyClaim = "claim"
	// witnessTick is how often the channels are looked at for a node to watch.
	witnessTick = 100 * time.Millisecond
	// unreachedPause lies between two attempts on a node that its channel does not reach.
	unreachedPause = 5 * time.Second
)

// leadWithoutEtcd writes the log until ctx ends, something fails, or the nodes show another active server.
func (r *roleRunner) leadWithoutEtcd(ctx context.Context) error {
	claim, err := r.chooseClaim(ctx)
	if ctx.Err() != nil {
		return nil
	}
	if err == nil {
		err = r.leadUnder(ctx, claim)
	}
	if errors.Is(err, witness.ErrSuperseded) {
		return r.save(func(s *role.Saved) { s.Superseded = err.Error() })
	}
	return err
}

// loggedClaim returns the witness of the log's latest claim, and the nodes to ask.
func (r *roleRunner) loggedClaim() (*witness.Witness, []config.Channel, error) {
	claims, err := storage.Saved[witness.Claim](r.log.Log, keyClaim)
	if err != nil {
		return nil, nil, err
	}
	claim, found := claims[""]
	if !found {
		claim = witness.Claim{Generation: 1, Disk: r.saved.Load().Disk}
	}
	d, err := readDefinitions(r.cfg, zap.NewNop())
	if err != nil {
		return nil, nil, err
	}
	return &witness.Witness{Log: r.log.UUID(), Claim: claim}, d.all(), nil
}

// chooseClaim returns the claim under which this server may begin a term, or witness.ErrSuperseded.
func (r *roleRunner) chooseClaim(ctx context.Context) (witness.Claim, error) {
	last, nodes, err := r.loggedClaim()
	if err != nil {
		return witness.Claim{}, err
	}
	saved := r.saved.Load()
	claim := witness.Claim{Generation: last.Generation, Disk: saved.Disk, Address: r.self.Address}
	switch {
	case saved.Promoted && !saved.MayLackEnd: // the last active server has yielded
		claim.Generation++
	case saved.Promoted:
		claim.Generation = last.Glance(ctx, nodes).After(last.Claim)
	case saved.MayLackEnd || last.Disk != saved.Disk: // a restored log succeeds only a server that is gone
		seen := last.Survey(ctx, nodes)
		claim.Generation, err = seen.After(last.Claim), seen.Occupied()
	case saved.Witnessed:
		seen := last.Glance(ctx, nodes)
		if seen.Occupied() != nil && seen.After(claim) == claim.Generation+1 { // the lock may be that of this server's last process
			seen = last.Survey(ctx, nodes)
		}
		err = seen.Supersedes(claim)
	}
	return claim, err
}

func (r *roleRunner) leadUnder(ctx context.Context, claim witness.Claim) error {
	r.log.Put(keyClaim, claim)
	if err := r.beginTerm(nil); err != nil {
		return err
	}
	w := &witness.Witness{Log: r.log.UUID(), Claim: claim}
	g, leading := errgroup.WithContext(ctx)
	leading, stop := context.WithCancel(leading)
	defer stop()
	g.Go(func() error { return r.watchNodes(leading, w, g) })
	g.Go(func() error {
		defer stop()
		return r.ingest(leading, authority{leads: func() error { return nil }, confirm: w.Confirm})
	})
	return g.Wait()
}

// watchNodes keeps a task in a group for each node, so that a silent one holds up no other.
// It leaves alone the nodes of a fan-in that has only ever had this server.
func (r *roleRunner) watchNodes(ctx context.Context, w *witness.Witness, g *errgroup.Group) error {
	var watched sync.Map
	for pause.For(ctx, witnessTick) {
		in, _ := r.activity.get()
		if in == nil {
			continue
		}
		channels := in.Channels()
		isMember := func(c Channel) bool { return in.Merger.IsMember(c.cfg.Name) }
		if !r.saved.Load().Witnessed && w.Generation == 1 && len(r.source.Mirrors()) == 0 && !slices.ContainsFunc(channels, isMember) {
			continue
		}
		if err := r.save(func(s *role.Saved) { s.Witnessed = true }); err != nil {
			return err
		}
		for _, c := range channels {
			if _, busy := watched.LoadOrStore(c.cfg.Name, true); !busy {
				g.Go(func() error {
					defer watched.Delete(c.cfg.Name)
					return watchNode(ctx, w, in, c)
				})
			}
		}
	}
	return nil
}

// watchNode returns when it is time to connect again.
func watchNode(ctx context.Context, w *witness.Witness, in *ingestion, c Channel) error {
	node := c.Reader.Config()
	err := w.Watch(ctx, node, func() bool {
		return slices.ContainsFunc(in.Channels(), func(other Channel) bool {
			now := other.Reader.Config()
			return now.Name == node.Name && now.Source() == node.Source() && !now.Unpromoted
		})
	})
	if err != nil {
		return err
	}
	for began := time.Now(); pause.For(ctx, time.Second); {
		if c.Reader.Status().Connected || time.Since(began) >= unreachedPause {
			break
		}
	}
	return nil
}

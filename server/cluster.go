package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/server/cluster"
	"github.com/binweave/binweave/server/cluster/handoff"
	"github.com/binweave/binweave/server/cluster/preflight"
	"github.com/binweave/binweave/server/cluster/seed"
	"github.com/binweave/binweave/server/cluster/verify"
)

// The commands that work on the nodes. Check takes whether the cluster is a plain
// fan-in, Setup whether only to print, and Retire a channel's name.
var (
	Check      = control.Command[bool, preflight.Finding]{Name: "check", Admin: true}
	Setup      = control.Command[bool, preflight.Outcome]{Name: "setup", Admin: true}
	Handoff    = control.Command[handoff.Request, handoff.Result]{Name: "handoff", Admin: true}
	Retire     = control.Command[string, control.None]{Name: "retire", Admin: true}
	Snapshot   = control.Command[seed.Request, seed.Piece]{Name: "snapshot", Admin: true}
	AddReplica = control.Command[preflight.ReplicaRequest, seed.Piece]{Name: "add_replica", Admin: true}
	Verify     = control.Command[verify.Request, verify.Report]{Name: "verify", Admin: true}
)

// openCluster readies the ingestion to work on its nodes.
func (in *ingestion) openCluster(ctx context.Context) (err error) {
	in.nodes = &cluster.Cluster{
		Config: in.cfg, Nodes: in.listNodes, SkippedDir: filepath.Join(in.cfg.DataDir, skippedDir),
		Merger: in.Merger, Log: in.log.Log, UUID: in.log.UUID(), Leads: in.leads, Confirm: in.confirm, Share: in.share,
	}
	in.mover, err = handoff.New(ctx, in.nodes, filepath.Join(in.cfg.DataDir, handoffsFile), in.logger)
	return err
}

func (in *ingestion) listNodes() (all []cluster.Node) {
	for _, m := range in.Channels() {
		node := cluster.Node{Channel: m.Reader.Config(), Assigned: m.Reader.Status().Assigned}
		node.Supplies = func(uuid binlog.UUID) bool { return in.cluster.Home(uuid) == m.cfg.Name }
		switch violation := in.Merger.Status(m.cfg.Name).Halt; {
		case m.stopped:
			node.Trouble = fmt.Sprintf("channel %s is stopped; run `binweave channel start %[1]s`", m.cfg.Name)
		case violation != nil:
			node.Trouble = violation.WithRemedy()
		case m.Halt != nil:
			node.Trouble = m.Halt.Error()
		}
		all = append(all, node)
	}
	return all
}

func (in *ingestion) handleCluster(m control.Mux) {
	handlePreflight(m, in.nodes, in.mover)
	Handoff.Handle(m, in.mover.Move)
	Retire.HandleNone(m, func(ctx context.Context, name string) error {
		return in.mover.Retire(ctx, name, func(name string) error {
			if err := in.channels.stop(name); err != nil {
				return err
			}
			return in.channels.remove(name, false)
		})
	})
	Snapshot.Handle(m, func(ctx context.Context, r seed.Request, emit func(seed.Piece) error) error {
		return seed.Take(ctx, in.nodes, r, emit)
	})
	AddReplica.Handle(m, func(ctx context.Context, r preflight.ReplicaRequest, emit func(seed.Piece) error) error {
		return preflight.AddReplica(ctx, in.nodes, r, emit)
	})
	snapshot.Handle(m, seed.Source(in.nodes), requireReadData)
	Verify.Handle(m, func(ctx context.Context, r verify.Request, emit func(verify.Report) error) error {
		return verify.Run(ctx, in.nodes, r, emit)
	})
}

// requireReadData refuses a request whose user may not read the nodes' tables.
func requireReadData(ctx context.Context) error {
	user := binlogserver.UserOf(ctx)
	if user.ReadData {
		return nil
	}
	return fmt.Errorf("user %s may not read the nodes' tables; give it read_data: true in binweave's configuration and restart binweave, or use another user", user.Name)
}

func handlePreflight(m control.Mux, c *cluster.Cluster, mover *handoff.Mover) {
	Check.HandleAll(m, func(ctx context.Context, fanIn bool) ([]preflight.Finding, error) {
		return preflight.Check(ctx, c, mover, fanIn), nil
	})
	Setup.HandleAll(m, func(ctx context.Context, onlyPrint bool) ([]preflight.Outcome, error) {
		return preflight.Setup(ctx, c, mover, onlyPrint)
	})
}

// WithoutServer answers Check and Setup while no server runs.
func WithoutServer(cfg *config.Config) (control.Caller, error) {
	d, err := readDefinitions(cfg, zap.NewNop())
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; run this as the server's user, or start the server", err)
	} else if err != nil {
		return nil, err
	}
	commands := control.Mux{}
	handlePreflight(commands, &cluster.Cluster{Config: cfg, SkippedDir: filepath.Join(cfg.DataDir, skippedDir), Nodes: func() (all []cluster.Node) {
		for _, c := range d.all() {
			all = append(all, cluster.Node{Channel: c})
		}
		return all
	}}, nil)
	return commands, nil
}

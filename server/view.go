package server

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"go.uber.org/zap"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/channel"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster"
)

// clusterView is the channels and owners as the ingestion has them or, without one, as of the log's last commit.
type clusterView struct {
	merger   *merge.Merger
	cluster  *channel.Cluster
	channels []channelView
}

type channelView struct {
	// Channel has the host that is being read.
	config.Channel
	stopped, reached bool
	// merged and upTo are set only without an ingestion.
	merged binlog.Position
	upTo   time.Time
}

func (s reporter) view() *clusterView {
	in, _ := s.activity.get()
	if in == nil {
		v, err := s.metadata.committed.get(s.loadView)
		if err != nil { // the ingestion reports it
			return &clusterView{merger: &merge.Merger{}, cluster: &channel.Cluster{}}
		}
		return v
	}
	v := &clusterView{merger: in.Merger, cluster: &in.cluster}
	for _, c := range in.Channels() {
		v.channels = append(v.channels, channelView{Channel: c.Reader.Config(), stopped: c.stopped, reached: c.Reader.Status().Node.ServerID != 0})
	}
	return v
}

func (s reporter) loadView() (_ *clusterView, err error) {
	v := &clusterView{cluster: &channel.Cluster{}}
	if v.merger, err = merge.Observe(s.log.Log); err != nil {
		return nil, err
	}
	cursors, err := v.merger.Cursors()
	if err != nil {
		return nil, err
	}
	d, err := readDefinitions(s.cfg, zap.NewNop())
	if err != nil {
		return nil, err
	}
	for _, c := range d.all() {
		view := channelView{Channel: c, stopped: d.amended[c.Name].Stopped}
		for _, cursor := range cursors {
			if cursor.Channel == c.Name {
				v.cluster.Join(c.Name, cursor)
				view.Channel = c.At(cursor.Node.Address)
				view.reached, view.merged, view.upTo = cursor.Node.ServerID != 0, cursor.Position, cursor.UpTo()
			}
		}
		v.channels = append(v.channels, view)
	}
	return v, nil
}

func (v *clusterView) find(name string) (channelView, error) {
	return cluster.FindChannel(v.channels, func(c channelView) string { return c.Name }, name)
}

// nodes tells the binlog server of the servers behind the channels.
type nodes struct{ reporter }

func (n nodes) NodeWithServerID(id uint32) (string, []binlog.UUID, bool) {
	return n.view().cluster.NodeWithServerID(id)
}

// Members leaves out a channel that reads files, whose node can never be asked,
// and one that is stopped and has never reached its node.
func (n nodes) Members() (names []string) {
	for _, c := range n.view().channels {
		if c.Host != "" && (!c.stopped || c.reached) {
			names = append(names, c.Name)
		}
	}
	return names
}

func (n nodes) Address(name string) string {
	c, _ := n.view().find(name)
	return fmt.Sprint(c.Host, ":", c.Port)
}

func (n nodes) Owner(db, table string) (string, bool) {
	owner, ok := n.view().merger.Owner(seqevent.Unit{DB: db, Table: table})
	return owner.Channel, ok && owner.Channel != ""
}

func (n nodes) Dial(ctx context.Context, name string) (*client.Conn, error) {
	c, err := n.view().find(name)
	if err != nil {
		return nil, err
	}
	session, end := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, end)()
	return conn.Dial(session, c.Endpoint())
}

// Owner says who may write a database or a table.
type Owner = binlogserver.Owner

func (s reporter) owners() []Owner {
	v := s.view()
	chains, _ := v.merger.Owners()
	all := make([]Owner, len(chains))
	for i, c := range chains {
		all[i] = v.describe(c)
	}
	return all
}

func (v *clusterView) describe(c merge.Owner) Owner {
	o := Owner{DB: c.DB, Table: c.Table, Seq: c.Seq, Implicit: c.Implicit, FoldsCase: v.merger.FoldsCase(c.Channel)}
	if c.Released {
		return o
	}
	o.Channel = c.Channel
	if i := slices.IndexFunc(v.channels, func(ch channelView) bool { return ch.Name == c.Channel }); i >= 0 && v.channels[i].Host != "" {
		o.Host, o.Port = v.channels[i].Host, uint16(v.channels[i].Port)
	}
	return o
}

// unmanaged lists the configuration's patterns, and the databases that are known to match them. A lock overrides both.
func (s reporter) unmanaged() (all []Owner) {
	merger := s.view().merger
	names := slices.Concat(s.cfg.Unmanaged, merger.Unmanaged())
	slices.Sort(names)
	for _, db := range slices.Compact(names) {
		if _, owned := merger.Owner(seqevent.Unit{DB: db}); !owned {
			all = append(all, Owner{DB: db, Unmanaged: true})
		}
	}
	return all
}

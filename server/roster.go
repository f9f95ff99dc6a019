package server

import (
	"go.uber.org/zap"

	"github.com/binweave/binweave/channel"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/server/cluster"
)

// roster is the channels and owners as the intake has them or, without one, as of the log's last commit.
type roster struct {
	merger   *merge.Merger
	cluster  *channel.Cluster
	channels []listed
}

type listed struct {
	// Channel has the host that is being read.
	config.Channel
	stopped, reached bool
	merged           binlog.Position
}

func (s *server) roster() *roster {
	in := s.running()
	if in == nil {
		r, err := s.copied.get(s.loadRoster)
		if err != nil { // the intake reports it
			return &roster{merger: &merge.Merger{}, cluster: &channel.Cluster{}}
		}
		return r
	}
	r := &roster{merger: in.merger, cluster: &in.cluster}
	for _, m := range in.channels.list() {
		r.channels = append(r.channels, listed{Channel: m.channel.Config(), stopped: m.stopped, reached: m.channel.Status().Node.ServerID != 0})
	}
	return r
}

func (s *server) loadRoster() (_ *roster, err error) {
	r := &roster{cluster: &channel.Cluster{}}
	if r.merger, err = merge.Observe(s.log); err != nil {
		return nil, err
	}
	cursors, err := r.merger.Cursors()
	if err != nil {
		return nil, err
	}
	d, err := readDefinitions(s.cfg, zap.NewNop())
	if err != nil {
		return nil, err
	}
	for _, c := range d.all() {
		l := listed{Channel: c, stopped: d.amended[c.Name].Stopped}
		for _, cursor := range cursors {
			if cursor.Channel == c.Name {
				r.cluster.Join(c.Name, cursor)
				l.Channel = c.At(cursor.Node.Address)
				l.reached, l.merged = cursor.Node.ServerID != 0, cursor.Position
			}
		}
		r.channels = append(r.channels, l)
	}
	return r, nil
}

func (r *roster) find(name string) (listed, error) {
	return cluster.FindChannel(r.channels, func(l listed) string { return l.Name }, name)
}

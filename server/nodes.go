package server

import (
	"context"
	"fmt"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/seqevent"
)

// nodes tells the binlog server of the servers behind the channels.
type nodes struct{ *server }

func (n nodes) NodeWithServerID(id uint32) (string, []binlog.UUID, bool) {
	return n.roster().cluster.NodeWithServerID(id)
}

// Members leaves out a channel that reads files, whose node can never be asked,
// and one that is stopped and has never reached its node.
func (n nodes) Members() (names []string) {
	for _, c := range n.roster().channels {
		if c.Host != "" && (!c.stopped || c.reached) {
			names = append(names, c.Name)
		}
	}
	return names
}

func (n nodes) Address(name string) string {
	c, _ := n.roster().find(name)
	return fmt.Sprint(c.Host, ":", c.Port)
}

func (n nodes) Owner(db, table string) (string, bool) {
	owner, ok := n.roster().merger.Owner(seqevent.Unit{DB: db, Table: table})
	return owner.Channel, ok && owner.Channel != ""
}

func (n nodes) Dial(ctx context.Context, name string) (*client.Conn, error) {
	c, err := n.roster().find(name)
	if err != nil {
		return nil, err
	}
	session, end := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, end)()
	return conn.Dial(session, c.Endpoint())
}

// Owner says who may write a database or a table. Channel is empty while it lies released.
type Owner struct {
	DB      string `json:"db"`
	Table   string `json:"table"`
	Channel string `json:"channel"`
	Seq     uint64 `json:"seq"`
	Host    string `json:"host"`
	Port    uint16 `json:"port"`
}

func (s *server) owners() []Owner {
	r, hosts := s.roster(), map[string]Owner{}
	for _, c := range r.channels {
		if c.Host != "" {
			hosts[c.Name] = Owner{Host: c.Host, Port: uint16(c.Port)}
		}
	}
	chains, _ := r.merger.Owners()
	all := make([]Owner, len(chains))
	for i, c := range chains {
		if !c.Released {
			all[i] = hosts[c.Channel]
			all[i].Channel = c.Channel
		}
		all[i].DB, all[i].Table, all[i].Seq = c.DB, c.Table, c.Seq
	}
	return all
}

func (s *server) ownerRows() (rows []binlogserver.Owner) {
	for _, o := range s.owners() {
		rows = append(rows, binlogserver.Owner{DB: o.DB, Table: o.Table, Channel: o.Channel, Host: o.Host, Port: o.Port, Seq: o.Seq})
	}
	return rows
}

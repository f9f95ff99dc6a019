package server

import (
	"cmp"
	"fmt"
	"net"
	"slices"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/status"
)

// Reader is a client that dumps the global log.
type Reader struct {
	// Kind is status.KindReplica or status.KindFlowReader.
	Kind string `json:"kind"`
	// Name is a node's channel, a flow's name, or else made of Host and ServerID.
	Name string `json:"name"`
	// Channel is empty unless the reader is a node.
	Channel string `json:"channel"`
	// Host is the one that it has reported, or else that of Address.
	Host       string  `json:"host"`
	ServerID   uint32  `json:"server_id"`
	User       string  `json:"user"`
	Address    string  `json:"address"`
	Connection uint32  `json:"connection"`
	File       string  `json:"file"`
	LagSeconds float64 `json:"lag_seconds"`
}

// readers lists them by name. It is never nil.
func (s reporter) readers() []Reader {
	all := []Reader{}
	for _, d := range s.dumps() {
		channel := ""
		if uuid, err := binlog.ParseUUID(d.ReplicaUUID); err == nil {
			channel = s.view().cluster.Home(uuid)
		}
		all = append(all, describeReader(d, channel))
	}
	slices.SortFunc(all, func(a, b Reader) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Connection, b.Connection))
	})
	return all
}

func describeReader(d binlogserver.Dump, channel string) Reader {
	host, _, _ := net.SplitHostPort(d.Address) // it is a socket's
	r := Reader{
		Kind: status.KindReplica, Channel: channel, Host: cmp.Or(d.ReportedHost, host), ServerID: d.ServerID,
		User: d.User, Address: d.Address, Connection: d.Connection, File: d.File, LagSeconds: status.Seconds(d.Behind),
	}
	r.Name = cmp.Or(channel, fmt.Sprintf("%s (server id %d)", r.Host, r.ServerID))
	if d.Flow != "" {
		r.Kind, r.Name, r.Channel = status.KindFlowReader, d.Flow, ""
	}
	return r
}

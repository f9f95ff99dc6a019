// Package status says how a channel, a flow or a reader is doing. `binweave status`,
// SHOW REPLICA STATUS, the console and the metrics all show the same Part.
package status

import (
	"time"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
)

// Values of Part.Kind.
const (
	KindChannel = "channel"
	KindFlow    = "flow"
	// These read a server's log. A KindFlowReader is a flow as that server sees it.
	KindReplica    = "replica"
	KindFlowReader = "flow_reader"
	KindMirror     = "mirror"
)

// The states of a channel. A reader is connecting or streaming, and a flow has further states.
const (
	Connecting = "connecting"
	Streaming  = "streaming"
	Waiting    = "waiting"
	Stopped    = "stopped"
	Halted     = "halted"
)

// A subscription is streaming, connecting, stopped, or in one of these states.
const (
	Missing = "missing"
	Unknown = "unknown"
)

// Part is a channel, a flow, or a reader of the global log, at one moment.
// Its JSON is that of a channel in `binweave status --json`.
type Part struct {
	Kind  string `json:"-"`
	Name  string `json:"name"`
	State string `json:"state"`
	// Error is why the part has halted or cannot connect, since ErrorTime.
	Error     string    `json:"error"`
	ErrorTime time.Time `json:"-"`
	// LagSeconds is the age of the oldest transaction that waits. For a channel
	// without a link to its node, it is the greatest age that one can have.
	LagSeconds float64 `json:"lag_seconds"`
	WaitingFor string  `json:"waiting_for"`
	// From and To are what the part reads and writes, as far as they are known, and Position is how far it is.
	From     string `json:"source"`
	To       string `json:"-"`
	Position string `json:"-"`
	// Read and Merged are how far a channel has fetched and merged its node's binlog, and RelayBytes is what lies between.
	Read       binlog.Position `json:"read"`
	Merged     binlog.Position `json:"merged"`
	RelayBytes int64           `json:"relay_bytes"`
	// These count since the process took the part on. Only a flow has Rows and Conflicts.
	Transactions int64 `json:"transactions"`
	Violations   int64 `json:"violations"`
	Rows         int64 `json:"-"`
	Conflicts    int64 `json:"-"`
	// HaltedAt is the GTID of the transaction that an operator may accept or skip.
	HaltedAt string `json:"halted_at,omitempty"`
	// Subscription is nil unless the channel's node is a member of the cluster, and can be asked.
	Subscription *Subscription `json:"subscription,omitempty"`
	// Worker runs a flow.
	Worker string `json:"-"`
	Node   Node   `json:"-"`
}

// Subscription is how a node applies the global log.
type Subscription struct {
	State string `json:"state"`
	// LagSeconds is the age of the oldest transaction of the log that the node lacks.
	LagSeconds float64 `json:"lag_seconds"`
}

// Resources is what a server may run out of. It is zero until it is measured.
type Resources struct {
	// DiskFree and DiskSize are the bytes of the data directory's fullest disk.
	DiskFree, DiskSize int64
	// Expiries holds the end of each certificate, by the subject that its alarm would have.
	Expiries map[string]time.Time
}

// Node is the server that a channel reads, and how the channel logs in.
type Node struct {
	// Host is a folder for a direct read.
	Host, User   string
	Port         uint16
	AutoPosition bool
	TLS          config.ChannelTLS
	// ServerID and UUID are zero until the node is reached.
	ServerID uint32
	UUID     binlog.UUID
	// Retrieved is the GTID set fetched from the node. It may be nil.
	Retrieved *binlog.GTIDSet
}

// Seconds returns a lag to the millisecond. A negative one, as clocks that disagree give, is 0.
func Seconds(d time.Duration) float64 { return float64(max(d, 0).Milliseconds()) / 1000 }

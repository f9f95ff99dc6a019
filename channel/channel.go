// Package channel turns one node's binlog, dumped or read from its folder,
// into whole and plain transactions in a relay queue.
//
//   - Each transaction is handed over once, in the node's order, whatever
//     happens to the link. A partial one is never handed over.
//   - Every event has a checksum, none is compressed, every transaction has a
//     GTID, and XA is folded into ordinary transactions.
//   - On every connect the node must still hold what the channel took from it,
//     in the same binlog.
//   - It moves to a standby only if that holds all it has taken, and acknowledges
//     a transaction only once that is durable here.
//   - An error that may pass is retried. A fault halts the channel, with the
//     position, the cause and the remedy.
//
// resume.go and failover.go explain and decide how a channel goes on after a break.
//
// One goroutine runs a channel. Any may ask for its status.
package channel

import (
	"context"
	"crypto/x509"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/relay"
)

// Options is what a channel works with.
type Options struct {
	Config config.Channel
	// ServerID and ServerUUID are how this server introduces itself to the node.
	ServerID   uint32
	ServerUUID binlog.UUID
	// Offline reads the files that exist, and retries nothing. Config.BinlogDir
	// may then name a single file.
	Offline bool
	// RefuseFilters halts the channel at a host whose binlog leaves databases out.
	RefuseFilters bool
	// Cursor stands at the end of Queue. The channel takes it over.
	Cursor  *record.Cursor
	Queue   *relay.Queue
	Cluster *Cluster
	// Merged returns the GTIDs in the global log.
	Merged func() *binlog.GTIDSet
	// Cursors returns how far each channel is merged, also those that are gone.
	Cursors func() ([]*record.Cursor, error)
	// QueueEnd returns how far a channel that is gone had fetched, given one of Cursors.
	// It may be nil if Cursors returns none.
	QueueEnd func(*record.Cursor) (*record.Cursor, error)
	Alarms   *alarm.Board
	Logger   *zap.Logger
}

// Status is a channel's own view of itself, which leaves out the merger's.
type Status struct {
	// Connected is set while events can flow.
	Connected bool
	// Err is the last error. It is cleared once events flow again.
	Err error
	// WaitingFor says in words what holds the channel up, if anything does.
	WaitingFor string
	// Position is the end of what was read.
	Position binlog.Position
	// CaughtUp is set if the node had nothing more when last heard.
	CaughtUp bool
	Progress
	// skipping is set if the node, when last heard, had left transactions out of the dump.
	skipping bool
	// ByGTID is set if the node is asked by GTID, not by position.
	ByGTID   bool
	Node     record.Node
	Assigned binlog.UUID
	// Served holds the transactions under this server's own UUID that the node had
	// applied on connecting. It is nil until then, and for a folder.
	Served *binlog.GTIDSet
	// Certificates is the chain that the node has last presented, if the channel verifies it.
	Certificates []*x509.Certificate
}

// Channel reads one node.
type Channel struct {
	opts   Options
	name   string
	cursor *record.Cursor
	source source
	log    *zap.Logger
	state  resumeState

	mu     sync.Mutex
	status Status
	// reading is the settings for the host being read.
	reading config.Channel
	// These follow the cursor, for other goroutines. See history.
	taken, given *binlog.GTIDSet
	movable      bool
	retention    time.Duration
	// interrupt ends the running session with the event nodeChanged. acks is that session's node.acks.
	interrupt func()
	acks      bool
}

// source is a node's binlog: its dump or its folder.
type source interface {
	// connect starts a conversation with the node, which lasts until ctx ends.
	connect(ctx context.Context) (link, *node, error)
}

// link is one conversation. It carries at most one stream of events.
type link interface {
	stream(ctx context.Context, req request) (eventStream, error)
	Close()
}

// request says which part of a binlog to send.
type request struct {
	// have, if set, asks for all transactions that it lacks. Otherwise the
	// stream begins at from, or at the oldest file if that has no name.
	have *binlog.GTIDSet
	from binlog.Position
	// follow waits at the end for more.
	follow bool
	// beforeRead is called whenever the stream may be about to block.
	beforeRead func() error
	// beforeAck, if set, asks for a semi-sync dump. It returns what may be acknowledged.
	beforeAck func() (binlog.Position, error)
}

// eventStream yields what a dump does: an artificial rotation and a format
// description for each file, its events, and heartbeats when idle.
type eventStream interface {
	Next() (binlog.Event, error)
	// Intact verifies the latest event, which is not artificial.
	Intact(binlog.Event) bool
}

// New returns a channel that has joined its cluster and is ready to run.
func New(opts Options) *Channel {
	c := &Channel{opts: opts, name: opts.Config.Name, cursor: opts.Cursor, taken: &binlog.GTIDSet{}}
	c.state = resumeState{offline: opts.Offline, autoPosition: opts.Config.AutoPosition}
	c.log = opts.Logger.With(zap.String("channel", c.name))
	c.reading = opts.Config.At(c.cursor.Node.Address)
	if opts.Config.BinlogDir != "" {
		c.source = &folder{path: opts.Config.BinlogDir, offline: opts.Offline, start: opts.Config.Start, cursor: c.cursor}
	} else {
		c.source = &dumper{cfg: c.reading, opts: &c.opts}
		c.reading.Unpromoted = c.reading.Source() != opts.Config.Source() && !c.cursor.Node.Promoted
		c.retention = c.cursor.Node.Retention
	}
	for xid, p := range c.cursor.Prepared {
		if !opts.Queue.HasSpool(p.Spool) {
			p.Spool = relay.Spool{}
			c.cursor.Prepared[xid] = p
		}
	}
	c.publish()
	upTo, now := c.cursor.UpTo(), time.Now()
	if upTo.IsZero() || upTo.After(now) {
		upTo = now
	}
	c.noteNothingUnread(upTo)
	opts.Cluster.Join(c.name, c.cursor)
	return c
}

// publish shows the cursor to other goroutines. The caller holds the lock.
func (c *Channel) publish() {
	at := c.cursor
	c.status.Position, c.status.Node = at.Position, at.Node
	c.taken.AddSet(at.Taken)
	if at.Origin != nil {
		c.given, c.movable = at.Origin.Given, at.LastRead.GTID.Number != 0 || at.LastRead.Start.File == ""
	}
}

// Status returns how the channel is doing.
func (c *Channel) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.status
}

// Config returns the channel's settings, with the host and port that it reads now.
func (c *Channel) Config() config.Channel {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reading
}

// Taken returns the node's GTIDs that the channel has read, apart from copies.
func (c *Channel) Taken() *binlog.GTIDSet {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.taken.Clone()
}

func (c *Channel) update(change func(*Status)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.status)
}

// await blocks until the cluster names no channel for a condition, and says
// meanwhile why this one waits.
func (c *Channel) await(ctx context.Context, pending func(*member) bool, why string) error {
	cluster := c.opts.Cluster
	return cluster.mu.WaitUntil(ctx, func() (bool, error) {
		name := cluster.firstLocked(c.name, pending)
		c.update(func(s *Status) {
			s.WaitingFor = ""
			if name != "" {
				s.WaitingFor = fmt.Sprintf("waits until channel %s has reached its node once, to learn %s; "+
					"get %[1]s connected and started, or stop and remove it", name, why)
			}
		})
		return name == "", nil
	})
}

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
//   - A fault that may pass is retried. Any other halts the channel, with the
//     position, the cause and the remedy.
//
// One goroutine runs a channel. Any may ask for its status.
package channel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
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
	// Err is the last fault. It is cleared once events flow again.
	Err error
	// WaitingFor says in words what holds the channel up, if anything does.
	WaitingFor string
	// Position is the end of what was read.
	Position binlog.Position
	// CaughtUp is set if the node had nothing more when last heard.
	CaughtUp bool
	Heard    time.Time
	// Newest is when the last transaction read was committed, and Delay how
	// long after that it arrived.
	Newest time.Time
	Delay  time.Duration
	// ByGTID is set if the node is asked by GTID, not by position.
	ByGTID   bool
	Node     record.Node
	Assigned binlog.UUID
	// Served holds the transactions under this server's own UUID that the node had
	// applied on connecting. It is nil until then, and for a folder.
	Served *binlog.GTIDSet
}

// Channel reads one node.
type Channel struct {
	opts   Options
	name   string
	cursor *record.Cursor
	source source
	log    *zap.Logger
	// purgedWitness is a transaction that cannot be read again, as its file is gone.
	purgedWitness record.Witness
	// detour is a stretch of files that a dump by GTID would pass over.
	detour detour
	// reclaimed holds the series whose copies have made the channel connect again.
	reclaimed map[binlog.Series]bool
	// astray is set if a channel that acknowledges must find its position by GTID.
	astray bool

	mu     sync.Mutex
	status Status
	// reading is the settings for the host being read.
	reading config.Channel
	// These follow the cursor, for other goroutines.
	taken, given *binlog.GTIDSet
	movable      bool
	// readUpTo is a time before which the node has written nothing that is unread.
	readUpTo  time.Time
	retention time.Duration
	// again ends the session, and acks is its node's.
	again context.CancelCauseFunc
	acks  bool
}

// source is a node's binlog: its dump or its folder.
type source interface {
	// connect starts a conversation with the node, which lasts until ctx ends.
	connect(ctx context.Context) (link, *node, error)
}

// link is one conversation. It carries at most one stream of events.
type link interface {
	stream(ctx context.Context, req request) (events, error)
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
	// secure, if set, asks for a semi-sync dump. It returns what may be acknowledged.
	secure func() (binlog.Position, error)
}

// events yields what a dump does: an artificial rotation and a format
// description for each file, its events, and heartbeats when idle.
type events interface {
	Next() (binlog.Event, error)
	// Intact verifies the latest event, which is not artificial.
	Intact(binlog.Event) bool
}

// New returns a channel that has joined its cluster and is ready to run.
func New(opts Options) *Channel {
	c := &Channel{opts: opts, name: opts.Config.Name, cursor: opts.Cursor, reclaimed: map[binlog.Series]bool{}}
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
	c.taken = &binlog.GTIDSet{}
	c.publish()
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
	if newest := time.UnixMicro(at.Newest); at.Newest != 0 && newest.After(c.readUpTo) {
		c.readUpTo = newest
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

// Run reads until ctx ends or, offline, the files do; it then returns nil. An
// error means that the channel has halted. Run may be called again.
func (c *Channel) Run(ctx context.Context) error {
	waits := pause.Backoff(50*time.Millisecond, 5*time.Second)
	var doubts int
	var reported string
	for {
		began, offset := time.Now(), c.cursor.Offset
		err := c.session(ctx)
		c.update(func(s *Status) { s.Connected, s.CaughtUp, s.WaitingFor = false, false, "" })
		if ctx.Err() != nil || err == nil {
			return nil
		}
		if errors.Is(err, errAgain) {
			continue
		}
		if c.cursor.Offset != offset || time.Since(began) > time.Minute {
			waits.Reset()
			doubts, reported = 0, ""
		}
		var f *fault
		isFault := errors.As(err, &f)
		if isFault && f.doubtful {
			doubts++
		}
		err = c.describe(err)
		c.update(func(s *Status) { s.Err = err })
		if c.opts.Offline || isFault && (!f.doubtful || doubts > maxDoubts) {
			return err
		}
		if err.Error() != reported {
			reported = err.Error()
			c.log.Warn("will connect again", zap.Error(err))
		}
		wait := waits.NextBackOff()
		if len(c.opts.Config.Standbys) > 0 {
			wait = min(wait, time.Second) // a promotion may come at any moment
		}
		if !pause.For(ctx, wait) {
			return nil
		}
	}
}

// describe puts the channel and position before an error.
func (c *Channel) describe(err error) error {
	at := c.cursor.Position
	if f := (*fault)(nil); errors.As(err, &f) && f.at.File != "" {
		at = f.at
	}
	if at.File == "" {
		return fmt.Errorf("channel %s, before its first transaction: %w", c.name, err)
	}
	return fmt.Errorf("channel %s at %s: %w", c.name, at, err)
}

// session connects once and reads for as long as it can.
func (c *Channel) session(ctx context.Context) error {
	var helper sync.WaitGroup
	defer helper.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c.update(func(*Status) { c.again = cancel; c.publish() })

	// A new channel starts on its own host, since a standby's binlog may begin elsewhere.
	var chosen *host
	var err error
	if d, ok := c.source.(*dumper); ok && len(d.cfg.Standbys) > 0 && c.cursor.Origin != nil {
		if chosen, err = c.elect(ctx, d); err != nil {
			return err
		}
		helper.Go(func() { c.reconsider(ctx, chosen); cancel(errAgain) })
	}
	if d, ok := c.source.(*dumper); ok {
		cfg := d.cfg
		helper.Go(func() { c.awaitReset(ctx, cfg); cancel(errAgain) })
	}
	if err = c.read(ctx, chosen); errors.Is(context.Cause(ctx), errAgain) && !errors.As(err, new(*fault)) {
		return errAgain
	}
	return err
}

// read is a session, on the host that was chosen if there are several.
func (c *Channel) read(ctx context.Context, chosen *host) error {
	link, n, err := c.source.connect(ctx)
	if err != nil {
		return err
	}
	defer link.Close()
	if chosen != nil && chosen.UUID != n.UUID {
		return errors.New("another server has just taken the address " + n.Address)
	}
	if err := c.opts.Cluster.identify(c.name, n.Node); err != nil {
		return err
	}
	if dump, ok := link.(*dumpLink); ok && c.opts.RefuseFilters {
		if err := dump.refuseFilters(); err != nil {
			return err
		}
	}
	n.Promoted = chosen != nil && chosen.rank() == rankPrimary
	c.learn(n)
	c.update(func(s *Status) {
		if n.executed != nil {
			s.Served = n.executed.Filter(func(series binlog.Series) bool { return series.UUID == c.opts.ServerUUID })
		}
		c.acks = n.acks
		if chosen != nil {
			c.reading = chosen.cfg
			c.reading.Unpromoted = !n.Promoted && n.Address != c.opts.Config.Source()
		}
	})
	if c.cursor.Origin == nil {
		if err := c.start(ctx, link, n); err != nil {
			return err
		}
		return errAgain
	}

	a := newAssembler(ctx, c, n)
	req, err := a.resume()
	if err != nil {
		return err
	}
	req.follow, req.beforeRead = !c.opts.Offline, a.flush
	if n.acks && !a.byGTID {
		req.secure = a.secure
		if _, err := a.secure(); err != nil {
			return err
		}
	}
	r := reader{visitor: a, crashed: func(end binlog.Position) {
		c.log.Warn("a file ends without a rotation or a stop; unless the node crashed there, it is cut short", zap.Stringer("position", end))
	}}
	err = r.run(ctx, link, req)
	if closeErr := a.close(); closeErr != nil {
		return closeErr
	}
	if c.opts.Offline && isEnd(err) {
		return c.finish(&r, err)
	}
	return a.explain(err)
}

// finish judges the end of an offline channel's files.
func (c *Channel) finish(r *reader, err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		if !r.format.InUse {
			return haltAt(r.at, "the file ends inside a transaction, though its server had closed it; copy it again")
		}
		c.log.Warn("left out the unfinished transaction at the end of a file that was still being written", zap.Stringer("position", c.cursor.Position))
	} else if !r.format.InUse && !r.closed {
		c.log.Warn("the last file is marked closed and ends without a rotation or a stop; "+
			"unless the node crashed there or mysqlbinlog --raw saved it unfinished, it is cut short: copy it again", zap.Stringer("position", r.at))
	}
	for xid, p := range c.cursor.Prepared {
		c.log.Warn("left out an XA transaction that is prepared and not yet committed", zap.String("xid", xid), zap.Stringer("position", p.Start))
	}
	return nil
}

// await blocks until the cluster names no channel for a condition, and says
// meanwhile why this one waits.
func (c *Channel) await(ctx context.Context, pending func(*member) bool, why string) error {
	for {
		name, changed := c.opts.Cluster.first(c.name, pending)
		c.update(func(s *Status) {
			s.WaitingFor = ""
			if name != "" {
				s.WaitingFor = fmt.Sprintf("waits until channel %s has reached its node once, to learn %s; "+
					"get %[1]s connected and started, or stop and remove it", name, why)
			}
		})
		if name == "" {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		}
	}
}

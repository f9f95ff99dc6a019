package channel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
)

// Run reads until ctx ends or, offline, the files do; it then returns nil. An
// error means that the channel has halted. Run may be called again.
func (c *Channel) Run(ctx context.Context) error {
	waits := pause.Backoff(50*time.Millisecond, 5*time.Second)
	var reported string
	for {
		began, offset := time.Now(), c.cursor.Offset
		e := c.session(ctx)
		c.update(func(s *Status) { s.Connected, s.CaughtUp, s.WaitingFor = false, false, "" })
		if ctx.Err() != nil {
			e = resumeEvent{kind: stopped}
		}
		e.progressed = c.cursor.Offset != offset || time.Since(began) > time.Minute
		act := c.step(e)
		switch act.kind {
		case actStop:
			return nil
		case actReconnect:
			continue
		}
		err := c.describe(act.err)
		c.update(func(s *Status) { s.Err = err })
		if act.kind == actHalt {
			return err
		}
		if e.progressed {
			waits.Reset()
		}
		if e.progressed || err.Error() != reported {
			reported = err.Error()
			c.log.Warn("will connect again", zap.Error(err))
		}
		wait := waits.NextBackOff()
		if len(c.opts.Config.Standbys) > 0 {
			wait = min(wait, time.Second) // a promotion may come at any moment
		}
		if !pause.For(ctx, wait) {
			c.step(resumeEvent{kind: stopped})
			return nil
		}
	}
}

func (c *Channel) step(e resumeEvent) (act resumeAction) {
	c.state, act = c.state.next(e)
	return act
}

// describe puts the channel and position before an error.
func (c *Channel) describe(err error) error {
	at := c.cursor.Position
	if f, ok := errors.AsType[*fault](err); ok && f.at.File != "" {
		at = f.at
	}
	if at.File == "" {
		return fmt.Errorf("channel %s, before its first transaction: %w", c.name, err)
	}
	return fmt.Errorf("channel %s at %s: %w", c.name, at, err)
}

// session connects once, reads for as long as it can, and returns what has ended that.
func (c *Channel) session(ctx context.Context) resumeEvent {
	var monitors sync.WaitGroup
	defer monitors.Wait()
	// Only interrupt ends ctx before the reading has ended, unless the channel is stopped.
	ctx, interrupt := context.WithCancel(ctx)
	defer interrupt()
	c.update(func(*Status) {
		c.interrupt = interrupt
		c.publish()
	})

	var hosts hostState
	if d, ok := c.source.(*dumper); ok {
		// A new channel starts on its own host, since a standby's binlog may begin elsewhere.
		if len(d.cfg.Standbys) > 0 && c.cursor.Origin != nil {
			var err error
			if hosts, err = c.chooseHost(ctx, d); err != nil {
				return failure(err)
			}
			monitors.Go(func() {
				c.awaitBetterHost(ctx, hosts)
				interrupt()
			})
		}
		cfg := d.cfg
		monitors.Go(func() {
			c.awaitReset(ctx, cfg)
			interrupt()
		})
	}
	e := c.read(ctx, hosts.host)
	if e.kind == failed && ctx.Err() != nil && !isFault(e.err) {
		return resumeEvent{kind: nodeChanged}
	}
	return e
}

// connect makes sure that it reaches the chosen host, if there is one.
func (c *Channel) connect(ctx context.Context, chosen *host) (link, *node, error) {
	l, n, err := c.source.connect(ctx)
	if err == nil && chosen != nil && chosen.UUID != n.UUID {
		l.Close()
		return nil, nil, errors.New("another server has just taken the address " + n.Address)
	}
	return l, n, err
}

// read connects, and finds a new channel's start or else dumps.
func (c *Channel) read(ctx context.Context, chosen *host) resumeEvent {
	asked := time.Now()
	link, n, err := c.connect(ctx, chosen)
	if err != nil {
		return failure(err)
	}
	defer link.Close()
	if err := c.opts.Cluster.identify(c.name, n.Node); err != nil {
		return failure(err)
	}
	if dump, ok := link.(*dumpLink); ok && c.opts.RefuseFilters {
		if err := dump.refuseFilters(); err != nil {
			return failure(err)
		}
	}
	n.Promoted = chosen != nil && chosen.rank() == rankPrimary
	c.noteSettings(n)
	if n.gtids && n.UUID == c.cursor.Node.UUID && c.cursor.LastRead.GTID.Number != 0 { // a transaction without a GTID is in no set
		c.confirm(asked, n.executed)
	}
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
	if c.cursor.Origin != nil {
		return c.dump(ctx, link, n)
	}
	if err := c.start(ctx, link, n); err != nil {
		return failure(err)
	}
	return resumeEvent{kind: started}
}

// dump resumes at the cursor, and queues the node's transactions.
func (c *Channel) dump(ctx context.Context, l link, n *node) resumeEvent {
	act := c.step(resumeEvent{kind: connected, cursor: c.cursor, node: n, peers: c.peers()})
	if act.kind == actRefuse {
		return failure(act.err)
	}
	a := newAssembler(ctx, c, n, act.plan)
	req := request{have: a.have, from: a.from, follow: !c.opts.Offline, beforeRead: a.flush}
	if n.acks && !a.byGTID() {
		req.beforeAck = a.syncRelay
		if _, err := a.syncRelay(); err != nil {
			return failure(err)
		}
	}
	r := reader{visitor: a, crashed: func(end binlog.Position) {
		c.log.Warn("a file ends without a rotation or a stop; unless the node crashed there, it is cut short", zap.Stringer("position", end))
	}}
	err := r.run(ctx, l, req)
	if closeErr := a.close(); closeErr != nil {
		return failure(closeErr)
	}
	if c.opts.Offline && isEnd(err) {
		return c.finish(&r, err)
	}
	return a.outcome(err)
}

// finish checks the end of an offline channel's files.
func (c *Channel) finish(r *reader, err error) resumeEvent {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		if !r.format.InUse {
			return failure(haltAt(r.at, "the file ends inside a transaction, though its server had closed it; copy it again"))
		}
		c.log.Warn("left out the unfinished transaction at the end of a file that was still being written", zap.Stringer("position", c.cursor.Position))
	} else if !r.format.InUse && !r.closed {
		c.log.Warn("the last file is marked closed and ends without a rotation or a stop; "+
			"unless the node crashed there or mysqlbinlog --raw saved it unfinished, it is cut short: copy it again", zap.Stringer("position", r.at))
	}
	for xid, p := range c.cursor.Prepared {
		c.log.Warn("left out an XA transaction that is prepared and not yet committed", zap.String("xid", xid), zap.Stringer("position", p.Start))
	}
	return resumeEvent{kind: stopped}
}

// stop ends the reading with an event.
func (a *assembler) stop(e resumeEvent) error {
	a.stoppedBy = e
	return errStop
}

// outcome turns the error that has ended the reading into an event.
func (a *assembler) outcome(err error) resumeEvent {
	missing := errors.Is(err, errNoFile)
	if missing && a.comparesFiles() {
		if cause := a.checkBinlog(); errors.Is(cause, errReplaced) {
			return failure(cause)
		}
	}
	switch f, isFault := errors.AsType[*fault](err); {
	case a.stoppedBy.kind != "":
		return a.stoppedBy
	case missing:
		return resumeEvent{kind: fileMissing, cursor: a.cursor, plan: &a.dumpPlan, err: err}
	case isEnd(err):
		return failure(errors.New("the node ended the dump, as it does when it shuts down"))
	case isFault && a.isComparing() && !a.byGTID() && (f.unconfirmed || f.at == a.compare.Start):
		f.error = fmt.Errorf("cannot read again the transaction last taken, at %s; unless the file is damaged, %s (%w)", a.compare.Start, remedyDiverged, f.error)
	}
	return failure(err)
}

package channel

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/relay"
)

// treatment is what becomes of the transaction being read.
type treatment uint8

const (
	take    treatment = iota
	respool           // a prepare whose rows were lost
	copied            // another channel supplies it
	skip              // it was dealt with before
)

// assembler is the visitor that turns one session's transactions into records.
type assembler struct {
	dumpPlan
	ctx    context.Context
	ch     *Channel
	cursor *record.Cursor
	node   *node
	out    batch
	// stoppedBy is set if the assembler has ended the reading itself.
	stoppedBy resumeEvent
	// file is the one being read. Its server began it at fileCreated.
	file        string
	fileCreated uint32
	// flowing is set once the session has entered a file, and caughtUp while the node has nothing more.
	flowing, caughtUp bool
	// skipping is set while the last thing read is a heartbeat for transactions that the node has left out.
	skipping bool
	// newest is the commit time of the last new transaction, and idled is set if the node was idle after it. report takes both.
	newest int64
	idled  bool
	// whole is the end of the last transaction read, or else where the file was entered.
	whole binlog.Position
	// claimedFile is the last file that this channel has claimed in the cluster.
	claimedFile string

	// The transaction being read.
	treatment  treatment
	record     record.Record
	sourceGTID binlog.GTID
	isCompared bool   // it is the plan's compare
	lostXID    string // it is to be the prepare of this, in a respool
	effects    effects
	scratch    []byte
}

func newAssembler(ctx context.Context, c *Channel, n *node, plan *dumpPlan) *assembler {
	return &assembler{
		dumpPlan: *plan, ctx: ctx, ch: c, cursor: c.cursor, node: n,
		out: batch{queue: c.opts.Queue, cursor: c.cursor}, effects: effects{foldsCase: n.FoldsCase},
	}
}

// flush hands over the finished records, and waits until the queue wants more.
func (a *assembler) flush() error {
	if err := a.out.flush(); err != nil {
		return err
	}
	a.report()
	return a.out.queue.Wait(a.ctx)
}

func (a *assembler) report() {
	now := time.Now()
	a.ch.update(func(s *Status) {
		s.ByGTID, s.Assigned = a.byGTID(), a.cursor.Origin.Assigning
		a.ch.publish()
		if a.flowing {
			s.Connected, s.Err, s.CaughtUp, s.skipping = true, nil, a.caughtUp, a.skipping
		}
		if a.idled {
			a.ch.noteNothingUnread(now)
		} else if a.newest != 0 {
			s.noteTransaction(time.UnixMicro(a.newest), now)
		}
		a.idled, a.newest = false, 0
	})
}

// close ends the session, dropping an unfinished transaction.
func (a *assembler) close() error {
	err := errors.Join(a.out.abandon(), a.out.flush())
	a.flowing = false
	a.report()
	return err
}

func (a *assembler) idle() error {
	if a.isComparing() {
		return suspectAt(binlog.Position{}, "the node's binlog ends without the transaction last taken from it, at %s; %s", a.compare.Start, remedyDiverged)
	}
	a.caughtUp, a.idled, a.skipping = true, true, false
	return nil
}

func (a *assembler) skipped() { a.skipping = true }

func (a *assembler) enter(at binlog.Position, f fileHeader) error {
	if err := a.checkFile(at, f); err != nil {
		return err
	}
	a.file, a.fileCreated = at.File, f.created
	if !a.flowing {
		if a.skipsFiles(at) {
			return a.stop(resumeEvent{kind: filesSkipped, file: at})
		}
		a.flowing = true
		a.ch.log.Info("reading", zap.Stringer("from", at), zap.Bool("by_gtid", a.byGTID()), zap.String("version", f.Version))
		// Noted at once, so that a restart knows the host, though it may write nothing for long.
		if was := a.cursor.Node; a.byGTID() && was.UUID != a.node.UUID && was.UUID != (binlog.UUID{}) {
			a.noteSource(at)
		} else if a.node.executed != nil && was.UUID == a.node.UUID && was != a.node.Node {
			a.noteSource(a.cursor.Position)
		}
	}
	a.whole = at
	if a.node.executed == nil && a.node.ServerID != f.ServerID {
		a.node.ServerID = f.ServerID
		if err := a.ch.opts.Cluster.identify(a.ch.name, a.node.Node); err != nil {
			return err
		}
	}
	if at.File == a.cursor.Position.File && a.cursor.FileCreated == 0 && f.created != 0 && a.cursor.Node.UUID == a.node.UUID {
		a.noteSource(a.cursor.Position)
	}
	// Noting a file before it holds a transaction lets the node purge the last one.
	if at.File != a.cursor.Position.File && at.Compare(a.cursor.Position) > 0 && !a.isComparing() && len(a.lost) == 0 {
		a.skipUntil = binlog.Position{}
		a.noteSource(at)
	}
	if a.backfillTo.File != "" && a.cursor.Position.Compare(a.backfillTo) >= 0 {
		return a.stop(resumeEvent{kind: backfilled})
	}
	return a.stopIfLocated()
}

// skipsFiles reports whether a dump's first file lies beyond the cursor's, on the same host.
func (a *assembler) skipsFiles(first binlog.Position) bool {
	c := a.cursor
	// A lost prepare may have its position on a former host.
	return a.byGTID() && c.Node.UUID == a.node.UUID && (len(a.lost) == 0 || len(c.Homes) == 1) && first.File != c.Position.File && first.Compare(c.Position) > 0
}

func (a *assembler) noteSource(at binlog.Position) {
	created := a.cursor.FileCreated
	if at.File == a.file {
		created = a.fileCreated
	}
	a.out.add(&record.Record{Kind: record.Source, Start: at.Offset, Detail: &record.Detail{File: at.File, FileCreated: created, Node: &a.node.Node}})
}

// previous catches files that were cut short between two transactions.
func (a *assembler) previous(at binlog.Position, set *binlog.GTIDSet) error {
	if at.File != a.cursor.Position.File || a.cursor.Position.Offset > at.Offset {
		return nil
	}
	if missing := set.Filter(a.node.owns).Minus(a.cursor.Taken).Minus(a.cursor.Origin.Given); !missing.IsEmpty() {
		return haltAt(at, "the file follows %s, which the files before it do not hold; restore them whole", missing)
	}
	return nil
}

func (a *assembler) begin(t *transaction, e binlog.Event) (err error) {
	at, g := t.start, &t.opening
	a.sourceGTID, a.caughtUp, a.idled, a.skipping = g.GTID, false, false, false
	a.record, a.newest = record.Record{Start: at.Offset, Opening: *g}, g.CommitTime
	a.treatment, err = a.classify(t)
	if a.treatment == skip || a.treatment == respool {
		a.newest = 0 // what is read again says nothing of the lag
	}
	if err != nil || a.treatment == skip {
		return err
	}
	if a.treatment != respool && (at.File != a.cursor.Position.File || a.node.Node != a.cursor.Node) {
		a.noteSource(at)
	}
	if g.GTID.Number == 0 && a.treatment == take {
		g.GTID = binlog.GTID{Series: binlog.Series{UUID: a.cursor.Origin.Assigning}, Number: a.cursor.Assigned + 1}
		a.record.Opening.GTID = g.GTID
		a.record.Flags |= record.Assigned | record.Home
		a.scratch = g.Append(a.scratch[:0], 0, 0)
		e = a.scratch
	}
	a.effects.reset()
	a.out.open(e)
	return nil
}

func (a *assembler) classify(t *transaction) (treatment, error) {
	at, g, c, w := t.start, &t.opening, a.cursor, &a.compare
	a.isCompared = w.Start.File != "" && a.key(w.GTID, w.Start) == a.key(g.GTID, at)
	if len(a.lost) > 0 {
		if xid, ok := a.lost[a.key(g.GTID, at)]; ok {
			delete(a.lost, a.key(g.GTID, at))
			a.lostXID = xid
			return respool, nil
		}
	}
	if a.skipUntil.File != "" && at.Compare(a.skipUntil) >= 0 {
		a.skipUntil = binlog.Position{}
	}
	if a.isCompared || a.skipUntil.File != "" {
		return skip, nil
	}
	if w.Start.File != "" && !a.byGTID() {
		return skip, a.reusedAt(at) // no transaction starts where it did
	}

	if g.GTID.Number != 0 && a.node.owns(g.GTID.Series) {
		a.record.Flags = record.Home
	} else if isCopy, err := a.isCopy(t); err != nil {
		return skip, err
	} else if isCopy {
		if c.Node == a.node.Node && at.Compare(c.Position) < 0 {
			return skip, nil
		}
		return copied, nil
	}
	switch {
	case g.GTID.Number == 0:
		return take, nil
	case c.Origin.Given.Contains(g.GTID):
		return skip, nil
	case c.Taken.Contains(g.GTID) && !a.byGTID() && len(c.Homes) > 1:
		return skip, nil // it came from another host
	case c.Taken.Contains(g.GTID):
		return skip, haltAt(at, "GTID %s comes a second time; %s", g.GTID, remedyDiverged)
	default:
		return take, nil
	}
}

// isCopy reports whether another channel supplies a transaction: its UUID has
// its home there, or that channel's node wrote it first.
func (a *assembler) isCopy(t *transaction) (bool, error) {
	cluster, name := a.ch.opts.Cluster, a.ch.name
	at, g := t.start, &t.opening
	if g.GTID.Number == 0 && !t.replicated {
		return false, nil
	}
	home := cluster.Home(g.GTID.UUID)
	if home == "" && (t.replicated || a.node.UUID != binlog.UUID{}) {
		if cluster.first(name, unidentified) != "" {
			if a.ch.opts.Merged().Contains(g.GTID) {
				return true, nil
			}
			if err := a.flush(); err != nil {
				return false, err
			}
			if err := a.ch.await(a.ctx, unidentified, "whether the transaction at "+at.String()+" is a copy of one of its own"); err != nil {
				return false, err
			}
		}
		home = cluster.Home(g.GTID.UUID)
	}
	if home != "" {
		if home == name {
			a.record.Flags = record.Home
		}
		return home != name, nil
	}
	if !t.replicated {
		return false, nil
	}
	origin := cluster.first(name, func(m *member) bool { return m.identified && m.serverID == g.ServerID })
	if origin != "" && g.GTID.Number == 0 {
		return false, haltAt(at, "the node replicated this transaction from that of channel %s, and without a GTID the copy cannot be matched to its original; turn GTIDs on, or log_replica_updates off", origin)
	}
	return origin != "", nil
}

func (a *assembler) event(t *transaction, e binlog.Event, q binlog.Query) error {
	if a.treatment >= copied {
		return nil
	}
	if err := a.effects.see(e, t.step, q); err != nil {
		return err
	}
	if t.step >= binlog.StepXAStart && t.step != binlog.StepCommit && t.step != binlog.StepAlone {
		return a.foldXA(t, e, q)
	}
	if a.effects.replacement != "" {
		e = a.portable(e, q)
	}
	return a.out.append(e)
}

func (a *assembler) end(t *transaction) error {
	if err := a.finish(t); err != nil {
		return err
	}
	a.whole.Offset = t.end
	return a.stopIfLocated()
}

func (a *assembler) finish(t *transaction) error {
	if a.isCompared {
		if t.hash != a.compare.Hash {
			return a.reusedAt(t.start)
		}
		a.compare = record.TxnFingerprint{}
	}
	r := &a.record
	if r.Flags&record.Assigned != 0 && a.claimedFile != t.start.File {
		if err := a.ch.opts.Cluster.claim(a.ch.name, a.node.UUID, t.hash); err != nil {
			return err
		}
		a.claimedFile = t.start.File
	}
	r.End, r.Hash = t.end, t.hash
	switch {
	case a.treatment == skip:
		return nil
	case a.treatment == copied:
		return a.endCopy(t.step)
	case t.step >= binlog.StepXAPrepare && !t.onePhase:
		return a.endXA(t)
	case a.treatment == respool:
		return haltAt(t.start, "this is not the XA PREPARE that this channel took before; %s", remedyDiverged)
	}
	if err := a.learnUUID(t); err != nil {
		return err
	}
	flags, violation := a.effects.summary()
	r.Kind, r.Flags, r.Writes = record.Transaction, r.Flags|flags, a.effects.writes
	var spool relay.Spool
	var err error
	if flags&record.Blank != 0 {
		err = a.out.dropBody()
	} else {
		spool, err = a.out.finishSpool()
	}
	if spool.ID != 0 || violation != "" || a.effects.events != nil {
		r.Detail = &record.Detail{Spool: spool, Events: a.effects.events, Violation: violation}
	}
	if err == nil {
		a.out.close(r)
	}
	return err
}

// reusedAt is the fault of a node that has another transaction in place of the one to compare.
func (a *assembler) reusedAt(start binlog.Position) error {
	what := "the transaction here"
	if g := a.compare.GTID; g.Number != 0 {
		what = "transaction " + g.String()
	}
	a.compare = record.TxnFingerprint{}
	return haltAt(start, "%s is not the one that this channel took before, so the node has reused its GTIDs or positions; %s", what, remedyDiverged)
}

func (a *assembler) endCopy(step binlog.Step) error {
	a.record.Kind = record.Copy
	if step == binlog.StepXAPrepare {
		// The original reaches the global log only with its commit, which may
		// depend on what follows here.
		a.record.Kind = record.CopiedPrepare
	}
	a.out.close(&a.record)
	s := a.sourceGTID.Series
	if a.mayUseGTIDs() && !a.node.acks && !slices.Contains(a.excluded, s) && a.ch.opts.Cluster.elsewhere(a.ch.name)(s) && a.copiesAreMerged() {
		return a.stop(resumeEvent{kind: copyReceived, series: s})
	}
	return nil
}

// copiesAreMerged reports whether the global log has caught up with what the node had applied on connecting.
func (a *assembler) copiesAreMerged() bool {
	return a.unmerged.IsEmpty() || !a.unmerged.Contains(a.sourceGTID) && a.ch.opts.Merged().ContainsSet(a.unmerged)
}

// learnUUID names a folder's node at its first transaction, if nothing could before.
func (a *assembler) learnUUID(t *transaction) error {
	x := &a.effects
	if a.node.UUID != (binlog.UUID{}) || a.sourceGTID.Number == 0 || t.replicated || !x.own && !x.host && !x.user {
		return nil
	}
	a.node.UUID = a.sourceGTID.UUID
	return a.ch.opts.Cluster.identify(a.ch.name, a.node.Node)
}

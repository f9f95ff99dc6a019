package channel

import (
	"errors"
	"fmt"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
)

// How a channel resumes
//
// A session is one connection to the node, and carries one dump. Each session must go on
// exactly after the cursor, and must prove that the node still has the history that the
// cursor was made on. MySQL proves little of that itself: after a crash or a reset it
// serves other transactions under the same GTIDs and positions. So a session
//
//  1. checks that gtid_executed has all that the channel has taken;
//  2. asks for the last transaction again, and compares that with the cursor's fingerprint;
//  3. if that transaction is purged, compares the node's files with the cursor (reset.go).
//
// A dump goes by GTID if it can, since that survives a purge and a change of host, and
// lets the node leave out other channels' transactions. Two cases need positions:
//
//   - A semi-sync node takes each transaction that it leaves out of a dump by GTID for
//     acknowledged (semisync.go). So a channel that acknowledges goes by position. If that
//     position's file is purged, the channel is locating: it reads by GTID until it has a
//     position again.
//   - A node starts a dump by GTID at the last file that it can, though earlier files may
//     hold transactions without GTIDs. If the dump starts beyond the cursor's file, the
//     channel is backfilling: it reads the files between by position.
//
// Either change takes a new dump, and so a new session:
//
//	            file-missing                  files-skipped                  file-missing
//	locating <--------------- direct ---------------------> backfilling ---------------> backfilling-from-oldest
//	         --------------->        <---------------------
//	             located              backfilled, new-binlog, or another host
//
// This file decides, and has no I/O or clock. session.go connects and reports events.
// testdata/resume holds its transcripts.

// resumeMode is how the next session finds its place.
type resumeMode int

const (
	direct resumeMode = iota
	locating
	backfilling
	// backfillingFromOldest follows when the cursor's file is purged. No GTID went
	// with that file, or the node would have refused the dump by GTID.
	backfillingFromOldest
)

// resumeState is all that one session leaves to the next, apart from the cursor. It is
// not saved: after a restart the same events lead to it again.
type resumeState struct {
	// offline and autoPosition are the channel's settings.
	offline, autoPosition bool

	mode resumeMode
	// backfillTo is the start of the file at which backfilling ends, and
	// purgedCursor is where the cursor stood when its file was found purged.
	backfillTo, purgedCursor binlog.Position
	// purgedTxn cannot be read again for a comparison, since its file is purged.
	purgedTxn record.TxnFingerprint
	// reconnectedFor holds the series whose copies have ended a session, which each may do once.
	reconnectedFor []binlog.Series
	// repeats counts the unconfirmed faults since the channel last made progress.
	repeats int
}

type eventKind string

const (
	// connected begins a session. All other events end one.
	connected eventKind = "connected"
	// started: a new channel has looked for its start (start.go).
	started eventKind = "started"
	// filesSkipped: a dump by GTID has begun beyond the cursor's file.
	filesSkipped eventKind = "files-skipped"
	// backfilled: the cursor has reached backfillTo.
	backfilled eventKind = "backfilled"
	// located: a dump by GTID has given a position to a channel that acknowledges.
	located eventKind = "located"
	// fileMissing: the node lacks the file that was asked for, and shows no sign of a reset.
	fileMissing eventKind = "file-missing"
	// newBinlog: the node was reset and has kept its GTIDs, and the cursor has moved to its new binlog.
	newBinlog eventKind = "new-binlog"
	// copyReceived: the node has sent another channel's transaction, which a new dump would leave out.
	copyReceived eventKind = "copy-received"
	// nodeChanged: a check beside the dump has found a better host, a shorter binlog or other semi-sync settings.
	nodeChanged eventKind = "node-changed"
	failed      eventKind = "failed"
	// stopped: the channel was told to stop or, offline, has read all its files.
	stopped eventKind = "stopped"
)

// resumeEvent has the fields that its kind needs.
type resumeEvent struct {
	kind   eventKind
	cursor *record.Cursor  // connected, fileMissing
	node   *node           // connected
	peers  peers           // connected
	plan   *dumpPlan       // fileMissing: what is left of the session's
	file   binlog.Position // filesSkipped: where the dump began
	series binlog.Series   // copyReceived
	err    error           // failed, fileMissing
	// progressed is set if the session has moved the cursor, or has lasted long.
	progressed bool
}

func failure(err error) resumeEvent { return resumeEvent{kind: failed, err: err} }

type actionKind string

const (
	actDump      actionKind = "dump"      // follow the plan
	actConnect   actionKind = "connect"   // to the chosen host
	actStay      actionKind = "stay"      // on the host being read
	actRefuse    actionKind = "refuse"    // fail the session with err
	actReconnect actionKind = "reconnect" // at once
	actRetry     actionKind = "retry"     // report err, and reconnect after a wait
	actHalt      actionKind = "halt"      // with err
	actStop      actionKind = "stop"
)

type resumeAction struct {
	kind actionKind
	plan *dumpPlan
	err  error
}

// next is the state machine's step. It changes nothing that it is given.
func (s resumeState) next(e resumeEvent) (resumeState, resumeAction) {
	switch e.kind {
	case connected:
		if e.cursor.Node.UUID != e.node.UUID {
			s = s.endBackfill() // its positions were another host's
		}
		plan, err := s.plan(e.cursor, e.node, e.peers)
		if err != nil {
			return s, resumeAction{kind: actRefuse, err: err}
		}
		return s, resumeAction{kind: actDump, plan: plan}
	case filesSkipped:
		s.mode, s.backfillTo = backfilling, e.file
	case backfilled, newBinlog:
		s = s.endBackfill()
	case located:
		s.mode = direct
	case copyReceived:
		s.reconnectedFor = append(slices.Clip(s.reconnectedFor), e.series)
	case fileMissing:
		switch p, at := e.plan, e.cursor.Position; {
		case p.isComparing() && p.from == p.compare.Start && p.from.File != at.File:
			s.purgedTxn = p.compare // nothing that is still needed was in that file
		case s.mode >= backfilling && p.from.File == at.File:
			s.mode, s.purgedCursor = backfillingFromOldest, at
		case p.mayLocate:
			s.mode = locating
		default:
			return s.fail(e)
		}
	case failed:
		return s.fail(e)
	case stopped:
		s.repeats = 0
		return s, resumeAction{kind: actStop}
	}
	return s, resumeAction{kind: actReconnect}
}

func (s resumeState) endBackfill() resumeState {
	if s.mode >= backfilling {
		s.mode, s.backfillTo, s.purgedCursor = direct, binlog.Position{}, binlog.Position{}
	}
	return s
}

func (s resumeState) fail(e resumeEvent) (resumeState, resumeAction) {
	if e.progressed {
		s.repeats = 0
	}
	f, isFault := errors.AsType[*fault](e.err)
	if isFault && f.unconfirmed {
		s.repeats++
	}
	if s.offline || isFault && (!f.unconfirmed || s.repeats > maxRepeats) {
		s.repeats = 0
		return s, resumeAction{kind: actHalt, err: e.err}
	}
	return s, resumeAction{kind: actRetry, err: e.err}
}

// dumpPlan is what one session asks of the node, and what it must find before it takes
// anything new. The assembler clears compare, skipUntil and lost as it meets them.
type dumpPlan struct {
	// have is set for a dump by GTID. Otherwise the dump begins at from.
	have *binlog.GTIDSet
	from binlog.Position
	// compare is a transaction taken before, which is read again and must be unchanged.
	compare record.TxnFingerprint
	// skipUntil, in a dump by position, is where new transactions begin.
	skipUntil binlog.Position
	// lost holds the XIDs of prepared transactions whose rows must be read again.
	lost map[txnKey]string
	// backfillTo, if set, is where the session ends.
	backfillTo binlog.Position
	// mayLocate is set if the dump goes by position only in order to acknowledge.
	mayLocate bool
	// excluded holds the series that the node is told to leave out, or has been told before.
	excluded []binlog.Series
	// unmerged holds the node's copies of transactions that the global log lacks.
	unmerged *binlog.GTIDSet
}

func (p *dumpPlan) byGTID() bool      { return p.have != nil }
func (p *dumpPlan) isComparing() bool { return p.compare.Start.File != "" }

// txnKey finds a transaction by GTID or by position, as the dump goes.
type txnKey struct {
	gtid  binlog.GTID
	start binlog.Position
}

func (p *dumpPlan) key(gtid binlog.GTID, start binlog.Position) txnKey {
	if p.byGTID() {
		return txnKey{gtid: gtid}
	}
	return txnKey{start: start}
}

// plan checks a node against the cursor, and says what to ask of it.
func (s resumeState) plan(c *record.Cursor, n *node, others peers) (*dumpPlan, error) {
	if n.executed != nil {
		if missing := requiredGTIDs(c, n).Minus(n.executed); !missing.IsEmpty() {
			return nil, halt("the node lacks %s, which this channel has already taken from it; %s", missing, remedyDiverged)
		}
	}
	// A dump by GTID would skip files that hold only anonymous transactions,
	// so a channel goes by position until it has met a GTID.
	moved := c.Node.UUID != n.UUID
	metGTID := c.LastRead.GTID.Number != 0 || c.LastRead.Start.File == "" && (c.Origin.ByGTID || moved && n.Address != "")
	canUseGTIDs := n.gtids && s.autoPosition && s.mode < backfilling && metGTID
	wantsGTIDs := !n.acks || moved || s.mode == locating
	for _, prepared := range c.Prepared {
		if prepared.Spool.ID == 0 {
			canUseGTIDs = canUseGTIDs && prepared.GTID.Number != 0
			wantsGTIDs = wantsGTIDs || len(c.Homes) > 1 // its position may be a former host's
		}
	}
	p := &dumpPlan{
		lost: map[txnKey]string{}, backfillTo: s.backfillTo, mayLocate: canUseGTIDs && !wantsGTIDs,
		excluded: s.reconnectedFor, unmerged: others.unmergedCopies(n),
	}
	if canUseGTIDs && wantsGTIDs {
		return p, p.askByGTID(c, n, others)
	}
	return p, p.askByPosition(s, c, n)
}

// requiredGTIDs returns what a node must have executed: all that the channel has taken,
// and what this host or a former one wrote before the start.
func requiredGTIDs(c *record.Cursor, n *node) *binlog.GTIDSet {
	required := c.Origin.Given.Filter(func(s binlog.Series) bool { return n.owns(s) || slices.Contains(c.Homes, s.UUID) })
	required.AddSet(c.Taken)
	return required
}

func (p *dumpPlan) askByGTID(c *record.Cursor, n *node, others peers) error {
	again := &binlog.GTIDSet{}
	for xid, prepared := range c.Prepared {
		if prepared.Spool.ID == 0 {
			p.lost[txnKey{gtid: prepared.GTID}] = xid
			again.Add(prepared.GTID)
		}
	}
	if last := c.LastTaken; last.Host == n.UUID && last.GTID.Number != 0 && !n.purged.Contains(last.GTID) {
		p.compare = last
		again.Add(last.GTID)
	}
	taken := c.Taken.Clone()
	taken.AddSet(c.Origin.Given)
	have, excluded, err := others.dumpSet(n, taken, again)
	p.have, p.excluded = have, slices.Concat(p.excluded, excluded)
	return err
}

func (p *dumpPlan) askByPosition(s resumeState, c *record.Cursor, n *node) error {
	if n.executed != nil && c.Node.UUID != (binlog.UUID{}) && c.Node.UUID != n.UUID {
		return halt("the host is now %s, not %s, and a position in one server's binlog means nothing in another's; "+
			"point the channel at its node, or turn GTIDs on and leave auto_position on", n.UUID, c.Node.UUID)
	}
	p.from, p.skipUntil = c.Position, c.Position
	last := c.LastRead
	isPurged := last == s.purgedTxn || s.autoPosition && n.hasPurged(last.GTID)
	isOnThisHost := len(c.Homes) < 2 || last.Host == n.UUID && last.Start.Compare(c.Position) < 0
	fromOldest := s.mode == backfillingFromOldest && c.Position == s.purgedCursor
	if last.Start.File != "" && !isPurged && isOnThisHost && !fromOldest {
		p.compare, p.from = last, last.Start
	}
	for xid, prepared := range c.Prepared {
		if prepared.Spool.ID == 0 {
			p.lost[txnKey{start: prepared.Start}] = xid
			if prepared.Start.Compare(p.from) < 0 {
				p.from = prepared.Start
			}
		}
	}
	p.from = askable(p.from)
	if fromOldest {
		p.from = binlog.Position{Offset: binlog.FirstEvent}
	}
	return nil
}

// peers is what a channel knows of the other channels and the global log at one moment.
type peers struct {
	// homes names the other channel that supplies each UUID.
	homes map[binlog.UUID]string
	// unidentified names a channel that has not reached its node yet, so that homes may be incomplete.
	unidentified string
	merged       *binlog.GTIDSet
}

func (p peers) supply(s binlog.Series) bool { return p.homes[s.UUID] != "" }

// unmergedCopies returns the other channels' transactions that a node's binlog holds and
// the global log lacks. A node that subscribes to the log has none, unless the log was restored.
func (p peers) unmergedCopies(n *node) *binlog.GTIDSet {
	if n.executed == nil {
		return &binlog.GTIDSet{}
	}
	return n.executed.Minus(n.purged).Filter(p.supply).Minus(p.merged)
}

// dumpSet returns the GTID set with which a node sends exactly what a channel lacks: all
// but taken and other channels' transactions, and also those in again. It fails if the
// node has purged any of that. excluded lists the series that are left out in full.
//
// None is excluded while the node has unmerged copies. What the node wrote after a
// copy may depend on the original, and only the copy makes the merger wait for that.
func (p peers) dumpSet(n *node, taken, again *binlog.GTIDSet) (have *binlog.GTIDSet, excluded []binlog.Series, _ error) {
	have = taken.Clone()
	if p.unmergedCopies(n).IsEmpty() {
		excluded = n.executed.Filter(p.supply).Series()
		for uuid := range p.homes {
			excluded = append(excluded, binlog.Series{UUID: uuid})
		}
	} else {
		have.AddSet(n.purged.Filter(p.supply))
	}
	for _, s := range excluded {
		have.AddRange(s, 1, binlog.MaxGTIDNumber)
	}
	have.AddSet(p.merged.Filter(func(s binlog.Series) bool { return !n.owns(s) }))
	have = have.Minus(again).Filter(func(s binlog.Series) bool { return s.Tag == "" || n.version >= firstTaggedVersion })

	switch missing := n.purged.Minus(have); {
	case missing.IsEmpty():
		return have, excluded, nil
	case p.unidentified != "" && missing.Filter(n.owns).IsEmpty():
		return nil, nil, fmt.Errorf("the node has purged %s, which channel %s may supply once it has reached its own node; "+
			"get %[2]s connected and started, or stop and remove it", missing, p.unidentified)
	default:
		return nil, nil, halt("the node has purged %s, which this channel has not read; %s", missing, remedyPurged)
	}
}

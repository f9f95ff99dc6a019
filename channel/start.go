package channel

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/seqevent"
)

// start finds where a new channel begins and what lies before that, and makes
// this its first records. Until it succeeds nothing is kept, so that a wrong
// start can be corrected in the configuration. It returns nil with no Origin in
// the cursor if it is to be called again.
func (c *Channel) start(ctx context.Context, l link, n *node) error {
	former, err := c.former(ctx, n)
	if err != nil {
		return err
	}
	if former != nil && c.opts.Config.Start == (config.Start{}) {
		return c.continueFormer(ctx, former)
	}
	s, req, err := c.planStartScan(n)
	if err != nil {
		return err
	}
	r := reader{visitor: s}
	switch err := r.run(ctx, l, req); {
	case errors.Is(err, errNoFile):
		return haltAt(s.target, "%w; correct the channel's start", errNoFile)
	case s.origin.Position.File == "" && isEnd(err):
		return errors.New("the node sent no binlog")
	case isEnd(err) && !s.reached && s.target.Compare(r.at) > 0:
		return haltAt(s.target, "the channel's start lies past the end of the binlog, at %s; correct it", r.at)
	case isEnd(err), errors.Is(err, errStop):
	case isFault(err) && s.reached && n.sequence == nil:
		// The fault is met again, after the transactions that precede it.
	default:
		return err
	}
	cluster, o := c.opts.Cluster, &s.origin
	if s.target.File != "" {
		o.Position = s.target
	}
	o.FileCreated = s.created[o.Position.File]
	if req.have != nil {
		if o.LastBefore, err = c.findLastBeforeStart(ctx, n, o.Given); err != nil {
			return err
		}
	}
	o.LastBefore.Host = n.UUID
	if !c.opts.Offline && !n.isWeave && !s.metTransaction && o.LastBefore.Start.File == "" && int64(o.FileCreated) == time.Now().Unix() {
		// Only its time would tell this empty file from one that a reset makes, so that second must pass first.
		pause.For(ctx, 50*time.Millisecond)
		return nil
	}
	cluster.noteStart(c.name, s.ahead)

	if n.purged != nil && !o.ByGTID {
		o.Given.AddSet(n.purged) // it holds what the node applied or restored without logging
	}
	if again := c.opts.Merged().Filter(n.owns).Minus(o.Given); !again.IsEmpty() {
		return halt("the global log already holds %s of this node, which would be merged twice; "+
			"give the channel its former name, or a start with a gtid_set that includes them", again)
	}
	if former != nil && former.LastTaken.GTID.Number == 0 && former.Assigned > 0 && o.Position.Compare(former.LastTaken.Start) <= 0 {
		return halt("channel %s has merged this node up to %s, and what lies between the start and there would be merged twice; "+
			"take the start away, and the channel goes on from there", former.Channel, former.Position)
	}
	if s.firstHash != 0 {
		if err := cluster.claim(c.name, n.UUID, s.firstHash); err != nil {
			return err
		}
	}
	if err := c.awaitOthers(ctx, n, s); err != nil {
		return err
	}
	elsewhere := cluster.elsewhere(c.name)
	o.Baseline = o.Given.Filter(func(s binlog.Series) bool { return !elsewhere(s) })
	if missing := s.first.Minus(o.Given).Filter(func(s binlog.Series) bool { return !elsewhere(s) }); !missing.IsEmpty() {
		return halt("the node has purged %s, which the channel's start does not include; correct the start", missing)
	}
	o.Assigning = assigningUUID(c.name, o.Position, c.opts.Merged())

	out := batch{queue: c.opts.Queue, cursor: c.cursor}
	out.add(&record.Record{Kind: record.Start, Detail: &record.Detail{Origin: o, Node: &n.Node}})
	for _, e := range slices.SortedFunc(maps.Values(s.before), func(a, b seqevent.Event) int { return cmp.Compare(a.Seq, b.Seq) }) {
		if !cluster.isAhead(e.Seq) {
			out.add(&record.Record{Kind: record.Prior, Detail: &record.Detail{Events: []seqevent.Event{e}}})
		}
	}
	cluster.Join(c.name, c.cursor)
	c.log.Info("starts", zap.Stringer("at", o.Position), zap.Stringer("baseline", o.Baseline))
	return out.flush()
}

// findLastBeforeStart reads the node's last own transaction in a start's GTID set, which a dump by GTID leaves out.
func (c *Channel) findLastBeforeStart(ctx context.Context, n *node, given *binlog.GTIDSet) (record.TxnFingerprint, error) {
	own := binlog.Series{UUID: n.UUID}
	last := binlog.GTID{Series: own, Number: given.Last(own)}
	if last.Number == 0 || n.isWeave || n.purged.Contains(last) {
		return record.TxnFingerprint{}, nil
	}
	// It may never have been logged, or its file may be unreadable. The channel does not need that file.
	return c.lookUp(ctx, txnFinder{gtid: last, wantsHash: true}, n.only(setOf(last)))
}

// awaitOthers waits for what only the other channels can tell. A node that has
// applied others' transactions may hold their GTIDs in its past, and their rows
// in its sequence table; neither must count as lying before the start.
func (c *Channel) awaitOthers(ctx context.Context, n *node, s *startScanner) error {
	foreign := func(set *binlog.GTIDSet) bool {
		return set != nil && !set.Filter(func(s binlog.Series) bool { return !n.owns(s) }).IsEmpty()
	}
	switch {
	case len(s.before) > 0 && foreign(n.executed):
		return c.await(ctx, lacksStart, "which rows of this node's sequence table are copies of its own")
	case foreign(s.origin.Given) || foreign(s.first):
		return c.await(ctx, unidentified, "which of the GTIDs before this channel's start are its own")
	default:
		return nil
	}
}

// planStartScan returns the scanner of a new channel, and what it is to read.
func (c *Channel) planStartScan(n *node) (s *startScanner, req request, err error) {
	start := c.opts.Config.Start
	s = &startScanner{
		target: binlog.Position{File: start.File, Offset: max(start.Position, binlog.FirstEvent)},
		before: map[uint64]seqevent.Event{}, ahead: map[uint64]bool{}, unseen: map[uint64]bool{},
		created: map[string]uint32{}, effects: effects{foldsCase: n.FoldsCase},
	}
	s.origin.Prepared, s.origin.ByGTID = map[string]record.Prepared{}, start.GTIDSet != ""
	if s.origin.Given, err = binlog.ParseGTIDSet(start.GTIDSet); err != nil {
		return nil, req, halt("%w; correct the channel's start", err)
	}
	if n.sequence != nil {
		// The table is read first, so the binlog read afterwards has passed all
		// its rows: those that it does not bring are from before the start.
		rows, err := n.sequence()
		if errors.Is(err, errNoAccess) {
			c.log.Info("cannot tell which unlocks lie before the start; if a lock waits for one, see unlocks_before_start", zap.Error(err))
		} else if err != nil {
			return nil, req, err
		}
		for _, e := range rows {
			s.before[e.Seq], s.unseen[e.Seq] = s.effects.foldEvent(e), true
		}
	}
	req.from = binlog.Position{File: start.File, Offset: binlog.FirstEvent}
	if s.origin.ByGTID && n.executed != nil {
		if ahead := s.origin.Given.Filter(n.owns).Minus(n.executed); !ahead.IsEmpty() {
			return nil, req, halt("the channel's start includes %s, which the node has not executed; correct it", ahead)
		}
		if n.gtids && c.opts.Config.AutoPosition {
			req.have, _, err = c.peers().dumpSet(n, s.origin.Given, &binlog.GTIDSet{})
		}
	}
	return s, req, err
}

// assigningUUID is the same whenever a channel of this name starts here, so
// that a second merge of the same files names their transactions alike. It
// avoids one that an earlier channel of the name has used for another node.
func assigningUUID(channel string, start binlog.Position, merged *binlog.GTIDSet) binlog.UUID {
	sum := sha256.Sum256([]byte("binweave\x00" + channel + "\x00" + start.String()))
	u := binlog.UUID(sum[:])
	u[6], u[8] = u[6]&0x0f|0x80, u[8]&0x3f|0x80 // version 8 of RFC 9562; servers make version 1
	if merged.Contains(binlog.GTID{Series: binlog.Series{UUID: u}, Number: 1}) {
		return assigningUUID(channel+"\x00", start, merged)
	}
	return u
}

// startScanner is the visitor that reads from the beginning of a channel's first
// file to its start, and on until it has met every row of the sequence table.
type startScanner struct {
	nopVisitor
	target binlog.Position // its File is empty unless a position was given
	origin record.Origin
	// first is what precedes the first file read.
	first   *binlog.GTIDSet
	reached bool
	// created holds when each file that was entered had been begun.
	created        map[string]uint32
	metTransaction bool
	// firstHash is that of the first transaction without a GTID before the start.
	firstHash uint64

	// The node's sequence events, by number: those before the start, its own after
	// the start, and the rows of its table that the binlog has not brought yet.
	before        map[uint64]seqevent.Event
	ahead, unseen map[uint64]bool

	// whole is the end of the last transaction read, or else where the first file was entered.
	whole   binlog.Position
	earlier bool // the transaction being read is from before the start
	effects effects
}

func (s *startScanner) enter(at binlog.Position, f fileHeader) error {
	s.created[at.File] = f.created
	if s.origin.Position.File == "" {
		s.origin.Position, s.first = at, &binlog.GTIDSet{}
	} else if s.target.File != "" && !s.reached {
		// Only a start between the last transaction and the file's end remains possible.
		if s.target.Offset > s.whole.Offset+closingSize {
			return haltAt(s.target, "the channel's start lies past the end of the file; correct it")
		}
		s.target, s.reached = at, true
	}
	if s.whole.File == "" {
		s.whole = at
	}
	return nil
}

// closingSize is more than the events take that open or close a file.
const closingSize = 1 << 10

func (s *startScanner) previous(at binlog.Position, set *binlog.GTIDSet) error {
	if at.File != s.origin.Position.File {
		return nil
	}
	s.first = set
	if !s.origin.ByGTID {
		s.origin.Given.AddSet(set)
	}
	return nil
}

func (s *startScanner) begin(t *transaction, _ binlog.Event) error {
	s.metTransaction = true
	s.effects.reset()
	if s.origin.ByGTID {
		s.earlier = s.origin.Given.Contains(t.opening.GTID)
		s.reached = s.reached || !s.earlier && !t.replicated
	} else {
		hasTarget := s.target.File != ""
		s.earlier = !s.reached && hasTarget && t.start.Offset < s.target.Offset
		if hasTarget && !s.earlier && !s.reached {
			s.target = t.start
		}
		s.reached = !s.earlier
	}
	if s.reached && len(s.unseen) == 0 {
		return errStop
	}
	return nil
}

func (s *startScanner) event(t *transaction, e binlog.Event, q binlog.Query) error {
	return s.effects.see(e, t.step, q)
}

func (s *startScanner) end(t *transaction) error {
	own := !t.replicated
	s.whole = binlog.Position{File: t.start.File, Offset: t.end}
	for _, e := range s.effects.events {
		delete(s.unseen, e.Seq)
		delete(s.before, e.Seq)
		if own && s.earlier {
			s.before[e.Seq] = e
		} else if own {
			s.ahead[e.Seq] = true
		}
	}
	if !s.earlier {
		return nil
	}
	if !s.origin.ByGTID && t.end > s.target.Offset {
		return haltAt(s.target, "the channel's start lies inside the transaction from %d to %d; use one of those positions", t.start.Offset, t.end)
	}
	s.origin.LastBefore = t.fingerprint()
	if t.opening.GTID.Number != 0 {
		s.origin.Given.Add(t.opening.GTID)
	} else if s.firstHash == 0 {
		s.firstHash = t.hash
	}
	if t.prepares() && own {
		s.origin.Prepared[t.xid] = record.Prepared{GTID: t.opening.GTID, Start: t.start}
	} else if t.step > binlog.StepXAPrepare {
		delete(s.origin.Prepared, t.xid)
	}
	return nil
}

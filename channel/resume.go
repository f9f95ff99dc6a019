package channel

import (
	"errors"
	"fmt"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
)

// resumption is how one session picks up where the cursor stands.
type resumption struct {
	byGTID bool
	// mayLocate is set if the session goes by position only in order to acknowledge.
	mayLocate bool
	// claimed holds the series that the node was told to leave out.
	claimed map[binlog.Series]bool
	// unmerged holds the node's copies of transactions that the global log lacked on connecting.
	unmerged *binlog.GTIDSet
	// witness is a transaction taken before, which is read again and must be unchanged.
	witness record.Witness
	// until, in a session by position, is where new transactions begin. It is
	// zero once that is passed.
	until binlog.Position
	// lost holds the XIDs of prepared transactions whose rows must be read again.
	lost map[lostKey]string
}

// detour makes a channel go by position. A node starts a dump by GTID at the
// last file that it can, though earlier ones may hold transactions without GTIDs.
type detour struct {
	// to is the start of that file. It is zero once that is reached.
	to binlog.Position
	// purged is the cursor's position if its file is gone. The node has shown, by
	// accepting the dump, that no GTID went with it.
	purged binlog.Position
}

// jumps reports whether a session's first file lies beyond the cursor's, on the same host.
func (a *assembler) jumps(first binlog.Position) bool {
	c := a.cursor
	// A lost prepare may have its position on a former host.
	return a.byGTID && c.Node.UUID == a.node.UUID && (len(a.lost) == 0 || len(c.Homes) == 1) && first.File != c.Position.File && first.Compare(c.Position) > 0
}

// lostKey finds a prepare by GTID or by position, as the session goes.
type lostKey struct {
	gtid  binlog.GTID
	start binlog.Position
}

func (s *resumption) key(gtid binlog.GTID, start binlog.Position) lostKey {
	if s.byGTID {
		return lostKey{gtid: gtid}
	}
	return lostKey{start: start}
}

// resume checks the node against the cursor, and says what to ask of it.
func (a *assembler) resume() (request, error) {
	c, n := a.cursor, a.node
	a.unmerged = a.ch.unmergedCopies(n)
	moved := c.Node.UUID != n.UUID
	if moved {
		a.ch.detour = detour{} // its positions were another host's
	}
	if n.executed != nil {
		if missing := a.heldGTIDs().Minus(n.executed); !missing.IsEmpty() {
			return request{}, halt("the node lacks %s, which this channel has already taken from it; %s", missing, remedyDiverged)
		}
	}
	// A dump by GTID would pass over files that hold only anonymous transactions,
	// so a channel goes by position until it has met a GTID.
	a.byGTID = n.gtids && a.ch.opts.Config.AutoPosition && a.ch.detour.to.File == "" &&
		(c.LastRead.GTID.Number != 0 || c.LastRead.Start.File == "" && (c.Origin.ByGTID || moved && n.Address != ""))
	needsGTIDs := !n.acks || moved || a.ch.astray
	for _, p := range c.Prepared {
		a.byGTID = a.byGTID && (p.Spool.ID != 0 || p.GTID.Number != 0)
		needsGTIDs = needsGTIDs || p.Spool.ID == 0 && len(c.Homes) > 1
	}
	a.mayLocate, a.byGTID = a.byGTID && !needsGTIDs, a.byGTID && needsGTIDs
	a.lost = map[lostKey]string{}
	for xid, p := range c.Prepared {
		if p.Spool.ID == 0 {
			a.lost[a.key(p.GTID, p.Start)] = xid
		}
	}
	if a.byGTID {
		return a.resumeByGTID()
	}
	return a.resumeByPosition()
}

// heldGTIDs returns what the node must have executed: all that the channel has taken,
// and what this host or a former one wrote before the start.
func (a *assembler) heldGTIDs() *binlog.GTIDSet {
	c := a.cursor
	held := c.Origin.Given.Filter(func(s binlog.Series) bool { return a.node.owns(s) || slices.Contains(c.Homes, s.UUID) })
	held.AddSet(c.Taken)
	return held
}

func (a *assembler) resumeByGTID() (request, error) {
	c, n := a.cursor, a.node
	again := &binlog.GTIDSet{}
	for key := range a.lost {
		again.Add(key.gtid)
	}
	if w := c.LastTaken; w.Host == n.UUID && w.GTID.Number != 0 && !n.purged.Contains(w.GTID) {
		a.witness = w
		again.Add(w.GTID)
	}
	have := c.Taken.Clone()
	have.AddSet(c.Origin.Given)
	have, claimed, err := a.ch.complete(n, have, again)
	a.claimed = claimed
	return request{have: have}, err
}

// unmergedCopies returns the other channels' transactions that a node's binlog holds and
// the global log lacks. A node that subscribes to the log has none, unless the log was restored.
func (c *Channel) unmergedCopies(n *node) *binlog.GTIDSet {
	if n.executed == nil {
		return &binlog.GTIDSet{}
	}
	return n.executed.Minus(n.purged).Filter(c.opts.Cluster.elsewhere(c.name)).Minus(c.opts.Merged())
}

// complete turns what a channel has into a request for exactly what it lacks:
// others' transactions count as had, and those in again do not. It returns the
// series that were claimed in full.
//
// None is claimed while the node has unmerged copies. What the node wrote after a
// copy may depend on the original, and only the copy makes it wait for that.
func (c *Channel) complete(n *node, have, again *binlog.GTIDSet) (*binlog.GTIDSet, map[binlog.Series]bool, error) {
	cluster, claimed := c.opts.Cluster, map[binlog.Series]bool{}
	// Asked first: if all were known then, the claims below are complete.
	unknown, _ := cluster.first(c.name, unidentified)
	for _, s := range n.executed.Filter(cluster.elsewhere(c.name)).Series() {
		claimed[s] = true
	}
	for _, uuid := range cluster.uuids(func(home string) bool { return home != c.name }) {
		claimed[binlog.Series{UUID: uuid}] = true
	}
	if !c.unmergedCopies(n).IsEmpty() {
		clear(claimed)
		have.AddSet(n.purged.Filter(cluster.elsewhere(c.name)))
	}
	for s := range claimed {
		have.AddRange(s, 1, binlog.MaxGTIDNumber)
	}
	have.AddSet(c.opts.Merged().Filter(func(s binlog.Series) bool { return !n.owns(s) }))
	have = have.Minus(again).Filter(func(s binlog.Series) bool { return s.Tag == "" || n.version >= firstTaggedVersion })

	switch missing := n.purged.Minus(have); {
	case missing.IsEmpty():
		return have, claimed, nil
	case unknown != "" && missing.Filter(n.owns).IsEmpty():
		return nil, nil, fmt.Errorf("the node has purged %s, which channel %s may supply once it has reached its own node; "+
			"get %[2]s connected and started, or stop and remove it", missing, unknown)
	default:
		return nil, nil, halt("the node has purged %s, which this channel has not read; %s", missing, remedyPurged)
	}
}

func (a *assembler) resumeByPosition() (request, error) {
	c, none := a.cursor, binlog.UUID{}
	if a.node.executed != nil && c.Node.UUID != none && c.Node.UUID != a.node.UUID {
		return request{}, halt("the host is now %s, not %s, and a position in one server's binlog means nothing in another's; "+
			"point the channel at its node, or turn GTIDs on and leave auto_position on", a.node.UUID, c.Node.UUID)
	}
	a.until = c.Position
	from := c.Position
	if from == a.ch.detour.purged {
		return request{from: binlog.Position{Offset: binlog.FirstEvent}}, nil
	}
	if w := c.LastRead; w.Start.File != "" && w != a.ch.purgedWitness && !a.isPurged(w) && (len(c.Homes) < 2 || w.Host == a.node.UUID && w.Start.Compare(from) < 0) {
		a.witness, from = w, w.Start
	}
	for key := range a.lost {
		if key.start.Compare(from) < 0 {
			from = key.start
		}
	}
	a.from = askable(from)
	return request{from: a.from}, nil
}

// explain turns the end of a session that should have gone on into its cause.
func (a *assembler) explain(err error) error {
	witnessed := a.witness.Start.File != ""
	if errors.Is(err, errNoFile) && a.comparesFiles() {
		if cause := a.checkBinlog(); errors.Is(cause, errReplaced) || errors.Is(cause, errAgain) {
			return cause
		}
	}
	var f *fault
	switch {
	case errors.Is(err, errNoFile) && witnessed && a.from == a.witness.Start && a.from.File != a.cursor.Position.File:
		a.ch.purgedWitness = a.witness // nothing that is needed was in that file
		return errAgain
	case errors.Is(err, errNoFile) && a.ch.detour.to.File != "" && a.from.File == a.cursor.Position.File:
		a.ch.detour.purged = a.cursor.Position
		return errAgain
	case errors.Is(err, errNoFile) && a.mayLocate:
		a.ch.astray = true
		return errAgain
	case isEnd(err):
		return errors.New("the node ended the dump, as it does when it shuts down")
	case witnessed && !a.byGTID && errors.As(err, &f) && (f.doubtful || f.at == a.witness.Start) && !errors.Is(err, errNoFile):
		f.error = fmt.Errorf("cannot read again the transaction last taken, at %s; unless the file is damaged, %s (%w)", a.witness.Start, remedyDiverged, f.error)
	}
	return err
}

// checkWitness compares a transaction read again with what was taken.
func (a *assembler) checkWitness(start binlog.Position, hash uint64) error {
	w := a.witness
	a.witness = record.Witness{}
	if hash == w.Hash {
		return nil
	}
	what := "the transaction here"
	if w.GTID.Number != 0 {
		what = "transaction " + w.GTID.String()
	}
	return haltAt(start, "%s is not the one that this channel took before, so the node has reused its GTIDs or positions; %s", what, remedyDiverged)
}

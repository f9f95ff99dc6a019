package record

import (
	"io"
	"maps"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/relay"
)

// Cursor is how far a channel has come: the sum of its records up to some
// point. The channel keeps one for the end of its queue. The merger keeps one
// for the front, and commits it with the global log.
type Cursor struct {
	// Channel is the name under which it is saved.
	Channel string `json:"channel,omitempty"`
	// Offset is where the next record starts in the queue.
	Offset int64 `json:"offset"`
	// Origin is nil until the channel has started. It never changes afterwards.
	Origin *Origin `json:"origin,omitempty"`
	// Position is where the source's next transaction is looked for.
	Position binlog.Position `json:"position"`
	// FileCreated is when the source began the file of Position, in seconds, or 0 if that
	// is unknown. A reset makes files of the same names, with other times.
	FileCreated uint32 `json:"file_created,omitempty"`
	Node        Node   `json:"node"`
	// Homes lists the UUIDs of all hosts that the channel has read.
	Homes []binlog.UUID `json:"homes,omitempty"`
	// Taken holds the node's GTIDs since the start, apart from copies.
	Taken *binlog.GTIDSet `json:"taken"`
	// Assigned counts the GTIDs that the channel made up.
	Assigned int64 `json:"assigned,omitempty"`
	// LastTaken and LastRead are checked against the host on every connect. The
	// second may be a copy, which a dump by GTID would not send.
	LastTaken TxnFingerprint      `json:"last_taken,omitzero"`
	LastRead  TxnFingerprint      `json:"last_read,omitzero"`
	Prepared  map[string]Prepared `json:"prepared,omitempty"`
	// EndedXA holds, by XID, the GTID that ended an XA transaction whose prepare the channel
	// has not read. Nothing in the global log tells that this GTID ended one.
	EndedXA map[string]binlog.GTID `json:"ended_xa,omitempty"`
	// FirstTaken helps to recognise the files of a node that has no known UUID.
	FirstTaken TxnFingerprint `json:"first_taken,omitzero"`
	// Left holds the last transaction taken from each former host, for when the channel returns there.
	Left map[binlog.UUID]TxnFingerprint `json:"left,omitempty"`
	// Newest is when the last transaction read was committed, in microseconds.
	Newest int64 `json:"newest,omitempty"`
}

// TxnFingerprint identifies one transaction as a host once sent it, so that a channel can tell
// whether the host has since put another under the same GTID or position.
type TxnFingerprint struct {
	// GTID is zero if it had none.
	GTID  binlog.GTID     `json:"gtid"`
	Start binlog.Position `json:"start"`
	Hash  uint64          `json:"hash"`
	Host  binlog.UUID     `json:"host"`
	// Original is its original commit time, which is the same on every host, or 0.
	Original int64 `json:"original,omitempty"`
}

// NewCursor returns the cursor of a channel that has taken nothing.
func NewCursor() *Cursor { return &Cursor{Taken: &binlog.GTIDSet{}} }

// Clone returns a cursor that moves on its own.
func (c *Cursor) Clone() *Cursor {
	clone := *c
	clone.Homes, clone.Taken, clone.Prepared = slices.Clone(c.Homes), c.Taken.Clone(), maps.Clone(c.Prepared)
	clone.Left, clone.EndedXA = maps.Clone(c.Left), maps.Clone(c.EndedXA)
	return &clone
}

// Apply moves the cursor past r.
func (c *Cursor) Apply(r *Record) {
	c.Offset += int64(r.size)
	d := r.Detail
	switch r.Kind {
	case Start:
		c.Origin, c.Position, c.Prepared = d.Origin, d.Origin.Position, maps.Clone(d.Origin.Prepared)
		c.FileCreated = d.Origin.FileCreated
		c.noteHost(*d.Node)
	case Resume:
		name, offset := c.Channel, c.Offset
		*c = *d.Former.Clone()
		c.Channel, c.Offset = name, offset
	case Source:
		c.Position, c.FileCreated = binlog.Position{File: d.File, Offset: r.Start}, d.FileCreated
		c.noteHost(*d.Node)
	case Copy, CopiedPrepare:
		c.noteRead(r)
	case Transaction:
		c.take(r)
		if d.XID != "" {
			c.endXA(r)
		}
	case Prepare:
		c.take(r)
		c.prepare(d)
	case Respool:
		c.prepare(d)
	}
}

func (c *Cursor) noteHost(n Node) {
	if old := c.Node.UUID; old != n.UUID && old != (binlog.UUID{}) && c.LastTaken.Host == old {
		if c.Left == nil {
			c.Left = map[binlog.UUID]TxnFingerprint{}
		}
		c.Left[old] = c.LastTaken
	}
	c.Node = n
	if n.UUID != (binlog.UUID{}) && !slices.Contains(c.Homes, n.UUID) {
		c.Homes = append(c.Homes, n.UUID)
	}
}

func (c *Cursor) noteRead(r *Record) {
	c.LastRead = TxnFingerprint{r.Opening.GTID, binlog.Position{File: c.Position.File, Offset: r.Start}, r.Hash, c.Node.UUID, r.Opening.OriginalTime()}
	c.Position.Offset, c.Newest = r.End, r.Opening.CommitTime
}

func (c *Cursor) take(r *Record) {
	c.noteRead(r)
	if r.Flags&Assigned != 0 {
		c.Assigned, c.LastRead.GTID = r.Opening.GTID.Number, binlog.GTID{}
	} else {
		c.Taken.Add(r.Opening.GTID)
	}
	c.LastTaken = c.LastRead
	if c.FirstTaken.Start.File == "" {
		c.FirstTaken = c.LastRead
	}
}

// maxEndedXA bounds EndedXA, which every commit of the cursor writes. Only a
// transaction that was open at the channel's start is added to it.
const maxEndedXA = 100

func (c *Cursor) endXA(r *Record) {
	d := r.Detail
	delete(c.Prepared, d.XID)
	prepareWasRead := d.Prepared != nil && d.Prepared.GTIDEvent != nil
	if prepareWasRead || len(c.EndedXA) >= maxEndedXA {
		return
	}
	if c.EndedXA == nil {
		c.EndedXA = map[string]binlog.GTID{}
	}
	c.EndedXA[d.XID] = r.Opening.GTID
}

func (c *Cursor) prepare(d *Detail) {
	if c.Prepared == nil {
		c.Prepared = map[string]Prepared{}
	}
	c.Prepared[d.XID] = *d.Prepared
}

// Replay applies all whole records in a queue's surviving bytes. It is a relay.Replay.
func (c *Cursor) Replay(in io.Reader) (end int64, spools []relay.Spool, err error) {
	live := map[relay.Spool]bool{}
	for _, p := range c.Prepared {
		live[p.Spool] = true
	}
	for records := NewReader(in); ; {
		r, err := records.Next()
		if r == nil || err != nil {
			return c.Offset, slices.Collect(maps.Keys(live)), err
		}
		c.Apply(r)
		if r.Detail.Spool.ID != 0 {
			live[r.Detail.Spool] = true
		}
		if r.Detail.Prepared != nil {
			live[r.Detail.Prepared.Spool] = true
		}
	}
}

package channel

import (
	"context"
	"encoding/binary"
	"errors"
	"io"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
)

// visitor is told what a reader finds. Events are verified, have a checksum,
// and are valid only during the call.
type visitor interface {
	// enter starts a file, at the position from which it is read.
	enter(at binlog.Position, f fileHeader) error
	previous(at binlog.Position, set *binlog.GTIDSet) error
	// begin, event and end pass one transaction. The event that ends it goes to both.
	begin(t *transaction, e binlog.Event) error
	event(t *transaction, e binlog.Event, q binlog.Query) error
	end(t *transaction) error
	// idle says that the node has nothing more for now.
	idle() error
	// skipped says that the node has left transactions out. It may have more.
	skipped()
}

// transaction is what a reader knows of the one that it is reading, as of the latest event.
type transaction struct {
	start   binlog.Position
	opening binlog.GTIDEvent
	// replicated is set if another server than the file's wrote it first.
	replicated bool
	step       binlog.Step
	// xid is set for XA, and onePhase for XA COMMIT … ONE PHASE, which is logged as a prepare.
	xid      string
	onePhase bool
	// end and hash are final once step ends the transaction.
	end  int64
	hash uint64
}

func (t *transaction) prepares() bool { return t.step == binlog.StepXAPrepare && !t.onePhase }

func (t *transaction) fingerprint() record.TxnFingerprint {
	return record.TxnFingerprint{GTID: t.opening.GTID, Start: t.start, Hash: t.hash, Original: t.opening.OriginalTime()}
}

// fileHeader is what a file's format description says of it.
type fileHeader struct {
	binlog.Format
	// created is when the node began the file, in seconds.
	created uint32
	// announced is set if the file before it in this stream ended with a rotation of that same second.
	announced bool
}

// nopVisitor is a visitor that does nothing, for others to embed.
type nopVisitor struct{}

func (nopVisitor) enter(binlog.Position, fileHeader) error              { return nil }
func (nopVisitor) previous(binlog.Position, *binlog.GTIDSet) error      { return nil }
func (nopVisitor) begin(*transaction, binlog.Event) error               { return nil }
func (nopVisitor) event(*transaction, binlog.Event, binlog.Query) error { return nil }
func (nopVisitor) end(*transaction) error                               { return nil }
func (nopVisitor) skipped()                                             {}
func (nopVisitor) idle() error                                          { return nil }

// reader verifies a stream's events, counts their offsets, unpacks them, and
// finds where transactions begin and end.
type reader struct {
	visitor visitor
	in      eventStream
	// at is where the next event starts. It is counted, since log_pos wraps.
	at        binlog.Position
	format    binlog.Format
	described bool   // this file's format description has been read
	closed    bool   // and so has its rotation or stop
	rotated   uint32 // the time of its rotation, or 0
	summed    []byte
	unpacker  binlog.Unpacker
	// unclosed is the end of the file before this one, if it had neither.
	unclosed binlog.Position
	// byGTID is set for a dump by GTID, which hides stops and starts of the server.
	byGTID bool
	// crashed, if set, is told of such a file that a start of the server follows.
	crashed func(end binlog.Position)

	inside   bool
	txn      transaction
	boundary binlog.Boundary
}

// run reads a stream to its end, which is io.EOF between transactions and
// io.ErrUnexpectedEOF inside one.
func (r *reader) run(ctx context.Context, l link, req request) error {
	r.byGTID = req.have != nil
	var err error
	r.in, err = l.stream(ctx, req)
	for err == nil {
		var e binlog.Event
		if e, err = r.in.Next(); err == nil {
			err = r.take(e)
		}
	}
	switch {
	case errors.Is(err, binlog.ErrUnsupported):
		return haltAt(r.at, "%w; give the channel a MySQL node's binlog", err)
	case errors.Is(err, binlog.ErrChecksum), errors.Is(err, binlog.ErrMalformed):
		return suspectAt(r.at, "%w; %s", err, remedyDamaged)
	case errors.Is(err, io.EOF) && r.inside:
		return io.ErrUnexpectedEOF
	default:
		return err
	}
}

// scan is run for a visitor that ends the reading itself. It returns nil only if that has happened.
func scan(ctx context.Context, l link, req request, v visitor) error {
	if err := (&reader{visitor: v}).run(ctx, l, req); !errors.Is(err, errStop) {
		return err
	}
	return nil
}

func (r *reader) take(e binlog.Event) error {
	size, t := int64(len(e)), e.Type()
	switch {
	case t == binlog.TypeHeartbeat || t == binlog.TypeHeartbeatV2 || t == binlog.TypeRotate && e.Flags()&binlog.FlagArtificial != 0:
		return r.artificial(e)
	case t == binlog.TypeFormatDescription || !r.described:
		return r.describe(e)
	case !r.format.Checksums:
		r.summed = binlog.AddChecksum(r.summed[:0], e)
		if e = r.summed; len(e) > 1<<20 {
			r.summed = nil
		}
	case !r.in.Intact(e):
		return binlog.ErrChecksum
	}

	var err error
	switch {
	case !r.inside:
		err = r.between(e)
	case t == binlog.TypePayload:
		err = r.unpacker.Unpack(e, r.within)
	default:
		err = r.within(e)
	}
	if err != nil {
		return err
	}
	r.at.Offset += size
	hash := (r.txn.hash ^ uint64(e.Checksum())) * 0x9e3779b97f4a7c15
	r.txn.end, r.txn.hash = r.at.Offset, hash^(hash>>32)
	if r.inside && r.txn.step.Ends() {
		r.inside = false
		return r.visitor.end(&r.txn)
	}
	return nil
}

// artificial takes an event that lies in no file. Whether it has a checksum
// depends on the file before it, if there was one, so it is judged by itself.
func (r *reader) artificial(e binlog.Event) (err error) {
	if !e.Intact() {
		if r.format.Checksums {
			return binlog.ErrChecksum
		}
		e = binlog.AddChecksum(nil, e)
	}
	switch {
	case e.Type() == binlog.TypeRotate && r.inside:
		return suspectAt(r.at, "the file ends inside a transaction, though a later file exists; %s", remedyDamaged)
	case e.Type() == binlog.TypeRotate:
		if r.described && !r.closed && !r.byGTID {
			r.unclosed = r.at
		}
		r.at, err = binlog.ParseRotate(e)
		r.described = false
		return err
	case r.inside:
		return nil
	}
	// A heartbeat that runs ahead stands for transactions that the node left out.
	if offset := binlog.HeartbeatOffset(e, r.at.Offset); offset > r.at.Offset {
		r.at.Offset = offset
		r.visitor.skipped()
		return nil
	}
	return r.visitor.idle()
}

func (r *reader) describe(e binlog.Event) (err error) {
	if r.described {
		return haltAt(r.at, "a second format description, as in a relay log; give the channel the node's own binlog")
	}
	if r.format, err = binlog.ParseFormat(e); err != nil {
		return err
	}
	if end := r.unclosed; end.File != "" && !followsStart(e) {
		return suspectAt(end, "the file ends without a rotation, though its server went on to %s, so it is cut short; %s", r.at.File, remedyDamaged)
	} else if end.File != "" && r.crashed != nil {
		r.crashed(end)
	}
	start := r.at
	header := fileHeader{Format: r.format, created: e.Timestamp(), announced: r.rotated != 0 && r.rotated == e.Timestamp()}
	r.closed, r.rotated, r.unclosed = false, 0, binlog.Position{}
	r.described = true
	if r.at.Offset == binlog.FirstEvent {
		r.at.Offset += int64(len(e))
	}
	return r.visitor.enter(start, header)
}

// followsStart reports whether a format description has a creation time, as
// only the first does that a server writes after it starts.
func followsStart(format binlog.Event) bool {
	const created = 2 + 50 // after the binlog's version and the server's
	return binary.LittleEndian.Uint32(format.Body()[created:]) != 0
}

func (r *reader) between(e binlog.Event) error {
	switch t := e.Type(); {
	case t.OpensTransaction():
		r.txn = transaction{start: r.at, step: binlog.StepWithin}
		if err := r.txn.opening.Parse(e); err != nil {
			return err
		}
		r.inside, r.boundary, r.txn.replicated = true, binlog.Boundary{}, r.txn.opening.ServerID != r.format.ServerID
		return r.visitor.begin(&r.txn, e)
	case t == binlog.TypePreviousGTIDs:
		set, err := binlog.DecodeGTIDSet(e.Body())
		if err != nil {
			return suspectAt(r.at, "%w; %s", err, remedyDamaged)
		}
		return r.visitor.previous(r.at, set)
	case t == binlog.TypeRotate:
		r.closed, r.rotated = true, e.Timestamp()
		return nil
	case t == binlog.TypeStop:
		r.closed = true
		return nil
	case e.Flags()&binlog.FlagIgnorable != 0:
		return nil
	default:
		return r.unexpected(t)
	}
}

func (r *reader) within(e binlog.Event) error {
	switch t := e.Type(); {
	case r.txn.step.Ends():
		return r.unexpected(t)
	case belongsInside[t]:
	case e.Flags()&binlog.FlagIgnorable != 0:
		return nil // a replica could not tell its length of header from the global log's format
	default:
		return r.unexpected(t)
	}
	step, q, err := r.boundary.Next(e)
	if err != nil {
		return err
	}
	r.txn.step = step
	switch step {
	case binlog.StepXAStart, binlog.StepXACommit, binlog.StepXARollback:
		r.txn.xid = q.XID()
	case binlog.StepXAPrepare:
		r.txn.onePhase = e.IsOnePhase()
	}
	return r.visitor.event(&r.txn, e, q)
}

var belongsInside = [256]bool{
	binlog.TypeQuery: true, binlog.TypeXID: true, binlog.TypeXAPrepare: true, binlog.TypeTableMap: true,
	binlog.TypeWriteRows: true, binlog.TypeUpdateRows: true, binlog.TypeDeleteRows: true, binlog.TypePartialUpdateRows: true,
	binlog.TypeWriteRowsV1: true, binlog.TypeUpdateRowsV1: true, binlog.TypeDeleteRowsV1: true,
	binlog.TypeIntvar: true, binlog.TypeRand: true, binlog.TypeUserVar: true,
	binlog.TypeBeginLoadQuery: true, binlog.TypeAppendBlock: true, binlog.TypeExecuteLoadQuery: true, binlog.TypeDeleteFile: true,
	binlog.TypeRowsQuery: true, binlog.TypeIgnorable: true, binlog.TypeViewChange: true,
}

func (r *reader) unexpected(t binlog.Type) error {
	switch {
	case t == binlog.TypeIncident:
		return haltAt(r.at, "the node logged an incident, so changes are missing from its binlog; "+
			"reseed the replicas from the node, and add it under a new channel name with a start after this position")
	case t > binlog.TypeTaggedGTID:
		return haltAt(r.at, "event type %s is unknown and not marked ignorable, so it may carry changes; upgrade binweave", t)
	default:
		return haltAt(r.at, "an event of type %s has no place here; %s", t, remedyDamaged)
	}
}

// Package dump streams the global log to one client, with the event sequences
// and errors of a MySQL source.
//
//   - Every event is verified before any of it is sent.
//   - A transaction is left out only if the client said that it has it.
//   - A reader holds two blocks of memory while it is busy and none while it
//     waits, whatever the size of events. It shares no lock with the merger
//     while it writes.
//   - Error 1236, after which a replica stays away, is for what no retry cures.
package dump

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver/internal/memory"
	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/storage"
)

// Dump is one request and what is known of its client.
type Dump struct {
	Log *storage.Log
	// SourceID and SourceUUID are the server's own.
	SourceID   uint32
	SourceUUID binlog.UUID
	// MayBeBehind, if set, reports whether another server may have served more of the log.
	MayBeBehind func() bool
	// Refetching, if set, reports whether the log may yet regain transactions under SourceUUID from the nodes.
	Refetching func() bool

	Conn *wire.Conn
	wire.DumpRequest
	// Checksum is the client's @source_binlog_checksum, empty if it has set none.
	Checksum string
	// Heartbeat is 0 if the client wants none while idle.
	Heartbeat time.Duration
	// ClientVersion is that of a MySQL program, and empty for other clients.
	ClientVersion string
	// ClientUUID is that of a replica, and zero for other clients.
	ClientUUID binlog.UUID
	// IsNode is set if the client is the node of a channel.
	IsNode bool
	// OwnID, if set, may refuse a transaction that bears the client's server id.
	OwnID func(binlog.GTID) error
	// Progress is told when the dump turns to a file, starts to wait or goes on.
	Progress func(file string, waiting bool)
	// StartsBehind, if set, is told the time of the first transaction that the client lacks, unless the dump has had to wait for that.
	StartsBehind func(committed time.Time)

	at         *cursor
	version    int
	skipping   bool // inside a transaction that the client has
	unreported bool // the client has not been told how far skipping has come
	gtid       binlog.GTIDEvent
	scratch    []byte
	held       []byte // a BEGIN that may open a statement for one node
	timer      *time.Timer
	lastFlush  time.Time
}

// ErrTorn marks a failure in the middle of a packet, after which the
// connection can carry no error.
var ErrTorn = errors.New("an event was cut short")

// Fatal makes an error after which a replica does not try again.
func Fatal(format string, args ...any) error {
	return wire.Errorf(mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG, format, args...)
}

// Run sends events until ctx ends, or for a non-blocking dump until the log
// does. The caller sends the EOF packet or the error.
func (d *Dump) Run(ctx context.Context) error {
	if d.version = binlog.VersionNumber(d.ClientVersion); d.version == 0 {
		d.version = math.MaxInt
	}
	defer func() {
		if d.at != nil {
			d.at.close()
		}
	}()
	err := d.start(ctx)
	for err == nil {
		err = d.follow(ctx)
	}
	switch {
	case errors.Is(err, errDone):
		return nil
	case errors.Is(err, storage.ErrCorrupt) && !errors.Is(err, ErrTorn):
		return Fatal("%v", err)
	}
	return err
}

// errDone is the end of a non-blocking dump.
var errDone = errors.New("end of the log")

func (d *Dump) open(name string) error {
	next, err := open(d.Log, name)
	if err != nil {
		return err
	}
	if d.at != nil {
		d.at.close()
	}
	d.at = next
	d.Progress(name, false)
	return nil
}

// sendFirstRotate sends the first event, the only one whose checksum the client chooses.
func (d *Dump) sendFirstRotate(from binlog.Position) error {
	const sizeField = 9
	rotate := binlog.Event(binlog.AppendRotate(nil, binlog.Header{ServerID: d.SourceID}, 0, from))
	if d.Checksum != "CRC32" {
		rotate = rotate[:len(rotate)-binlog.ChecksumSize]
		binary.LittleEndian.PutUint32(rotate[sizeField:], uint32(len(rotate)))
	}
	d.Conn.WriteEvent(rotate)
	if d.Checksum == "" {
		return Fatal("Replica can not handle replication events with the checksum that source is configured to log; " +
			"the client must first send SET @source_binlog_checksum = @@global.binlog_checksum")
	}
	return nil
}

// follow sends what is published of the current file, then turns to the next or waits.
func (d *Dump) follow(ctx context.Context) error {
	_, moved := d.Log.Tail()
	_, closed := d.at.file.Size()
	d.lastFlush = time.Now()
	for checked := d.at.offset; ; {
		e, err := d.at.next()
		if err == nil {
			err = d.sendUnlessSkipped(e)
		}
		if err == nil && d.at.offset-checked >= memory.LargeBuffer {
			checked, err = d.at.offset, d.keepAlive(ctx)
		}
		if err == io.EOF { //nolint:errorlint // only the cursor's own, not one that a failed read wraps
			break
		} else if err != nil {
			return err
		}
	}
	d.reportSkipped()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case closed:
		return d.nextFile()
	case d.NonBlocking:
		if _, closed := d.at.file.Size(); closed {
			return nil
		}
		return errDone
	}
	return d.wait(ctx, moved)
}

// sendUnlessSkipped sends an event, unless the client has its transaction.
func (d *Dump) sendUnlessSkipped(e binlog.Event) error {
	switch t := e.Type(); {
	case t.OpensTransaction():
		if err := d.begin(e); err != nil {
			return err
		}
	case t == binlog.TypeRotate:
		d.skipping = false
	case t == binlog.TypePartialUpdateRows && d.version < 80003 && !d.skipping:
		return d.tooOld(e, "a partial JSON update", "8.0")
	}
	if d.skipping {
		d.unreported = true
		return nil
	}
	if d.unreported {
		d.heartbeat(d.at.offset - int64(e.Size()))
	}
	if d.ClientUUID != (binlog.UUID{}) && d.Have != nil && d.gtid.GTID.UUID == d.SourceUUID {
		return d.sendOwn(e)
	}
	if d.IsNode && d.Have != nil && d.sendConditional(e) {
		return nil
	}
	return d.send(e)
}

// begin decides on the transaction that e opens.
func (d *Dump) begin(e binlog.Event) error {
	own := d.OwnID != nil && e.ServerID() == d.ServerID
	if d.Have != nil || own {
		if err := d.gtid.Parse(e); err != nil {
			return fmt.Errorf("%w before %s: %w", storage.ErrCorrupt, d.at.position(), err)
		}
	}
	if d.Have != nil {
		if d.skipping = d.Have.Contains(d.gtid.GTID); d.skipping {
			return nil
		}
		d.Have.Add(d.gtid.GTID) // so that a purge behind the client does not count against it
	}
	if d.StartsBehind != nil && e.Timestamp() != 0 {
		d.StartsBehind(time.Unix(int64(e.Timestamp()), 0))
		d.StartsBehind = nil
	}
	if e.Type() == binlog.TypeTaggedGTID && d.version < 80300 {
		return d.tooOld(e, "a transaction with a tagged GTID", "8.3")
	}
	if own {
		return d.OwnID(d.gtid.GTID)
	}
	return nil
}

func (d *Dump) tooOld(e binlog.Event, what, since string) error {
	return Fatal("The global log holds %s at %s:%d, which this client of MySQL %.20s cannot read; use MySQL %s or later",
		what, d.at.name, d.at.offset-int64(e.Size()), d.ClientVersion, since)
}

func (d *Dump) send(e binlog.Event) error {
	size := e.Size()
	if len(e) == size {
		d.Conn.WriteEvent(e)
		return nil
	}
	d.Conn.BeginEvent(size)
	err := d.at.copyLast(size, func(part []byte) error {
		d.Conn.Append(part)
		return d.Conn.Err()
	})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrTorn, err)
	}
	return nil
}

// keepAlive runs once a block. It ends a dump that has lost its client, and keeps
// alive one that only skips.
func (d *Dump) keepAlive(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if d.unreported && d.Heartbeat > 0 && time.Since(d.lastFlush) >= d.Heartbeat {
		d.lastFlush = time.Now()
		d.reportSkipped()
		return d.Conn.Flush()
	}
	return d.Conn.Err()
}

// reportSkipped tells the client how far skipping has come.
func (d *Dump) reportSkipped() {
	if d.unreported {
		d.heartbeat(d.at.offset)
	}
}

func (d *Dump) heartbeat(offset int64) {
	d.unreported = false
	// A wrapped offset would lie behind the replica's, which stops it for good.
	if d.HeartbeatV2 || offset <= math.MaxUint32 {
		d.scratch = binlog.AppendHeartbeat(d.scratch[:0], d.SourceID, binlog.Position{File: d.at.name, Offset: offset}, d.HeartbeatV2)
		d.Conn.WriteEvent(d.scratch)
	}
}

// nextFile goes from the end of a closed file to the next.
func (d *Dump) nextFile() error {
	base, number, _ := binlog.SplitFileName(d.at.name)
	next := binlog.Position{File: binlog.FileName(base, number+1), Offset: binlog.FirstEvent}
	err := d.open(next.File)
	if err := d.checkPurged(); err != nil {
		return err
	}
	if errors.Is(err, storage.ErrNoFile) && d.Have != nil && d.From.File == "" {
		return fmt.Errorf("%s was purged while the client was behind it; it lacks none of that file, and may connect again", next.File)
	} else if errors.Is(err, storage.ErrNoFile) {
		return Fatal("Could not find next log; %s was purged before the client reached it; seed the client from a snapshot", next.File)
	} else if err != nil {
		return err
	}
	d.skipping = false
	d.Conn.WriteEvent(binlog.AppendRotate(d.scratch[:0], binlog.Header{ServerID: d.SourceID}, 0, next))
	return nil
}

// wait sleeps until the log grows, and sends heartbeats meanwhile.
func (d *Dump) wait(ctx context.Context, moved <-chan struct{}) error {
	d.at.releaseBlock()
	d.StartsBehind = nil
	d.Progress(d.at.name, true)
	defer d.Progress(d.at.name, false)
	for {
		if err := d.Conn.Flush(); err != nil {
			return err
		}
		var beat <-chan time.Time
		if d.Heartbeat > 0 {
			if d.timer == nil {
				d.timer = time.NewTimer(d.Heartbeat)
			}
			d.timer.Reset(d.Heartbeat)
			beat = d.timer.C
		}
		select {
		case <-moved:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-beat:
			d.heartbeat(d.at.offset)
		}
	}
}

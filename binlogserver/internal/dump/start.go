package dump

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/storage"
)

// mirrorWait is how long a client that is ahead of a mirror waits for it.
const mirrorWait = 5 * time.Second

var (
	errEmptyLog   = errors.New("the global log has no file yet; try again once the server has started, or has copied it")
	errBehind     = errors.New("this server has not yet copied the global log as far as the client has read it; try again")
	errRefetching = errors.New("the client has transactions of this global log that the log lacks, as after a restore from a backup; try again once every channel has caught up")
)

func (d *Dump) start(ctx context.Context) error {
	byGTID := d.Have != nil && d.From.File == ""
	if err := d.awaitLog(ctx, byGTID); err != nil {
		return err
	}
	if byGTID {
		return d.startByGTID()
	}
	return d.startByPosition()
}

// awaitLog spares a client that comes from another server of the log the error 1236.
func (d *Dump) awaitLog(ctx context.Context, byGTID bool) error {
	for timeout := time.After(mirrorWait); d.MayBeBehind != nil && d.MayBeBehind(); {
		end, moved := d.Log.Tail()
		if d.SourceUUID == (binlog.UUID{}) {
			return errEmptyLog
		} else if byGTID && d.extra().IsEmpty() || !byGTID && d.From.Compare(end) <= 0 {
			break
		}
		select {
		case <-moved:
		case <-timeout:
			return errBehind
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// extra is what the client has, and the log lacks, under the log's own UUID.
func (d *Dump) extra() *binlog.GTIDSet {
	_, executed := d.Log.Head()
	return d.Have.Filter(func(s binlog.Series) bool { return s.UUID == d.SourceUUID }).Minus(executed)
}

func (d *Dump) startByPosition() error {
	from := d.From
	if from.File == "" {
		files := d.Log.Files()
		if len(files) == 0 {
			return errEmptyLog
		}
		from.File = files[0].Name
	}
	if slices.ContainsFunc(d.Log.Files(), func(f storage.File) bool { return f.Void && f.Name == from.File }) {
		return Fatal("%s is a position of the server that was active before `binweave promote`, past all that this one had copied; connect by GTID, or seed the client again", from)
	}
	if err := d.open(from.File); errors.Is(err, storage.ErrNoFile) {
		return Fatal("Could not find first log file name in binary log index file: %.100q is purged or never was a file of the global log; SHOW BINARY LOGS lists them", from.File)
	} else if err != nil {
		return err
	}
	if from.Offset < binlog.FirstEvent {
		return Fatal("Client requested source to start replication from position < 4")
	}
	if size, _ := d.at.file.Size(); from.Offset > size {
		return Fatal("Client requested source to start replication from position > file size: it asked for %s, and the file has %d bytes", from, size)
	}
	if err := d.sendFirstRotate(from); err != nil || from.Offset == binlog.FirstEvent {
		return err
	}

	format, err := d.at.next()
	if err != nil {
		return err
	}
	if d.Have == nil {
		format.Seal(0) // so that the client does not take its end for a position
	}
	d.Conn.WriteEvent(format)
	d.at.seek(from.Offset)
	if ok, err := d.at.atEvent(); err != nil || ok {
		return err
	}
	return Fatal("binlog truncated in the middle of event: no event starts at %s; SHOW BINLOG EVENTS lists the positions", from)
}

func (d *Dump) startByGTID() error {
	// Asked first: once it is false, the log has all that the nodes could bring.
	refetching := d.Refetching != nil && d.Refetching()
	// A node's channel brings what the node has, and the node is never sent those numbers again.
	if extra := d.extra(); !extra.IsEmpty() && !d.IsNode {
		if refetching {
			return errRefetching
		}
		return Fatal("Replica has more GTIDs than the source has, using the source's SERVER_UUID. "+
			"It has followed another global log, or this one was restored from an older copy; seed the replica again. The extra transactions are '%.200s'", extra)
	}
	if err := d.checkPurged(); err != nil {
		return err
	}
	if len(d.Log.Files()) == 0 {
		return errEmptyLog
	}
	mark, err := d.Log.Landmark(storage.NearLacking(d.Have))
	from := mark.Position
	if err == nil {
		err = d.open(from.File)
	}
	if purged := d.checkPurged(); purged != nil { // a purge may have come between, and then explains err
		return purged
	} else if err != nil {
		return err
	}
	if err := d.sendFirstRotate(binlog.Position{File: from.File, Offset: binlog.FirstEvent}); err != nil {
		return err
	}
	for range 2 { // the format description and PREVIOUS_GTIDS
		e, err := d.at.next()
		if err != nil {
			return err
		}
		if err := d.send(e); err != nil {
			return err
		}
	}
	if from.Offset > d.at.offset {
		d.at.seek(from.Offset)
		d.unreported = true
	}
	return nil
}

// checkPurged refuses a client by GTID that lacks what no file holds. One that
// named a file has chosen to go without all before it.
func (d *Dump) checkPurged() error {
	if d.Have == nil || d.From.File != "" {
		return nil
	}
	if missing := d.Log.Purged().Minus(d.Have); !missing.IsEmpty() {
		return Fatal("Cannot replicate because the source purged required binary logs. "+
			"They were purged, or lie before the start of a channel; seed the replica from a snapshot. "+
			"The GTID set sent by the replica is '%s', and the missing transactions are '%s'", shorten(d.Have), shorten(missing))
	}
	return nil
}

// shorten keeps an error within the 512 bytes that clients show.
func shorten(set *binlog.GTIDSet) string {
	const limit = 125
	text := set.String()
	if len(text) > limit {
		return text[:limit] + "..."
	}
	return text
}

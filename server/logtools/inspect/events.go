package inspect

import (
	"errors"
	"fmt"
	"io"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/storage"
)

// EventReader reads the verified events of one transaction after another, and keeps the last file open.
type EventReader struct {
	log       *storage.Log
	file      *storage.Reader
	events    *binlog.Scanner
	readAhead bool
	// at is where events stands. The transaction ends at end, and events at limit.
	at         binlog.Position
	end, limit int64
}

// NewEventReader returns a reader, which reads ahead if most transactions will be read whole and in order.
func NewEventReader(log *storage.Log, readAhead bool) *EventReader {
	size := 16 << 10
	if readAhead {
		size = 256 << 10
	}
	return &EventReader{log: log, events: binlog.NewScanner(nil, size), readAhead: readAhead}
}

// Close closes the open file, if there is one.
func (r *EventReader) Close() {
	if r.file != nil {
		_ = r.file.Close() // it was only read
		r.file, r.at = nil, binlog.Position{}
	}
}

// Begin moves to the start of a transaction.
func (r *EventReader) Begin(entry storage.Entry) (err error) {
	r.end = entry.Start.Offset + entry.Length
	if entry.Start == r.at && r.end <= r.limit {
		return nil
	}
	if entry.Start.File != r.at.File {
		r.Close()
		if r.file, err = r.log.OpenFile(entry.Start.File); err != nil {
			return err
		}
	}
	r.at, r.limit = entry.Start, r.end
	if r.readAhead {
		r.limit, _ = r.file.Size()
	}
	r.events.Reset(io.NewSectionReader(r.file, r.at.Offset, r.limit-r.at.Offset))
	return nil
}

// At returns the position of the next event.
func (r *EventReader) At() binlog.Position { return r.at }

// More reports whether the transaction has another event.
func (r *EventReader) More() bool { return r.at.Offset < r.end }

// Next returns an event that is valid until the next call, and that the caller
// may change. Damage is binlog.ErrChecksum or binlog.ErrMalformed.
func (r *EventReader) Next() (binlog.Event, error) {
	e, err := r.events.Next()
	switch next := r.at.Offset + int64(len(e)); {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = fmt.Errorf("%w: it runs past the end of its transaction or file", binlog.ErrMalformed)
	case err != nil:
	case !r.events.Intact(e):
		err = binlog.ErrChecksum
	case next > r.end || e.LogPos() != uint32(next):
		err = fmt.Errorf("%w: it does not belong here", binlog.ErrMalformed)
	default:
		r.at.Offset = next
		return e, nil
	}
	r.limit = 0 // events no longer stands at r.at
	return nil, err
}

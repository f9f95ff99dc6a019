package storage

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// verifyBlock is how many bytes of events are read, and have their checksums verified, at a time.
const verifyBlock = 256 << 10

// nextVerified returns the scanner's next event, which starts at offset at of its file,
// if the event matches its checksum and states its true end.
func nextVerified(events *binlog.Scanner, at int64) (binlog.Event, error) {
	e, err := events.Next()
	switch end := at + int64(len(e)); {
	case err != nil:
		return nil, err
	case !events.Intact(e):
		return nil, fmt.Errorf("an event has a %w", binlog.ErrChecksum)
	case e.LogPos() != uint32(end):
		return nil, fmt.Errorf("%w: it says that it ends at %d, and ends at %d", binlog.ErrMalformed, e.LogPos(), end)
	}
	return e, nil
}

// verifyEvents reads a span of a binlog file from in, and returns the offset up to which
// that is intact. keep, if set, is given the intact bytes: the magic number, and each event.
func verifyEvents(events *binlog.Scanner, in io.Reader, s span, keep func([]byte) error) (at int64, _ error) {
	events.Reset(in)
	for at = s.From; at < s.To; {
		var next []byte
		var err error
		if at == 0 {
			next, err = []byte(binlog.Magic), binlog.ReadMagic(in)
		} else {
			next, err = nextVerified(events, at)
		}
		if err == nil && keep != nil {
			err = keep(next)
		}
		if err != nil {
			return at, err
		}
		at += int64(len(next))
	}
	return at, nil
}

// isDamage reports an error that bad bytes have caused, and not a failed read.
func isDamage(err error) bool {
	damage := []error{binlog.ErrChecksum, binlog.ErrMalformed, binlog.ErrNotBinlog, binlog.ErrEncrypted, errBadFrame}
	return slices.ContainsFunc(damage, func(kind error) bool { return errors.Is(err, kind) })
}

// endsEarly reports bytes that end before they should.
func endsEarly(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

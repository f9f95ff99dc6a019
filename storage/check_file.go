package storage

import (
	"errors"
	"fmt"
	"io"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// maxFaults bounds what is reported of one binlog file.
const maxFaults = 20

// fileCheck is the check of one binlog file and its indexes.
type fileCheck struct {
	*checker
	File
	number int
	newest bool

	part Part
	// at is where the next event starts. intact is set until one is bad.
	at     int64
	intact bool
	// count is of the transactions so far, and sequence the logical clock of the last.
	count, sequence int64

	marks    []placedMark
	nextMark int
	origins  *originsWalk
}

func (c *checker) file(file File, newest bool) {
	f := &fileCheck{checker: c, File: file, number: fileNumber(file.Name), newest: newest}
	f.readMarks()
	if f.Evicted {
		c.note(f.path(), 0, "none", "it lies only in the archive, as %s, and was not checked", f.Archived)
		c.exact = false
		return
	}
	f.readOrigins()
	f.run()
	if h := c.view.head; newest && f.intact && f.count != h.Count-h.Base {
		c.damage(c.log.indexPath(journalName), 0, remedyAll, "it counts %d transactions in %s, which has %d", h.Count-h.Base, f.Name, f.count)
	}
}

func (f *fileCheck) path() string { return f.log.binlogPath(f.number) }

func (f *fileCheck) fault(offset int64, format string, args ...any) {
	f.damage(f.path(), offset, remedyFile, format, args...)
}

func (f *fileCheck) run() {
	defer func(size int64) { f.done += size }(f.Size)
	file, err := f.log.opts.FS.Open(f.path())
	var size int64
	if err == nil {
		defer file.Close()
		f.part = localPart{file}
		size, err = f.part.Size()
	}
	if err != nil {
		f.unreadable(f.path(), remedyFile, err)
		f.exact = false
		return
	}
	switch {
	case size < f.Size:
		f.fault(size, "it ends here, but %d bytes were committed", f.Size)
	case size > f.Size && f.newest:
		f.note(f.path(), f.Size, remedyTail, "%d bytes follow the last commit", size-f.Size)
	case size > f.Size:
		f.damage(f.path(), f.Size, fmt.Sprintf("truncate it to %d bytes", f.Size), "%d bytes follow its rotation", size-f.Size)
	}
	f.walk(min(size, f.Size))
	f.checker.File(f.Name, f.count, f.intact)
}

// walk reads the events up to size. After a bad one it goes on at the next transaction that it can find.
func (f *fileCheck) walk(size int64) {
	f.intact = true
	f.seek(0, size)
	err := f.opening(size)
	for faults := 1; f.ctx.Err() == nil; faults++ {
		if err == nil {
			if err = f.transactions(); err == nil {
				return
			}
		}
		f.intact, f.exact = false, false
		if ended := endsEarly(err); ended && size == f.Size {
			f.fault(f.at, "an event is missing, or runs past the end of the file")
		} else if !ended && f.ctx.Err() == nil {
			f.fault(f.at, "%v", err)
		}
		next, found := f.findTransaction(f.at+1, size)
		if !found {
			return
		} else if faults == maxFaults {
			f.fault(next, "the file has too many faults, and was not checked from here on")
			return
		}
		f.seek(next, size)
		err = nil
	}
}

func (f *fileCheck) seek(to, size int64) {
	f.at = to
	f.events.Reset(io.NewSectionReader(f.part, to, size-to))
}

func unexpected(e binlog.Event, want string) error {
	return fmt.Errorf("an event of type %s stands where %s should", e.Type(), want)
}

// opening reads all before the first transaction.
func (f *fileCheck) opening(size int64) error {
	if err := binlog.ReadMagic(io.NewSectionReader(f.part, 0, size)); err != nil {
		return err
	}
	f.seek(binlog.FirstEvent, size)
	e, err := nextVerified(f.events, f.at)
	if err != nil {
		return err
	} else if e.Type() != binlog.TypeFormatDescription {
		return unexpected(e, "the format description")
	} else if _, err := binlog.ParseFormat(e); err != nil {
		return err
	}
	f.at += int64(len(e))
	if e, err = nextVerified(f.events, f.at); err != nil {
		return err
	} else if e.Type() != binlog.TypePreviousGTIDs {
		return unexpected(e, "PREVIOUS_GTIDS")
	}
	previous, err := binlog.DecodeGTIDSet(e.Body())
	if err != nil {
		return err
	}
	if f.exact {
		// A channel's baseline enters between two files.
		f.executed.AddSet(previous.Minus(previous.Minus(f.view.baseline)))
		if !equalSets(previous, f.executed) {
			f.fault(f.at, "its PREVIOUS_GTIDS is not the sum of the log before it: %s", difference(previous, f.executed))
		}
	}
	if f.timed = f.timed && f.exact; !f.timed && len(f.marks) > 0 {
		f.latest, f.timed = f.marks[0].Latest, true
	}
	f.executed, f.exact = previous, true
	f.at += int64(len(e))
	return nil
}

// transactions reads on to the end of the file.
func (f *fileCheck) transactions() error {
	for told := f.at; f.ctx.Err() == nil; {
		if f.at == f.Size && f.newest {
			f.atEnd(f.at)
			return nil
		} else if f.at-told >= markInterval {
			f.Progress(f.done+f.at, f.total)
			told = f.at
		}
		e, err := nextVerified(f.events, f.at)
		switch {
		case err != nil:
		case e.Type() == binlog.TypeRotate:
			return f.rotation(e)
		case e.Type().OpensTransaction():
			err = f.transaction(e)
		default:
			err = unexpected(e, "a transaction's start")
		}
		if err != nil {
			return err
		}
	}
	return f.ctx.Err()
}

func (f *fileCheck) rotation(e binlog.Event) error {
	want := binlog.Position{File: fileName(f.number + 1), Offset: binlog.FirstEvent}
	if next, err := binlog.ParseRotate(e); err != nil {
		return err
	} else if next != want {
		return fmt.Errorf("it rotates to %s, not to %s", next, want)
	} else if f.at+int64(len(e)) != f.Size || f.number == f.view.head.Number {
		return errors.New("it rotates before its end")
	}
	f.atEnd(f.at)
	return nil
}

func (f *fileCheck) transaction(e binlog.Event) (err error) {
	var g binlog.GTIDEvent
	if err := g.Parse(e); err != nil {
		return err
	}
	start := f.at
	f.atBoundary(start)
	f.at += int64(len(e))
	var boundary binlog.Boundary
	for step := binlog.StepWithin; !step.Ends(); f.at += int64(len(e)) {
		if e, err = nextVerified(f.events, f.at); err != nil {
			return err
		} else if e.Type().OpensTransaction() || e.Type() == binlog.TypeRotate {
			return fmt.Errorf("transaction %s, from offset %d, has no end", g.GTID, start)
		} else if step, _, err = boundary.Next(e); err != nil {
			return err
		} else if e.Type() == binlog.TypeIgnorable {
			f.Ignorable(binlog.Position{File: f.Name, Offset: start}, &g, e)
		}
	}
	switch length := f.at - start; {
	case g.GTID.Number == 0:
		f.fault(start, "a transaction has no GTID")
	case f.executed.Contains(g.GTID):
		f.damage(f.path(), start, remedyAll, "transaction %s is in the log twice", g.GTID)
	case g.Length != 0 && g.Length != length:
		f.fault(start, "transaction %s says that it has %d bytes, and has %d", g.GTID, g.Length, length)
	case f.intact && g.Sequence != f.sequence+1 || g.LastCommitted >= g.Sequence:
		f.fault(start, "transaction %s has the logical clock %d, %d after %d", g.GTID, g.LastCommitted, g.Sequence, f.sequence)
	}
	f.atTransaction(start, f.at-start)
	f.executed.Add(g.GTID)
	f.count, f.sequence, f.latest = f.count+1, g.Sequence, max(f.latest, g.CommitTime)
	return nil
}

// findTransaction searches for an intact GTID event that knows its own position.
func (f *fileCheck) findTransaction(from, size int64) (int64, bool) {
	const block, longest = 64 << 10, 512
	buf := make([]byte, block+longest)
	for ; from < size && f.ctx.Err() == nil; from += block {
		n, _ := f.part.ReadAt(buf[:min(int64(len(buf)), size-from)], from) // what cannot be read is skipped
		for i := 0; i < block && i+binlog.HeaderSize <= n; i++ {
			if e := binlog.Event(buf[i:n]); e.Type().OpensTransaction() && e.LogPos() == uint32(from+int64(i+e.Size())) {
				if size := e.Size(); size >= binlog.HeaderSize+binlog.ChecksumSize && size <= len(e) && e[:size].Intact() {
					return from + int64(i), true
				}
			}
		}
	}
	return 0, false
}

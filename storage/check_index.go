package storage

import (
	"errors"
	"io/fs"

	"github.com/binweave/binweave/internal/varint"
)

// placedFrame is a frame of an index file.
type placedFrame struct {
	offset  int64
	payload []byte
}

// indexFrames returns the frames of an index file as recovery would leave it,
// and reports whether all are intact. size is what was committed, or wholeFile.
func (c *checker) indexFrames(name string, size int64, remedy string) (frames []placedFrame, intact bool) {
	path := c.log.indexPath(name)
	all, err := readWhole(c.log.opts.FS, path)
	q, quoted := c.view.quoted[name]
	if lost := errors.Is(err, fs.ErrNotExist); err != nil && (!lost || size == wholeFile || size > 0 && (!quoted || q.offset > 0)) {
		c.unreadable(path, remedy, err)
		return nil, false
	}
	if size != wholeFile {
		if extra := int64(len(all)) - size; extra > 0 {
			c.note(path, size, remedyNone, "%d bytes follow the last commit", extra)
		}
		if quoted && q.offset <= int64(len(all)) {
			all = append(all[:q.offset], q.data...)
		}
		if int64(len(all)) < size {
			c.damage(path, int64(len(all)), remedy, "it ends here, but %d bytes were committed", size)
			return nil, false
		}
		all = all[:size]
	}
	for at := 0; at < len(all); {
		payload, ok := intactFrame(all[at:], unsalted)
		if !ok {
			c.damage(path, int64(at), remedy, "a frame is bad or cut short")
			return nil, false
		}
		frames = append(frames, placedFrame{int64(at), payload})
		at += frameHeaderSize + len(payload)
	}
	return frames, true
}

// placedMark is a mark, and where its frame lies.
type placedMark struct {
	Landmark
	frame int64
}

func (f *fileCheck) indexPath(suffix string) string { return f.log.indexPath(f.Name + suffix) }

func (f *fileCheck) readMarks() {
	x := f.view.index(f.number, marksSuffix)
	frames, intact := f.indexFrames(x.name, x.size, remedyFile)
	if intact && len(frames) == 0 {
		f.damage(f.indexPath(marksSuffix), 0, remedyFile, "it is empty")
	}
	for _, frame := range frames {
		m, err := parseMark(x, frame.payload)
		if err != nil {
			f.badMarks(frame.offset, "a mark cannot be read")
			return
		}
		f.marks = append(f.marks, placedMark{m, frame.offset})
	}
}

// badMarks and badOrigins report a fault, and end the checking of that index.
func (f *fileCheck) badMarks(offset int64, format string, args ...any) {
	f.damage(f.indexPath(marksSuffix), offset, remedyFile, format, args...)
	f.marks, f.nextMark = nil, 0
}

func (f *fileCheck) badOrigins(offset int64, format string, args ...any) {
	f.damage(f.indexPath(originsSuffix), offset, remedyFile, format, args...)
	f.origins = nil
}

// originsWalk reads a file's origins in step with its transactions.
type originsWalk struct {
	frames []placedFrame
	in     varint.Reader
	// frame is where the frame being read starts, and end where it ends.
	frame, end int64
	// slots counts those declared since the last mark.
	slots uint64
}

func (f *fileCheck) readOrigins() {
	x := f.view.index(f.number, originsSuffix)
	if frames, intact := f.indexFrames(x.name, x.size, remedyFile); intact {
		f.origins = &originsWalk{frames: frames}
	}
}

// atBoundary checks the marks up to an offset at which a transaction starts, or the last one ends.
func (f *fileCheck) atBoundary(at int64) {
	for ; f.nextMark < len(f.marks) && f.marks[f.nextMark].Position.Offset <= at; f.nextMark++ {
		m, o := f.marks[f.nextMark], f.origins
		switch {
		case !f.intact: // the walk has lost its step
		case m.Position.Offset != at:
			f.badMarks(m.frame, "a mark points at offset %d, where no transaction starts", m.Position.Offset)
			return
		case f.exact && !equalSets(m.Executed, f.executed):
			f.badMarks(m.frame, "the GTID set of the mark for offset %d is wrong: %s", at, difference(m.Executed, f.executed))
			return
		case f.exact && m.Latest != f.latest:
			f.badMarks(m.frame, "the commit time of the mark for offset %d is wrong", at)
			return
		case o != nil && (len(o.in.Rest) > 0 || m.origins != o.end):
			f.badMarks(m.frame, "the mark for offset %d points at the wrong place in the origins", at)
			return
		case o != nil:
			o.slots = 0
		}
	}
}

// atTransaction checks the indexes against an intact transaction.
func (f *fileCheck) atTransaction(at, length int64) {
	if !f.intact {
		return
	}
	if len(f.marks) > 0 && (f.nextMark == 0 || at-f.marks[f.nextMark-1].Position.Offset >= markInterval) {
		f.missingMark(at)
	}
	o := f.origins
	for o != nil {
		if len(o.in.Rest) == 0 {
			if len(o.frames) == 0 {
				f.badOrigins(o.end, "it ends before the transaction at offset %d", at)
				return
			}
			next := o.frames[0]
			o.frames, o.in, o.frame, o.end = o.frames[1:], varint.Reader{Rest: next.payload}, next.offset, next.offset+int64(frameHeaderSize+len(next.payload))
		}
		slot := o.in.Uint()
		if slot == 0 && !o.in.Short {
			o.in.Bytes()
			o.in.Bytes()
			if slot = o.in.Uint(); slot <= o.slots && len(f.marks) > 0 { // slots start afresh only at a mark
				f.missingMark(at)
			}
			o.slots = slot
			continue
		}
		o.in.Int()
		o.in.Int()
		if o.in.Int() != length || o.in.Short || slot > o.slots {
			f.badOrigins(o.frame, "its entry does not fit the transaction at offset %d", at)
		}
		return
	}
}

func (f *fileCheck) missingMark(at int64) {
	f.badMarks(f.marks[max(f.nextMark-1, 0)].frame, "a mark for offset %d should follow this one", at)
}

// atEnd checks that the indexes tell of no more than the file holds.
func (f *fileCheck) atEnd(at int64) {
	f.atBoundary(at)
	if !f.intact {
		return
	}
	if f.nextMark < len(f.marks) {
		f.badMarks(f.marks[f.nextMark].frame, "a mark points past the last transaction")
	}
	if o := f.origins; o != nil && (len(o.in.Rest) > 0 || len(o.frames) > 0) {
		f.badOrigins(o.frame, "it lists more transactions than the file holds")
	}
}

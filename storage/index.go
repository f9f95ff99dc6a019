package storage

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"strings"
)

// index is one index file, as far as a view shows it.
type index struct {
	name   string
	number int   // of the binlog file that it describes; 0 for the history
	size   int64 // or wholeFile
}

const wholeFile = -1

func (v view) index(number int, suffix string) index {
	x := index{fileName(number) + suffix, number, v.head.Marks}
	if number != v.head.Number {
		x.size = wholeFile
	} else if suffix == originsSuffix {
		x.size = v.head.Origins
	}
	return x
}

// frames lists the payloads of an index from an offset on. Each is valid until the next.
func (l *Log) frames(x index, offset int64) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		err := l.readFrames(x, offset, func(payload []byte) bool { return yield(payload, nil) })
		switch {
		case err == nil:
			return
		case errors.Is(err, fs.ErrNotExist) && x.number > 0 && !l.holds(x.number):
			err = fmt.Errorf("%q: %w", fileName(x.number), ErrNoFile) // purged meanwhile
		case errors.Is(err, fs.ErrNotExist), isDamage(err), endsEarly(err):
			err = x.damaged()
		}
		yield(nil, err)
	}
}

func (l *Log) readFrames(x index, offset int64, visit func([]byte) bool) error {
	if offset == x.size {
		return nil
	}
	file, err := l.openPart(x.number, strings.TrimPrefix(x.name, fileName(x.number)))
	if err != nil {
		return err
	}
	defer file.Close()
	if x.size == wholeFile {
		if x.size, err = file.Size(); err != nil {
			return err
		}
	}
	end, quoted := x.size, []byte(nil)
	if q, ok := l.current().quoted[x.name]; ok && q.offset < x.size && x.size <= q.offset+int64(len(q.data)) {
		end = max(q.offset, offset)
		quoted = q.data[end-q.offset : x.size-q.offset]
	}
	in := bufio.NewReader(io.MultiReader(exactly{io.NewSectionReader(file, offset, end-offset)}, bytes.NewReader(quoted)))
	for frame := []byte(nil); offset < x.size; offset += int64(len(frame)) {
		if frame, err = readFrame(in, frame); err != nil || !visit(frame[frameHeaderSize:]) {
			return err
		}
	}
	return nil
}

// exactly fails where a file ends before the section does.
type exactly struct{ *io.SectionReader }

func (r exactly) Read(p []byte) (int, error) {
	n, err := r.SectionReader.Read(p)
	if at, _ := r.Seek(0, io.SeekCurrent); errors.Is(err, io.EOF) && at < r.Size() {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (x index) damaged() error {
	return fmt.Errorf("%w: its index %s is missing, short or unreadable; restore it from a copy", ErrCorrupt, x.name)
}

package binlog

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// growing is a file that is still being written, and is read in pieces of any size.
type growing struct {
	t             *rapid.T
	data          []byte
	read, written int
}

func (g *growing) Read(p []byte) (int, error) {
	if g.read == g.written {
		return 0, io.EOF
	}
	n := copy(p[:rapid.IntRange(1, len(p)).Draw(g.t, "read")], g.data[g.read:g.written])
	g.read += n
	return n, nil
}

func TestScannerOverAnySplit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		file := &growing{t: t}
		for i, size := range rapid.SliceOf(rapid.IntRange(0, 600)).Draw(t, "sizes") {
			file.data = AppendEvent(file.data, Header{}, TypeRowsQuery, 0, 0, bytes.Repeat([]byte{byte(i)}, size))
		}
		s := NewScanner(file, rapid.IntRange(0, 400).Draw(t, "block"))
		for at := 0; ; {
			e, err := s.Next()
			want := FirstOf(file.data[at:file.written])
			if !bytes.Equal(e, want) || errors.Is(err, io.EOF) != (at == file.written) ||
				errors.Is(err, io.ErrUnexpectedEOF) != (want == nil && at < file.written) {
				t.Fatalf("at %d of %d: got %x, %v", at, file.written, e, err)
			}
			at += len(e)
			if err == nil {
				continue
			}
			if file.written == len(file.data) {
				break
			}
			file.written += rapid.IntRange(1, len(file.data)-file.written).Draw(t, "growth")
		}
		if len(s.buf) != len(s.usual) {
			t.Fatalf("the scanner keeps a buffer of %d bytes", len(s.buf))
		}
	})
}

func TestScannerRefusesImpossibleLengths(t *testing.T) {
	for _, size := range []uint32{0, HeaderSize - 1, MaxEventSize + 1, 1<<32 - 1} {
		header := make([]byte, HeaderSize)
		le.PutUint32(header[9:], size)
		if _, err := NewScanner(bytes.NewReader(header), 64).Next(); !errors.Is(err, ErrMalformed) {
			t.Errorf("%d: got %v", size, err)
		}
	}
}

func TestReadMagic(t *testing.T) {
	for start, want := range map[string]error{
		Magic: nil, "\xfdbin": ErrEncrypted, "-- MySQL dump": ErrNotBinlog, "x": ErrNotBinlog, "\xfeb": io.ErrUnexpectedEOF, "": io.EOF,
	} {
		if err := ReadMagic(strings.NewReader(start)); !errors.Is(err, want) {
			t.Errorf("%q: got %v", start, err)
		}
	}
}

package dump

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/binweave/binweave/binlogserver/internal/memory"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/storage"
)

// cursor walks the published events of one file and verifies each.
type cursor struct {
	file   *storage.Reader
	name   string
	offset int64 // of the next event

	block  []byte // nil between bursts
	unread []byte // the part of block from offset on
	intact int64  // the events of unread are verified up to this offset
}

func open(log *storage.Log, name string) (*cursor, error) {
	file, err := log.OpenFile(name)
	if err != nil {
		return nil, err
	}
	return &cursor{file: file, name: name, offset: binlog.FirstEvent}, nil
}

func (c *cursor) position() binlog.Position { return binlog.Position{File: c.name, Offset: c.offset} }

func (c *cursor) seek(offset int64) { c.offset, c.unread = offset, nil }

// releaseBlock gives the block back.
func (c *cursor) releaseBlock() {
	if c.block != nil {
		memory.PutBuffer(c.block)
		c.block, c.unread = nil, nil
	}
}

func (c *cursor) close() {
	c.releaseBlock()
	c.file.Close()
}

// next returns the next event, valid until the next call, or io.EOF at the
// published end. Of an event larger than a block it returns the first block
// only, and copyLast gives the whole.
func (c *cursor) next() (binlog.Event, error) {
	e := binlog.FirstOf(c.unread)
	if e == nil {
		if err := c.fill(); err != nil {
			return nil, err
		}
		if e = binlog.FirstOf(c.unread); e == nil {
			return c.nextLarge()
		}
	}
	if c.offset >= c.intact && !e.Intact() {
		return nil, c.damaged(binlog.ErrChecksum.Error())
	}
	c.unread = c.unread[len(e):]
	c.offset += int64(len(e))
	return e, nil
}

func (c *cursor) fill() (err error) {
	size, _ := c.file.Size()
	if c.offset >= size {
		return io.EOF
	}
	if c.block == nil {
		c.block = memory.GetBuffer()
	}
	c.unread, err = c.read(c.offset, size)
	c.intact = c.offset + int64(binlog.IntactRun(c.unread))
	return err
}

// read loads the block with as much as fits of the bytes from start to end.
func (c *cursor) read(start, end int64) ([]byte, error) {
	b := c.block[:min(end-start, int64(len(c.block)))]
	if n, err := c.file.ReadAt(b, start); n < len(b) {
		return nil, fmt.Errorf("read %s:%d: %w", c.name, start, err)
	}
	return b, nil
}

// nextLarge verifies an event in a pass of its own, so that none of it is sent if it is damaged.
func (c *cursor) nextLarge() (binlog.Event, error) {
	if !c.atHeader() {
		return nil, c.damaged("the event's length and end position disagree with the file")
	}
	start, end := c.offset, c.offset+int64(binlog.Event(c.unread).Size())
	var sum uint32
	err := c.copyRange(start, end-binlog.ChecksumSize, func(b []byte) error {
		sum = crc32.Update(sum, crc32.IEEETable, b)
		return nil
	})
	if err != nil {
		return nil, err
	}
	stored, err := c.read(end-binlog.ChecksumSize, end)
	if err != nil {
		return nil, err
	}
	if binary.LittleEndian.Uint32(stored) != sum {
		return nil, c.damaged(binlog.ErrChecksum.Error())
	}
	c.offset = end
	return c.read(start, end)
}

// atHeader reports whether what fill loaded starts with a header that fits its place.
func (c *cursor) atHeader() bool {
	if len(c.unread) < binlog.HeaderSize {
		return false
	}
	e := binlog.Event(c.unread)
	size, _ := c.file.Size()
	end := c.offset + int64(e.Size())
	return e.Size() >= binlog.HeaderSize+binlog.ChecksumSize && end <= size && e.LogPos() == uint32(end)
}

// atEvent reports whether the cursor stands at an event or at the published end.
func (c *cursor) atEvent() (bool, error) {
	err := c.fill()
	if errors.Is(err, io.EOF) {
		return true, nil
	}
	return c.atHeader(), err
}

// copyLast hands over the event that next returned last, in pieces.
func (c *cursor) copyLast(size int, take func([]byte) error) error {
	return c.copyRange(c.offset-int64(size), c.offset, take)
}

func (c *cursor) copyRange(start, end int64, take func([]byte) error) error {
	c.unread = nil
	for ; start < end; start += int64(len(c.block)) {
		b, err := c.read(start, end)
		if err != nil {
			return err
		}
		if err := take(b); err != nil {
			return err
		}
	}
	return nil
}

func (c *cursor) damaged(cause string) error {
	return fmt.Errorf("%w at %s: %s; restore the file from a copy, or seed this reader from a later position",
		storage.ErrCorrupt, c.position(), cause)
}

package channel

import (
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/relay"
)

// inlineLimit is the most of a transaction that is held in memory. The events
// of a larger one go to a spool as they come.
const inlineLimit = 256 << 10

// batch collects records for a queue, and keeps the cursor at their end.
type batch struct {
	queue  *relay.Queue
	cursor *record.Cursor

	// buf[:done] holds finished records. An open one follows, whose body starts at buf[body].
	buf        []byte
	done, body int
	spool      *relay.SpoolWriter
}

func (b *batch) open(gtidEvent binlog.Event) {
	b.buf = record.Open(b.buf, gtidEvent)
	b.body = len(b.buf)
}

func (b *batch) gtidEvent() binlog.Event { return b.buf[b.done+record.HeaderSize : b.body] }

func (b *batch) append(e binlog.Event) error {
	if len(b.buf)-b.body+len(e) <= inlineLimit {
		b.buf = append(b.buf, e...)
		return nil
	}
	if err := b.spill(); err != nil {
		return err
	}
	return relayFault(b.spool.Append(e))
}

// spill moves the open record's body to its spool.
func (b *batch) spill() error {
	if b.spool == nil {
		b.spool = b.queue.NewSpool()
	}
	body := b.buf[b.body:]
	b.buf = b.buf[:b.body]
	return relayFault(b.spool.Append(body))
}

// finishSpool returns the spool that holds the start of the body, if one does.
func (b *batch) finishSpool() (relay.Spool, error) {
	if b.spool == nil {
		return relay.Spool{}, nil
	}
	s, err := b.spool.Finish()
	b.spool = nil
	return s, relayFault(err)
}

// spoolBody returns a spool that holds the whole body.
func (b *batch) spoolBody() (relay.Spool, error) {
	if err := b.spill(); err != nil {
		return relay.Spool{}, err
	}
	return b.finishSpool()
}

func (b *batch) dropBody() error {
	b.buf = b.buf[:b.body]
	return b.dropSpool()
}

func (b *batch) dropSpool() error {
	s, err := b.finishSpool()
	if err != nil || s.ID == 0 {
		return err
	}
	return relayFault(b.queue.DropSpool(s))
}

// close finishes the open record.
func (b *batch) close(r *record.Record) {
	b.buf = record.Close(b.buf, b.done, r)
	b.done = len(b.buf)
	b.cursor.Apply(r)
}

// add appends a record that has no events. None may be open.
func (b *batch) add(r *record.Record) {
	b.open(nil)
	b.close(r)
}

// abandon drops the open record, if there is one.
func (b *batch) abandon() error {
	b.buf = b.buf[:b.done]
	return b.dropSpool()
}

// flush hands the finished records to the queue.
func (b *batch) flush() error {
	if b.done == 0 {
		return nil
	}
	err := b.queue.Append(b.buf[:b.done])
	b.buf = b.buf[:copy(b.buf, b.buf[b.done:])]
	b.body, b.done = b.body-b.done, 0
	return relayFault(err)
}

func relayFault(err error) error {
	if err == nil {
		return nil
	}
	return halt("cannot write the relay: %w; check the data directory's disk, and restart binweave", err)
}

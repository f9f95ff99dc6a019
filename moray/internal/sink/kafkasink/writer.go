package kafkasink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/sink/rowformat"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// writer produces the messages of one Kafka transaction.
type writer struct {
	*target
	// namesFrom is the target's once the transaction is committed.
	namesFrom int64

	// first is the first error of a message. The client's goroutines set it.
	first atomic.Pointer[error]
}

// origin is the transaction and the table that a message is of. It is zero for the flow's progress.
type origin struct {
	id    binlog.GTID
	table sqltext.Object
}

// oversizeError is the refusal of a batch of messages, of which each alone may be small enough.
type oversizeError struct {
	error
	topic *topic
}

// lastingFaults stay until somebody changes a topic or a right.
var lastingFaults = []error{
	kerr.InvalidRecord, kerr.InvalidTimestamp, kerr.InvalidTopicException, kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed, kerr.PolicyViolation,
}

func isLasting(err error) bool {
	return slices.ContainsFunc(lastingFaults, func(fault error) bool { return errors.Is(err, fault) })
}

// topicFault makes a halt of an error that any message for a topic would meet.
func topicFault(table, topic string, err error) error {
	if isLasting(err) {
		return serial.TargetFaultf(table, "topic %s: %w; correct the topic's name or settings, or the account's rights", topic, err)
	}
	return fmt.Errorf("topic %s: %w", topic, err)
}

func (w *writer) failure() error {
	if err := w.first.Load(); err != nil {
		return *err
	}
	return nil
}

// write adds the pages of names that it produces to those of earlier attempts at the batch.
func (w *writer) write(ctx context.Context, b serial.Batch, pages map[int][]byte) error {
	var txn *change.Txn
	rows := rowformat.Handler{
		Row: func(c *change.Change) error {
			records, err := w.events.of(txn, c)
			if err != nil {
				return err
			}
			from := origin{txn.ID, c.Table.Object()}
			to, err := w.open(ctx, b.Names, from.table)
			if err != nil {
				return err
			} else if to.compacted && records[0].Key == nil {
				return keyless(from, to)
			}
			return w.produce(ctx, from, to, records...)
		},
		Empty: func(table sqltext.Object) error { return w.truncate(ctx, b.Names, txn, table) },
	}
	err := b.Each(func(next *change.Txn) error {
		txn = next
		return rows.Walk(txn)
	})
	if err != nil {
		return err
	}
	var records []*kgo.Record
	records, w.namesFrom = w.progressRecords(b, pages)
	return w.produce(ctx, origin{}, w.known(w.progressTopic()), records...)
}

// open returns a table's topic, which it makes if need be.
func (w *writer) open(ctx context.Context, names *serial.Names, table sqltext.Object) (*topic, error) {
	name, err := w.topicOf(ctx, names, table)
	if err != nil {
		return nil, err
	}
	to, err := w.ensureTopic(ctx, name, w.cfg.Kafka.Partitions, nil)
	if err != nil {
		return nil, topicFault(table.String(), name, err)
	}
	return to, nil
}

func (w *writer) truncate(ctx context.Context, names *serial.Names, txn *change.Txn, table sqltext.Object) error {
	if !w.cfg.Kafka.Truncates {
		return nil
	}
	name, err := w.topicOf(ctx, names, table)
	if err != nil {
		return err
	} else if has, err := exists(ctx, w.admin, name); err != nil || !has {
		return err
	}
	to, err := w.open(ctx, names, table)
	if err != nil {
		return err
	} else if to.compacted {
		return rowformat.Refusef("%w", change.Skippable(fmt.Errorf("its rows are gone, and topic %s is compacted, so it takes no message without a key to say that; remove truncates", name)))
	}
	return w.produce(ctx, origin{txn.ID, table}, to, w.events.truncation(txn, table))
}

func keyless(from origin, to *topic) error {
	return serial.TargetFaultf(from.table.String(), "a message has no key, which topic %s refuses, as a compacted one does; "+
		"set cleanup.policy=delete for the topic, or exclude the table", to.name)
}

// sizeOf returns at least the bytes of a batch that has only one message.
func sizeOf(r *kgo.Record) int {
	const overhead = 128
	size := overhead + len(r.Key) + len(r.Value)
	for _, header := range r.Headers {
		size += len(header.Key) + len(header.Value)
	}
	return size
}

func (w *writer) produce(ctx context.Context, from origin, to *topic, records ...*kgo.Record) error {
	for _, r := range records {
		r.Topic = to.name
		room, share := to.room, min(sizeOf(r), to.window)
		if room != nil {
			if err := room.Acquire(ctx, int64(share)); err != nil {
				return err
			}
		}
		alone := room != nil && share == to.window
		w.client.Produce(ctx, r, func(r *kgo.Record, err error) {
			if err != nil {
				w.first.CompareAndSwap(nil, new(refusal(from, to, r, alone, err)))
			} else if from == (origin{}) {
				w.progressEnd.Store(r.Offset + 1)
			}
			if room != nil {
				room.Release(int64(share))
			}
		})
	}
	return w.failure()
}

// refusal explains a message's error. A broker refuses batches, so the message is the cause only if it was alone in its batch.
func refusal(from origin, to *topic, r *kgo.Record, alone bool, err error) error {
	tooLarge := errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge)
	switch {
	case tooLarge && !alone:
		return oversizeError{err, to}
	case tooLarge && from == origin{}:
		return serial.TargetFaultf("", "topic %s: %w; raise its max.message.bytes", to.name, err)
	case tooLarge:
		return change.Skippable(change.Haltf(from.id, from.table.String(), "topic %s refuses a message of %d bytes: %w; raise the topic's max.message.bytes, "+
			"change the row with filters or a script", to.name, len(r.Key)+len(r.Value), err))
	case errors.Is(err, kerr.InvalidRecord) && r.Key == nil:
		return keyless(from, to)
	}
	return topicFault(from.table.String(), to.name, err)
}

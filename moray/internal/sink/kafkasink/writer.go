package kafkasink

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/binweave/binweave/internal/ddl"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/sink/plain"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// writer produces the messages of one batch.
type writer struct {
	*target
	mu    sync.Mutex
	first error
}

func (w *writer) failure() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.first
}

func (w *writer) write(ctx context.Context, b serial.Batch) error {
	var txn *change.Txn
	rows := plain.Handler{
		Row: func(c *change.Change) error {
			records, err := w.events.of(txn, c)
			if err != nil {
				return err
			}
			return w.produce(ctx, change.HaltError{ID: txn.ID, Table: c.Table.String()}, records...)
		},
		Empty: func(table ddl.Object) error {
			record := w.events.truncation(txn, table)
			if has, err := w.has(ctx, record.Topic); err != nil || !has {
				return err
			}
			return w.produce(ctx, change.HaltError{ID: txn.ID, Table: table.String()}, record)
		},
	}
	var err error
	for txn, err = range b.Txns {
		if err == nil {
			err = rows.Walk(txn)
		}
		if err != nil {
			return err
		}
	}
	return w.produce(ctx, change.HaltError{}, &kgo.Record{Topic: w.progressTopic(), Key: []byte(w.flow), Value: b.New})
}

// produce is given the place at which a refusal would halt.
func (w *writer) produce(ctx context.Context, place change.HaltError, records ...*kgo.Record) error {
	topic := records[0].Topic
	refusal := func(err error) error {
		for _, cause := range []error{kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTopicException, kerr.TopicAuthorizationFailed} {
			if errors.Is(err, cause) {
				return change.Haltf(place.ID, place.Table, "topic %s: %w; mend the topic's settings (such as max.message.bytes) or the account's rights, "+
					"change the row with filters or a script"+change.OrSkip, topic, err)
			}
		}
		return err
	}
	if err := w.provide(ctx, topic, w.cfg.Kafka.Partitions, nil); err != nil {
		return refusal(err)
	}
	for _, r := range records {
		w.client.Produce(ctx, r, func(_ *kgo.Record, err error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			if err != nil && w.first == nil {
				w.first = refusal(err)
			}
		})
	}
	return w.failure()
}

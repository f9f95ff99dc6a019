// Package kafkasink writes rows to Kafka as Debezium's MySQL connector does.
//
//   - A batch is one Kafka transaction, with the flow's record in a topic of its own.
//   - The flow's transactional id shuts earlier writers out.
//   - A row's messages share a partition, by the hash of its key that Kafka's own clients use.
package kafkasink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

const (
	batchSize, batchCount = 4 << 20, 10000
	patience              = 30 * time.Second
	// transactionTimeout is below transaction.max.timeout.ms as Kafka sets it.
	transactionTimeout = 10 * time.Minute
	// A message may be as large as its topic allows, within these: Kafka's default, and half of socket.request.max.bytes.
	usualMessage, largestMessage = 1 << 20, 50 << 20
)

type target struct {
	cfg     config.Sink
	flow    string
	options []kgo.Opt
	client  *kgo.Client
	admin   *kadm.Client
	events  events
	// limits has the most bytes of a message for each topic that is known to be there.
	limits sync.Map
}

// New returns a sink that is not yet open.
func New(cfg config.Sink, dir string) *serial.Sink {
	return serial.New(&target{cfg: cfg}, serial.Options{Name: cfg.Link.Addresses[0], Dir: dir, Size: batchSize, Count: batchCount})
}

func options(cfg config.Sink) ([]kgo.Opt, error) {
	all := []kgo.Opt{kgo.SeedBrokers(cfg.Link.Addresses...), kgo.ClientID("moray"), kgo.RetryTimeout(patience), kgo.MetadataMinAge(100 * time.Millisecond)}
	secure, err := cfg.Link.TLS.Client("") // the client fills in each broker's name
	if err != nil {
		return nil, fmt.Errorf("%w; correct the tls settings", err)
	} else if secure != nil {
		all = append(all, kgo.DialTLSConfig(secure))
	}
	switch account := (scram.Auth{User: cfg.Link.User, Pass: string(cfg.Link.Password)}); cfg.Kafka.SASL {
	case config.SASLPlain:
		all = append(all, kgo.SASL(plain.Auth{User: account.User, Pass: account.Pass}.AsMechanism()))
	case config.SASLScram256:
		all = append(all, kgo.SASL(account.AsSha256Mechanism()))
	case config.SASLScram512:
		all = append(all, kgo.SASL(account.AsSha512Mechanism()))
	}
	return all[:len(all):len(all)], nil
}

// partitioner keeps the messages that have no key in order too, in the first partition.
func partitioner(topic string) func(*kgo.Record, int) int {
	byKey := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	return func(r *kgo.Record, n int) int {
		if r.Key == nil {
			return 0
		}
		return byKey.Partition(r, n)
	}
}

// Load implements serial.Target.
func (t *target) Load(ctx context.Context, flow string) (found serial.Stored, err error) {
	t.Close()
	t.flow, t.events = flow, events{cfg: t.cfg.Kafka, flow: flow}
	if t.options, err = options(t.cfg); err != nil {
		return found, &change.HaltError{Err: err}
	}
	t.client, err = kgo.NewClient(append(t.options,
		kgo.TransactionalID("moray-"+flow), kgo.TransactionTimeout(transactionTimeout), kgo.RecordDeliveryTimeout(2*patience),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(partitioner)), kgo.MaxBufferedBytes(largestMessage+batchSize), kgo.ProducerLinger(5*time.Millisecond),
		kgo.ProducerBatchMaxBytesFn(func(topic string) int32 {
			limit, _ := t.limits.LoadOrStore(topic, int32(usualMessage))
			return limit.(int32)
		}),
	)...)
	if err != nil {
		return found, err
	}
	t.admin = kadm.NewClient(t.client)
	context.AfterFunc(ctx, t.client.Close) // nothing else ends the wait for a message that may have arrived
	if err = t.provide(ctx, t.progressTopic(), 1, map[string]*string{"cleanup.policy": new("compact"), "segment.bytes": new("16777216")}); err == nil {
		found.Record, err = t.readRecord(ctx)
	}
	if err != nil {
		err = fmt.Errorf("Kafka at %s: %w", t.cfg.Link.Addresses[0], err) //nolint:staticcheck // a name
	}
	return found, err
}

// provide makes a topic unless it is there.
func (t *target) provide(ctx context.Context, topic string, partitions int, settings map[string]*string) error {
	if _, known := t.limits.Load(topic); known {
		return nil
	}
	has, err := t.has(ctx, topic)
	if err == nil && !has {
		_, err = t.admin.CreateTopic(ctx, int32(cmp.Or(partitions, -1)), -1, settings, topic)
	}
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return fmt.Errorf("topic %s: %w", topic, err)
	}
	limit := usualMessage
	described, _ := t.admin.DescribeTopicConfigs(ctx, topic) // an account may write a topic that it may not describe
	for _, one := range described {
		for _, c := range one.Configs {
			if n, err := strconv.Atoi(c.MaybeValue()); err == nil && c.Key == "max.message.bytes" {
				limit = min(max(n, 512), largestMessage)
			}
		}
	}
	t.limits.Store(topic, int32(limit))
	return nil
}

func (t *target) has(ctx context.Context, topic string) (bool, error) {
	if _, known := t.limits.Load(topic); known {
		return true, nil
	}
	topics, err := t.admin.ListTopics(ctx, topic)
	return topics.Has(topic), err
}

// Apply implements serial.Target.
func (t *target) Apply(ctx context.Context, b serial.Batch) error {
	if b.Claims {
		// Taking the id ends the last writer's transaction, one way or the other.
		if _, _, err := t.client.ProducerID(ctx); err != nil {
			return err
		} else if now, err := t.readRecord(ctx); err != nil {
			return err
		} else if !bytes.Equal(now, b.Old) {
			return serial.ErrMoved
		}
	}
	if err := t.client.BeginTransaction(); err != nil {
		return err
	}
	w := &writer{target: t}
	err := w.write(ctx, b)
	if err = cmp.Or(err, t.client.Flush(ctx), w.failure()); err == nil {
		return t.client.EndTransaction(ctx, kgo.TryCommit)
	}
	// Until it is ended, the transaction holds up those who read only what is committed.
	return cmp.Or(t.client.EndTransaction(ctx, kgo.TryAbort), err)
}

// Close implements serial.Target.
func (t *target) Close() {
	if t.client != nil {
		t.client.Close()
	}
}

// Check logs in to a target.
func Check(ctx context.Context, cfg config.Sink) error {
	all, err := options(cfg)
	if err != nil {
		return err
	}
	client, err := kgo.NewClient(all...)
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Ping(ctx)
}

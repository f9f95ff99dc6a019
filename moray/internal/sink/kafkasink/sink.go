// Package kafkasink writes rows to Kafka as Debezium's MySQL connector does.
//
//   - A batch is one Kafka transaction, with the flow's record in a topic of its own.
//   - The flow's transactional id shuts earlier writers out.
//   - A row's messages share a partition, by the hash of its key that Kafka's own clients use.
//   - Two tables share a topic only where the template says so.
package kafkasink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

const (
	batchSize, batchCount = 4 << 20, 10000
	requestTimeout        = 30 * time.Second
	// transactionTimeout is below transaction.max.timeout.ms as Kafka sets it.
	transactionTimeout = 10 * time.Minute
)

type target struct {
	cfg     config.Sink
	flow    string
	options []kgo.Opt
	client  *kgo.Client
	admin   *kadm.Client
	events  events
	// topics has a *topic for each name, and routes the topic of each table.
	topics sync.Map
	routes map[sqltext.Object]route
	// The progress topic has all pages of names after the offset namesFrom, and ends at progressEnd or later.
	namesFrom   int64
	progressEnd atomic.Int64
}

// New returns a sink that is not yet open.
func New(cfg config.Sink, dir string) *serial.Sink {
	return serial.New(&target{cfg: cfg}, serial.Options{Name: cfg.Link.Addresses[0], Dir: dir, Size: batchSize, Count: batchCount})
}

func options(cfg config.Sink) ([]kgo.Opt, error) {
	all := []kgo.Opt{kgo.SeedBrokers(cfg.Link.Addresses...), kgo.ClientID("moray"), kgo.RetryTimeout(requestTimeout), kgo.MetadataMinAge(100 * time.Millisecond)}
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

// partitioner keeps the flow's progress, and the messages that have no key, in order too: in the first partition.
func (t *target) partitioner(topic string) func(*kgo.Record, int) int {
	byKey, isProgress := kgo.StickyKeyPartitioner(nil).ForTopic(topic), topic == t.progressTopic()
	return func(r *kgo.Record, n int) int {
		if r.Key == nil || isProgress {
			return 0
		}
		return byKey.Partition(r, n)
	}
}

// Load implements serial.Target.
func (t *target) Load(ctx context.Context, flow string) (found serial.Stored, err error) {
	t.Close()
	t.flow, t.events, t.routes = flow, events{cfg: t.cfg.Kafka, flow: flow}, map[sqltext.Object]route{}
	if t.options, err = options(t.cfg); err != nil {
		return found, &change.HaltError{Err: err}
	}
	t.client, err = kgo.NewClient(append(t.options,
		kgo.TransactionalID("moray-"+flow), kgo.TransactionTimeout(transactionTimeout), kgo.RecordDeliveryTimeout(2*requestTimeout),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(t.partitioner)), kgo.MaxBufferedBytes(largestMessage+batchSize), kgo.ProducerLinger(5*time.Millisecond),
		kgo.ProducerBatchMaxBytesFn(func(topic string) int32 {
			if known := t.known(topic); known != nil {
				return int32(known.clientLimit)
			}
			return usualMessage
		}),
	)...)
	if err != nil {
		return found, err
	}
	t.admin = kadm.NewClient(t.client)
	context.AfterFunc(ctx, t.client.Close) // nothing else ends the wait for a message that may have arrived
	if err = t.ensureProgressTopic(ctx); err == nil {
		found, err = t.readProgress(ctx)
	}
	if err != nil {
		err = fmt.Errorf("Kafka at %s: %w", t.cfg.Link.Addresses[0], err) //nolint:staticcheck // a name
	}
	return found, err
}

// claim takes the transactional id, which ends the last writer's transaction one way or the other.
func (t *target) claim(ctx context.Context, expected []byte) error {
	if _, _, err := t.client.ProducerID(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	now, _, err := t.readRecord(ctx)
	if err == nil && !bytes.Equal(cmp.Or(now, &kgo.Record{}).Value, expected) {
		return serial.ErrMoved
	}
	return err
}

// Apply implements serial.Target.
func (t *target) Apply(ctx context.Context, b serial.Batch) error {
	if b.Claims {
		if err := t.claim(ctx, b.Old); err != nil {
			return err
		}
	}
	for pages := map[int][]byte{}; ; {
		err := t.transact(ctx, b, pages)
		oversize, is := errors.AsType[oversizeError](err)
		if !is {
			return err
		} else if err := t.shrinkBatches(ctx, oversize.topic); err != nil {
			return err
		}
	}
}

// transact writes a batch as one Kafka transaction.
func (t *target) transact(ctx context.Context, b serial.Batch, pages map[int][]byte) error {
	if err := t.client.BeginTransaction(); isLasting(err) { // before Kafka 4, one refused topic ends the producer
		return serial.TargetFaultf("", "%w; let the account write each of the flow's topics", err)
	} else if err != nil {
		return err
	}
	t.events.id = binlog.GTID{} // its rows are counted anew
	w := &writer{target: t}
	err := w.write(ctx, b, pages)
	if failure := t.client.Flush(ctx); failure != nil {
		return failure
	} else if err == nil {
		err = w.failure()
	}
	if err != nil {
		// Until it is ended, the transaction holds up those who read only what is committed.
		if failure := t.client.EndTransaction(ctx, kgo.TryAbort); failure != nil {
			return failure
		}
		return err
	} else if err := t.client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return err
	}
	t.namesFrom = w.namesFrom
	return nil
}

// Close implements serial.Target.
func (t *target) Close() {
	if t.client != nil {
		t.client.Close()
	}
}

// Check logs in to a target, and looks at the flow's progress topic if that is there.
func Check(ctx context.Context, flow string, cfg config.Sink, found *change.Findings) error {
	all, err := options(cfg)
	if err != nil {
		return err
	}
	client, err := kgo.NewClient(all...)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.Ping(ctx); err != nil {
		return err
	}
	admin, name := kadm.NewClient(client), progressTopic(flow)
	if has, err := exists(ctx, admin, name); err != nil || !has {
		return err
	}
	s, err := describe(ctx, admin, name)
	switch {
	case err != nil:
		return err
	case s == settings{}:
		found.Addf(change.LevelWarning, "the account may not describe the settings of topic %s; see to it that its cleanup.policy is compact", name)
	case s.expires:
		if err := keepProgress(ctx, name, admin.ValidateAlterTopicConfigs); err != nil {
			return err
		}
		found.Addf(change.LevelWarning, "topic %s deletes old messages, so the flow will set its cleanup.policy to compact", name)
	}
	return nil
}

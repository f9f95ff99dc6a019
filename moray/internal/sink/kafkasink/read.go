package kafkasink

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/binweave/binweave/internal/pause"
)

const (
	// markerWait is how long a transaction that is open may be one that was committed a moment ago.
	markerWait = time.Second
	settleWait = 20 * time.Millisecond
	// tailLength is how many offsets at a partition's end are read first.
	tailLength = 16
)

// span is the offsets of a partition from the first that is kept up to where its transactions have ended.
type span struct{ start, end int64 }

// spans returns those of a topic, by partition.
func (t *target) spans(ctx context.Context, topic string) (map[int32]span, error) {
	for began := time.Now(); ; {
		all, settled, err := t.listSpans(ctx, topic)
		if err == nil && (settled || time.Since(began) > markerWait) {
			return all, nil
		} else if err != nil && !kerr.IsRetriable(err) || !pause.For(ctx, settleWait) { // a new topic takes a moment
			return nil, errors.Join(err, ctx.Err())
		}
	}
}

// listSpans also reports whether no transaction is open.
func (t *target) listSpans(ctx context.Context, topic string) (all map[int32]span, settled bool, _ error) {
	var listed [3]map[int32]kadm.ListedOffset
	for i, list := range []func(context.Context, ...string) (kadm.ListedOffsets, error){t.admin.ListStartOffsets, t.admin.ListEndOffsets, t.admin.ListCommittedOffsets} {
		offsets, err := list(ctx, topic)
		if err != nil {
			return nil, false, err
		} else if err := offsets.Error(); err != nil {
			return nil, false, err
		} else if len(offsets[topic]) == 0 {
			return nil, false, kerr.UnknownTopicOrPartition
		}
		listed[i] = offsets[topic]
	}
	starts, ends, stable := listed[0], listed[1], listed[2]
	all, settled = map[int32]span{}, true
	for partition, end := range stable {
		all[partition] = span{starts[partition].Offset, end.Offset}
		settled = settled && end.Offset >= ends[partition].Offset
	}
	return all, settled, nil
}

// read visits the committed messages of a span of a partition.
func (t *target) read(ctx context.Context, topic string, partition int32, s span, visit func(*kgo.Record)) error {
	if s.start >= s.end {
		return nil
	}
	reader, err := kgo.NewClient(append(t.options, kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().At(s.start)}}))...)
	if err != nil {
		return err
	}
	defer reader.Close()
	for next := s.start; next < s.end; {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for _, r := range fetches.Records() {
			next = r.Offset + 1
			if !r.Attrs.IsControl() {
				visit(r)
			}
		}
	}
	return nil
}

// readTails visits the last few messages of each partition of a topic, until one has any.
func (t *target) readTails(ctx context.Context, topic string, visit func(*kgo.Record)) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	all, err := t.spans(ctx, topic)
	found := false
	for partition, s := range all {
		if err != nil || found {
			break
		}
		err = t.read(ctx, topic, partition, span{max(s.start, s.end-tailLength), s.end}, func(r *kgo.Record) {
			found = found || r.Value != nil
			visit(r)
		})
	}
	return err
}

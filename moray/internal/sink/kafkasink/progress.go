package kafkasink

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/binweave/binweave/internal/pause"
)

// markerWait is how long a transaction that is open may be one that was committed a moment ago.
const markerWait = time.Second

func (t *target) progressTopic() string { return "moray-progress-" + t.flow }

// stableEnd returns the offset up to which the progress topic's transactions have ended.
func (t *target) stableEnd(ctx context.Context) (int64, error) {
	offset := func(listed kadm.ListedOffsets, err error) (int64, error) {
		o, found := listed.Lookup(t.progressTopic(), 0)
		if !found && err == nil {
			err = kerr.UnknownTopicOrPartition
		}
		return o.Offset, cmp.Or(err, o.Err)
	}
	for began := time.Now(); ; {
		end, err := offset(t.admin.ListEndOffsets(ctx, t.progressTopic()))
		stable, failure := offset(t.admin.ListCommittedOffsets(ctx, t.progressTopic()))
		if err = cmp.Or(err, failure); err == nil && (stable >= end || time.Since(began) > markerWait) {
			return stable, nil
		} else if err != nil && !kerr.IsRetriable(err) || !pause.For(ctx, 20*time.Millisecond) { // a new topic takes a moment
			return 0, cmp.Or(err, ctx.Err())
		}
	}
}

// readRecord returns the last that is committed, or nil.
func (t *target) readRecord(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	end, err := t.stableEnd(ctx)
	for back := int64(16); err == nil && end > 0; back *= 16 {
		var last []byte
		if last, err = t.lastBetween(ctx, max(end-back, 0), end); last != nil || back >= end {
			return last, err
		}
	}
	return nil, err
}

func (t *target) lastBetween(ctx context.Context, from, end int64) (last []byte, _ error) {
	reader, err := kgo.NewClient(append(t.options, kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{t.progressTopic(): {0: kgo.NewOffset().At(from)}}))...)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for from < end {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, errors.Join(errors.New("reading the flow's progress"), err)
		}
		for _, r := range fetches.Records() {
			if from = r.Offset + 1; !r.Attrs.IsControl() {
				last = r.Value
			}
		}
	}
	return last, nil
}

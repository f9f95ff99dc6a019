package kafkasink

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// Partition 0 of the progress topic has the flow's record under the flow's name, and before it each
// page of serial.Names under namesKey and the page's number. The record's header namesHeader has an
// offset after which all pages are. They are written again every so often, to keep that offset near.
const (
	namesKey, namesHeader = "names/", "names_from"
	namesDistance         = 2000
)

func progressTopic(flow string) string { return "moray-progress-" + flow }

func (t *target) progressTopic() string { return progressTopic(t.flow) }

// compactOnly makes a topic keep the last message of each key for ever.
var compactOnly = []kadm.AlterConfig{{Op: kadm.SetConfig, Name: "cleanup.policy", Value: new("compact")}}

// keepProgress alters a progress topic whose messages expire, by a call that does so or only validates it.
func keepProgress(ctx context.Context, name string, alter func(context.Context, []kadm.AlterConfig, ...string) (kadm.AlterConfigsResponses, error)) error {
	answers, err := alter(ctx, compactOnly, name)
	if err == nil && len(answers) > 0 {
		err = answers[0].Err
	}
	if isLasting(err) {
		return serial.TargetFaultf("", "topic %s deletes old messages, so the flow would lose its progress while it is idle, and the flow may not change that: %w; "+
			"set cleanup.policy=compact for the topic", name, err)
	}
	return err
}

// ensureProgressTopic makes the progress topic, or sees to it that one which somebody else has made loses nothing.
func (t *target) ensureProgressTopic(ctx context.Context) error {
	progress, err := t.ensureTopic(ctx, t.progressTopic(), 1, map[string]*string{"cleanup.policy": new("compact"), "segment.bytes": new("16777216")})
	if err != nil {
		return topicFault("", t.progressTopic(), err)
	} else if progress.expires {
		return keepProgress(ctx, progress.name, t.admin.AlterTopicConfigs)
	}
	return nil
}

// readRecord returns the last that is committed, or nil, and the offsets that the topic has.
func (t *target) readRecord(ctx context.Context) (last *kgo.Record, _ span, _ error) {
	all, err := t.spans(ctx, t.progressTopic())
	kept := all[0]
	for back := int64(tailLength); err == nil; back *= tailLength {
		from := max(kept.end-back, kept.start)
		err = t.read(ctx, t.progressTopic(), 0, span{from, kept.end}, func(r *kgo.Record) {
			if string(r.Key) == t.flow {
				last = r
			}
		})
		if last != nil || from == kept.start {
			break
		}
	}
	return last, kept, err
}

func (t *target) readProgress(ctx context.Context) (found serial.Stored, _ error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	record, kept, err := t.readRecord(ctx)
	if err != nil {
		return found, err
	}
	t.namesFrom = kept.end
	t.progressEnd.Store(kept.end)
	if record == nil {
		if kept.start > 0 {
			found.Expired = "topic " + t.progressTopic()
		}
		return found, nil
	}
	found.Record = record.Value
	for _, header := range record.Headers {
		if from, err := strconv.ParseInt(string(header.Value), 10, 64); err == nil && header.Key == namesHeader {
			t.namesFrom = max(from, kept.start)
		}
	}
	pages := map[string][]byte{}
	err = t.read(ctx, t.progressTopic(), 0, span{t.namesFrom, record.Offset + 1}, func(r *kgo.Record) {
		if strings.HasPrefix(string(r.Key), namesKey) {
			pages[string(r.Key)] = r.Value
		}
	})
	found.Names = slices.Collect(maps.Values(pages))
	return found, err
}

// progressRecords returns the last messages of a batch, and the offset after which all pages are once they are committed.
func (t *target) progressRecords(b serial.Batch, pages map[int][]byte) (records []*kgo.Record, namesFrom int64) {
	namesFrom = t.namesFrom
	if end := t.progressEnd.Load(); end-namesFrom > namesDistance {
		namesFrom = end
		b.Names.MarkAllUnsaved()
	}
	maps.Copy(pages, b.Names.Unsaved())
	for number, page := range pages {
		records = append(records, &kgo.Record{Key: fmt.Append(nil, namesKey, number), Value: page})
	}
	header := kgo.RecordHeader{Key: namesHeader, Value: strconv.AppendInt(nil, namesFrom, 10)}
	return append(records, &kgo.Record{Key: []byte(t.flow), Value: b.New, Headers: []kgo.RecordHeader{header}}), namesFrom
}

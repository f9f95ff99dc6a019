package kafkasink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	"github.com/binweave/binweave/internal/pause"
)

// A message may be as large as its topic allows, up to half of socket.request.max.bytes as Kafka sets it.
// usualMessage is the default of max.message.bytes.
const usualMessage, largestMessage = 1 << 20, 50 << 20

// settings is what a sink needs to know of a topic's. It is zero if the account may not describe them.
type settings struct {
	// limit is the most bytes of a message, and of a batch of messages.
	limit     int
	compacted bool
	// expires is set if the broker deletes old messages, even the last of a key.
	expires bool
}

func describe(ctx context.Context, admin *kadm.Client, name string) (settings, error) {
	described, err := admin.DescribeTopicConfigs(ctx, name)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return settings{}, nil
	}
	values := map[string]string{}
	for _, one := range described {
		err = errors.Join(err, one.Err)
		for _, c := range one.Configs {
			values[c.Key] = c.MaybeValue()
		}
	}
	s := settings{
		compacted: strings.Contains(values["cleanup.policy"], "compact"),
		expires:   strings.Contains(values["cleanup.policy"], "delete") && (values["retention.ms"] != "-1" || values["retention.bytes"] != "-1"),
	}
	if limit, bad := strconv.Atoi(values["max.message.bytes"]); bad == nil {
		s.limit = min(max(limit, 512), largestMessage)
	}
	return s, err
}

// topic is one that is known to be there.
//
// A broker refuses a whole batch of messages that is larger than the topic's limit. The client keeps its
// batches within the limit that was described at first. If there was none, or the broker refuses a batch
// all the same, the sink bounds the bytes that are on their way to the topic, and so each batch.
type topic struct {
	name string
	settings
	// clientLimit is what the client has been told, which it keeps for as long as it lives.
	clientLimit int
	// window is that bound, and room its semaphore. Both are zero if there is none.
	window int
	room   *semaphore.Weighted
}

func (t *topic) setWindow(size int) { t.window, t.room = size, semaphore.NewWeighted(int64(size)) }

// known returns nil for a topic that has not been provided. The client's goroutines call it too.
func (t *target) known(name string) *topic {
	found, _ := t.topics.Load(name)
	known, _ := found.(*topic)
	return known
}

func exists(ctx context.Context, admin *kadm.Client, name string) (bool, error) {
	topics, err := admin.ListTopics(ctx, name)
	return topics.Has(name), err
}

// ensureTopic makes a topic unless it is there.
func (t *target) ensureTopic(ctx context.Context, name string, partitions int, configs map[string]*string) (*topic, error) {
	if known := t.known(name); known != nil {
		return known, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	has, err := exists(ctx, t.admin, name)
	if err == nil && !has {
		var made kadm.CreateTopicResponse
		made, err = t.admin.CreateTopic(ctx, int32(cmp.Or(partitions, -1)), -1, configs, name)
		if err != nil && made.ErrMessage != "" {
			err = fmt.Errorf("%w (%.300s)", err, made.ErrMessage)
		}
	}
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return nil, err
	}
	s, err := describe(ctx, t.admin, name)
	for errors.Is(err, kerr.UnknownTopicOrPartition) && pause.For(ctx, settleWait) { // a new topic takes a moment
		s, err = describe(ctx, t.admin, name)
	}
	if err != nil {
		return nil, err
	}
	provided := &topic{name: name, settings: s, clientLimit: cmp.Or(s.limit, largestMessage)}
	if s.limit == 0 {
		provided.setWindow(usualMessage)
	}
	t.topics.Store(name, provided)
	return provided, nil
}

// shrinkBatches makes a topic's batches smaller, after one has been refused for its size.
func (t *target) shrinkBatches(ctx context.Context, to *topic) (err error) {
	if to.settings, err = describe(ctx, t.admin, to.name); err != nil {
		return err
	}
	switch {
	case to.limit > to.clientLimit:
		return fmt.Errorf("max.message.bytes of topic %s has been raised, so the flow connects anew", to.name)
	case to.limit > 0 && (to.window == 0 || to.window > to.limit):
		to.setWindow(to.limit)
	default:
		to.setWindow(max(cmp.Or(to.window, usualMessage)/4, 1))
	}
	return nil
}

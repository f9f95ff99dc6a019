package channel

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/pause"
)

// The node is asked for its settings after this many heartbeats while they matter, and at the latest.
const (
	pollSoon = 5
	pollLate = 300
)

// Watch keeps the alarms that matter also while the channel is halted. Once ctx
// has ended and ran is closed, as it is to be after Run, it clears all of the channel's.
func (c *Channel) Watch(ctx context.Context, ran <-chan struct{}) {
	defer func() {
		<-ran
		for _, name := range []string{alarm.Failover, alarm.StrayWrites, alarm.Standbys, alarm.SemiSync, alarm.NodePurge, alarm.RelayQuota} {
			c.opts.Alarms.Set(name, c.name, nil)
		}
	}()
	var confirming sync.WaitGroup
	defer confirming.Wait()
	confirming.Go(func() { c.confirmWhileSkipping(ctx) })
	cfg, polled, wasFull := c.opts.Config, time.Now(), false
	for pause.For(ctx, min(cfg.Heartbeat, time.Second)) {
		// A large transaction passes the quota for a moment.
		full := c.opts.Queue.Full()
		var cause error
		if full && wasFull {
			cause = errors.New("the relay is at relay_quota, so the channel has stopped reading its node; clear what it waits for or has halted at, or raise relay_quota")
		}
		wasFull = full
		c.opts.Alarms.Set(alarm.RelayQuota, c.name, cause)

		s := c.Status()
		behind := !s.Connected || full || s.WaitingFor != "" || !s.CaughtUp && time.Since(s.ReadUpTo) > pollSoon*cfg.Heartbeat
		due := time.Since(polled) / cfg.Heartbeat
		if cfg.Host != "" && s.Node.ServerID != 0 && (due >= pollLate || due >= pollSoon && (behind || cfg.SemiSync)) {
			c.pollSettings(ctx)
			polled = time.Now()
		}
		c.opts.Alarms.Set(alarm.NodePurge, c.name, c.purgeRisk(behind))
	}
}

// purgeRisk goes by the earliest time at which an unread transaction may have
// been written, since a node that is out of reach cannot be asked.
func (c *Channel) purgeRisk(behind bool) error {
	c.mu.Lock()
	since, retention := c.status.ReadUpTo, c.retention
	c.mu.Unlock()
	if !behind || retention == 0 || time.Since(since) < retention/2 {
		return nil
	}
	return fmt.Errorf("what the node has written since %s is unread, and it keeps binlogs for %s, so it may purge that from %s on; "+
		"get the channel reading, or raise binlog_expire_logs_seconds (expire_logs_days on 5.7) on the node",
		since.UTC().Format(time.RFC3339), retention, since.Add(retention).UTC().Format(time.RFC3339))
}

// pollSettings asks the node for the settings that may change while a dump runs.
func (c *Channel) pollSettings(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	cfg := c.Config()
	cfg.Unpromoted = false
	l, n, err := (&dumper{cfg: cfg}).open(ctx)
	if err != nil {
		return // the channel's status tells
	}
	defer l.Close()
	c.noteSettings(n)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.status.Connected && n.acks != c.acks {
		c.interrupt()
	}
}

// noteSettings takes note of a node's settings.
func (c *Channel) noteSettings(n *node) {
	c.update(func(s *Status) { c.retention, s.Certificates = n.Retention, n.certificates })
	if c.opts.Config.SemiSync {
		c.opts.Alarms.Set(alarm.SemiSync, c.name, n.unacknowledged)
	}
}

// Package server wires the parts into a running server, or an offline merge.
// Both take the same path: channels, relay, merger, storage.
package server

import (
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/zap"

	"github.com/binweave/binweave/channel"
	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/relay"
	"github.com/binweave/binweave/storage"
)

// pipeline is the parts that all channels share.
type pipeline struct {
	cfg     *config.Config
	offline bool
	logger  *zap.Logger
	alarms  *alarm.Board

	log     *storage.Log
	uuid    binlog.UUID
	relay   *relay.Relay
	merger  *merge.Merger
	cluster channel.Cluster
}

// open opens the relay in the data directory, which the caller has to itself.
// After an error there is nothing to close.
func (p *pipeline) open() (err error) {
	fs, dir := vfs.Default, p.cfg.DataDir
	relayOptions := relay.Options{Dir: fs.PathJoin(dir, relayDir), Logger: p.logger}
	if !p.offline {
		relayOptions.Quota = p.cfg.RelayQuota
	}
	if p.relay, err = relay.Open(relayOptions); err != nil {
		return err
	}
	p.merger, err = merge.New(merge.Options{
		Log: p.log, Relay: p.relay, ServerID: p.cfg.ServerID, ServerUUID: p.uuid, Offline: p.offline,
		WarnOnly: p.cfg.OnViolation == config.OnViolationWarn, UnlocksBeforeStart: p.cfg.UnlocksBeforeStart,
		FS: fs, SkippedDir: fs.PathJoin(dir, skippedDir), Logger: p.logger,
	})
	if err != nil {
		return errors.Join(err, p.relay.Close())
	}
	return nil
}

// newChannel makes the channel that fills an input.
func (p *pipeline) newChannel(cfg config.Channel, in *merge.Input) *channel.Channel {
	return channel.New(channel.Options{
		Config: cfg, ServerID: p.cfg.ServerID, ServerUUID: p.uuid, Offline: p.offline, RefuseFilters: !p.cfg.AllowBinlogFilters,
		Cursor: in.Cursor, Queue: in.Queue, Cluster: &p.cluster, Cursors: p.merger.Cursors, QueueEnd: p.merger.QueueEnd,
		Alarms: p.alarms, Logger: p.logger,
		Merged: func() *binlog.GTIDSet { _, set := p.log.Head(); return set },
	})
}

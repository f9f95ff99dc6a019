// Package server wires the parts into a running server, or an offline merge.
// Both take the same path: channels, relay, merger, storage.
//
// A server's log and its readers outlast its roles. Package role decides who writes
// the log, and a roleRunner starts that writer: an ingestion, or a mirror's follower.
package server

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/channel"
	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/relay"
)

// env is what every part of a server uses.
type env struct {
	cfg    *config.Config
	logger *zap.Logger
	alarms *alarm.Board
	log    *Log
}

// Pipeline is the channels, their relay, and the merger that appends to the log.
type Pipeline struct {
	env
	Merger  *merge.Merger
	offline bool
	relay   *relay.Relay
	cluster channel.Cluster

	// An offline merge does without the rest. ctx ends when one of the tasks fails.
	ctx      context.Context
	tasks    *errgroup.Group
	channels channelSet
	// share tells the mirrors of a change to the metadata.
	share func() error
}

// OpenPipeline readies a pipeline, which runs from Start until ctx ends or the disk fails.
// The log's term must have begun. After an error there is nothing to close.
func OpenPipeline(ctx context.Context, cfg *config.Config, log *Log, alarms *alarm.Board, logger *zap.Logger) (*Pipeline, error) {
	p := &Pipeline{env: env{cfg, logger, alarms, log}}
	p.tasks, p.ctx = errgroup.WithContext(ctx)
	if err := p.open(); err != nil {
		return nil, err
	}
	err := p.adoptKeptRelay()
	if err == nil {
		err = p.channels.open(p)
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// open opens the relay, which the caller has to itself, and makes the merger. After an error there is nothing to close.
func (p *Pipeline) open() (err error) {
	fs, dir := cmp.Or[vfs.FS](p.log.disk, vfs.Default), p.cfg.DataDir
	relayOptions := relay.Options{FS: fs, Dir: fs.PathJoin(dir, relayDir), Logger: p.logger}
	if !p.offline {
		relayOptions.Quota = p.cfg.RelayQuota
	}
	if p.relay, err = relay.Open(relayOptions); err != nil {
		return err
	}
	p.Merger, err = merge.New(merge.Options{
		Log: p.log.Log, Relay: p.relay, ServerID: p.cfg.ServerID, ServerUUID: p.log.UUID(), Offline: p.offline,
		WarnOnly: p.cfg.OnViolation == config.OnViolationWarn, UnlocksBeforeStart: p.cfg.UnlocksBeforeStart,
		Unmanaged: p.cfg.IsUnmanaged, LogsInAs: p.logsInAs, FS: fs, SkippedDir: fs.PathJoin(dir, skippedDir), Logger: p.logger,
	})
	if err != nil {
		return errors.Join(err, p.relay.Close())
	}
	return nil
}

func (p *Pipeline) logsInAs(user string) bool {
	return slices.ContainsFunc(p.Channels(), func(ch Channel) bool { return ch.cfg.LogsInAs(user) })
}

// Start runs the merger, the relay, and the channels that are not stopped.
func (p *Pipeline) Start() {
	var inputs []*merge.Input
	for _, c := range p.Channels() {
		inputs = append(inputs, c.Input)
	}
	p.tasks.Go(func() error { return p.Merger.Run(p.ctx, inputs) })
	p.tasks.Go(func() error { return p.relay.Run(p.ctx) })
	for _, c := range p.Channels() {
		if !c.stopped {
			p.channels.launch(c)
		}
	}
}

// Wait returns the fault that has ended the pipeline, if any. A channel's halt does not end it.
func (p *Pipeline) Wait() error { return p.tasks.Wait() }

// Close follows Wait, if the pipeline was started.
func (p *Pipeline) Close() error {
	p.channels.running.Wait()
	return p.relay.Close()
}

// Channels lists the channels as they are now.
func (p *Pipeline) Channels() []Channel { return p.channels.list() }

// newChannel makes the channel that fills an input.
func (p *Pipeline) newChannel(cfg config.Channel, in *merge.Input) *channel.Channel {
	return channel.New(channel.Options{
		Config: cfg, ServerID: p.cfg.ServerID, ServerUUID: p.log.UUID(), Offline: p.offline, RefuseFilters: !p.cfg.AllowBinlogFilters,
		Cursor: in.Cursor, Queue: in.Queue, Cluster: &p.cluster, Cursors: p.Merger.Cursors, QueueEnd: p.Merger.QueueEnd,
		Alarms: p.alarms, Logger: p.logger,
		Merged: func() *binlog.GTIDSet { _, set := p.log.Head(); return set },
	})
}

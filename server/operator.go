package server

import (
	"context"
	"errors"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/status"
)

// operator carries out the statements of a multi-source replica.
type operator struct{ reporter }

func (o operator) Channels() []status.Part { return o.channelStatuses(o.activity.get()) }

func (o operator) change(ctx context.Context, do func(*channelSet) error) error {
	return o.withIngestion(ctx, func(_ context.Context, in *ingestion) error { return do(&in.channels) })
}

func (o operator) ChangeChannel(ctx context.Context, change binlogserver.ChannelChange) error {
	return o.change(ctx, func(s *channelSet) error { return s.define(change.Name, edit(change)) })
}

func edit(change binlogserver.ChannelChange) func(*config.Channel, bool) error {
	return func(c *config.Channel, exists bool) error {
		if set(&c.Host, change.Host) {
			c.BinlogDir = ""
		}
		set(&c.User, change.User)
		set((*string)(&c.Password), change.Password)
		set(&c.Heartbeat, change.Heartbeat)
		if change.Port != nil {
			c.Port = int(*change.Port)
		}
		if set(&c.AutoPosition, change.AutoPosition) && c.AutoPosition {
			c.Start.File, c.Start.Position = "", 0
		}
		if change.LogFile != nil || change.LogPos != nil {
			if change.LogFile != nil {
				c.Start = config.Start{File: *change.LogFile, Position: binlog.FirstEvent}
			}
			set(&c.Start.Position, change.LogPos)
			if c.Start.File == "" && c.Start.Position <= binlog.FirstEvent {
				c.Start = config.Start{} // the oldest binlog
			}
			c.AutoPosition = false
		}
		if !exists && c.Host == "" {
			return errors.New("a new channel needs SOURCE_HOST and SOURCE_USER")
		}
		changeTLS(&c.TLS, change)
		return nil
	}
}

// changeTLS picks the mode as MySQL does from these options, but for one
// thing: without SOURCE_SSL, a node that offers TLS is still reached by it.
func changeTLS(t *config.ChannelTLS, change binlogserver.ChannelChange) {
	required, identity := t.Mode != config.TLSDisabled && t.Mode != config.TLSPreferred, t.Mode == config.TLSVerifyIdentity
	changed := set(&t.CA, change.SSLCA)
	changed = set(&identity, change.SSLVerifyServerCert) || changed
	changed = set(&required, change.SSL) || changed
	set(&t.Cert, change.SSLCert)
	set(&t.Key, change.SSLKey)
	switch {
	case !changed:
	case change.SSL != nil && !required:
		*t = config.ChannelTLS{Mode: config.TLSPreferred}
	case identity:
		t.Mode = config.TLSVerifyIdentity
	case t.CA != "":
		t.Mode = config.TLSVerifyCA
	case required:
		t.Mode = config.TLSRequired
	}
}

// set copies an option, and reports whether it was given.
func set[T any](to, given *T) bool {
	if given != nil {
		*to = *given
	}
	return given != nil
}

func (o operator) StartChannel(ctx context.Context, name string) error {
	return o.change(ctx, func(s *channelSet) error { return s.start(name) })
}

func (o operator) StopChannel(ctx context.Context, name string) error {
	return o.change(ctx, func(s *channelSet) error { return s.stop(name) })
}

func (o operator) ResetChannel(ctx context.Context, name string, all bool) error {
	return o.change(ctx, func(s *channelSet) error {
		if all {
			return s.remove(name, false)
		}
		return s.reset(name, false)
	})
}

func (o operator) FlushLogs(ctx context.Context) error {
	return o.withIngestion(ctx, func(ctx context.Context, in *ingestion) error { return in.Merger.Rotate(ctx) })
}

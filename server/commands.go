package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/merge"
)

// The commands of the active server. Those on one channel take its name.
var (
	Resolve       = control.Command[Resolution, *merge.Violation]{Name: "resolve", Admin: true}
	DefineChannel = control.Command[Definition, control.None]{Name: "channel define", Admin: true}
	StartChannel  = control.Command[string, control.None]{Name: "channel start", Admin: true}
	StopChannel   = control.Command[string, control.None]{Name: "channel stop", Admin: true}
	ResetChannel  = control.Command[string, control.None]{Name: "channel reset", Admin: true}
	RemoveChannel = control.Command[string, control.None]{Name: "channel remove", Admin: true}
	// These two discard what a channel has queued even if its node no longer has it.
	ForceResetChannel  = control.Command[string, control.None]{Name: "channel reset by force", Admin: true}
	ForceRemoveChannel = control.Command[string, control.None]{Name: "channel remove by force", Admin: true}
	FlushLogs          = control.Command[control.None, GlobalStatus]{Name: "flush", Admin: true}
)

// Resolution is an operator's answer to a violation.
type Resolution struct {
	Channel string `json:"channel"`
	Skip    bool   `json:"skip"`
	All     bool   `json:"all"`
	// GTID, if set, is the violation that the operator has seen.
	GTID binlog.GTID `json:"gtid,omitzero"`
}

// Definition makes or changes a channel.
type Definition struct {
	Name string `json:"name"`
	New  bool   `json:"new"`
	// Settings holds the JSON fields of config.Channel that are to change.
	Settings json.RawMessage `json:"settings"`
}

func (in *ingestion) handle(m control.Mux) {
	Resolve.HandleAll(m, in.resolve)
	DefineChannel.HandleNone(m, func(_ context.Context, d Definition) error { return in.channels.define(d.Name, d.apply) })
	for command, run := range map[control.Command[string, control.None]]func(string) error{
		StartChannel:       in.channels.start,
		StopChannel:        in.channels.stop,
		ResetChannel:       func(name string) error { return in.channels.reset(name, false) },
		ForceResetChannel:  func(name string) error { return in.channels.reset(name, true) },
		RemoveChannel:      func(name string) error { return in.channels.remove(name, false) },
		ForceRemoveChannel: func(name string) error { return in.channels.remove(name, true) },
	} {
		command.HandleNone(m, func(_ context.Context, name string) error { return run(name) })
	}
	FlushLogs.HandleOne(m, func(ctx context.Context, _ control.None) (GlobalStatus, error) {
		err := in.Merger.Rotate(ctx)
		return in.log.status(), err
	})
}

func (d Definition) apply(c *config.Channel, exists bool) error {
	switch name := c.Name; {
	case exists && d.New:
		return fmt.Errorf("channel %s exists already; `binweave channel change` changes it", name)
	case !exists && !d.New:
		return fmt.Errorf("there is no channel %q; `binweave channel add` makes one", name)
	case json.Unmarshal(d.Settings, c) != nil || c.Name != name:
		return errors.New("cannot read the channel's settings; use the same version of binweave as the server")
	}
	return nil
}

func (in *ingestion) resolve(ctx context.Context, r Resolution) ([]*merge.Violation, error) {
	m, err := in.channels.find(r.Channel)
	if err != nil {
		return nil, err
	}
	if halt := in.Merger.Status(m.cfg.Name).Halt; halt != nil && r.GTID.Number != 0 && halt.GTID != r.GTID {
		return nil, fmt.Errorf("channel %s is halted at %s now, not at %s; check it again", m.cfg.Name, halt.GTID, r.GTID)
	} else if m.Halt != nil && halt == nil {
		return nil, fmt.Errorf("there is no transaction to accept or skip; fix the cause, and run `binweave channel start %s`: %w", m.cfg.Name, m.Halt)
	}
	done, err := in.Merger.Resolve(ctx, m.cfg.Name, r.Skip, r.All)
	return done, errors.Join(err, in.share())
}

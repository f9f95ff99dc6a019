package weave

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/merge"
)

// The verbs of a running server. Those on one channel take its name.
var (
	GetStatus     = control.Verb[control.None, Status]{Name: "status"}
	GetOwners     = control.Verb[control.None, Owner]{Name: "owners"}
	Resolve       = control.Verb[Resolution, *merge.Violation]{Name: "resolve", Admin: true}
	DefineChannel = control.Verb[Definition, control.None]{Name: "channel define", Admin: true}
	StartChannel  = control.Verb[string, control.None]{Name: "channel start", Admin: true}
	StopChannel   = control.Verb[string, control.None]{Name: "channel stop", Admin: true}
	ResetChannel  = control.Verb[string, control.None]{Name: "channel reset", Admin: true}
	RemoveChannel = control.Verb[string, control.None]{Name: "channel remove", Admin: true}
	FlushLogs     = control.Verb[control.None, GlobalStatus]{Name: "flush", Admin: true}
	PurgeLogs     = control.Verb[string, control.None]{Name: "purge", Admin: true}
)

// Resolution is an operator's answer to a violation.
type Resolution struct {
	Channel string `json:"channel"`
	Skip    bool   `json:"skip"`
	All     bool   `json:"all"`
}

// Definition makes or changes a channel.
type Definition struct {
	Name string `json:"name"`
	New  bool   `json:"new"`
	// Settings holds the JSON fields of config.Channel that are to change.
	Settings json.RawMessage `json:"settings"`
}

func (s *server) handle(m control.Mux) {
	GetStatus.HandleOne(m, func(context.Context, control.None) (Status, error) { return s.status(), nil })
	GetOwners.HandleAll(m, func(context.Context, control.None) ([]Owner, error) { return s.owners(), nil })
	Resolve.HandleAll(m, s.resolve)
	DefineChannel.Handle(m, func(_ context.Context, d Definition, _ func(control.None) error) error {
		return s.channels.define(d.Name, d.apply)
	})
	for verb, run := range map[control.Verb[string, control.None]]func(string) error{
		StartChannel: s.channels.start, StopChannel: s.channels.stop, ResetChannel: s.channels.reset,
		RemoveChannel: s.channels.remove, PurgeLogs: s.purge,
	} {
		verb.Handle(m, func(_ context.Context, name string, _ func(control.None) error) error { return run(name) })
	}
	FlushLogs.HandleOne(m, func(ctx context.Context, _ control.None) (GlobalStatus, error) {
		err := s.merger.Rotate(ctx)
		return s.status().Global, err
	})
}

func (s *server) purge(before string) error {
	err := s.front.Purge(before)
	if inUse, ok := errors.AsType[*mysql.MyError](err); ok {
		return fmt.Errorf("%s Purge again once that reader has moved on, or KILL it", inUse.Message)
	}
	return err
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

func (s *server) resolve(ctx context.Context, r Resolution) ([]*merge.Violation, error) {
	m, err := s.channels.find(r.Channel)
	if err != nil {
		return nil, err
	}
	if m.halt != nil && s.merger.Status(m.cfg.Name).Halt == nil {
		return nil, fmt.Errorf("there is no transaction to accept or skip; mend the cause, and run `binweave channel start %s`: %w", m.cfg.Name, m.halt)
	}
	return s.merger.Resolve(ctx, m.cfg.Name, r.Skip, r.All)
}

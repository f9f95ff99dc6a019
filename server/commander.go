package server

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/server/logtools/export"
	"github.com/binweave/binweave/server/logtools/inspect"
)

// The verbs that every server answers itself.
var (
	GetStatus = control.Verb[control.None, Status]{Name: "status"}
	GetOwners = control.Verb[control.None, Owner]{Name: "owners"}
	PurgeLogs = control.Verb[string, control.None]{Name: "purge", Admin: true}
)

// passedOn opens the name of a verb that a mirror has sent to its leader. It goes no further.
const passedOn = "passed on: "

// commander answers the command line. What needs the intake goes to the leader, if there are elections.
type commander struct {
	*server
	own control.Mux
	// readers has a place for each request that reads the log for a user who is no admin.
	readers chan struct{}
}

// maxReaders bounds the memory of those requests, each of which takes a few megabytes. Others wait.
const maxReaders = 8

func newCommander(s *server) commander {
	m := control.Mux{}
	inspect.Handle(m, s.log)
	export.Handle(m, export.Source{Log: s.log, Channels: s.exportChannels})
	s.source.Handle(m)
	GetStatus.HandleOne(m, func(context.Context, control.None) (Status, error) { return s.status(), nil })
	GetOwners.HandleAll(m, func(context.Context, control.None) ([]Owner, error) { return s.owners(), nil })
	PurgeLogs.Handle(m, func(_ context.Context, before string, _ func(control.None) error) error { return s.purge(before) })
	Promote.HandleOne(m, s.promote)
	yield.HandleOne(m, s.yieldTo)
	return commander{s, m, make(chan struct{}, maxReaders)}
}

func (c commander) Command(ctx context.Context, admin bool, verb string, args []byte, emit func([]byte) error) error {
	verb, passed := strings.CutPrefix(verb, passedOn)
	if _, own := c.own[verb]; own {
		if !admin && verb != GetStatus.Name {
			select {
			case c.readers <- struct{}{}:
				defer func() { <-c.readers }()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return c.own.Command(ctx, admin, verb, args, emit)
	}
	err := c.withIntake(ctx, func(ctx context.Context, in *intake) error { return in.verbs.Command(ctx, admin, verb, args, emit) })
	leader := c.followed()
	if !errors.Is(err, errNotActive) || c.member == nil || !admin || passed || leader == "" {
		return err
	}
	login, err := c.cfg.PeerLogin(leader)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client, err := control.Connect(ctx, login)
	if err != nil {
		return fmt.Errorf("cannot pass this on to the active server: %w; try again once another is elected", err)
	}
	defer client.Close()
	return client.Call(ctx, passedOn+verb, args, emit)
}

func (s *server) purge(before string) error {
	err := s.front.Purge(before)
	if inUse, ok := errors.AsType[*mysql.MyError](err); ok {
		return fmt.Errorf("%s Purge again once that reader has moved on, or KILL it", inUse.Message)
	}
	return err
}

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
	"github.com/binweave/binweave/server/logtools/retention"
)

// The commands that every server answers itself.
var (
	GetStatus = control.Command[control.None, Status]{Name: "status"}
	GetOwners = control.Command[control.None, Owner]{Name: "owners"}
	PurgeLogs = control.Command[string, control.None]{Name: "purge", Admin: true}
	// ForcePurgeLogs also deletes files that the archive lacks.
	ForcePurgeLogs = control.Command[string, control.None]{Name: "purge by force", Admin: true}
)

// forwardedPrefix opens the name of a command that a mirror has sent to its leader. It goes no further.
const forwardedPrefix = "passed on: "

// commander answers the command line. What needs the ingestion goes to the leader, if there are elections.
type commander struct {
	reporter
	own control.Mux
	// readers has a place for each request that reads the log for a user who is no admin.
	readers chan struct{}
}

// maxReaders bounds the memory of those requests, each of which takes a few megabytes. Others wait.
const maxReaders = 8

func newCommander(s *server) commander {
	m, report := control.Mux{}, reporter{s.core}
	inspect.Handle(m, s.log.Log)
	export.Handle(m, export.Source{Log: s.log.Log, Channels: report.exportChannels})
	s.source.Handle(m)
	GetStatus.HandleOne(m, func(context.Context, control.None) (Status, error) { return report.status(), nil })
	GetOwners.HandleAll(m, func(context.Context, control.None) ([]Owner, error) {
		return append(report.owners(), report.unmanaged()...), nil
	})
	PurgeLogs.HandleNone(m, func(_ context.Context, before string) error { return s.purge(before, false) })
	ForcePurgeLogs.HandleNone(m, func(_ context.Context, before string) error { return s.purge(before, true) })
	Promote.HandleOne(m, s.roles.promote)
	yieldCommand.HandleOne(m, s.roles.yield)
	commitsCommand.HandleOne(m, func(context.Context, control.None) (int64, error) { return s.log.Commits(), nil })
	return commander{report, m, make(chan struct{}, maxReaders)}
}

func (c commander) Command(ctx context.Context, admin bool, name string, args []byte, emit func([]byte) error) error {
	name, forwarded := strings.CutPrefix(name, forwardedPrefix)
	if _, own := c.own[name]; own {
		if !admin && name != GetStatus.Name {
			select {
			case c.readers <- struct{}{}:
				defer func() { <-c.readers }()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return c.own.Command(ctx, admin, name, args, emit)
	}
	err := c.withIngestion(ctx, func(ctx context.Context, in *ingestion) error {
		return in.commands.Command(ctx, admin, name, args, emit)
	})
	_, leader := c.activity.get()
	if !errors.Is(err, errNotActive) || c.cfg.Etcd == nil || !admin || forwarded || leader == "" {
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
	return client.Call(ctx, forwardedPrefix+name, args, emit)
}

func (s *server) checkPurge(before string) error {
	if s.cfg.Archive == nil {
		return nil
	}
	return retention.CheckArchived(s.log.Files(), before)
}

func (s *server) purge(before string, force bool) error {
	if err := s.checkPurge(before); err != nil && !force {
		return err
	}
	err := s.front.Purge(before)
	if inUse, ok := errors.AsType[*mysql.MyError](err); ok {
		return fmt.Errorf("%s Purge again once that reader has moved on, or KILL it", inUse.Message)
	}
	return err
}

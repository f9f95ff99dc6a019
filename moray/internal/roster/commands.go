package roster

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/flow"
	"github.com/binweave/binweave/moray/internal/store"
)

// Commands is all that operators have told a flow.
type Commands struct {
	flow.Commands
	Run Run
}

// Run is the command to pause or to resume. Each new one makes a halted flow try again.
type Run struct {
	Given  time.Time `json:"given"`
	Paused bool      `json:"paused"`
}

func (r *Roster) addCommand(key string, value []byte) {
	name, kind, _ := strings.Cut(key, ":")
	e, err := r.Entry(name), statefile.ErrNewer
	_, generation, _ := strings.Cut(kind, "@")
	switch kind, _, _ = strings.Cut(kind, ":"); kind {
	case "run":
		err = statefile.Decode(value, version, &e.Commands.Run)
	case "rewind":
		err = statefile.Decode(value, version, &e.Commands.Rewind)
	case "retry":
		err = statefile.Decode(value, version, &e.Commands.Retry)
	case "skip":
		var id binlog.GTID
		err = statefile.Decode(value, version, &id)
		e.Commands.Skips = append(e.Commands.Skips, flow.Skip{GTID: id, Generation: generation})
	}
	if err != nil {
		e.Unreadable = fmt.Errorf("the flow's commands: %w", err)
	}
}

func skipKey(name string, skip flow.Skip) string {
	return strings.TrimSuffix("orders/"+name+":skip:"+skip.GTID.String()+"@"+skip.Generation, "@")
}

// PutCommand stores a command: a Run, a flow.Rewind, a flow.Retry or a flow.Skip.
func PutCommand(ctx context.Context, s *store.Store, name string, command any) error {
	key := "orders/" + name
	switch order := command.(type) {
	case Run:
		key += ":run"
	case flow.Rewind:
		key += ":rewind"
	case flow.Retry:
		key += ":retry"
	case flow.Skip:
		return s.Put(ctx, skipKey(name, order), statefile.Encode(version, order.GTID))
	default:
		panic(fmt.Sprintf("%T is no command", command))
	}
	return s.Put(ctx, key, statefile.Encode(version, command))
}

// Unskip takes back the commands to skip some transactions.
func (e *Entry) Unskip(ctx context.Context, s *store.Store, name string, goes func(binlog.GTID) bool) error {
	var kept []flow.Skip
	for _, skip := range e.Commands.Skips {
		if !goes(skip.GTID) {
			kept = append(kept, skip)
		} else if err := s.Delete(ctx, skipKey(name, skip)); err != nil {
			return err
		}
	}
	e.Commands.Skips = kept
	return nil
}

// forgetTransactions deletes the commands that name a transaction. The next flow of this name may mean another by the same GTID.
func (e *Entry) forgetTransactions(ctx context.Context, s *store.Store, name string) error {
	if err := e.Unskip(ctx, s, name, func(binlog.GTID) bool { return true }); err != nil {
		return err
	}
	e.Commands.Retry = flow.Retry{}
	return s.Delete(ctx, "orders/"+name+":retry")
}

// Skipped returns the transactions that the flow leaves out, as far as its generation is known.
func (e *Entry) Skipped() *binlog.GTIDSet { return e.Commands.SkipsFor(e.Status().Generation) }

// Forget deletes a withdrawn flow's commands and status.
func Forget(ctx context.Context, s *store.Store, name string) error {
	commands, err := s.List(ctx, "orders")
	for key := range commands {
		if strings.HasPrefix(key, name+":") && err == nil {
			err = s.Delete(ctx, "orders/"+key)
		}
	}
	if err != nil {
		return err
	}
	return SetLast(ctx, s, name, flow.Status{})
}

package moray

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/flow"
	"github.com/binweave/binweave/moray/internal/redislink"
	"github.com/binweave/binweave/moray/internal/roster"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// Receipt is the answer to a command. The command is stored, and the flow's worker, if it has one, has it in effect.
type Receipt struct {
	FlowStatus
	// GTID is the transaction that the command is about, if any.
	GTID string `json:"gtid,omitempty"`
}

// Pause returns once the flow writes no more. It stays paused across restarts.
func (c *Client) Pause(ctx context.Context, name string) (Receipt, error) {
	return c.sendCommand(ctx, name, func(name string, _ *roster.Entry) (none binlog.GTID, err error) {
		return none, roster.PutCommand(ctx, c.store, name, roster.Run{Given: time.Now(), Paused: true})
	})
}

// Resume ends a pause, and has a halted flow try again at once. With retry, the
// flow applies the transaction that it has halted at although part of that may be applied.
func (c *Client) Resume(ctx context.Context, name string, retry bool) (Receipt, error) {
	return c.sendCommand(ctx, name, func(name string, e *roster.Entry) (id binlog.GTID, err error) {
		if retry {
			if id, err = haltedAt(name, e, "leave --retry out"); err != nil {
				return id, err
			} else if err = roster.PutCommand(ctx, c.store, name, flow.Retry{Given: time.Now(), GTID: id, Generation: e.Status().Generation}); err != nil {
				return id, err
			}
		}
		return id, roster.PutCommand(ctx, c.store, name, roster.Run{Given: time.Now()})
	})
}

// Skip has the flow leave a transaction out: for "", the one that it has halted at.
func (c *Client) Skip(ctx context.Context, name, gtid string) (Receipt, error) {
	return c.sendCommand(ctx, name, func(name string, e *roster.Entry) (id binlog.GTID, err error) {
		if definition(e).ReadsRows() {
			err = fmt.Errorf("flow %s reads rows as they are now, and has no transaction to leave out; change the row at the source, or drop it with a script", name)
		} else if gtid == "" {
			id, err = haltedAt(name, e, "name the GTID to skip")
		} else if id, err = binlog.ParseGTID(gtid); err == nil && isPast(e, id) {
			err = fmt.Errorf("flow %s is past %s already, so nothing was skipped", name, id)
		}
		if err != nil {
			return id, err
		} else if err := checkSkippable(name, e, id); err != nil {
			return id, err
		}
		return id, roster.PutCommand(ctx, c.store, name, flow.Skip{GTID: id, Generation: e.Status().Generation})
	})
}

// checkSkippable refuses a GTID that a flow makes up, unless it is known which commands that stands for.
func checkSkippable(name string, e *roster.Entry, id binlog.GTID) error {
	source, ofCommands := definition(e).Source.Type, id.Series == change.Series(name, config.TypeRedis)
	switch {
	case id.Series == change.Series(name, serial.ExpiredSeries), id.Series == change.Series(name, redislink.RepairSeries):
		return fmt.Errorf("%s is no transaction of the source of flow %s, so there is nothing to skip; see `binweave moray status`", id, name)
	case ofCommands && source == config.TypeRemote:
		return fmt.Errorf("flow %s receives Redis's commands, which only the sender can tell apart; skip in the sending flow", name)
	case (ofCommands || source == config.TypeRedis) && id != e.Status().HaltedAt:
		return fmt.Errorf("flow %s numbers Redis's commands as it reads them, so it can skip only the transaction that it has halted at", name)
	}
	return nil
}

// Unskip takes a Skip back, unless the flow has passed the transaction.
func (c *Client) Unskip(ctx context.Context, name, gtid string) (Receipt, error) {
	return c.sendCommand(ctx, name, func(name string, e *roster.Entry) (binlog.GTID, error) {
		id, err := binlog.ParseGTID(gtid)
		if err != nil {
			return id, err
		} else if !e.Skipped().Contains(id) {
			return id, fmt.Errorf("flow %s has no command to skip %s; `binweave moray status` lists those that it has", name, id)
		} else if isPast(e, id) {
			return id, fmt.Errorf("flow %s is past %s, and a rewind would apply it out of order; apply it by hand", name, id)
		}
		return id, e.Unskip(ctx, c.store, name, func(other binlog.GTID) bool { return other == id })
	})
}

// Rewind has the flow read its source again from a time or, for the zero time, from its start.
func (c *Client) Rewind(ctx context.Context, name string, to time.Time) (Receipt, error) {
	return c.sendCommand(ctx, name, func(name string, e *roster.Entry) (none binlog.GTID, err error) {
		if kind := definition(e).Source.Type; kind == config.TypeRemote {
			return none, fmt.Errorf("flow %s is a receiver, and has no checkpoint; rewind the sending flow", name)
		} else if !to.IsZero() && (kind == config.TypePoll || kind == config.TypeRedis) {
			return none, fmt.Errorf("the source of flow %s has no past to go back to; --to start takes a new copy", name)
		} else if to.After(time.Now()) {
			return none, fmt.Errorf("%s is in the future; a time without a zone is local", to.Format(time.RFC3339))
		}
		// What was done by hand in place of a skipped transaction may be lost too, so the flow must meet that again.
		if s := e.Status(); s.HaltedAt.Number == 0 && strings.Contains(s.Error, change.ErrLost.Error()) {
			if err := e.Unskip(ctx, c.store, name, func(id binlog.GTID) bool { return s.Position == "" || isPast(e, id) }); err != nil {
				return none, err
			}
		}
		return none, roster.PutCommand(ctx, c.store, name, flow.Rewind{Given: time.Now(), To: to})
	})
}

// definition is empty if it cannot be read, and may lack passwords.
func definition(e *roster.Entry) config.Flow {
	cfg, _ := e.Definition.Flow()
	return cfg
}

func isPast(e *roster.Entry, id binlog.GTID) bool {
	s := e.Status()
	done, err := binlog.ParseGTIDSet(s.Position)
	return err == nil && id != s.HaltedAt && done.Contains(id)
}

func haltedAt(name string, e *roster.Entry, remedy string) (binlog.GTID, error) {
	s := e.Status()
	switch {
	case s.HaltedAt.Number != 0:
		return s.HaltedAt, nil
	case s.State == flow.Halted:
		return s.HaltedAt, fmt.Errorf("no one transaction has halted flow %s: %s", name, s.Error)
	}
	return s.HaltedAt, fmt.Errorf("flow %s is %s, and has not halted at a transaction; %s", name, s.State, remedy)
}

func (c *Client) sendCommand(ctx context.Context, typed string, give func(string, *roster.Entry) (binlog.GTID, error)) (r Receipt, err error) {
	name, e, err := c.lookUp(ctx, typed)
	if err != nil {
		return r, err
	} else if e.Unreadable != nil {
		return r, fmt.Errorf("flow %s: %w", name, e.Unreadable)
	}
	id, err := give(name, e)
	if err != nil {
		return r, err
	} else if id.Number != 0 {
		r.GTID = id.String()
	}
	if e, err = c.await(ctx, name, func(e *roster.Entry) bool { return e.Holder.CommandsDigest == roster.Digest(e.Commands) }); err == nil {
		r.FlowStatus = describe(name, e)
	}
	return r, err
}

const commandTimeout = 30 * time.Second

// await returns once no worker holds a flow, or its holder has done something.
func (c *Client) await(ctx context.Context, name string, done func(*roster.Entry) bool) (*roster.Entry, error) {
	for began := time.Now(); ; {
		r, err := roster.Read(ctx, c.store)
		if err != nil {
			return nil, fmt.Errorf("the command is stored, but whether flow %s follows it is unknown: %w", name, err)
		}
		e := r.Entry(name)
		if e.Holder == nil || done(e) {
			return e, nil
		} else if time.Since(began) > commandTimeout || !pause.For(ctx, 50*time.Millisecond) {
			return nil, fmt.Errorf("the command is stored, but worker %s has not yet put it into effect for flow %s; see its log", e.Holder.Worker, name)
		}
	}
}

// add defines a flow that no file lists.
func (c *Client) add(ctx context.Context, cfg config.Flow) error {
	r, err := roster.Read(ctx, c.store)
	if err != nil {
		return err
	} else if taken, err := find(c.names(r), cfg.Name); err == nil {
		return fmt.Errorf("there is a flow %s already; remove it first, or choose another name", taken)
	}
	return r.Entry(cfg.Name).Publish(ctx, c.store, cfg.Name, roster.Define(cfg))
}

// Remove stops a flow that the file does not list, and deletes its definition
// and its commands. Its progress stays. It returns the flow's name.
func (c *Client) Remove(ctx context.Context, typed string) (string, error) {
	r, err := roster.Read(ctx, c.store)
	if err != nil {
		return "", err
	}
	for _, f := range c.cfg.Flows {
		r.Entry(f.Name)
	}
	name, err := find(slices.Sorted(maps.Keys(r.Flows)), typed)
	if err != nil {
		return "", err
	} else if slices.ContainsFunc(c.cfg.Flows, func(f config.Flow) bool { return f.Name == name }) {
		return "", fmt.Errorf("%s lists flow %s, so a worker would bring it back; take it out of the file first", c.file, name)
	} else if err := r.Entry(name).Withdraw(ctx, c.store, name); err != nil {
		return "", err
	}
	e, err := c.await(ctx, name, func(e *roster.Entry) bool { return e.Definition != nil })
	if err != nil {
		return "", err
	} else if e.Definition != nil {
		return "", fmt.Errorf("a running worker has brought flow %s back, since its file lists it; take it out there first", name)
	}
	return name, roster.Forget(ctx, c.store, name)
}

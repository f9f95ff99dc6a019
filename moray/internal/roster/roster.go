// Package roster lays out what workers and operators tell each other through a store.
//
//	flows/NAME             the definition
//	orders/NAME:KIND       a command: run, rewind, retry, or skip:GTID@GENERATION
//	last/NAME              the status with which the flow halted or stopped, until it gets further
//	flow:NAME, worker:ID   held names, each with a note
//
// Each command has its own key, so operators who act at once undo nothing of each other's.
package roster

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/flow"
	"github.com/binweave/binweave/moray/internal/store"
)

const version = 1

// The states of a flow that is not running.
const (
	Paused  = "paused"
	Stopped = "stopped"
)

// Roster is one reading of a store.
type Roster struct {
	// Flows also has those of which only commands or a status are left.
	Flows map[string]*Entry
	// Workers are by id.
	Workers map[string]Worker
}

// Entry is what a store has of a flow.
type Entry struct {
	// Definition is nil for a flow that is not to run.
	Definition Definition
	Commands   Commands
	// Unreadable says why Commands is incomplete.
	Unreadable error
	Last       flow.Status
	// Holder is nil while no worker has the flow.
	Holder *Holder
}

// Holder is a worker's note on a flow that it holds.
type Holder struct {
	ID     string      `json:"id"`
	Worker string      `json:"worker"`
	Status flow.Status `json:"status"`
	// CommandsDigest is the Digest of the commands that are in effect.
	CommandsDigest string `json:"obeys"`
}

// Worker is a worker's note on itself.
type Worker struct {
	Name string `json:"name"`
	// Error says why its configuration file is not in effect.
	Error string `json:"error"`
}

// Read returns what a store has. It reads the holders last, so one that obeys the commands has them in effect.
func Read(ctx context.Context, s *store.Store) (*Roster, error) {
	r := &Roster{Flows: map[string]*Entry{}, Workers: map[string]Worker{}}
	for folder, take := range map[string]func(string, []byte){
		"flows":  func(name string, value []byte) { r.Entry(name).Definition = value },
		"orders": r.addCommand,
		"last":   func(name string, value []byte) { _ = statefile.Decode(value, version, &r.Entry(name).Last) }, // nothing depends on it
	} {
		values, err := s.List(ctx, folder)
		if err != nil {
			return nil, err
		}
		for _, key := range slices.Sorted(maps.Keys(values)) { // a Digest of the commands depends on their order
			take(key, values[key])
		}
	}
	held, err := s.Holders(ctx)
	for name, note := range held {
		if id, ok := strings.CutPrefix(name, workerPrefix); ok {
			var w Worker
			if err := statefile.Decode(note, version, &w); err != nil {
				w.Error = err.Error()
			}
			r.Workers[id] = w
		} else if name, ok := strings.CutPrefix(name, flowPrefix); ok {
			h := &Holder{}
			if err := statefile.Decode(note, version, h); err != nil {
				h.Status = flow.Status{State: flow.Connecting, Error: err.Error()}
			}
			r.Entry(name).Holder = h
		}
	}
	return r, err
}

// Entry adds an empty entry if the flow has none.
func (r *Roster) Entry(name string) *Entry {
	if r.Flows[name] == nil {
		r.Flows[name] = &Entry{}
	}
	return r.Flows[name]
}

// Defined returns the names of the flows that are to run, in order.
func (r *Roster) Defined() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.Flows)), func(name string) bool { return r.Flows[name].Definition == nil })
}

// Status is the holder's, or else what is known without one.
func (e *Entry) Status() flow.Status {
	if e.Holder != nil {
		return e.Holder.Status
	}
	s := flow.Status{State: Stopped, Position: e.Last.Position, HaltedAt: e.Last.HaltedAt, Generation: e.Last.Generation}
	if e.Last.State == flow.Halted {
		s.Error = e.Last.Error
	}
	if e.Commands.Run.Paused {
		s.State = Paused
	}
	return s
}

// Definition is a flow's configuration as it is stored.
type Definition []byte

// Define leaves out the passwords that come from variables or files.
func Define(f config.Flow) Definition { return statefile.Encode(version, f.Unresolved()) }

// Flow is the inverse of Define, with this process's variables and files.
func (d Definition) Flow() (f config.Flow, err error) {
	if err := statefile.Decode(d, version, &f); err != nil {
		return f, fmt.Errorf("the flow's definition: %w", err)
	}
	return f.Resolve()
}

// Publish replaces a flow's definition, unless a newer release has written that.
func (e *Entry) Publish(ctx context.Context, s *store.Store, name string, d Definition) error {
	if slices.Equal(e.Definition, d) {
		return nil
	}
	err := statefile.Decode(e.Definition, version, new(any))
	if !errors.Is(err, statefile.ErrNewer) {
		err = e.replace(ctx, s, name, d)
	}
	if err != nil {
		return fmt.Errorf("storing flow %s: %w", name, err)
	}
	e.Definition = d
	return nil
}

// source describes where a flow reads, and is empty if there is no definition.
func (d Definition) source() string {
	var f config.Flow
	if statefile.Decode(d, version, &f) != nil {
		return ""
	}
	return f.Source.String()
}

func (e *Entry) replace(ctx context.Context, s *store.Store, name string, d Definition) error {
	// Without a definition, the commands were given to a flow that a file lists and no worker has published yet.
	if e.Definition != nil && e.Definition.source() != d.source() {
		if err := e.forgetTransactions(ctx, s, name); err != nil {
			return err
		}
	}
	return s.Put(ctx, "flows/"+name, d)
}

// Withdraw deletes a flow's definition, and its commands to skip or retry a transaction.
func (e *Entry) Withdraw(ctx context.Context, s *store.Store, name string) error {
	// The definition goes first, or its holder could go on without the commands.
	if err := s.Delete(ctx, "flows/"+name); err != nil {
		return err
	}
	e.Definition = nil
	return e.forgetTransactions(ctx, s, name)
}

// SetLast records where a flow stands. The zero status deletes the record.
func SetLast(ctx context.Context, s *store.Store, name string, status flow.Status) error {
	if status == (flow.Status{}) {
		return s.Delete(ctx, "last/"+name)
	}
	return s.Put(ctx, "last/"+name, statefile.Encode(version, status))
}

const flowPrefix, workerPrefix = "flow:", "worker:"

// Hold takes a flow or renews its note. It reports false if another has it.
func Hold(s *store.Session, name string, h Holder) (bool, error) {
	return s.Hold(flowPrefix+name, statefile.Encode(version, h))
}

// Release gives a flow up.
func Release(s *store.Session, name string) error { return s.Release(flowPrefix + name) }

// Register makes a worker known, or renews its note.
func Register(s *store.Session, id string, w Worker) (bool, error) {
	return s.Hold(workerPrefix+id, statefile.Encode(version, w))
}

// Digest tells values apart without showing them.
func Digest(value any) string {
	sum := sha256.Sum256(statefile.Encode(version, value))
	return fmt.Sprintf("%x", sum[:16])
}

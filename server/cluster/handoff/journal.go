package handoff

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
)

// move is a handoff that has begun. How far it has come is not kept here: the
// nodes' sequence tables and the global log tell that.
type move struct {
	seqevent.Unit
	// From writes the unlock. It is empty if nobody holds the unit.
	From string `json:"from,omitempty"`
	// To writes the lock. It becomes From if the unit is given back.
	To string `json:"to"`
	// Others lists the further nodes that are fenced first.
	Others []string `json:"others,omitempty"`
	// Unlock is the event that the lock follows, or 0 for a first claim.
	Unlock uint64 `json:"unlock,omitempty"`
	Lock   uint64 `json:"lock"`
	// Abandoned lists the nodes whose unmerged writes are given up. If From is
	// among them, binweave writes the unlock in its place.
	Abandoned []string `json:"abandoned,omitempty"`
	// LastMerged is the last transaction of From that lies before a forced unlock.
	LastMerged binlog.GTID `json:"last_merged,omitzero"`
	// Adopts is set if the database's fences were not kept before.
	Adopts bool      `json:"adopts,omitempty"`
	Began  time.Time `json:"began"`

	// owner is the entry on which the plan rests.
	owner merge.Owner
	// handsBack marks a move that reverses another.
	handsBack bool
}

func (mv *move) abandons(channel string) bool { return slices.Contains(mv.Abandoned, channel) }
func (mv *move) forced() bool                 { return mv.abandons(mv.From) }

func (mv *move) kind() moveKind {
	switch {
	case mv.From == "":
		return claim
	case mv.From == mv.To:
		return giveBack
	case mv.forced():
		return takeover
	}
	return transfer
}

// fenced lists the nodes that a move fences. The old owner is last, to keep its pause short.
func (mv *move) fenced() []string {
	if mv.From == "" || mv.forced() {
		return mv.Others
	}
	return append(slices.Clone(mv.Others), mv.From)
}

// released and done are the unit's owner after the unlock, and after the lock.
func (mv *move) released() merge.Owner { return merge.Owner{Unit: mv.Unit, Released: true} }
func (mv *move) done() merge.Owner     { return merge.Owner{Unit: mv.Unit, Channel: mv.To} }

func (mv *move) unlock() seqevent.Event {
	note := "handoff to " + mv.To
	if mv.forced() {
		note = "forced takeover by " + mv.To
	}
	return seqevent.Event{Seq: mv.Unlock, Action: seqevent.Unlock, Unit: mv.Unit, Note: note}
}

func (mv *move) lock() seqevent.Event {
	e := seqevent.Event{Seq: mv.Lock, Action: seqevent.Lock, Unit: mv.Unit, After: mv.Unlock}
	if mv.From == mv.To || mv.handsBack {
		e.Note = "handoff aborted"
	} else if len(mv.Abandoned) > 0 {
		e.Note = fmt.Sprintf("forced, without %.120s", strings.Join(mv.Abandoned, ", "))
	}
	if mv.LastMerged.Number != 0 {
		return e.WithForcedUnlock(mv.LastMerged)
	}
	return e
}

type journalState struct {
	// Seq is the last sequence number given out.
	Seq uint64 `json:"seq"`
	// Kept is the set of databases whose fences binweave keeps.
	Kept map[string]bool `json:"kept"`
	// Moves is by database.
	Moves map[string]move `json:"moves"`
}

// journal is what outlives a restart. Its maps are replaced, never changed.
type journal struct {
	file  statefile.File
	share func() error
	mu    sync.Mutex
	state journalState
}

// JournalFile is the journal at a path.
func JournalFile(path string) statefile.File { return statefile.File{Path: path, Version: 1} }

func (j *journal) load(path string) error {
	j.file, j.state = JournalFile(path), journalState{Kept: map[string]bool{}, Moves: map[string]move{}}
	return j.file.Load(&j.state)
}

func (j *journal) read() journalState {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state
}

// change edits the journal, and returns once any server that may take over knows of the edit.
func (j *journal) change(edit func(*journalState)) error {
	if err := j.save(edit); err != nil {
		return err
	}
	return j.share()
}

func (j *journal) save(edit func(*journalState)) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	edited := journalState{j.state.Seq, maps.Clone(j.state.Kept), maps.Clone(j.state.Moves)}
	edit(&edited)
	if err := j.file.Save(edited); err != nil {
		return fmt.Errorf("cannot write the journal of handoffs: %w", err)
	}
	j.state = edited
	return nil
}

// begin records a move, and gives its events numbers above floor.
func (j *journal) begin(mv *move, floor uint64) error {
	return j.change(func(s *journalState) {
		s.Seq = max(s.Seq, floor) + 1
		if mv.From != "" {
			mv.Unlock, s.Seq = s.Seq, s.Seq+1
		}
		mv.Lock, mv.Adopts, mv.Began = s.Seq, !s.Kept[mv.DB], time.Now().UTC()
		s.Kept[mv.DB], s.Moves[mv.DB] = true, *mv
	})
}

func (j *journal) update(mv move) error {
	return j.change(func(s *journalState) { s.Moves[mv.DB] = mv })
}

func (j *journal) end(mv *move, undone bool) error {
	return j.change(func(s *journalState) {
		delete(s.Moves, mv.DB)
		if undone && mv.Adopts {
			delete(s.Kept, mv.DB)
		}
	})
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

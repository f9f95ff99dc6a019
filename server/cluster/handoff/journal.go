package handoff

import (
	"cmp"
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

// move is the handoff of one unit that has begun. How far it has come is not kept here: the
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
	// Batch is the same in the moves that are made together, and 0 in one that is made alone.
	Batch uint64 `json:"batch,omitempty"`
	// Events lists the database's scheduled events as they were before the move.
	Events []scheduledEvent `json:"events,omitempty"`

	// owner is the entry on which the plan rests.
	owner merge.Owner
	// handsBack marks a move that reverses another.
	handsBack bool
	// hookError is why the hook failed.
	hookError string
}

func (mv *move) abandons(channel string) bool { return slices.Contains(mv.Abandoned, channel) }
func (mv *move) forced() bool                 { return mv.abandons(mv.From) }

// oldOwner is the node that has been writing the unit, if that is known and at hand.
func (mv *move) oldOwner() string {
	if channel := mv.owner.Channel; !mv.abandons(channel) && slices.Contains(mv.fenced(), channel) {
		return channel
	}
	return ""
}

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
	// Moves is by database. The key of a further move in the same database also has the table.
	Moves map[string]move `json:"moves"`
	// Events has each database's scheduled events as last seen on its owner, for a takeover without that node.
	Events map[string][]scheduledEvent `json:"events,omitempty"`
}

// batches returns the unfinished moves, by the number of their batch.
func (s journalState) batches() map[uint64]batch {
	all := map[uint64]batch{}
	for _, mv := range slices.SortedFunc(maps.Values(s.Moves), func(a, b move) int { return cmp.Compare(a.Lock, b.Lock) }) {
		all[mv.batchID()] = append(all[mv.batchID()], &mv)
	}
	return all
}

func (mv *move) batchID() uint64 { return cmp.Or(mv.Batch, mv.Lock) }

// movesIn returns the unfinished moves in some databases.
func (s journalState) movesIn(databases ...string) (found batch) {
	for _, key := range sortedKeys(s.Moves) {
		if mv := s.Moves[key]; slices.Contains(databases, mv.DB) {
			found = append(found, &mv)
		}
	}
	return found
}

func (s journalState) remove(b batch) {
	units := b.units()
	maps.DeleteFunc(s.Moves, func(_ string, mv move) bool { return slices.Contains(units, mv.Unit) })
}

// put records moves in place of any of the same units.
func (s journalState) put(b batch) {
	s.remove(b)
	for _, mv := range b {
		key := mv.DB
		if _, taken := s.Moves[key]; taken {
			key += "\x00" + mv.Table
		}
		s.Moves[key] = *mv
	}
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
	j.file, j.state = JournalFile(path), journalState{Kept: map[string]bool{}, Moves: map[string]move{}, Events: map[string][]scheduledEvent{}}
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
	edited := journalState{j.state.Seq, maps.Clone(j.state.Kept), maps.Clone(j.state.Moves), maps.Clone(j.state.Events)}
	edit(&edited)
	if err := j.file.Save(edited); err != nil {
		return fmt.Errorf("cannot write the journal of handoffs: %w", err)
	}
	j.state = edited
	return nil
}

// begin records a batch, and gives its events numbers above floor, in the order in which they are written.
func (j *journal) begin(b batch, floor uint64) error {
	return j.change(func(s *journalState) {
		s.Seq = max(s.Seq, floor)
		for _, mv := range slices.Concat(b.ofKind(takeover), b.ofKind(transfer)) {
			s.Seq++
			mv.Unlock = s.Seq
		}
		for _, mv := range b {
			s.Seq++
			mv.Lock, mv.Adopts, mv.Began = s.Seq, !s.Kept[mv.DB], time.Now().UTC()
		}
		for _, mv := range b {
			s.Kept[mv.DB] = true
			if len(b) > 1 {
				mv.Batch = b[0].Lock
			}
		}
		s.put(b)
	})
}

func (j *journal) update(b batch) error {
	return j.change(func(s *journalState) { s.put(b) })
}

func (j *journal) end(b batch, undone bool) error {
	return j.change(func(s *journalState) {
		s.remove(b)
		for _, mv := range b {
			if undone && mv.Adopts {
				delete(s.Kept, mv.DB)
			}
		}
	})
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

package storage

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// A term is one server's unbroken stretch of writing the log. Two logs with the
// same commit number in the same term are equal up to there.
type term struct {
	ID string `json:"id"`
	By string `json:"by"`
	// After is the last commit of the term before.
	After int64 `json:"after"`
	// Forced is set if it may have begun short of what was served.
	Forced bool `json:"forced,omitempty"`
}

// maxTerms bounds how many restarts and failovers a mirror may miss.
const maxTerms = 500

func (s state) terms() (all []term) {
	_ = json.Unmarshal(s[keyTerms], &all) // view has checked them, and a new log has none
	return all
}

// Lead starts a term of the named server with the next commit. If confirm is
// set, each commit is published only once that has returned, and can be undone
// until the next. Reopen ends this.
func (l *Log) Lead(server string, confirm func(commit int64) error) { l.lead(server, confirm, false) }

func (l *Log) lead(server string, confirm func(int64) error, forced bool) {
	all := append(l.terms(), term{rand.Text(), server, l.w.head.Commit, forced})
	l.w.record.addJSON(keyTerms, all[max(len(all)-maxTerms, 0):])
	l.w.confirm = confirm
}

func (l *Log) terms() []term {
	l.journal.mu.Lock()
	defer l.journal.mu.Unlock()
	return l.journal.state.terms()
}

// ForceLead is Lead for a copy whose source may have gone further. It closes
// the current file, and leaves void those up to the one after the source's newest,
// since positions there could otherwise pass for positions here.
func (l *Log) ForceLead(server string, confirm func(commit int64) error, sourceFile int) {
	l.lead(server, confirm, true)
	through := max(sourceFile, l.w.head.Number) + 1
	for l.Rotate(); l.w.head.Number <= through; {
		l.rotate(true)
	}
}

// ErrDiverged marks a copy that holds what its source does not.
var ErrDiverged = errors.New("the logs differ")

// follows checks that a copy's last commit is part of this log's history.
func follows(all []term, last int64, want Want) error {
	if want.Commit == 0 {
		return nil
	}
	i := slices.IndexFunc(all, func(t term) bool { return t.ID == want.Term })
	if i >= 0 && i+1 < len(all) {
		last = all[i+1].After
	}
	if i < 0 || want.Commit > last {
		return fmt.Errorf("%w: the copy's last commit is not in the source's history", ErrDiverged)
	}
	return nil
}

// undo takes back the commits that are not known to be confirmed, if a source's
// history shows that they never were: it has all before them, and went on by
// elections alone. The log must be reopened afterwards.
func (l *Log) undo(source []term, last int64) (undone bool, err error) {
	w := &l.w
	l.journal.mu.Lock()
	undo, before := append(record(openFrame(nil)), l.journal.state[keyUndo]...), l.journal.state.confirmed()
	l.journal.mu.Unlock()
	if len(undo) == frameHeaderSize || w.held.head.Commit == l.current().head.Commit {
		return false, nil
	}
	v, _ := before.view() // it was checked when it was the latest
	if terms := before.terms(); len(terms) > 0 {
		want := Want{Term: terms[len(terms)-1].ID, Commit: v.head.Commit}
		since := source[slices.IndexFunc(source, func(t term) bool { return t.ID == want.Term })+1:]
		if follows(source, last, want) != nil || slices.ContainsFunc(since, func(t term) bool { return t.Forced }) {
			return false, nil
		}
	}
	undo.add(opDelete, keyUndo, nil)
	l.restartJournal() // it quotes index bytes that are about to go
	w.try(func() error { return l.journal.commit(undo) })
	return w.failed == nil, w.failed
}

// confirmed returns the latest state that is known to have been published.
func (s state) confirmed() state {
	before := maps.Clone(s)
	eachChange(s[keyUndo], func(op int, key string, value []byte) {
		before[key] = value
		if op == opDelete {
			delete(before, key)
		}
	})
	return before
}

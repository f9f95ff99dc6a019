package storage

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// A term is one server's unbroken stretch of writing the log. Two logs with the
// same commit number in the same term are equal up to there.
type term struct {
	ID string `json:"id"`
	By string `json:"by"`
	// After is the last commit of the term before.
	After int64 `json:"after"`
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
func (l *Log) Lead(server string, confirm func(commit int64) error) {
	all := append(l.terms(), term{rand.Text(), server, l.w.head.Commit})
	l.w.putJSON(keyTerms, all[max(len(all)-maxTerms, 0):])
	l.w.confirm = confirm
}

func (l *Log) terms() []term {
	l.journal.mu.Lock()
	defer l.journal.mu.Unlock()
	return l.journal.state.terms()
}

// Leader names the server that wrote the latest commit, if any has.
func (l *Log) Leader() string {
	if all := l.terms(); len(all) > 0 {
		return all[len(all)-1].By
	}
	return ""
}

// Abandon parts the log from its source, which may have gone further. It closes
// the current file, and leaves void those up to the one after the source's newest,
// since positions there could otherwise pass for positions here.
func (l *Log) Abandon(sourceFile int) {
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

// Undo takes back the last commit, and reports false if that cannot be, since
// a reader may have seen it. The log must be reopened afterwards.
func (l *Log) Undo() (bool, error) {
	w := &l.w
	l.journal.mu.Lock()
	undo := append(record(openFrame(nil)), l.journal.state[keyUndo]...)
	l.journal.mu.Unlock()
	if len(undo) == frameHeaderSize || w.held.head.Commit == l.current().head.Commit {
		return false, nil
	}
	undo.add(opDelete, keyUndo, nil)
	l.restartJournal() // it quotes index bytes that are about to go
	w.try(func() error { return l.journal.commit(undo) })
	err := w.failed
	w.failed = errors.New("the global log has undone a commit, and is not reopened yet")
	return err == nil, err
}

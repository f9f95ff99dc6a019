package mysqlsink

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/progress"
)

// lockRetries is how often a batch gives way to other sessions before the flow reports it.
const lockRetries = 5

// worker applies transactions on one session.
type worker struct {
	*Sink
	*session
	// touched and conflicts are those of the open transaction.
	touched   map[*layout]bool
	conflicts []change.Conflict
	edits     []edit
}

// work applies batches until the sink fails.
func (s *Sink) work() error {
	w := &worker{Sink: s}
	for {
		b, err := s.scheduler.take()
		if err != nil {
			return err
		}
		if err := w.applyOnSession(b); err != nil {
			return err
		}
	}
}

func (w *worker) applyOnSession(b batch) (err error) {
	if w.session, err = w.appliers.Get(w.ctx); err != nil {
		return err
	}
	giveBack := w.appliers.Discard // its transaction may be open
	defer func() { giveBack(w.session) }()
	// The batch overwrites the slot's row, so the set must hold all that the slot's last user has committed.
	if err := w.batch(b, w.scheduler.knownSet()); err != nil {
		return err
	}
	giveBack = w.appliers.Put
	return nil
}

// batch commits as many of the jobs as come before the first that halts.
func (w *worker) batch(b batch, known *binlog.GTIDSet) error {
	jobs := b.jobs
	var halt error
	waits := pause.Backoff(2*time.Millisecond, time.Second)
	waits.Multiplier, waits.RandomizationFactor = 4, 1 // so that two workers that have deadlocked do not meet again
	for retries := 0; len(jobs) > 0; {
		stored := known.Clone()
		for _, j := range jobs {
			stored.Add(j.txn.ID)
		}
		n, err := w.attempt(jobs, stored)
		err = asHalt(err, jobs[n].txn.ID, "", "fix that on the target")
		switch {
		case err == nil:
			w.scheduler.finish(b, len(jobs), stored, halt)
			return nil
		case change.IsHalt(err):
			jobs, halt = jobs[:n], err
		case conn.Busy(err) && retries < lockRetries:
			retries++
			pause.For(w.ctx, waits.NextBackOff())
		default:
			return fmt.Errorf("at %s: %w", jobs[n].txn.ID, err)
		}
		if err := w.Exec("ROLLBACK"); err != nil {
			return err
		}
	}
	w.scheduler.finish(b, 0, nil, halt)
	return nil
}

// attempt applies jobs in one transaction. With an error it returns the index of the job that met it.
func (w *worker) attempt(jobs []*job, stored *binlog.GTIDSet) (int, error) {
	if err := w.begin(stored, jobs...); err != nil {
		return 0, err
	}
	edits := w.edits[:0]
	for _, j := range jobs {
		edits = append(edits, j.edits...)
	}
	defer func() { clear(edits); w.edits = edits }()
	w.touch(edits)
	if !slices.ContainsFunc(edits, edit.needsTargetRow) {
		err := w.sendChecked(edits)
		if err == nil {
			return 0, w.commit()
		} else if !causedByEdit(err) {
			return 0, err
		}
		if err := w.Exec("ROLLBACK"); err != nil {
			return 0, err
		} else if err := w.begin(stored, jobs...); err != nil {
			return 0, err
		}
	}
	for n, j := range jobs {
		if err := w.applyBisecting(j.txn, j.edits); err != nil {
			return n, err
		}
	}
	return 0, w.commit()
}

func (w *worker) begin(stored *binlog.GTIDSet, jobs ...*job) error {
	w.conflicts = nil
	clear(w.touched)
	if err := w.Exec("BEGIN"); err != nil {
		return err
	}
	origins := make([]change.Origin, len(jobs))
	for i, j := range jobs {
		origins[i] = j.txn.Origin()
	}
	return w.claim.writeSlot(w.session, w.slot, stored, progress.MarkOf(origins))
}

// applyBisecting applies one transaction's edits, and halves them until it has found those that do not fit.
func (w *worker) applyBisecting(t *change.Txn, edits []edit) error {
	w.touch(edits)
	if len(edits) == 0 {
		return nil
	} else if len(edits) == 1 {
		return w.resolve(t, edits[0])
	}
	if !slices.ContainsFunc(edits, edit.needsTargetRow) {
		// Edits may take several statements, of which the server undoes only the one that fails.
		if err := w.Exec("SAVEPOINT edits"); err != nil {
			return err
		}
		if err := w.sendChecked(edits); !causedByEdit(err) {
			return err
		}
		if err := w.Exec("ROLLBACK TO edits"); err != nil {
			return err
		}
	}
	if err := w.applyBisecting(t, edits[:len(edits)/2]); err != nil {
		return err
	}
	return w.applyBisecting(t, edits[len(edits)/2:])
}

func (w *worker) touch(edits []edit) {
	if w.touched == nil {
		w.touched = map[*layout]bool{}
	}
	var last *layout
	for i := range edits {
		if l := edits[i].layout; l != last {
			w.touched[l], last = true, l
		}
	}
}

// checkLayouts fails if a table is not as its events assumed. Once it is written, it stays as it is until the commit.
func (w *worker) checkLayouts() error {
	for l := range w.touched {
		if err := l.check(w.session); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) commit() error {
	if err := w.checkLayouts(); err != nil {
		return err
	}
	if err := w.logConflicts(); err != nil {
		return err
	}
	return w.Exec("COMMIT")
}

// logConflicts logs the conflicts so far.
func (w *worker) logConflicts() error {
	conflicts := w.conflicts
	w.conflicts = nil
	for _, c := range conflicts {
		if err := w.log(c); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sink) log(c change.Conflict) error {
	c.Time, c.Sink = time.Now().UTC(), s.opts.Config.Name
	return s.opts.Conflict(c)
}

// causedByEdit reports an error of send that one of the edits has caused.
func causedByEdit(err error) bool {
	return refused(err) || errors.Is(err, errTooLarge) || errors.Is(err, errRecomputed) || errors.Is(err, errKeyClash)
}

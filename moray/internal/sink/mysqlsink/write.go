package mysqlsink

import (
	"context"
	"slices"

	"github.com/binweave/binweave/moray/internal/change"
)

// gatherSize is the largest transaction that is held whole, and so may run beside others.
const gatherSize = 16 << 20

// Write implements change.Sink.
func (s *Sink) Write(ctx context.Context, txns []*change.Txn) error {
	defer context.AfterFunc(ctx, func() { s.fail(context.Cause(ctx)) })()
	var err error
	for i := 0; i < len(txns) && err == nil; i++ {
		err = s.write(txns[i])
	}
	// What came before a halt is still applied.
	if err == nil || change.IsHalt(err) {
		if earlier := s.post(); earlier != nil {
			err = earlier
		}
	}
	if change.IsHalt(err) {
		s.board.stop(err)
	} else if err != nil {
		s.fail(err)
	}
	return s.cause(err)
}

func (s *Sink) write(t *change.Txn) error {
	j := s.gathered
	if j == nil {
		j = &job{txn: t}
	}
	if s.gathered = nil; t.More {
		s.gathered = j
	}
	switch {
	case s.applied.Contains(t.ID):
	case len(t.Commands) > 0 || t.Sweep != 0:
		return change.Haltf(t.ID, "", "%w", change.ErrCommands)
	case t.Statement != nil:
		return s.define(j)
	default:
		if err := s.fit(j, t); err != nil {
			return err
		}
	}
	if s.alone.stored != nil || j.size > gatherSize || slices.ContainsFunc(j.edits, edit.final) {
		return s.applyAlone(j, t.More)
	} else if t.More {
		return nil
	}
	if err := s.findKeys(j); err != nil {
		return err
	}
	s.lined = append(s.lined, j)
	return nil
}

// post hands the lined jobs to the workers.
func (s *Sink) post() error {
	jobs := s.lined
	if s.lined = nil; len(jobs) == 0 {
		return nil
	}
	if err := s.scales.weigh(s.control); err != nil {
		return err
	}
	return s.board.post(jobs)
}

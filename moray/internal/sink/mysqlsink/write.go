package mysqlsink

import (
	"context"
	"slices"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/moray/internal/change"
)

// maxBufferedSize is the largest transaction that is held whole, and so may run beside others.
const maxBufferedSize = 16 << 20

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
		s.scheduler.haltAtNext(err)
	} else if err != nil {
		s.fail(err)
	}
	return s.cause(err)
}

func (s *Sink) write(t *change.Txn) error {
	j := s.unfinished
	if j == nil {
		j = &job{txn: t}
	}
	s.unfinished = nil
	if t.More {
		s.unfinished = j
	}
	switch own := s.ownTable(t); {
	case s.applied.Contains(t.ID):
	case own != "":
		return change.Haltf(t.ID, own, "the transaction comes from the target itself (server_uuid %s), and would be written onto what the flow reads; "+
			"correct the sink's address, or rename the tables to names that include and exclude leave out", s.target.uuid)
	case len(t.Commands) > 0 || t.Sweep != 0:
		return change.Haltf(t.ID, "", "%w", change.ErrCommands)
	case t.Statement != nil:
		return s.applyDDL(j)
	default:
		if err := s.addEdits(j, t); err != nil {
			return err
		}
	}
	if s.exclusive.worker != nil || j.size > maxBufferedSize || slices.ContainsFunc(j.edits, edit.nonTransactional) {
		return s.applyExclusively(j, t.More)
	} else if t.More {
		return nil
	}
	if err := s.findKeys(j); err != nil {
		return err
	}
	s.unposted = append(s.unposted, j)
	return nil
}

// ownTable names a table that a transaction would write on the very server where the flow has read it.
func (s *Sink) ownTable(t *change.Txn) string {
	if s.opts.Reads == nil || !t.Origin().MadeOn(s.target.uuid) {
		return ""
	}
	if st := t.Statement; st != nil {
		action := schema.Describe(st)
		harmless := action.Verb == "CREATE" && action.Noun == "DATABASE"
		for _, o := range st.Objects {
			if !harmless && s.opts.Reads(o.DB, o.Table, s.target.foldsCase) {
				return o.String()
			}
		}
	}
	var last *rowcodec.Table
	for i := range t.Changes {
		table := t.Changes[i].Table
		if table != last && s.opts.Reads(table.DB, table.Name, s.target.foldsCase) {
			return table.String()
		}
		last = table
	}
	return ""
}

// post hands the unposted jobs to the workers.
func (s *Sink) post() error {
	jobs := s.unposted
	s.unposted = nil
	if len(jobs) == 0 {
		return nil
	}
	if len(s.weights.pending) > 0 {
		if err := s.onControl(s.weights.fetch); err != nil {
			return err
		}
	}
	return s.scheduler.post(jobs)
}

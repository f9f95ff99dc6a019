package channel

import (
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
)

// XA is folded: the rows of a prepared transaction wait in a spool, and go on
// as an ordinary transaction under the GTID of the commit. So XIDs cannot clash
// between nodes, and no reader sees rows that are rolled back later.

// foldXA puts the events of an ordinary transaction in place of XA's.
func (a *assembler) foldXA(t *transaction, e binlog.Event, q binlog.Query) error {
	switch {
	case t.step == binlog.StepXAStart:
		if a.treatment == respool && a.lostXID != t.xid {
			return haltAt(t.start, "this is not the XA PREPARE that this channel took before; %s", remedyDiverged)
		}
		a.scratch = binlog.AppendQueryLike(a.scratch[:0], e, q, "BEGIN")
	case t.step.Ends() && !t.prepares():
		a.scratch = binlog.AppendXID(a.scratch[:0], e.Header(), uint64(a.record.Opening.GTID.Number))
	default:
		return nil
	}
	return a.out.append(a.scratch)
}

func (a *assembler) endXA(t *transaction) error {
	r := &a.record
	p, known := a.cursor.Prepared[t.xid]
	if t.step == binlog.StepXAPrepare {
		r.Kind = record.Respool
		if a.treatment != respool {
			if known {
				return haltAt(t.start, "XA transaction %s is prepared again, and the binlog does not say how it ended the first time, at %s; "+
					"reseed the replicas from the node, and add it under a new channel name with a start that matches", t.xid, p.Start)
			}
			r.Kind = record.Prepare
			p = record.Prepared{GTID: a.sourceGTID, GTIDEvent: slices.Clone(a.out.gtidEvent()), Start: t.start}
		}
		var err error
		if p.Spool, err = a.out.spoolBody(); err != nil {
			return err
		}
		p.Length, p.Events, p.Writes = r.End-r.Start, a.effects.events, slices.Clone(a.effects.writes)
		p.Flags, p.Violation = a.effects.summary()
		r.Detail = &record.Detail{XID: t.xid, Prepared: &p}
		a.out.close(r)
		return nil
	}

	r.Kind, r.Detail = record.Transaction, &record.Detail{XID: t.xid, Spool: p.Spool}
	if known {
		r.Detail.Prepared = &p
	}
	switch {
	case t.step == binlog.StepXARollback:
		r.Flags |= record.Blank
	case p.Spool.ID == 0:
		return haltAt(t.start, "XA transaction %s commits here, but its rows were prepared before the channel's start; "+
			"add the node under a new channel name, with a start before that XA PREPARE or after this commit", t.xid)
	default:
		r.Flags, r.Writes = r.Flags|p.Flags, p.Writes
		r.Detail.Events, r.Detail.Violation = p.Events, p.Violation
	}
	if r.Flags&record.Blank != 0 {
		if err := a.out.dropBody(); err != nil {
			return err
		}
	}
	a.out.close(r)
	return nil
}

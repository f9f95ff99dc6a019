package export

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/logtools/inspect"
	"github.com/binweave/binweave/storage"
)

// keepLimit is the size up to which a transaction stays in memory between its
// examination and its copying. A larger one is read twice.
const keepLimit = 1 << 20

// transaction is one that has been read through.
type transaction struct {
	effects
	entry storage.Entry
	// opening points into bytes, which holds all the events or, of a large transaction, the first.
	opening binlog.GTIDEvent
	bytes   []byte
	// empty is set if it is only BEGIN and COMMIT.
	empty bool
	// commitsXA is set if it looks like the second half of a folded XA transaction.
	commitsXA bool
}

// committed is when its node committed it, in microseconds, whichever host the channel read.
func (t *transaction) committed() int64 {
	micros, _ := t.opening.FirstCommit()
	return micros
}

// reader reads transactions, mostly one after another.
type reader struct{ *inspect.EventReader }

// each passes on the verified events of a transaction. visit may change them.
func (r *reader) each(entry storage.Entry, visit func(binlog.Event) error) error {
	if err := r.Begin(entry); err != nil {
		return err
	}
	for r.More() {
		at := r.At()
		e, err := r.Next()
		if err == nil {
			err = visit(e)
		}
		if errors.Is(err, binlog.ErrChecksum) || errors.Is(err, binlog.ErrMalformed) {
			return fmt.Errorf("%w at %s: %w; restore the file from a copy, or export with --stop-before %s", storage.ErrCorrupt, at, err, entry.Start)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// examine reads a transaction into t. opened is called once t.opening is known,
// and says whether the objects are wanted.
func (r *reader) examine(entry storage.Entry, t *transaction, opened func() bool) error {
	*t = transaction{effects: effects{channel: entry.Origin.Channel}, entry: entry, bytes: t.bytes[:0], empty: true}
	var boundary binlog.Boundary
	var step binlog.Step
	return r.each(entry, func(e binlog.Event) (err error) {
		first := len(t.bytes) == 0
		if first || entry.Length <= keepLimit {
			t.bytes = append(t.bytes, e...)
		}
		if first != e.Type().OpensTransaction() {
			return fmt.Errorf("%w: the index has a transaction's start elsewhere", binlog.ErrMalformed)
		} else if first {
			err = t.opening.Parse(t.bytes)
			t.gtid = t.opening.GTID
			if opened() {
				t.uses = map[sqltext.Object]bool{}
			}
			return err
		}
		var q binlog.Query
		if step, q, err = boundary.Next(e); err != nil {
			return err
		} else if step.Ends() == r.More() {
			return fmt.Errorf("%w: the index has the transaction's end elsewhere", binlog.ErrMalformed)
		}
		t.empty = t.empty && e.Type() == binlog.TypeQuery && (step == binlog.StepBegin || step == binlog.StepCommit)
		return r.note(t, e, step, q)
	})
}

func (r *reader) note(t *transaction, e binlog.Event, step binlog.Step, q binlog.Query) error {
	switch {
	case e.Type() == binlog.TypeIgnorable:
		if event, ok := seqevent.ParseMarker(e); ok {
			t.events = append(t.events, event)
		}
	case e.Type() == binlog.TypeXID:
		// A channel gives it its GTID's number as its XID, and the merger makes it a barrier.
		g := &t.opening
		t.commitsXA = len(e.Body()) >= 8 && binary.LittleEndian.Uint64(e.Body()) == uint64(g.GTID.Number) && g.LastCommitted == g.Sequence-1
	case t.uses == nil:
	case e.Type() == binlog.TypeTableMap:
		m, err := binlog.ParseTableMap(e)
		t.use(object(string(m.DB), string(m.Table)), false)
		return err
	case step == binlog.StepAlone || step == binlog.StepStatement:
		r.noteStatement(t, q)
	}
	return nil
}

func (r *reader) noteStatement(t *transaction, q binlog.Query) {
	sql := rowcodec.ToUTF8(q.SQL, q.ClientCollation())
	s, verb := sqltext.Read(sql, string(q.DB), q.SQLMode()), strings.ToLower(sqltext.Verb(sql))
	if s.Kind != sqltext.Rows {
		t.words = strings.ToLower(string(q.DB) + " " + string(sql))
	}
	switch {
	case s.Kind == sqltext.Other && verb != "flush", verb == "grant", verb == "revoke":
		t.use(accounts, true)
	case s.Kind != sqltext.Harmless || verb == "create":
		for _, o := range s.Objects {
			t.use(object(o.DB, o.Table), s.Kind != sqltext.Rows)
		}
	}
}

func (t *transaction) use(o sqltext.Object, byDDL bool) { t.uses[o] = t.uses[o] || byDDL }

// eachAfterOpening passes on the rest of an examined transaction.
func (r *reader) eachAfterOpening(t *transaction, visit func(binlog.Event) error) error {
	if t.entry.Length > keepLimit {
		return r.each(t.entry, func(e binlog.Event) error {
			if e.Type().OpensTransaction() {
				return nil
			}
			return visit(e)
		})
	}
	for rest := t.bytes[len(binlog.FirstOf(t.bytes)):]; len(rest) > 0; {
		e := binlog.FirstOf(rest)
		if err := visit(e); err != nil {
			return err
		}
		rest = rest[len(e):]
	}
	return nil
}

package merge

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/seqevent"
)

// Violation is a transaction that breaks the rules of ownership.
type Violation struct { //nolint:errname // the manual's word for it
	Channel  string          `json:"channel"`
	Position binlog.Position `json:"position"`
	GTID     binlog.GTID     `json:"gtid"`
	// Cause says what the transaction does, as in "writes shop.orders, but …".
	Cause string `json:"cause"`
	// File is its copy in the quarantine, if it was skipped.
	File string `json:"file,omitempty"`
	// Time is when it halted its channel.
	Time     time.Time `json:"-"`
	repeated bool
	// skipOnly is set if merging it would break the log or its replicas.
	skipOnly bool
	// remedy, if set, replaces the usual advice.
	remedy string
	// kept holds the sequence events that count even if it is skipped.
	kept []seqevent.Event
}

// newViolation describes an input's next transaction, and what may be done with it.
func (m *Merger) newViolation(in *Input, cause string, repeated bool) *Violation {
	r := in.next
	mixed := r.Flags&record.Mixed != 0
	v := &Violation{Channel: in.name, Position: in.position(), GTID: r.Opening.GTID, Cause: cause, repeated: repeated, skipOnly: repeated || mixed}
	if mixed && !repeated {
		if fault := m.order.owners.checkEvents(in.name, r, in.front.Prepared); fault != "" {
			v.Cause += ", and its sequence events do not count, since it " + fault
		} else {
			v.kept = r.Detail.Events
		}
	}
	return v
}

func (v *Violation) Error() string {
	return fmt.Sprintf("channel %s at %s: transaction %s %s", v.Channel, v.Position, v.GTID, v.Cause)
}

// WithRemedy is Error for a running server's operator.
func (v *Violation) WithRemedy() string {
	if len(v.kept) > 0 {
		return fmt.Sprintf("%v; it is not merged: quarantine its rows with `binweave resolve %s --skip`, which keeps %v", v, v.Channel, v.kept)
	}
	if v.skipOnly {
		return fmt.Sprintf("%v; it is not merged: quarantine it with `binweave resolve %s --skip`", v, v.Channel)
	}
	if v.remedy != "" {
		return fmt.Sprintf("%v; it is not merged: %s", v, v.remedy)
	}
	return fmt.Sprintf("%v; it is not merged: merge it with `binweave resolve %s --accept`, or quarantine it with --skip", v, v.Channel)
}

// decision is an operator's answer to the violations before an offset of the queue.
type decision struct {
	until  int64
	skip   bool
	done   []*Violation
	failed error
}

// Resolve merges or skips the transaction that has halted a channel and, with
// all, every further violation that its queue holds. It returns those dealt with.
func (m *Merger) Resolve(ctx context.Context, channel string, skip, all bool) (done []*Violation, err error) {
	err = m.doWith(ctx, channel, func(in *Input) error {
		switch {
		case in.question != nil: // the node may be gone for good, so the worse answer counts
			in.unapplied, in.question = append(in.unapplied, in.question.Earlier), nil
		case in.halt == nil:
			return fmt.Errorf("channel %s is not halted by a violation, so there is nothing to accept or skip", channel)
		case in.Paused:
			return fmt.Errorf("channel %s is stopped; start it first", channel)
		case in.halt.skipOnly && !skip:
			return errors.New(in.halt.WithRemedy())
		}
		in.halt, in.decision = nil, decision{until: in.front.Offset + 1, skip: skip}
		if all {
			in.decision.until = in.Queue.Written()
		}
		defer func() { done, in.decision = in.decision.done, decision{} }()
		m.order.offer(&in.head)
		for in.front.Offset < in.decision.until && m.order.isReady(&in.head) {
			if err := m.steps(1); err != nil {
				return fatal{err}
			}
		}
		return in.decision.failed
	})
	return done, err
}

// skip quarantines a transaction, and leaves an empty one under its GTID,
// which carries the sequence events that are kept.
func (m *Merger) skip(in *Input, t *candidate, v *Violation) {
	r := in.next
	var err error
	if v.File, err = m.quarantine(in, m.opts.FS.PathJoin(m.opts.SkippedDir, in.name)); err != nil {
		v.Time, v.File, in.halt = time.Now(), "", v
		in.decision.failed = fmt.Errorf("cannot quarantine transaction %s, so channel %s stays halted: %w", v.GTID, in.name, err)
		return
	}
	in.decision.done = append(in.decision.done, v)
	m.opts.Logger.Warn("quarantined a violation", zap.String("violation", v.Error()), zap.String("file", v.File))
	m.cluster.quarantined(t)
	m.emitPrepare(in, r)
	if g := r.Opening; !v.repeated {
		m.mapClock(in, &g, len(v.kept) > 0)
		m.recordEvents(in.name, &g, m.emitEmpty(&g, in.origin(r), v.kept), v.kept)
	}
	in.noteSpoolUsed(r)
}

// quarantine writes an input's next transaction as a binlog file of its own, durably.
// dir is a channel's folder, two levels below the data directory.
func (m *Merger) quarantine(in *Input, dir string) (path string, err error) {
	at := in.position()
	path = m.opts.FS.PathJoin(dir, fmt.Sprintf("%s-%010d", at.File, at.Offset))
	return path, m.writeFile(in, dir, path)
}

func (m *Merger) writeFile(in *Input, dir, path string) error {
	r, fs := in.next, m.opts.FS
	if err := fs.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	file, err := fs.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	defer file.Close()
	out, g := bufio.NewWriter(file), r.Opening
	opening := binlog.AppendFormat([]byte(binlog.Magic), g.Header, binlog.FirstEvent)
	opening = binlog.AppendPreviousGTIDs(opening, g.Header, int64(len(opening)), &binlog.GTIDSet{})
	body, size := r, r.Detail.Spool.Size+int64(len(r.Body))
	if r.Flags&record.Blank != 0 {
		body = &record.Record{Body: appendEmpty(nil, g.Header, r.Detail.Events), Detail: &record.Detail{}}
		size = int64(len(body.Body))
	}
	opening = g.Append(opening, int64(len(opening)), size)
	at := int64(len(opening))
	_, _ = out.Write(opening) // Flush reports any error
	err = m.eachEvent(in, body, func(e binlog.Event) {
		at += int64(len(e))
		e.Seal(at)
		_, _ = out.Write(e)
	})
	if err = errors.Join(err, out.Flush(), file.Sync()); err != nil {
		return err
	}
	return statefile.SyncDirs(fs, dir, fs.PathDir(dir), fs.PathDir(fs.PathDir(dir)))
}

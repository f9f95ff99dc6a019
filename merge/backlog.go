package merge

import (
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/relay"
	"github.com/binweave/binweave/storage"
)

// A relay queue can be read only from a cursor that was derived from it. A server that
// becomes a mirror replaces its cursors with its source's, but its relay may hold the only
// copy of commits that a semi-sync channel has acknowledged. So the server first lists the
// relay's backlogs, and keeps the relay until the copied log has them. If the server
// becomes active before then, AdoptBacklogs has it merge the rest.

// Backlog is what a relay holds of one channel, and the global log does not.
type Backlog struct {
	// Front is the channel's cursor before the first record.
	Front *record.Cursor `json:"front"`
	// Committed holds the transactions that the node has committed, and
	// Prepared the XA prepares that have not ended.
	Committed *binlog.GTIDSet `json:"committed"`
	Prepared  *binlog.GTIDSet `json:"prepared"`
}

// IsIn reports whether a log with these GTIDs has all of the backlog.
func (b Backlog) IsIn(executed *binlog.GTIDSet) bool {
	return executed.ContainsSet(b.Committed) && executed.ContainsSet(b.Prepared)
}

// Backlogs lists what a relay holds beyond the log that was merged from it. No queue may be open.
func Backlogs(log *storage.Log, r *relay.Relay) ([]Backlog, error) {
	channels, err := r.Channels()
	if err != nil {
		return nil, err
	}
	latest, err := storage.Saved[*record.Cursor](log, keyCursor)
	if err != nil {
		return nil, err
	}
	confirmed, err := storage.Confirmed[*record.Cursor](log, keyCursor)
	if err != nil {
		return nil, err
	}
	var all []Backlog
	for _, name := range channels {
		front := latest[name]
		if front == nil {
			return nil, fmt.Errorf("the global log has no position for channel %s", name)
		}
		backlog, end, err := readBacklog(r, front)
		if err != nil {
			return nil, err
		}
		// A commit that mirrors have not confirmed may be undone. The relay is trimmed
		// only after the confirmation, so until then it also has that commit's records.
		if earlier := confirmed[name]; earlier != nil && earlier.Offset < front.Offset {
			longer, longerEnd, err := readBacklog(r, earlier)
			if err == nil && (longerEnd.Offset >= end.Offset || end.Offset == front.Offset) {
				backlog = longer
			}
		}
		if !backlog.IsIn(&binlog.GTIDSet{}) {
			all = append(all, backlog)
		}
	}
	return all, nil
}

// readBacklog reads a queue that is not open, from a cursor on. It also returns the cursor at the queue's end.
func readBacklog(r *relay.Relay, front *record.Cursor) (Backlog, *record.Cursor, error) {
	backlog := Backlog{Front: front, Committed: &binlog.GTIDSet{}, Prepared: &binlog.GTIDSet{}}
	end, records := front.Clone(), record.NewReader(r.Stored(front.Channel, front.Offset))
	for {
		next, err := records.Next()
		if err != nil {
			return backlog, nil, fmt.Errorf("channel %s: %w", front.Channel, err)
		}
		if next == nil {
			break
		}
		if next.Kind == record.Transaction {
			backlog.Committed.Add(next.Opening.GTID)
		}
		end.Apply(next)
	}
	for _, p := range end.Prepared {
		if p.GTID.Number != 0 && p.Spool.ID != 0 {
			backlog.Prepared.Add(p.GTID)
		}
	}
	return backlog, end, nil
}

// QueueEnd returns the cursor at the end of what the relay holds for a channel that is no
// longer configured. front is that channel's cursor, as Cursors returns it.
func (m *Merger) QueueEnd(front *record.Cursor) (*record.Cursor, error) {
	saved, err := m.Cursor(front.Channel)
	if err != nil {
		return nil, err
	}
	if saved.Origin == nil || saved.Origin.Assigning != front.Origin.Assigning {
		return front, nil // it was removed, with its queue
	}
	_, end, err := readBacklog(m.opts.Relay, front)
	return end, err
}

// AdoptBacklogs makes a relay that was kept beside a copied log fit that log, and must precede
// Open and Run. A backlog that continues its channel where the log ends is queued again. Of
// any other, the transactions that the log lacks are written to files below dir. It may be
// repeated after a crash.
func (m *Merger) AdoptBacklogs(backlogs []Backlog, dir string) error {
	var adopted []string
	for _, b := range backlogs {
		if b.IsIn(m.order.merged) {
			continue
		}
		name := b.Front.Channel
		front, err := m.align(b)
		if err != nil {
			return err
		}
		if front == nil {
			if err := m.writeBacklog(b, m.opts.FS.PathJoin(dir, name)); err != nil {
				return err
			}
			continue
		}
		m.opts.Logger.Info("merges what the relay has kept since this server was last active", zap.String("channel", name))
		m.log.Put(keyCursor+name, front)
		adopted = append(adopted, name)
	}
	if err := m.log.Commit(); err != nil {
		return err
	}
	channels, err := m.opts.Relay.Channels()
	for _, name := range channels {
		if !slices.Contains(adopted, name) {
			err = errors.Join(err, m.opts.Relay.Drop(name))
		}
	}
	return err
}

// align returns the cursor within a backlog that has taken the same transactions as the
// log's own cursor, or nil if there is none.
func (m *Merger) align(b Backlog) (*record.Cursor, error) {
	logged, err := m.Cursor(b.Front.Channel)
	if err != nil {
		return nil, err
	}
	_, end, err := readBacklog(m.opts.Relay, b.Front)
	if err != nil {
		return nil, err
	}
	if logged.Origin == nil || end.Origin == nil || logged.Origin.Assigning != end.Origin.Assigning {
		return nil, nil
	}
	if logged.Node.UUID == end.Node.UUID && logged.Position.Compare(end.Position) > 0 {
		return nil, nil
	}
	// Which GTIDs of other servers a channel takes depends on when it connected. The merger drops their repeats.
	isHome := func(s binlog.Series) bool {
		return slices.Contains(logged.Homes, s.UUID) || slices.Contains(end.Homes, s.UUID)
	}
	taken, front := logged.Taken.Filter(isHome), b.Front.Clone()
	records := record.NewReader(m.opts.Relay.Stored(front.Channel, front.Offset))
	for !front.Taken.ContainsSet(taken) || front.Assigned < logged.Assigned {
		next, err := records.Next()
		if next == nil || err != nil {
			return nil, err
		}
		front.Apply(next)
	}
	if !taken.ContainsSet(front.Taken.Filter(isHome)) || front.Assigned != logged.Assigned {
		return nil, nil
	}
	return front, nil
}

// writeBacklog writes each transaction that the log lacks as a binlog file in dir.
func (m *Merger) writeBacklog(b Backlog, dir string) error {
	in, err := m.open(b.Front.Clone())
	if err != nil {
		return err
	}
	for {
		in.next, err = in.records.Next()
		if in.next == nil || err != nil {
			return err
		}
		if in.next.Kind == record.Transaction && !m.order.merged.Contains(in.next.Opening.GTID) {
			if _, err := m.quarantine(in, dir); err != nil {
				return fmt.Errorf("channel %s: cannot save transaction %s: %w", in.name, in.next.Opening.GTID, err)
			}
		}
		in.consume()
	}
}

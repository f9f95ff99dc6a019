package dump

import (
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// Both replacements are shorter than the statement's event, so the replica's position never passes the log's.

// sendEmpty sends BEGIN and COMMIT in place of a reissued statement, to the node that has run the original.
func (d *Dump) sendEmpty(e binlog.Event) {
	d.scratch = binlog.AppendQuery(d.scratch[:0], e.Header(), "BEGIN")
	binlog.Event(d.scratch).Seal(d.at.offset - int64(e.Size()-len(d.scratch)))
	d.Conn.WriteEvent(d.scratch)
	d.scratch = binlog.AppendQuery(d.scratch[:0], e.Header(), "COMMIT")
	d.sendScratch()
}

// sendConditional sends a node an account statement with IF EXISTS or IF NOT EXISTS, and reports false for any other
// event. The log has such a statement if it was merged before its node was a member, when each node may have run the same.
func (d *Dump) sendConditional(e binlog.Event) bool {
	if e.Type() != binlog.TypeQuery || len(e) != e.Size() {
		return false
	}
	q, err := binlog.ParseQuery(e)
	if err != nil || string(q.SQL) == "BEGIN" {
		return false
	}
	sql, changed := sqltext.WithAccountCondition(q.SQL, q.SQLMode())
	if !changed {
		return false
	}
	if d.scratch = binlog.AppendBareQuery(d.scratch[:0], e, q, sql); len(d.scratch) > len(e) {
		return false
	}
	d.sendScratch()
	return true
}

// sendScratch sends d.scratch as the event that has just been read. A heartbeat then tells the client where that ended.
func (d *Dump) sendScratch() {
	binlog.Event(d.scratch).Seal(d.at.offset)
	d.Conn.WriteEvent(d.scratch)
	d.unreported = true
}

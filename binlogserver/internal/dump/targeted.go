package dump

import "github.com/binweave/binweave/internal/mysql/binlog"

// sendOwn sends an event that binweave wrote itself. A statement that is meant for the client
// takes the place of its empty transaction, so each BEGIN is held back by one event.
func (d *Dump) sendOwn(e binlog.Event) error {
	if q, err := binlog.ParseQuery(e); err == nil && string(q.SQL) == "BEGIN" {
		d.held = append(d.held[:0], e...)
		return nil
	} else if err == nil && q.IsNotFor(d.ClientUUID) {
		d.sendEmpty(e)
		return nil
	}
	held := d.held
	d.held = d.held[:0]
	if targeted, ok := binlog.ParseTargetedStatement(e); ok && targeted.Node == d.ClientUUID {
		// It is shorter than what it replaces, so the replica's position never passes the log's.
		d.scratch = targeted.AppendStatement(d.scratch[:0], e.Header())
		binlog.Event(d.scratch).Seal(d.at.offset)
		d.Conn.WriteEvent(d.scratch)
		d.skipping = true
		return nil
	}
	if len(held) > 0 {
		d.Conn.WriteEvent(held)
	}
	return d.send(e)
}

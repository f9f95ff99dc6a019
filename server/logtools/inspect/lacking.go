package inspect

import (
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/storage"
)

// FirstLacking returns the GTID and the commit time of the log's first transaction that a set lacks.
func FirstLacking(log *storage.Log, have *binlog.GTIDSet) (found binlog.GTIDEvent, err error) {
	_, err = first(log, storage.NearLacking(have), "is lacking", func(g *binlog.GTIDEvent) bool {
		if !have.Contains(g.GTID) {
			found.GTID, found.CommitTime = g.GTID, g.CommitTime
		}
		return found.GTID.Number != 0
	})
	return found, err
}

// CommitTimeAt returns the commit time, in microseconds, of the transaction that holds a position of the log, or else of the next.
func CommitTimeAt(log *storage.Log, at binlog.Position) (int64, error) {
	entry, err := atGlobal(log, at)
	if err != nil {
		return 0, err
	}
	r := NewEventReader(log, false)
	defer r.Close()
	g, err := r.open(entry)
	return g.CommitTime, err
}

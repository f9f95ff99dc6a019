package storage

import "github.com/binweave/binweave/internal/mysql/binlog"

// Landmark is a transaction boundary, and a summary of all the log before it, purged or not.
type Landmark struct {
	Position binlog.Position
	Executed *binlog.GTIDSet
	// Latest is the highest commit time, in microseconds.
	Latest int64
}

// Landmark returns the place at which Entries would start.
func (l *Log) Landmark(from Seek) (Landmark, error) {
	_, m, err := l.seek(from)
	return Landmark{m.position(), m.executed, m.latest}, err
}

// NearLacking starts before the first transaction that have lacks.
func NearLacking(have *binlog.GTIDSet) Seek {
	return func(m mark) bool { return have.ContainsSet(m.executed) }
}

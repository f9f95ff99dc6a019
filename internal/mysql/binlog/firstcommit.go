package binlog

// FirstCommit is when the transaction was committed on the server that first wrote it, in
// microseconds. CommitTime is later if this binlog is that of a replica. exact is false if
// MySQL 5.7 has logged it on the way: only the event's whole second is then known.
func (g *GTIDEvent) FirstCommit() (micros int64, exact bool) {
	if original := g.OriginalTime(); original != 0 {
		return original, true
	}
	return int64(g.Timestamp) * 1e6, false
}

package binlog

// OriginalTime is when the server that first wrote the transaction committed
// it, in microseconds. Replication keeps it. It is 0 if MySQL 5.7 has logged it.
func (g *GTIDEvent) OriginalTime() int64 {
	switch in := (fields{rest: g.times}); {
	case len(g.times) == 0:
		return 0
	case g.tagged:
		var last uint64
		for len(in.rest) > 0 && !in.short {
			last = in.varint()
		}
		return int64(last)
	default:
		in.bytes(uint64(len(g.times) - 7))
		return int64(in.fixed(7))
	}
}

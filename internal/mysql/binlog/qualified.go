package binlog

// AppendQueryWithoutDB is AppendQueryLike for a statement that is to run with no default database.
func AppendQueryWithoutDB(dst []byte, e Event, q Query, sql string) []byte {
	const dbLengthAt = HeaderSize + 8
	start := len(dst)
	dst = append(dst, e[:len(e)-ChecksumSize-len(q.SQL)-len(q.DB)-1]...)
	dst[start+dbLengthAt] = 0
	return finish(append(append(dst, 0), sql...), start, 0)
}

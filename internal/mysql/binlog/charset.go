package binlog

// ClientCollation returns the id of a collation of the character set in which
// the statement is written, or 0 if the event does not say.
func (q Query) ClientCollation() int {
	const codeFlags, codeSQLMode, codeAutoIncrement, codeCharset, codeCatalog = 0, 1, 3, 4, 6
	for in := (fields{rest: q.status}); len(in.rest) > 0; {
		switch in.fixed(1) {
		case codeFlags, codeAutoIncrement:
			in.bytes(4)
		case codeSQLMode:
			in.bytes(8)
		case codeCatalog:
			in.bytes(in.fixed(1))
		case codeCharset:
			return int(in.fixed(2))
		default:
			return 0 // the server writes all other variables after it
		}
	}
	return 0
}

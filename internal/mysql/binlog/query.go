package binlog

// Query is a logged statement.
type Query struct {
	// DB is the default database.
	DB     []byte
	SQL    []byte
	status []byte
}

// ParseQuery reads an event of TypeQuery or TypeExecuteLoadQuery.
func ParseQuery(e Event) (Query, error) {
	if e.Type() != TypeQuery && e.Type() != TypeExecuteLoadQuery {
		return Query{}, malformed(e.Type())
	}
	body := e.Body()
	fixed := int(postHeaderSizes[e.Type()-1])
	if len(body) < fixed {
		return Query{}, malformed(e.Type())
	}
	db := fixed + int(le.Uint16(body[11:]))
	sql := db + int(body[8]) + 1
	if len(body) < sql {
		return Query{}, malformed(e.Type())
	}
	return Query{DB: body[db : sql-1], SQL: body[sql:], status: body[fixed:db]}, nil
}

// SQLMode returns the sql_mode bits under which the statement ran. The server
// writes them first, or right after the session's option flags.
func (q Query) SQLMode() uint64 {
	const codeFlags, codeSQLMode = 0, 1
	in := fields{rest: q.status}
	code := in.fixed(1)
	if code == codeFlags {
		in.bytes(4)
		code = in.fixed(1)
	}
	if code != codeSQLMode {
		return 0
	}
	return in.fixed(8)
}

// AppendQuery appends a statement that needs no session state, such as BEGIN.
func AppendQuery(dst []byte, h Header, sql string) []byte {
	start := len(dst)
	dst = append(appendHeader(dst, h, TypeQuery, flagNoUse), make([]byte, postHeaderSizes[TypeQuery-1]+1)...)
	return finish(append(dst, sql...), start, 0)
}

// AppendQueryLike appends sql in place of the statement q of e, with the same
// session, time and settings.
func AppendQueryLike(dst []byte, e Event, q Query, sql string) []byte {
	start := len(dst)
	dst = append(dst, e[:len(e)-ChecksumSize-len(q.SQL)]...)
	return finish(append(dst, sql...), start, 0)
}

// AppendXID appends the event that commits a transaction.
func AppendXID(dst []byte, h Header, xid uint64) []byte {
	start := len(dst)
	return finish(le.AppendUint64(appendHeader(dst, h, TypeXID, 0), xid), start, 0)
}

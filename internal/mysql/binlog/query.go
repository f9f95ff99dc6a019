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

// AppendQuery appends a statement that needs no session state, such as BEGIN.
func AppendQuery(dst []byte, h Header, sql string) []byte {
	start := len(dst)
	dst = append(appendHeader(dst, h, TypeQuery, FlagNoUse), make([]byte, postHeaderSizes[TypeQuery-1]+1)...)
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

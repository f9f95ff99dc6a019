package binlog

import (
	"bytes"
	"slices"
)

// A reissued statement is one that binweave writes under its own GTID in place of a node's.
// If the node must not run it again, its text ends in a comment with the node's UUID,
// and the dump to that node sends an empty transaction instead.
const (
	notForPrefix = " /* binweave: not for "
	notForSuffix = " */"
)

// NotFor returns the comment that keeps a reissued statement from a node.
func NotFor(node UUID) string { return notForPrefix + node.String() + notForSuffix }

// IsNotFor reports whether the statement ends in the comment of NotFor.
func (q Query) IsNotFor(node UUID) bool {
	return bytes.HasSuffix(q.SQL, []byte(notForSuffix)) && bytes.HasSuffix(q.SQL, []byte(NotFor(node)))
}

// errorCodeAt is the place in a query event's body of the error that the statement ended with.
const errorCodeAt = 9

// Failed reports whether the statement of a query event ended with an error, after it had done part of its work.
func (e Event) Failed() bool { return le.Uint16(e.Body()[errorCodeAt:]) != 0 }

// AppendReissued is AppendQueryLike for another server id, and a statement that is to succeed. It keeps
// the second in which the original began, and takes the fraction from micros: MySQL's password
// history has that time in its key, so no two statements may set an account's password at the same.
func AppendReissued(dst []byte, e Event, q Query, serverID uint32, micros int64, sql string) []byte {
	const codeMicroseconds, statusLengthAt = 13, 11
	fixed := slices.Clone(e.Body()[:postHeaderSizes[TypeQuery-1]])
	fraction := le.AppendUint32([]byte{codeMicroseconds}, uint32(micros%1e6))[:4] // it overrides an earlier one
	le.PutUint16(fixed[errorCodeAt:], 0)
	le.PutUint16(fixed[statusLengthAt:], uint16(len(q.status)+len(fraction)))
	h := Header{Timestamp: e.Timestamp(), ServerID: serverID}
	return AppendEvent(dst, h, TypeQuery, e.Flags(), 0, fixed, q.status, fraction, q.DB, []byte("\x00"+sql))
}

// Invoker returns the account that CURRENT_USER stood for, if the event names it.
func (q Query) Invoker() (user, host string) {
	_, invoker := q.readStatus()
	return string(invoker[0]), string(invoker[1])
}

// AppendBareQuery appends sql in place of the statement q of e, with no other settings than its sql_mode and character sets.
func AppendBareQuery(dst []byte, e Event, q Query, sql string) []byte {
	const codeSQLMode, codeCharset = 1, 4
	s := q.settings()
	status := le.AppendUint64([]byte{codeSQLMode}, s.SQLMode)
	if s.Client != 0 {
		status = le.AppendUint16(le.AppendUint16(le.AppendUint16(append(status, codeCharset), uint16(s.Client)), uint16(s.Connection)), uint16(s.Server))
	}
	fixed := make([]byte, postHeaderSizes[TypeQuery-1])
	fixed[8], fixed[11] = byte(len(q.DB)), byte(len(status))
	return AppendEvent(dst, e.Header(), TypeQuery, 0, 0, fixed, status, q.DB, []byte("\x00"+sql))
}

// ServerVersion is the version of the server that logged the event, as in 80033. It is 0 before
// MySQL 8.0.14, and for a tagged GTID it is that of the first release that had those.
func (g *GTIDEvent) ServerVersion() int {
	const firstWithTags, hasOriginalVersion = 80300, 1 << 31
	switch {
	case g.tagged:
		return firstWithTags
	case len(g.trailer) < 4:
		return 0
	default:
		return int(le.Uint32(g.trailer) &^ hasOriginalVersion)
	}
}

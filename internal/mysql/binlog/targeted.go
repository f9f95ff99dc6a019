package binlog

import "bytes"

// TargetedStatement is DDL for one node's applier, which alone may change a schema that
// is READ ONLY. The log holds it in a transaction that is empty to every reader:
//
//	GTID | BEGIN | ignorable: "binweave-errand/1 ", node, db, 0, SQL | COMMIT
//
// The dump to that node sends the statement under the GTID instead.
type TargetedStatement struct {
	Node    UUID
	DB, SQL string
}

const targetedPrefix = "binweave-errand/1 "

// AppendBody appends all of the statement's transaction but the GTID event.
func (x TargetedStatement) AppendBody(dst []byte, h Header) []byte {
	dst = AppendQuery(dst, h, "BEGIN")
	dst = AppendEvent(dst, h, TypeIgnorable, FlagIgnorable, 0, []byte(targetedPrefix), x.Node[:], []byte(x.DB+"\x00"+x.SQL))
	return AppendQuery(dst, h, "COMMIT")
}

// ParseTargetedStatement reads the ignorable event of a targeted statement, and reports false for any other event.
func ParseTargetedStatement(e Event) (x TargetedStatement, ok bool) {
	rest, ok := bytes.CutPrefix(e.Body(), []byte(targetedPrefix))
	if !ok || e.Type() != TypeIgnorable || len(rest) < len(x.Node) {
		return x, false
	}
	db, sql, ok := bytes.Cut(rest[len(x.Node):], []byte{0})
	return TargetedStatement{UUID(rest), string(db), string(sql)}, ok
}

// AppendStatement appends a query event in UTF-8, with an empty sql_mode.
func (x TargetedStatement) AppendStatement(dst []byte, h Header) []byte {
	const codeSQLMode, codeCharset, utf8mb4GeneralCI = 1, 4, 45
	status := []byte{codeSQLMode, 0, 0, 0, 0, 0, 0, 0, 0, codeCharset, utf8mb4GeneralCI, 0, utf8mb4GeneralCI, 0, utf8mb4GeneralCI, 0}
	fixed := make([]byte, postHeaderSizes[TypeQuery-1])
	fixed[8], fixed[11] = byte(len(x.DB)), byte(len(status))
	return AppendEvent(dst, h, TypeQuery, 0, 0, fixed, status, []byte(x.DB+"\x00"+x.SQL))
}

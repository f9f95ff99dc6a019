package binlog

import "encoding/base64"

// AppendStatement appends the BINLOG statement that applies some events. Each part holds whole events.
func AppendStatement(dst []byte, parts ...[]byte) []byte {
	dst = append(dst, "BINLOG '"...)
	for _, events := range parts {
		dst = append(base64.StdEncoding.AppendEncode(dst, events), '\n')
	}
	return append(dst, '\'')
}

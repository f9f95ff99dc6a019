// Package rowcodec reads and writes the values of MySQL's row events.
//
//   - A value stays in the bytes that MySQL stores it in until something asks
//     for its text, so what nothing touches arrives bit for bit.
//   - The bytes of a value are never written to once it is in a row.
package rowcodec

// Kind says how a value's bytes are to be read.
type Kind uint8

// The kinds.
const (
	// Absent is a column that the row does not mention: as it was, or its default.
	Absent Kind = iota
	Null
	// Packed is a value as in a row image of its column, without the length before it.
	Packed
	// Text is UTF-8, or any bytes for a binary column, that no column has taken yet.
	Text
	// Patch is the changes to a JSON document whose old value the log does not have.
	Patch
)

// Value is one column of one row.
type Value struct {
	Kind  Kind
	Bytes []byte
}

// Row has one value for each column of its table.
type Row []Value

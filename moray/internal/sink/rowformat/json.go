package rowformat

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"unicode/utf8"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
)

// IsBinary reports a column whose values are no text.
func IsBinary(c *rowcodec.Column) bool {
	return c.Charset == rowcodec.Binary || c.Type == rowcodec.Geometry || c.Type == rowcodec.Vector
}

// IsZeroDate reports the text of MySQL's stand-in for no date.
func IsZeroDate(c *rowcodec.Column, text []byte) bool {
	return (c.Type == rowcodec.Date || c.Type == rowcodec.DateTime || c.Type == rowcodec.Timestamp) && bytes.HasPrefix(text, []byte("0000-00-00"))
}

// RefuseValue returns the refusal for a value that a sink cannot write.
func RefuseValue(c *rowcodec.Column, err error) error {
	return Refusef("column %s: %w; change the value with a script, or leave the column out with skip_columns", c.Name, err)
}

// AppendString appends text as a JSON string. It refuses what is not UTF-8.
func AppendString(dst, text []byte) ([]byte, error) {
	if !utf8.Valid(text) {
		return dst, errors.New("a value is not valid UTF-8")
	}
	quoted, err := json.Marshal(string(text))
	return append(dst, quoted...), err
}

// AppendBytes appends any bytes as a JSON string, in base64.
func AppendBytes(dst, b []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), b), '"')
}

// Object writes the rows of one version of a table as JSON objects.
type Object struct {
	table *rowcodec.Table
	names [][]byte
	// Value appends one that is there, given its text. It may be replaced.
	Value func(dst []byte, c *rowcodec.Column, text []byte) ([]byte, error)
	text  []byte
}

// NewObject returns one that writes numbers and JSON as they are, a DECIMAL as
// a string, dates in ISO 8601 or null if zero, and binary strings in base64.
func NewObject(table *rowcodec.Table) *Object {
	o := &Object{table: table, Value: appendValue}
	for _, c := range table.Columns {
		name, _ := json.Marshal(c.Name) // a string cannot fail
		o.names = append(o.names, append(name, ':'))
	}
	return o
}

// Append appends a row without its absent columns, or null for none.
func (o *Object) Append(dst []byte, row rowcodec.Row) (_ []byte, err error) {
	if row == nil {
		return append(dst, "null"...), nil
	}
	dst = append(dst, '{')
	for i, v := range row {
		c := &o.table.Columns[i]
		if v.Kind == rowcodec.Absent {
			continue
		}
		dst = append(dst, o.names[i]...)
		if v.Kind == rowcodec.Null {
			dst = append(dst, "null"...)
		} else if o.text, err = c.AppendText(o.text[:0], v); err == nil {
			dst, err = o.Value(dst, c, o.text)
		}
		if err != nil {
			return nil, RefuseValue(c, err)
		}
		dst = append(dst, ',')
	}
	return append(bytes.TrimSuffix(dst, []byte(",")), '}'), nil
}

func appendValue(dst []byte, c *rowcodec.Column, text []byte) ([]byte, error) {
	switch {
	case IsBinary(c):
		return AppendBytes(dst, text), nil
	case IsZeroDate(c, text):
		return append(dst, "null"...), nil
	}
	switch c.Type {
	case rowcodec.Year:
		if string(text) == "0000" {
			return append(dst, '0'), nil
		}
		fallthrough
	case rowcodec.TinyInt, rowcodec.SmallInt, rowcodec.MediumInt, rowcodec.Int, rowcodec.BigInt, rowcodec.Bit, rowcodec.Float, rowcodec.Double, rowcodec.JSON:
		// A script or another database may give what is no number, such as NaN.
		if compact := bytes.NewBuffer(dst); utf8.Valid(text) && json.Compact(compact, text) == nil {
			return compact.Bytes(), nil
		}
	case rowcodec.DateTime, rowcodec.Timestamp:
		const date = len("2006-01-02")
		if len(text) > date && text[date] == ' ' {
			text[date] = 'T'
			if c.Type == rowcodec.Timestamp {
				text = append(text, 'Z')
			}
		}
	}
	return AppendString(dst, text)
}

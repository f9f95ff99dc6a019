package rowcodec

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"
)

var (
	errDamaged = errors.New("the stored value is damaged")
	errPatch   = errors.New("the log has only a part of this JSON document; set binlog_row_value_options='' or binlog_row_image=FULL on the source")
)

// refuse says why a value will not do, and shows the start of it.
func refuse(text []byte, format string, args ...any) error {
	const most = 32
	more := ""
	if len(text) > most {
		text, more = text[:most], "…"
	}
	return fmt.Errorf("%q%s %s", string(text), more, fmt.Sprintf(format, args...))
}

// packed returns a value's bytes, if they are as many as the column's.
func (c *Column) packed(v Value) ([]byte, error) {
	switch fixed, prefix := c.width(); {
	case v.Kind == Patch:
		return nil, errPatch
	case v.Kind != Packed:
		return nil, errors.New("there is no stored value")
	case prefix == 0 && (len(v.Bytes) != fixed || fixed == 0):
		return nil, errDamaged
	}
	return v.Bytes, nil
}

// AppendText appends a Packed or Text value as MySQL prints it: in UTF-8, with
// a TIMESTAMP in UTC, a BIT as a number, and binary strings and shapes as their bytes.
// A FLOAT has as many digits as tell it from its neighbours, where MySQL stops at six.
func (c *Column) AppendText(dst []byte, v Value) ([]byte, error) {
	if v.Kind == Text {
		return append(dst, v.Bytes...), nil
	}
	b, err := c.packed(v)
	if err != nil {
		return dst, err
	}
	switch c.Type {
	case TinyInt, SmallInt, MediumInt, Int, BigInt:
		return appendInteger(dst, b, c.Unsigned), nil
	case Float, Double:
		return appendFloat(dst, unpackFloat(b), 8*len(b))
	case Decimal:
		return appendDecimal(dst, b, c.Size, c.Scale)
	case Bit:
		return strconv.AppendUint(dst, bigEndian(b), 10), nil
	case Year, Date, Time, DateTime, Timestamp:
		return c.appendTime(dst, b)
	case Enum, Set:
		return c.appendMembers(dst, littleEndian(b))
	case Char, VarChar, Blob:
		return c.appendString(dst, b)
	case JSON:
		document, err := unpackJSON(b)
		if err != nil {
			return dst, err
		}
		return document.appendText(dst)
	case Geometry, Vector:
		return append(dst, b...), nil
	}
	return dst, fmt.Errorf("column type %d is unknown", c.Type)
}

// AppendLiteral appends a Null or Packed value as SQL that is equal to it and
// to no other, in a session with utf8mb4, UTC and backslash escapes.
// Strings are compared by the column's collation, and odd dates need ALLOW_INVALID_DATES.
// SQL cannot make every JSON scalar: not a TIME past 31 hours, and only one of the kinds of binary string.
func (c *Column) AppendLiteral(dst []byte, v Value) ([]byte, error) {
	if v.Kind == Null {
		return append(dst, "NULL"...), nil
	}
	b, err := c.packed(v)
	if err != nil {
		return dst, err
	}
	switch c.Type {
	case Float, Double: // a FLOAT is widened before it is compared
		return appendDoubleLiteral(dst, unpackFloat(b))
	case Enum, Set:
		return strconv.AppendInt(dst, int64(littleEndian(b)), 10), nil // MySQL reads the 64th member as a sign
	case Date, Time, DateTime, Timestamp:
		dst, err = c.appendTime(append(dst, '\''), b)
		return append(dst, '\''), err
	case Char, VarChar, Blob:
		if c.Charset == Binary {
			b = c.padded(b)
		}
		return appendHex(dst, c.Charset, b), nil
	case Geometry, Vector:
		return appendHex(dst, Binary, b), nil
	case JSON:
		document, err := unpackJSON(b)
		if err != nil {
			return dst, err
		}
		return document.appendLiteral(dst)
	}
	return c.AppendText(dst, v)
}

func appendHex(dst []byte, set string, b []byte) []byte {
	if charsets[set] != nil {
		dst = append(append(append(dst, '_'), set...), ' ')
	}
	return append(hex.AppendEncode(append(dst, "x'"...), b), '\'')
}

// Pack is the inverse of AppendText. It refuses what the column cannot hold exactly,
// but a FLOAT or DOUBLE takes the nearest number. The result may share text's bytes.
func (c *Column) Pack(text []byte) ([]byte, error) {
	switch c.Type {
	case TinyInt, SmallInt, MediumInt, Int, BigInt, Bit, Year:
		return c.packInteger(text)
	case Float, Double:
		return c.packFloat(text)
	case Decimal:
		return packDecimal(text, c.Size, c.Scale, c.Unsigned)
	case Date, Time, DateTime, Timestamp:
		return c.packTime(text)
	case Enum, Set:
		return c.packMembers(text)
	case Char, VarChar, Blob:
		return c.packString(text)
	case JSON:
		return PackJSON(text, nil)
	case Geometry:
		return text, checkGeometry(text)
	case Vector:
		if len(text)%4 != 0 || len(text) > 4*maxDimensions {
			return nil, refuse(text, "is not a vector of at most %d four-byte numbers", maxDimensions)
		}
		return text, nil
	}
	return nil, fmt.Errorf("column type %d is unknown", c.Type)
}

// Takes reports whether every Packed value of another column is one of c as it stands.
func (c *Column) Takes(from *Column) bool {
	switch {
	case c.Type.IsString() && from.Type.IsString():
		if c.Charset != from.Charset || c.Type != from.Type && (c.Type == Char || from.Type == Char) {
			return false
		} else if c.Type == Char {
			return c.Size == from.Size
		}
		mostBytes, mostChars := c.capacity()
		fromBytes, fromChars := from.capacity()
		return mostBytes >= fromBytes && mostChars >= fromChars
	case c.Type != from.Type:
		return false
	case c.Type.HasMembers():
		n := len(from.Members)
		return c.Size == from.Size && len(c.Members) >= n && slices.EqualFunc(c.Members[:n], from.Members, sameMember)
	case c.Type == Decimal:
		return c.Size == from.Size && c.Scale == from.Scale && (from.Unsigned || !c.Unsigned)
	case c.Type == Float || c.Type == Double:
		return from.Unsigned || !c.Unsigned
	case c.Type == Bit:
		return c.Size == from.Size
	case c.Type == Time || c.Type == DateTime || c.Type == Timestamp:
		return c.Scale == from.Scale
	case c.Type <= MediumInt:
		return c.Unsigned == from.Unsigned
	}
	return true
}

// Convert returns a value of another column as one of c, which is never Text.
// It refuses what c cannot hold exactly, but leaves NULL to the caller.
func (c *Column) Convert(v Value, from *Column) (Value, error) {
	var b []byte
	var err error
	switch {
	case v.Kind == Absent || v.Kind == Null || v.Kind == Patch && c.Type == JSON:
		return v, nil
	case v.Kind == Text:
		b, err = c.Pack(v.Bytes)
	default:
		if b, err = from.packed(v); err == nil {
			b, err = c.convert(b, from)
		}
	}
	if err != nil {
		return v, err
	}
	return Value{Packed, b}, nil
}

func (c *Column) convert(b []byte, from *Column) ([]byte, error) {
	switch {
	case c.Type == JSON && from.Type == JSON:
		return b, nil
	case c.Type.IsString() && from.Type.IsString() && (c.Charset == from.Charset || charsets[from.Charset] == nil):
		if from.Charset == Binary {
			b = from.padded(b)
		}
		return c.fit(b)
	case c.Type == from.Type && c.Type.HasMembers():
		return c.convertMembers(littleEndian(b), from)
	case c.Type == Double && from.Type == Float:
		text, _ := appendFloat(nil, unpackFloat(b), 64)
		return c.packFloat(text)
	}
	text, err := from.AppendText(nil, Value{Packed, b})
	if err != nil {
		return nil, err
	}
	packed, err := c.Pack(text)
	if err != nil || c.Type != Float && c.Type != Double {
		return packed, err
	}
	// The nearest number will do if it is the same, or prints the same.
	near := unpackFloat(packed)
	if from.Type == Double && math.Float64bits(near) == littleEndian(b) || sameNumber(text, strconv.AppendFloat(nil, near, 'e', -1, 8*len(packed))) ||
		sameNumber(text, strconv.AppendFloat(nil, near, 'e', maxDigits, 64)) {
		return packed, nil
	}
	return nil, refuse(text, "would be rounded")
}

// Show returns a row for people to read, with long values cut short.
func (t *Table) Show(row Row) map[string]*string {
	if row == nil {
		return nil
	}
	shown := make(map[string]*string, len(row))
	for i, v := range row {
		if c := &t.Columns[i]; v.Kind == Null {
			shown[c.Name] = nil
		} else if v.Kind != Absent {
			shown[c.Name] = new(c.show(v))
		}
	}
	return shown
}

func (c *Column) show(v Value) string {
	const most = 200
	if v.Kind == Patch {
		return "(partial update)"
	}
	text, err := c.AppendText(nil, v)
	if err != nil {
		text = v.Bytes
	}
	if err != nil || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		if len(text) > most/2 {
			return fmt.Sprintf("0x%x… (%d bytes)", text[:most/2], len(text))
		}
		return fmt.Sprintf("0x%x", text)
	} else if len(text) > most {
		return fmt.Sprintf("%s… (%d bytes)", bytes.ToValidUTF8(text[:most], nil), len(text))
	}
	return string(text)
}

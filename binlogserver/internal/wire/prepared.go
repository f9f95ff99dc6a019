package wire

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// WritePrepared queues the answer to COM_STMT_PREPARE.
func (c *Conn) WritePrepared(id uint32, parameters int, columns []Column) {
	p := le.AppendUint32([]byte{mysql.OK_HEADER}, id)
	p = le.AppendUint16(le.AppendUint16(p, uint16(len(columns))), uint16(parameters))
	c.Write(append(p, 0, 0, 0))
	if parameters > 0 {
		c.writeColumns(slices.Repeat([]Column{Text("?")}, parameters))
	}
	if len(columns) > 0 {
		c.writeColumns(columns)
	}
}

// StatementID splits the body of a command on a prepared statement.
func StatementID(body []byte) (id uint32, rest []byte, err error) {
	in := binlog.Fields{Rest: body}
	id = uint32(in.Fixed(4))
	return id, in.Rest, checkRead(in)
}

// Parameters is what a prepared statement keeps between commands.
type Parameters struct {
	Count int
	types []byte // two bytes each; a client sends them only when they change
	long  map[int][]byte
}

// AddLongData takes the rest of COM_STMT_SEND_LONG_DATA.
func (p *Parameters) AddLongData(rest []byte) error {
	in := binlog.Fields{Rest: rest}
	i := int(in.Fixed(2))
	if in.Short || i >= p.Count {
		return ErrMalformed
	}
	if p.long == nil {
		p.long = map[int][]byte{}
	}
	p.long[i] = append(p.long[i], in.Rest...)
	return nil
}

// LongDataSize counts the bytes that AddLongData has kept.
func (p *Parameters) LongDataSize() (size int) {
	for _, data := range p.long {
		size += len(data)
	}
	return size
}

// Reset drops the long data.
func (p *Parameters) Reset() { p.long = nil }

// Bind reads the rest of COM_STMT_EXECUTE. Each value is nil, an int64, a
// uint64, a float64 or a string.
func (p *Parameters) Bind(rest []byte) ([]any, error) {
	defer p.Reset()
	in := binlog.Fields{Rest: rest}
	in.Bytes(5) // no cursor is opened, so the rows follow at once
	if p.Count == 0 {
		return nil, checkRead(in)
	}
	nulls := in.Bytes(uint64(p.Count+7) / 8)
	if in.Fixed(1) != 0 {
		p.types = slices.Clone(in.Bytes(2 * uint64(p.Count)))
	}
	if in.Short {
		return nil, ErrMalformed
	}
	values := make([]any, p.Count)
	for i := range values {
		if data, ok := p.long[i]; ok {
			values[i] = string(data)
		} else if nulls[i/8]>>(i%8)&1 == 0 {
			if p.types == nil {
				return nil, ErrMalformed
			}
			values[i] = readValue(&in, p.types[2*i], p.types[2*i+1]&mysql.PARAM_UNSIGNED != 0)
		}
	}
	return values, checkRead(in)
}

var integerSizes = map[byte]int{
	mysql.MYSQL_TYPE_TINY: 1, mysql.MYSQL_TYPE_SHORT: 2, mysql.MYSQL_TYPE_YEAR: 2,
	mysql.MYSQL_TYPE_INT24: 4, mysql.MYSQL_TYPE_LONG: 4, mysql.MYSQL_TYPE_LONGLONG: 8,
}

func readValue(f *binlog.Fields, kind byte, unsigned bool) any {
	if size := integerSizes[kind]; size > 0 {
		n, spare := f.Fixed(uint64(size)), 64-8*size
		if unsigned {
			return n
		}
		return int64(n<<spare) >> spare
	}
	switch kind {
	case mysql.MYSQL_TYPE_NULL:
		return nil
	case mysql.MYSQL_TYPE_FLOAT:
		return float64(math.Float32frombits(uint32(f.Fixed(4))))
	case mysql.MYSQL_TYPE_DOUBLE:
		return math.Float64frombits(f.Fixed(8))
	case mysql.MYSQL_TYPE_DATE, mysql.MYSQL_TYPE_DATETIME, mysql.MYSQL_TYPE_TIMESTAMP:
		t := binlog.Fields{Rest: f.Counted()} // parts that are left out read as zero
		date := fmt.Sprintf("%04d-%02d-%02d", t.Fixed(2), t.Fixed(1), t.Fixed(1))
		if len(t.Rest) == 0 {
			return date
		}
		return fmt.Sprintf("%s %02d:%02d:%02d.%06d", date, t.Fixed(1), t.Fixed(1), t.Fixed(1), t.Fixed(4))
	case mysql.MYSQL_TYPE_TIME:
		t := binlog.Fields{Rest: f.Counted()}
		sign := strings.Repeat("-", int(t.Fixed(1)&1))
		return fmt.Sprintf("%s%02d:%02d:%02d.%06d", sign, 24*t.Fixed(4)+t.Fixed(1), t.Fixed(1), t.Fixed(1), t.Fixed(4))
	}
	return string(f.Counted())
}

func appendBinaryRow(dst []byte, columns []Column, row Row) (_ []byte, err error) {
	const firstNullBit = 8 + 2 // after the header byte and two unused bits
	dst = append(dst, make([]byte, (firstNullBit+len(row)+7)/8)...)
	for i, value := range row {
		if bit := firstNullBit + i; value == nil {
			dst[bit/8] |= 1 << (bit % 8)
		} else if dst, err = appendBinaryValue(dst, columns[i].Type, value); err != nil {
			return nil, fmt.Errorf("column %s: %w", columns[i].Name, err)
		}
	}
	return dst, nil
}

func appendBinaryValue(dst []byte, kind byte, text []byte) ([]byte, error) {
	digits, negative := bytes.CutPrefix(text, []byte("-"))
	if size := integerSizes[kind]; size > 0 {
		n, err := strconv.ParseUint(string(digits), 10, 64)
		if negative {
			n = -n
		}
		return le.AppendUint64(dst, n)[:len(dst)+size], err
	}
	switch kind {
	case mysql.MYSQL_TYPE_FLOAT:
		x, err := strconv.ParseFloat(string(text), 32)
		return le.AppendUint32(dst, math.Float32bits(float32(x))), err
	case mysql.MYSQL_TYPE_DOUBLE:
		x, err := strconv.ParseFloat(string(text), 64)
		return le.AppendUint64(dst, math.Float64bits(x)), err
	case mysql.MYSQL_TYPE_DATE, mysql.MYSQL_TYPE_DATETIME, mysql.MYSQL_TYPE_TIMESTAMP:
		t, micros := clockParts(text)
		b := append(le.AppendUint16(nil, uint16(t[0])), byte(t[1]), byte(t[2]), byte(t[3]), byte(t[4]), byte(t[5]))
		return appendClock(dst, le.AppendUint32(b, micros), 0, 4, 7), nil
	case mysql.MYSQL_TYPE_TIME:
		t, micros := clockParts(digits)
		b := append(le.AppendUint32([]byte{0}, uint32(t[0]/24)), byte(t[0]%24), byte(t[1]), byte(t[2]))
		if negative {
			b[0] = 1
		}
		return appendClock(dst, le.AppendUint32(b, micros), 0, 8), nil
	}
	return appendCounted(dst, text), nil
}

// clockParts returns the numbers in a date or time, and its fraction.
func clockParts(text []byte) (parts [6]int, micros uint32) {
	whole, fraction, _ := strings.Cut(string(text), ".")
	for i, number := range strings.FieldsFunc(whole, func(r rune) bool { return r < '0' || r > '9' }) {
		parts[i%len(parts)], _ = strconv.Atoi(number)
	}
	n, _ := strconv.Atoi((fraction + "000000")[:6])
	return parts, uint32(n)
}

// appendClock appends b, cut to the first of the sizes after which it is all zero.
func appendClock(dst, b []byte, sizes ...int) []byte {
	for _, size := range sizes {
		if len(bytes.TrimRight(b, "\x00")) <= size {
			return appendCounted(dst, b[:size])
		}
	}
	return appendCounted(dst, b)
}

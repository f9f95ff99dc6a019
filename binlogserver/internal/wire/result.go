package wire

import (
	"errors"
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

const (
	// textCollation is utf8mb4_general_ci, which clients of 5.7 know too.
	textCollation   = 45
	binaryCollation = 63
	nullValue       = 0xfb
)

// Errorf makes an error that reaches the client with the given code.
func Errorf(code uint16, format string, args ...any) error {
	return mysql.NewError(code, fmt.Sprintf(format, args...))
}

// Code returns the MySQL error code that err wraps, or 0.
func Code(err error) uint16 {
	if e, ok := errors.AsType[*mysql.MyError](err); ok {
		return e.Code
	}
	return 0
}

// AsError returns err as the client is to see it: error 1105, unless it wraps
// a MySQL error.
func AsError(err error) *mysql.MyError {
	e, ok := errors.AsType[*mysql.MyError](err)
	if !ok {
		return mysql.NewError(mysql.ER_UNKNOWN_ERROR, err.Error())
	}
	if e.Error() != err.Error() {
		return &mysql.MyError{Code: e.Code, State: e.State, Message: err.Error()}
	}
	return e
}

// WriteError queues an ERR packet.
func (c *Conn) WriteError(err error) {
	e := AsError(err)
	c.Write(fmt.Appendf(le.AppendUint16([]byte{mysql.ERR_HEADER}, e.Code), "#%5.5s%s", e.State, e.Message))
}

// WriteOK queues an OK packet.
func (c *Conn) WriteOK(status, warnings uint16) {
	c.Write(le.AppendUint16(le.AppendUint16([]byte{mysql.OK_HEADER, 0, 0}, status), warnings))
}

// WriteEOF queues an EOF packet.
func (c *Conn) WriteEOF(status uint16) {
	c.Write(le.AppendUint16([]byte{mysql.EOF_HEADER, 0, 0}, status))
}

// Column describes a column of a result.
type Column = *mysql.Field

// Text describes a column of strings.
func Text(name string) Column {
	return &mysql.Field{Name: []byte(name), Type: mysql.MYSQL_TYPE_VAR_STRING, Charset: textCollation, ColumnLength: 4096, Decimal: 31}
}

// Typed describes a column of numbers or times.
func Typed(name string, kind byte, flags uint16) Column {
	return &mysql.Field{Name: []byte(name), Type: kind, Charset: binaryCollation, ColumnLength: 21, Flag: flags | mysql.BINARY_FLAG}
}

// Uint32 describes a column of INT UNSIGNED.
func Uint32(name string) Column { return Typed(name, mysql.MYSQL_TYPE_LONG, mysql.UNSIGNED_FLAG) }

// Uint64 describes a column of BIGINT UNSIGNED.
func Uint64(name string) Column { return Typed(name, mysql.MYSQL_TYPE_LONGLONG, mysql.UNSIGNED_FLAG) }

// Row holds values as text. NULL is nil.
type Row [][]byte

// RowOf prints values, of which nil is NULL.
func RowOf(values ...any) Row {
	row := make(Row, len(values))
	for i, v := range values {
		if v != nil {
			row[i] = fmt.Append([]byte{}, v)
		}
	}
	return row
}

// ParseRow reads a row of the text protocol. The values point into payload.
func ParseRow(payload []byte, columns int) (Row, error) {
	in := binlog.Fields{Rest: payload}
	row := make(Row, columns)
	for i := range row {
		if len(in.Rest) > 0 && in.Rest[0] == nullValue {
			in.Bytes(1)
		} else {
			row[i] = in.Counted()
		}
	}
	return row, checkRead(in)
}

func appendCounted(dst, text []byte) []byte {
	return append(mysql.AppendLengthEncodedInteger(dst, uint64(len(text))), text...)
}

// Sink takes a result: its columns once, then its rows.
type Sink interface {
	Columns(columns []Column)
	Row(row Row) error
}

// Result is the Sink that answers one statement. End or WriteError follows.
type Result struct {
	Conn *Conn
	// Binary chooses the rows of a prepared statement.
	Binary  bool
	columns []Column
	payload []byte
}

// Columns queues the head of a result set.
func (r *Result) Columns(columns []Column) {
	r.columns = columns
	r.Conn.Write(mysql.PutLengthEncodedInt(uint64(len(columns))))
	r.Conn.writeColumns(columns)
}

func (c *Conn) writeColumns(columns []Column) {
	for _, column := range columns {
		c.Write(column.Dump())
	}
	c.WriteEOF(mysql.SERVER_STATUS_AUTOCOMMIT)
}

// Row queues a row.
func (r *Result) Row(row Row) (err error) {
	r.payload = r.payload[:0]
	if r.Binary {
		if r.payload, err = appendBinaryRow(r.payload, r.columns, row); err != nil {
			return err
		}
	} else {
		for _, value := range row {
			if value == nil {
				r.payload = append(r.payload, nullValue)
			} else {
				r.payload = appendCounted(r.payload, value)
			}
		}
	}
	r.Conn.Write(r.payload)
	return r.Conn.Err()
}

// End queues the end of the result set, or OK if there was none.
func (r *Result) End(status, warnings uint16) {
	if r.columns == nil {
		r.Conn.WriteOK(status, warnings)
	} else {
		r.Conn.WriteEOF(status)
	}
}

// Table is a Sink that keeps a result in memory.
type Table struct {
	Head []Column
	Rows []Row
}

// Columns keeps the columns.
func (t *Table) Columns(columns []Column) { t.Head = columns }

// Row keeps the row, which must not change afterwards.
func (t *Table) Row(row Row) error {
	t.Rows = append(t.Rows, row)
	return nil
}

// SendTo hands the result to another Sink.
func (t *Table) SendTo(out Sink) error {
	out.Columns(t.Head)
	for _, row := range t.Rows {
		if err := out.Row(row); err != nil {
			return err
		}
	}
	return nil
}

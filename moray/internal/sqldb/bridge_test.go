//go:build interop

package sqldb_test

import (
	"bufio"
	"context"
	"database/sql/driver"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
)

// bridge is a driver.Connector for the address of testdata/Bridge.java.
type bridge string

func (bridge) Driver() driver.Driver { return nil }

func (b bridge) Connect(context.Context) (driver.Conn, error) {
	conn, err := net.Dial("tcp", string(b))
	return &bridged{conn, bufio.NewReader(conn)}, err
}

type bridged struct {
	net.Conn
	in *bufio.Reader
}

type stateError struct{ state, text string }

func (e stateError) Error() string    { return e.text }
func (e stateError) SQLState() string { return e.state }

// ask returns the number in the answer, and the values after it.
func (c *bridged) ask(statement string, args ...driver.NamedValue) (n int, values []driver.Value, _ error) {
	if strings.HasPrefix(statement, "ALTER SESSION") { // H2 has none of Oracle's settings
		return 0, nil, nil
	}
	line := "s" + base64.StdEncoding.EncodeToString([]byte(statement))
	for _, arg := range args {
		switch v := arg.Value.(type) {
		case string:
			line += " s" + base64.StdEncoding.EncodeToString([]byte(v))
		case []byte:
			line += " b" + base64.StdEncoding.EncodeToString(v)
		default:
			line += " n"
		}
	}
	_, _ = fmt.Fprintln(c, line) // reading fails as well then
	line, err := c.in.ReadString('\n')
	if err != nil {
		return 0, nil, err
	}
	cells := strings.Fields(line)
	for _, cell := range cells[1:] {
		b, _ := base64.StdEncoding.DecodeString(cell[1:])
		values = append(values, map[byte]driver.Value{'s': string(b), 'b': b}[cell[0]])
	}
	if cells[0] == "error" {
		return 0, nil, stateError{values[0].(string), values[1].(string)}
	}
	n, err = strconv.Atoi(values[0].(string))
	return n, values[1:], err
}

func (c *bridged) run(statement string) error {
	_, _, err := c.ask(statement)
	return err
}

func (c *bridged) Prepare(string) (driver.Stmt, error) { return nil, errors.ErrUnsupported }
func (c *bridged) Begin() (driver.Tx, error)           { return c, c.run("BEGIN") }
func (c *bridged) Commit() error                       { return c.run("COMMIT") }
func (c *bridged) Rollback() error                     { return c.run("ROLLBACK") }

func (c *bridged) ExecContext(_ context.Context, statement string, args []driver.NamedValue) (driver.Result, error) {
	n, _, err := c.ask(statement, args...)
	return driver.RowsAffected(n), err
}

func (c *bridged) QueryContext(_ context.Context, statement string, args []driver.NamedValue) (driver.Rows, error) {
	width, values, err := c.ask(statement, args...)
	return &rows{width, values}, err
}

type rows struct {
	width  int
	values []driver.Value
}

func (r *rows) Columns() []string { return make([]string, r.width) }
func (r *rows) Close() error      { return nil }

func (r *rows) Next(row []driver.Value) error {
	if len(r.values) == 0 {
		return io.EOF
	}
	r.values = r.values[copy(row, r.values):]
	return nil
}

package binlogserver

import (
	"cmp"
	"context"
	"errors"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"

	"github.com/binweave/binweave/binlogserver/internal/expression"
	"github.com/binweave/binweave/binlogserver/internal/statement"
	"github.com/binweave/binweave/binlogserver/internal/wire"
)

const maxPrepared = 1024

// prepared is a prepared statement. Each execution puts literals in place of
// its parameters and is then checked and routed like any other statement,
// since the parameters often say which node has the answer.
type prepared struct {
	text statement.Text
	db   string // the session's database when it was prepared
	wire.Parameters
	// err is what went wrong in a command that has no answer.
	err error
}

func (c *session) sizeOfPrepared() (size int) {
	const perStatement = 256
	for _, p := range c.prepared {
		size += perStatement + p.text.Size() + p.LongDataSize()
	}
	return size
}

// reservePrepared leases so many more bytes for a session's prepared statements, which may not grow past the limit of one statement.
func (c *session) reservePrepared(size int) error {
	if limit := c.server.opts.MaxStatementSize; c.sizeOfPrepared()+size > limit {
		return wire.Errorf(mysql.ER_OUT_OF_RESOURCES, "A session's prepared statements and their data may take %d bytes; close some", limit)
	}
	return c.leaseState(c.userVariables, size)
}

func (c *session) prepare(ctx context.Context, sql string) error {
	text, err := statement.Only(sql, c.server.version)
	if err != nil {
		return err
	}
	if text.IsEmpty() {
		return mysql.NewDefaultError(mysql.ER_EMPTY_QUERY)
	}
	if len(c.prepared) == maxPrepared {
		return wire.Errorf(mysql.ER_MAX_PREPARED_STMT_COUNT_REACHED, "Can't create more than %d prepared statements in a session", maxPrepared)
	}
	if err := c.reservePrepared(text.Size()); err != nil {
		return err
	}
	release, err := c.leaseFor(text)
	if err != nil {
		return err
	}
	defer release()
	p := &prepared{text: text, db: c.db, Parameters: wire.Parameters{Count: text.Parameters()}}
	columns, err := c.describe(ctx, p)
	if err != nil {
		return err
	}
	c.lastPrepared++
	c.prepared[c.lastPrepared] = p
	c.conn.WritePrepared(c.lastPrepared, p.Count, columns)
	return nil
}

// describe returns the columns of a SELECT. Other statements tell theirs when they run.
func (c *session) describe(ctx context.Context, p *prepared) ([]wire.Column, error) {
	if !p.text.IsSelect() && p.Count > 0 {
		return nil, nil // it may parse only once its values are in place
	}
	parsed, err := p.text.Parse()
	if err != nil || !p.text.IsSelect() {
		return nil, err
	}
	if s, ok := parsed.(*ast.SelectStmt); ok && c.readsOwners(s) {
		head, _, err := ownerFields(s)
		return head, err
	} else if ok {
		// A context that has ended keeps WAIT_FOR_EXECUTED_GTID_SET from waiting.
		ended, cancel := context.WithCancel(ctx)
		cancel()
		var t wire.Table
		if err := c.selectLocally(ended, s, &t); err == nil {
			return t.Head, nil
		} else if !errors.Is(err, expression.ErrUnsupported) {
			// The values may be at fault, and they are not known yet.
			for _, field := range s.Fields.Fields {
				t.Head = append(t.Head, wire.Text(cmp.Or(field.AsName.O, field.Text())))
			}
			return t.Head, nil
		}
	}
	q, err := c.authorize(p.text, parsed)
	if err != nil {
		return nil, err
	}
	return c.nodes.Columns(ctx, q)
}

func (c *session) onPrepared(ctx context.Context, command byte, body []byte) error {
	id, rest, err := wire.StatementID(body)
	if err != nil {
		return err
	}
	p := c.prepared[id]
	if command != mysql.COM_STMT_SEND_LONG_DATA {
		defer func() { _ = c.leaseState(c.userVariables, 0) }() // the others only give memory back
	}
	switch {
	case command == mysql.COM_STMT_CLOSE:
		delete(c.prepared, id)
	case command == mysql.COM_STMT_SEND_LONG_DATA:
		if p != nil && p.err == nil {
			if p.err = c.reservePrepared(len(rest)); p.err == nil {
				return p.AddLongData(rest)
			}
		}
	case p == nil:
		return wire.Errorf(mysql.ER_UNKNOWN_STMT_HANDLER, "Unknown prepared statement handler (%d)", id)
	case command == mysql.COM_STMT_RESET || p.err != nil:
		err, p.err = p.err, nil
		p.Reset()
		if command == mysql.COM_STMT_EXECUTE {
			return err
		}
		c.conn.WriteOK(c.status(), 0)
	default:
		return c.executePrepared(ctx, p, rest)
	}
	return nil
}

func (c *session) executePrepared(ctx context.Context, p *prepared, parameters []byte) error {
	values, err := p.Bind(parameters)
	if err != nil {
		return err
	}
	text, err := p.text.Bind(values)
	if err != nil {
		return err
	}
	if db := c.db; db != p.db {
		c.db = p.db
		defer func() { c.db = db }()
	}
	return c.answer(ctx, text, &wire.Result{Conn: c.conn, Binary: true}, false)
}

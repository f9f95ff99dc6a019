package binlogserver

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"

	"github.com/binweave/binweave/binlogserver/internal/dump"
	"github.com/binweave/binweave/binlogserver/internal/expression"
	"github.com/binweave/binweave/binlogserver/internal/statement"
	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// query answers COM_QUERY. The first error ends a list of statements.
func (c *session) query(ctx context.Context, sql string) error {
	if strings.Trim(sql, "; \t\r\n") == "" {
		return mysql.NewDefaultError(mysql.ER_EMPTY_QUERY)
	}
	for sql != "" {
		text, rest, err := statement.Next(sql, c.server.version)
		if err == nil && !c.multiStatements && rest != "" {
			text, err = statement.Only(sql, c.server.version)
			rest = ""
		}
		if err == nil {
			err = c.answer(ctx, text, &wire.Result{Conn: c.conn}, rest != "")
		}
		if err != nil {
			return err
		}
		sql = rest
	}
	return nil
}

// answer runs one statement and ends its result.
func (c *session) answer(ctx context.Context, text statement.Text, result *wire.Result, more bool) error {
	release, err := c.leaseFor(text)
	if err != nil {
		return err
	}
	defer release()
	if !text.IsEmpty() {
		c.updateActivity(func(a *activity) { a.info = text.Name() })
		parsed, err := text.Parse()
		if err != nil {
			return err
		}
		if show, ok := parsed.(*ast.ShowStmt); !ok || show.Tp != ast.ShowWarnings && show.Tp != ast.ShowErrors {
			c.warnings = nil
		}
		if err := c.execute(ctx, text, parsed, result); err != nil {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return err
		}
	}
	status := c.status()
	if more {
		status |= mysql.SERVER_MORE_RESULTS_EXISTS
	}
	result.End(status, uint16(len(c.warnings)))
	return c.conn.Err()
}

func (c *session) execute(ctx context.Context, text statement.Text, parsed statement.Statement, out wire.Sink) error {
	switch s := parsed.(type) {
	case statement.Command:
		return c.command(ctx, s, out)

	case statement.ShowLogs:
		return c.showLogs(out)
	case statement.ShowLogStatus:
		return c.showLogStatus(out)
	case statement.ShowEvents:
		return dump.List(ctx, c.server.opts.Log, s, out)
	case statement.Purge:
		return c.purge(ctx, s)
	case statement.FlushLogs:
		return c.operate(func(o Operator) error { return o.FlushLogs(ctx) })

	case statement.ShowChannels:
		return c.showChannels(s, out)
	case statement.Change:
		return c.operate(func(o Operator) error { return c.changeChannel(ctx, o, s) })
	case statement.Control:
		return c.operate(func(o Operator) error { return c.controlChannels(ctx, o, s) })

	case statement.ShowReplicas:
		return c.showReplicas(s.Old, out)
	case statement.Kill:
		id, err := c.scope(ctx).Eval(s.ID)
		if err != nil {
			return err
		}
		return c.killSession(expression.Number(id), s.Query)

	case statement.Lock:
		return refuseSnapshot("'" + text.Name() + "' would lock no more than one node")
	case statement.Begin:
		c.inTransaction = true
		if s.Snapshot {
			c.snapshot = "started a consistent snapshot"
		}
		return nil
	case statement.End:
		c.inTransaction = false
		return nil
	case statement.Nothing:
		return nil

	case *ast.UseStmt:
		return c.use(ctx, s.DBName)
	case *ast.SetStmt:
		return c.set(ctx, s)
	case *ast.SelectStmt:
		if c.readsOwners(s) {
			return c.selectOwners(ctx, s, out)
		}
		if err := c.selectLocally(ctx, s, out); !errors.Is(err, expression.ErrUnsupported) {
			return err
		}
	case *ast.ShowStmt:
		switch s.Tp {
		case ast.ShowVariables:
			return c.showVariables(ctx, s, out)
		case ast.ShowStatus:
			return c.showStatus(ctx, s, out)
		case ast.ShowProcessList:
			return c.showProcesses(out)
		case ast.ShowGrants:
			return c.showGrants(s, out)
		case ast.ShowWarnings, ast.ShowErrors:
			return c.showWarnings(s, out)
		}
	}
	return c.forward(ctx, text, parsed, out)
}

// command runs BINWEAVE 'verb' 'args'.
func (c *session) command(ctx context.Context, s statement.Command, out wire.Sink) error {
	begin := sync.OnceFunc(func() { out.Columns([]wire.Column{wire.Text("Result")}) })
	ctx = context.WithValue(ctx, userKey{}, c.user)
	err := c.server.opts.Commander.Command(ctx, c.isAdmin(), s.Verb, []byte(s.Args), func(row []byte) error {
		begin()
		if row == nil {
			row = []byte{}
		}
		if err := out.Row(wire.Row{row}); err != nil {
			return err
		}
		return c.conn.Flush()
	})
	if err == nil {
		begin()
	}
	return err
}

func (c *session) showWarnings(show *ast.ShowStmt, out wire.Sink) error {
	t := wire.Table{Head: []wire.Column{wire.Text("Level"), wire.Uint32("Code"), wire.Text("Message")}}
	for _, w := range c.warnings {
		if show.Tp == ast.ShowWarnings || string(w[0]) == "Error" {
			t.Rows = append(t.Rows, w)
		}
	}
	if show.CountWarningsOrErrors {
		t = wire.Table{Head: []wire.Column{wire.Uint64("COUNT(*)")}, Rows: []wire.Row{wire.RowOf(len(t.Rows))}}
	}
	return t.SendTo(out)
}

func (c *session) showGrants(show *ast.ShowStmt, out wire.Sink) error {
	user := c.user
	if show.User != nil && !show.User.CurrentUser && show.User.Username != user.Name {
		if err := c.needAdmin(); err != nil {
			return err
		}
		var ok bool
		if user, ok = c.server.users[show.User.Username]; !ok {
			return mysql.NewDefaultError(mysql.ER_NONEXISTING_GRANT, show.User.Username, show.User.Hostname)
		}
	}
	// No role may lock. A tool that missed the privilege here would tell its user to grant
	// it; one that tries is told why the lock is refused, and what to do instead.
	grants := "LOCK TABLES, REPLICATION SLAVE, REPLICATION CLIENT"
	if user.Role == config.RoleAdmin {
		grants = "RELOAD, PROCESS, SUPER, " + grants
	}
	if user.ReadData {
		grants = "SELECT, " + grants
	}
	out.Columns([]wire.Column{wire.Text("Grants for " + user.Name + "@%")})
	return out.Row(wire.RowOf("GRANT " + grants + " ON *.* TO " + sqltext.QuoteName(user.Name) + "@`%`"))
}

package binlogserver

import (
	"cmp"
	"context"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"

	"github.com/binweave/binweave/binlogserver/internal/expression"
	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/mysql/binlog"
)

// selectLocally answers a SELECT without tables. It returns
// expression.ErrUnsupported, having sent nothing, for any other.
func (c *session) selectLocally(ctx context.Context, s *ast.SelectStmt, out wire.Sink) error {
	if s.Kind != ast.SelectStmtKindSelect || s.From != nil || s.With != nil || s.Having != nil || s.SelectIntoOpt != nil {
		return expression.ErrUnsupported
	}
	scope := c.scope(ctx)
	t := wire.Table{Rows: []wire.Row{nil}}
	size := 0
	for _, field := range s.Fields.Fields {
		if field.WildCard != nil {
			return mysql.NewDefaultError(mysql.ER_NO_TABLES_USED)
		}
		value, err := scope.Eval(field.Expr)
		if err != nil {
			return err
		}
		if err := scope.Hold(value); err != nil {
			return err
		}
		name := field.Text()
		if literal, ok := field.Expr.(ast.ValueExpr); ok {
			if text, ok := literal.GetValue().(string); ok {
				name = text
			}
		}
		t.Head = append(t.Head, columnFor(cmp.Or(field.AsName.O, name), value))
		var text []byte
		if value != nil {
			text = []byte(expression.Text(value))
		}
		size += len(text)
		if size > c.server.opts.MaxStatementSize {
			return wire.ErrTooLarge
		}
		t.Rows[0] = append(t.Rows[0], text)
	}
	if empty, err := excludesRow(scope, s); err != nil {
		return err
	} else if empty {
		t.Rows = nil
	}
	return t.SendTo(out)
}

// excludesRow reports whether WHERE or LIMIT drops the only row.
func excludesRow(scope *expression.Scope, s *ast.SelectStmt) (bool, error) {
	conditions := map[ast.ExprNode]bool{s.Where: true}
	if s.Limit != nil {
		conditions[s.Limit.Count], conditions[s.Limit.Offset] = true, false
	}
	delete(conditions, nil)
	for condition, needed := range conditions {
		if value, err := scope.Eval(condition); err != nil || expression.True(value) != needed {
			return true, err
		}
	}
	return false, nil
}

func columnFor(name string, value any) wire.Column {
	switch value.(type) {
	case int64:
		return wire.Typed(name, mysql.MYSQL_TYPE_LONGLONG, 0)
	case uint64:
		return wire.Uint64(name)
	case float64:
		column := wire.Typed(name, mysql.MYSQL_TYPE_DOUBLE, 0)
		column.Decimal = 31 // as many as there are
		return column
	case time.Time:
		return wire.Typed(name, mysql.MYSQL_TYPE_DATETIME, 0)
	}
	return wire.Text(name)
}

// scope gives expressions the session's variables and functions.
func (c *session) scope(ctx context.Context) *expression.Scope {
	db := expression.Constant(nullUnless(c.db != "", c.db))
	user := expression.Constant(c.user.Name + "@" + c.host)
	return &expression.Scope{
		Zone:     c.zone(),
		Memory:   &c.statementLease,
		Variable: func(v *ast.VariableExpr) (any, error) { return c.variable(ctx, v) },
		Functions: map[string]expression.Function{
			"version":       expression.Constant(c.versionForClient()),
			"connection_id": expression.Constant(uint64(c.id)),
			"database":      db,
			"schema":        db,
			"current_user":  expression.Constant(c.user.Name + "@%"),
			"user":          user,
			"session_user":  user,
			"system_user":   user,
			"wait_for_executed_gtid_set": {Min: 1, Max: 2, Call: func(args []any) (any, error) {
				return c.waitForGTIDs(ctx, args)
			}},
		},
	}
}

// versionForClient keeps an older mysqlbinlog from turning away. It reads the log, but judges
// a server by the first digit of its version: that of 5.7 takes only 5, and none before 10 takes 1 or 2.
func (c *session) versionForClient() string {
	const firstOf8, firstOfTwoDigits = 80000, 100000
	version := c.mysqlVersion()
	number := binlog.VersionNumber(version)
	tooOld := number < firstOf8 || number < firstOfTwoDigits && c.server.version >= firstOfTwoDigits
	if c.attributes["program_name"] == "mysqlbinlog" && number != 0 && tooOld {
		return version + "-binweave"
	}
	return c.server.opts.Version
}

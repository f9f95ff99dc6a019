package binlogserver

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"

	"github.com/binweave/binweave/binlogserver/internal/expression"
	"github.com/binweave/binweave/binlogserver/internal/forward"
	"github.com/binweave/binweave/binlogserver/internal/wire"
)

const (
	// What a statement leases for each row of the table, and for each value of its result.
	costPerOwner = 128
	costPerValue = 32
	// maxColumns is MySQL's limit for a table.
	maxColumns = 4096
)

type ownerColumn struct {
	name     string
	describe func(name string) wire.Column
	value    func(*Owner) any
}

// ownerColumns are those of binweave.owners.
var ownerColumns = []ownerColumn{
	{"db", wire.Text, func(o *Owner) any { return o.name(o.DB) }},
	{"tbl", wire.Text, func(o *Owner) any { return o.name(o.Table) }},
	{"channel", wire.Text, func(o *Owner) any { return nullUnless(o.Channel != "", o.Channel) }},
	{"host", wire.Text, func(o *Owner) any { return nullUnless(o.Channel != "" && o.Host != "", o.Host) }},
	{"port", wire.Uint32, func(o *Owner) any { return nullUnless(o.Channel != "" && o.Host != "", uint64(o.Port)) }},
	{"seq", wire.Uint64, func(o *Owner) any { return o.Seq }},
}

// name makes a name compare as on the owner's node: byte by byte, unless that ignores letter case.
func (o *Owner) name(text string) any {
	if o.FoldsCase {
		return text
	}
	return expression.Exact(text)
}

func nullUnless(known bool, value any) any {
	if !known {
		return nil
	}
	return value
}

// readsOwners reports whether binweave.owners is the statement's only table.
func (c *session) readsOwners(s *ast.SelectStmt) bool {
	if s.From == nil || s.From.TableRefs.Right != nil {
		return false
	}
	source, ok := s.From.TableRefs.Left.(*ast.TableSource)
	if !ok {
		return false
	}
	table, ok := source.Source.(*ast.TableName)
	return ok && cmp.Or(table.Schema.L, c.db) == forward.OwnDB && table.Name.L == "owners"
}

// ownerFields returns the columns that a SELECT from binweave.owners has, and the expression of each.
func ownerFields(s *ast.SelectStmt) (head []wire.Column, values []ast.ExprNode, err error) {
	if s.Distinct || s.GroupBy != nil || s.Having != nil || s.With != nil || s.SelectIntoOpt != nil || s.LockInfo != nil || s.Fields == nil {
		return nil, nil, forward.ErrOwnDB
	}
	for _, field := range s.Fields.Fields {
		if len(head) > maxColumns {
			return nil, nil, mysql.NewDefaultError(mysql.ER_TOO_MANY_FIELDS)
		}
		if field.WildCard != nil {
			for _, column := range ownerColumns {
				head, values = append(head, column.describe(column.name)), append(values, columnNamed(column.name))
			}
			continue
		}
		describe, name := wire.Text, field.Text()
		if column, ok := field.Expr.(*ast.ColumnNameExpr); ok {
			name = column.Name.Name.O
			i := slices.IndexFunc(ownerColumns, func(c ownerColumn) bool { return c.name == column.Name.Name.L })
			if i < 0 {
				return nil, nil, mysql.NewDefaultError(mysql.ER_BAD_FIELD_ERROR, name, "field list")
			}
			describe = ownerColumns[i].describe
		}
		head, values = append(head, describe(cmp.Or(field.AsName.O, name))), append(values, field.Expr)
	}
	return head, values, nil
}

func columnNamed(name string) ast.ExprNode {
	return &ast.ColumnNameExpr{Name: &ast.ColumnName{Name: ast.NewCIStr(name)}}
}

// selectOwners answers a SELECT from binweave.owners.
func (c *session) selectOwners(ctx context.Context, s *ast.SelectStmt, out wire.Sink) error {
	head, fields, err := ownerFields(s)
	if err != nil {
		return err
	}
	e := newOwnerScope(c.scope(ctx))
	owners := c.server.opts.Owners()
	if err := c.statementLease.Grow(costPerOwner * len(owners)); err != nil {
		return err
	}
	matches := e.choose(s, owners)
	e.values(&Owner{}, fields) // a mistake shows even if no row matches
	t := wire.Table{Head: head}
	for i := 0; i < len(matches) && e.err == nil; i++ {
		t.Rows = append(t.Rows, e.values(matches[i], fields))
	}
	if errors.Is(e.err, expression.ErrUnsupported) {
		return forward.ErrOwnDB
	} else if e.err != nil {
		return e.err
	}
	return t.SendTo(out)
}

// ownerScope computes expressions on rows of binweave.owners, and keeps the first error.
type ownerScope struct {
	scope *expression.Scope
	row   *Owner
	err   error
}

func newOwnerScope(scope *expression.Scope) *ownerScope {
	e := &ownerScope{scope: scope}
	scope.Row = map[string]func() any{}
	for _, column := range ownerColumns {
		scope.Row[column.name] = func() any { return column.value(e.row) }
	}
	return e
}

func (e *ownerScope) value(row *Owner, node ast.ExprNode) (value any) {
	e.row = row
	if e.err == nil {
		value, e.err = e.scope.Eval(node)
	}
	return value
}

// values computes a row of the result, whose memory stays leased until the statement ends.
func (e *ownerScope) values(owner *Owner, nodes []ast.ExprNode) wire.Row {
	row := make(wire.Row, len(nodes))
	for i, node := range nodes {
		if value := e.value(owner, node); value != nil {
			row[i] = []byte(expression.Text(value))
		}
		if e.err == nil {
			e.err = e.scope.Memory.Grow(costPerValue + 2*len(row[i]))
		}
	}
	return row
}

// choose applies WHERE, ORDER BY and LIMIT. Rows that tie go by database and table.
func (e *ownerScope) choose(s *ast.SelectStmt, owners []Owner) (matches []*Owner) {
	blank := &Owner{}
	if s.Where != nil {
		e.value(blank, s.Where)
	}
	for i := range owners {
		if s.Where == nil || expression.True(e.value(&owners[i], s.Where)) {
			matches = append(matches, &owners[i])
		}
	}

	var order []*ast.ByItem
	if s.OrderBy != nil {
		order = s.OrderBy.Items
	}
	for _, item := range order {
		e.value(blank, item.Expr)
	}
	slices.SortFunc(matches, func(a, b *Owner) int {
		for _, item := range order {
			if c := expression.Compare(e.value(a, item.Expr), e.value(b, item.Expr)); c != 0 && item.Desc {
				return -c
			} else if c != 0 {
				return c
			}
		}
		return cmp.Or(cmp.Compare(a.DB, b.DB), cmp.Compare(a.Table, b.Table))
	})

	if s.Limit == nil {
		return matches
	}
	bound := func(node ast.ExprNode) int {
		return min(int(min(expression.Number(e.value(blank, node)), math.MaxInt32)), len(matches))
	}
	if s.Limit.Offset != nil {
		matches = matches[bound(s.Limit.Offset):]
	}
	return matches[:bound(s.Limit.Count)]
}

package forward

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/test_driver"

	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// merge joins the answers of several nodes as one would have given them.
type merge struct {
	wire.Table
	width    int
	distinct bool
	limit    int
	order    []sortKey
	// extraColumns selects the last extra sort keys, which the client did not.
	extraColumns string
	extra        int
}

type sortKey struct {
	column     int // from the left, or if negative, the extra column -column
	descending bool
}

func planMerge(n *ast.SelectStmt) (*merge, error) {
	m := &merge{distinct: n.Distinct, limit: -1}
	var finder aggregateFinder
	n.Fields.Accept(&finder)
	if bool(finder) || n.GroupBy != nil {
		return nil, needsOneNode("an aggregate")
	}
	if n.Limit != nil {
		count, ok := n.Limit.Count.(*test_driver.ValueExpr)
		if !ok || n.Limit.Offset != nil {
			return nil, needsOneNode("OFFSET")
		}
		m.limit = int(min(count.GetUint64(), 1<<31-1))
	}
	if n.OrderBy == nil {
		return m, nil
	}
	for _, item := range n.OrderBy.Items {
		key := sortKey{descending: item.Desc}
		switch by := item.Expr.(type) {
		case *ast.PositionExpr:
			key.column = by.N - 1
		case *ast.ColumnNameExpr:
			expression := sqltext.QuoteName(by.Name.Name.O)
			if by.Name.Table.O != "" {
				expression = sqltext.QuoteName(by.Name.Table.O) + "." + expression
			} else if i := slices.IndexFunc(n.Fields.Fields, func(f *ast.SelectField) bool { return f.AsName.L == by.Name.Name.L }); i >= 0 {
				if slices.ContainsFunc(n.Fields.Fields[:i], func(f *ast.SelectField) bool { return f.WildCard != nil }) {
					return nil, needsOneNode("ORDER BY an alias after *")
				}
				key.column = i
				break
			}
			m.extra++
			m.extraColumns += fmt.Sprintf(", %s AS sort_key_%d", expression, m.extra)
			key.column = -m.extra
		default:
			return nil, needsOneNode("ORDER BY an expression")
		}
		m.order = append(m.order, key)
	}
	return m, nil
}

func (m *merge) finish() *wire.Table {
	shown := m.width - m.extra
	slices.SortStableFunc(m.Rows, func(a, b wire.Row) int {
		for _, key := range m.order {
			i := key.column
			if i < 0 {
				i = shown - i - 1
			}
			if c := compareValues(m.Head[i], a[i], b[i]); c != 0 && key.descending {
				return -c
			} else if c != 0 {
				return c
			}
		}
		return 0
	})
	result := &wire.Table{Head: m.Head[:shown]}
	seen := map[[sha256.Size]byte]bool{}
	for _, row := range m.Rows {
		row = row[:shown]
		if m.distinct {
			key := digest(row)
			if seen[key] {
				continue
			}
			seen[key] = true
		}
		if len(result.Rows) != m.limit {
			result.Rows = append(result.Rows, row)
		}
	}
	return result
}

// digest stands for a row, and takes no second copy of it.
func digest(row wire.Row) [sha256.Size]byte {
	h := sha256.New()
	for _, value := range row {
		fmt.Fprintln(h, value == nil, len(value))
		h.Write(value)
	}
	return [sha256.Size]byte(h.Sum(nil))
}

func compareValues(column wire.Column, a, b []byte) int {
	switch {
	case a == nil && b != nil:
		return -1
	case a != nil && b == nil:
		return 1
	case column.Type <= mysql.MYSQL_TYPE_DOUBLE, column.Type == mysql.MYSQL_TYPE_LONGLONG,
		column.Type == mysql.MYSQL_TYPE_INT24, column.Type == mysql.MYSQL_TYPE_NEWDECIMAL:
		x, _ := strconv.ParseFloat(string(a), 64)
		y, _ := strconv.ParseFloat(string(b), 64)
		return cmp.Compare(x, y)
	case column.Flag&mysql.BINARY_FLAG != 0:
		return bytes.Compare(a, b)
	}
	return bytes.Compare(bytes.ToUpper(a), bytes.ToUpper(b))
}

type aggregateFinder bool

func (f *aggregateFinder) Enter(n ast.Node) (ast.Node, bool) {
	_, aggregate := n.(*ast.AggregateFuncExpr)
	_, subquery := n.(*ast.SubqueryExpr)
	*f = *f || aggregateFinder(aggregate)
	return n, subquery
}

func (f *aggregateFinder) Leave(n ast.Node) (ast.Node, bool) { return n, true }

// Package expression computes the expressions in which clients ask for the
// server's own state: variables, GTID functions and the conditions of SHOW.
//
// A value is nil (NULL), an int64, a uint64, a float64, a string, an Exact or
// a time.Time. What the package cannot compute is ErrUnsupported, never a guess.
package expression

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"
	"github.com/pingcap/tidb/pkg/parser/test_driver"

	"github.com/binweave/binweave/binlogserver/internal/memory"
	"github.com/binweave/binweave/binlogserver/internal/statement"
	"github.com/binweave/binweave/binlogserver/internal/wire"
)

// ErrUnsupported marks an expression that only a node can compute.
var ErrUnsupported = statement.Unsupported("this expression here")

// Exact is text in which letter case counts, whatever it is compared with.
type Exact string

// Function computes a function of Min to Max arguments.
type Function struct {
	Min, Max int
	Call     func(args []any) (any, error)
}

// Scope gives names their values.
type Scope struct {
	Variable func(*ast.VariableExpr) (any, error)
	// Functions adds to the built-in ones, by lower-case name.
	Functions map[string]Function
	// Row holds columns by lower-case name.
	Row  map[string]func() any
	Zone *time.Location
	// Memory is leased for the arguments of the functions and operators that are being computed.
	Memory *memory.Lease
}

// Eval computes an expression.
func (s *Scope) Eval(node ast.ExprNode) (any, error) {
	switch n := node.(type) {
	case *test_driver.ParamMarkerExpr:
		return nil, wire.Errorf(mysql.ER_PARSE_ERROR, "You have an error in your SQL syntax: ? outside a prepared statement")
	case *test_driver.ValueExpr:
		return literal(n.GetValue())
	case *ast.ParenthesesExpr:
		return s.Eval(n.Expr)
	case *ast.VariableExpr:
		if n.Value == nil {
			return s.Variable(n)
		}
	case *ast.ColumnNameExpr:
		if value, ok := s.Row[n.Name.Name.L]; ok {
			return value(), nil
		}
		return nil, mysql.NewDefaultError(mysql.ER_BAD_FIELD_ERROR, n.Name.Name.O, "field list")
	case *ast.TimeUnitExpr:
		return n.Unit.String(), nil
	case *ast.FuncCallExpr:
		return s.call(n)
	case *ast.UnaryOperationExpr:
		return s.apply(func(v []any) (any, error) {
			switch n.Op {
			case opcode.Not, opcode.Not2:
				return not(v[0], true), nil
			case opcode.Minus:
				if x, ok := v[0].(float64); ok {
					return -x, nil
				}
				return operate(opcode.Minus, int64(0), v[0])
			}
			return nil, ErrUnsupported
		}, n.V)
	case *ast.BinaryOperationExpr:
		return s.apply(func(v []any) (any, error) { return operate(n.Op, v[0], v[1]) }, n.L, n.R)
	case *ast.IsNullExpr:
		return s.apply(func(v []any) (any, error) { return boolean(v[0] == nil != n.Not), nil }, n.Expr)
	case *ast.PatternInExpr:
		if n.Sel == nil {
			return s.apply(func(v []any) (any, error) { return not(in(v[0], v[1:]), n.Not), nil }, append([]ast.ExprNode{n.Expr}, n.List...)...)
		}
	case *ast.PatternLikeOrIlikeExpr:
		return s.apply(strict(func(v []any) (any, error) {
			_, exact := v[0].(Exact)
			pattern, err := like(Text(v[1]), rune(n.Escape), exact)
			if err != nil {
				return nil, err
			}
			return boolean(pattern.MatchString(Text(v[0])) != n.Not), nil
		}), n.Expr, n.Pattern)
	}
	return nil, ErrUnsupported
}

func (s *Scope) apply(f func([]any) (any, error), nodes ...ast.ExprNode) (_ any, err error) {
	defer s.Memory.ShrinkTo(s.Memory.Size())
	values := make([]any, len(nodes))
	for i, node := range nodes {
		if values[i], err = s.Eval(node); err != nil {
			return nil, err
		}
		if err := s.Hold(values[i]); err != nil {
			return nil, err
		}
	}
	return f(values)
}

// Hold leases memory for a value, and for the copies that are made of it.
func (s *Scope) Hold(value any) error {
	const copies = 3
	text, _ := value.(string) // no other type is large
	return s.Memory.Grow(copies * len(text))
}

func literal(value any) (any, error) {
	switch v := value.(type) {
	case nil, int64, uint64, float64, string:
		return v, nil
	case test_driver.BinaryLiteral:
		return string(v), nil
	case *test_driver.MyDecimal:
		return strconv.ParseFloat(v.String(), 64)
	}
	return nil, ErrUnsupported
}

// Text prints a value that is not NULL.
func Text(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case Exact:
		return string(v)
	case time.Time:
		return v.Format(time.DateTime)
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	}
	return fmt.Sprint(value)
}

var leadingNumber = regexp.MustCompile(`^[-+]?\d*\.?\d*`)

// Number converts a value as MySQL does: text counts as the number it starts with.
func Number(value any) float64 {
	if n, ok := value.(int64); ok {
		return float64(n)
	}
	x, _ := strconv.ParseFloat(leadingNumber.FindString(strings.TrimSpace(Text(value))), 64)
	return x
}

// True reports whether a value satisfies a condition.
func True(value any) bool { return Number(value) != 0 }

func boolean(b bool) any {
	if b {
		return int64(1)
	}
	return int64(0)
}

func not(value any, negate bool) any {
	if value == nil {
		return nil
	}
	return boolean(True(value) != negate)
}

func in(value any, list []any) any {
	result := boolean(false)
	for _, item := range list {
		if value == nil || item == nil {
			result = nil
		} else if Compare(value, item) == 0 {
			return boolean(true)
		}
	}
	return result
}

// Compare orders two values, with NULL first.
func Compare(a, b any) int {
	isExact := func(v any) bool {
		_, exact := v.(Exact)
		return exact
	}
	isText := func(v any) bool {
		_, text := v.(string)
		_, moment := v.(time.Time)
		return text || moment || isExact(v)
	}
	switch {
	case a == nil || b == nil:
		return cmp.Compare(Number(boolean(a != nil)), Number(boolean(b != nil)))
	case !isText(a) || !isText(b):
	case isExact(a) || isExact(b):
		return strings.Compare(Text(a), Text(b))
	default:
		return strings.Compare(strings.ToLower(Text(a)), strings.ToLower(Text(b)))
	}
	if x, y := integer(a), integer(b); x != nil && y != nil {
		return x.Cmp(y)
	}
	return cmp.Compare(Number(a), Number(b))
}

func integer(value any) *big.Int {
	switch v := value.(type) {
	case int64:
		return big.NewInt(v)
	case uint64:
		return new(big.Int).SetUint64(v)
	}
	return nil
}

// comparisons gives each operator's result for less, equal and greater.
var comparisons = map[opcode.Op][3]bool{
	opcode.EQ: {false, true, false}, opcode.NE: {true, false, true},
	opcode.LT: {true, false, false}, opcode.LE: {true, true, false},
	opcode.GT: {false, false, true}, opcode.GE: {false, true, true},
}

var arithmetic = map[opcode.Op]func(z, x, y *big.Int) *big.Int{
	opcode.Plus: (*big.Int).Add, opcode.Minus: (*big.Int).Sub, opcode.Mul: (*big.Int).Mul,
}

func operate(op opcode.Op, a, b any) (any, error) {
	if op == opcode.LogicAnd || op == opcode.LogicOr {
		decisive := op == opcode.LogicOr
		if a != nil && True(a) == decisive || b != nil && True(b) == decisive {
			return boolean(decisive), nil
		} else if a == nil || b == nil {
			return nil, nil
		}
		return boolean(!decisive), nil
	}
	results, compares := comparisons[op]
	switch x, y := integer(a), integer(b); {
	case !compares && arithmetic[op] == nil:
	case a == nil || b == nil:
		return nil, nil
	case compares:
		return boolean(results[1+Compare(a, b)]), nil
	case x != nil && y != nil && arithmetic[op](x, x, y).IsInt64():
		return x.Int64(), nil
	}
	return nil, ErrUnsupported
}

// like compiles a pattern of LIKE.
func like(pattern string, escape rune, exact bool) (*regexp.Regexp, error) {
	const maxPattern = 1024
	if len(pattern) > maxPattern {
		return nil, errors.New("a LIKE pattern may have 1024 bytes at most")
	}
	var re strings.Builder
	if !exact {
		re.WriteString("(?i)")
	}
	for rest := []rune(pattern); len(rest) > 0; rest = rest[1:] {
		switch {
		case rest[0] == escape && len(rest) > 1:
			rest = rest[1:]
			re.WriteString(regexp.QuoteMeta(string(rest[0])))
		case rest[0] == '%':
			re.WriteString(".*")
		case rest[0] == '_':
			re.WriteString(".")
		default:
			re.WriteString(regexp.QuoteMeta(string(rest[0])))
		}
	}
	return regexp.Compile("(?s)^" + re.String() + "$")
}

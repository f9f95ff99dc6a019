package expression

import (
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/google/uuid"
	"github.com/pingcap/tidb/pkg/parser/ast"

	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/mysql/binlog"
)

func (s *Scope) call(n *ast.FuncCallExpr) (any, error) {
	f, ok := s.Functions[n.FnName.L]
	if !ok {
		f, ok = s.builtIn(n.FnName.L, len(n.Args))
	}
	if !ok || n.Schema.L != "" {
		return nil, ErrUnsupported
	}
	if len(n.Args) < f.Min || len(n.Args) > f.Max {
		return nil, mysql.NewDefaultError(mysql.ER_WRONG_PARAMCOUNT_TO_NATIVE_FCT, n.FnName.O)
	}
	return s.apply(f.Call, n.Args...)
}

// Constant is a function without arguments.
func Constant(value any) Function {
	return Function{Call: func([]any) (any, error) { return value, nil }}
}

// strict makes a function give NULL if any argument is NULL.
func strict(f func([]any) (any, error)) func([]any) (any, error) {
	return func(args []any) (any, error) {
		if slices.Contains(args, nil) {
			return nil, nil
		}
		return f(args)
	}
}

func (s *Scope) builtIn(name string, args int) (Function, bool) {
	now := time.Now().Truncate(time.Second).In(s.Zone)
	switch name {
	case "unix_timestamp":
		return Constant(now.Unix()), args == 0
	case "now", "current_timestamp", "sysdate":
		return Constant(now), args == 0
	case "utc_timestamp":
		return Constant(now.UTC()), args == 0
	case "curdate", "current_date":
		return Constant(now.Format(time.DateOnly)), true
	case "date_add", "adddate":
		return Function{3, 3, strict(func(v []any) (any, error) { return s.shift(v[0], v[1], v[2], 1) })}, true
	case "date_sub", "subdate":
		return Function{3, 3, strict(func(v []any) (any, error) { return s.shift(v[0], v[1], v[2], -1) })}, true
	case "uuid":
		return Constant(uuid.NewString()), true
	case "lower":
		return Function{1, 1, strict(func(v []any) (any, error) { return strings.ToLower(Text(v[0])), nil })}, true
	case "upper":
		return Function{1, 1, strict(func(v []any) (any, error) { return strings.ToUpper(Text(v[0])), nil })}, true
	case "concat":
		return Function{1, max(args, 1), strict(concat)}, true
	case "gtid_subset":
		return s.ofSets(func(a, b *binlog.GTIDSet) any { return boolean(b.ContainsSet(a)) }), true
	case "gtid_subtract":
		return s.ofSets(func(a, b *binlog.GTIDSet) any { return FormatSet(a.Minus(b)) }), true
	}
	return Function{}, false
}

func concat(values []any) (any, error) {
	const maxResult = 1 << 20
	var out strings.Builder
	for _, v := range values {
		out.WriteString(Text(v))
		if out.Len() > maxResult {
			return nil, wire.Errorf(mysql.ER_WARN_ALLOWED_PACKET_OVERFLOWED, "Result of concat() was larger than %d bytes", maxResult)
		}
	}
	return out.String(), nil
}

func (s *Scope) ofSets(f func(a, b *binlog.GTIDSet) any) Function {
	return Function{2, 2, strict(func(v []any) (any, error) {
		a, err := s.Set(v[0])
		if err != nil {
			return nil, err
		}
		b, err := s.Set(v[1])
		if err != nil {
			return nil, err
		}
		return f(a, b), nil
	})}
}

// Set reads an argument as a GTID set.
func (s *Scope) Set(value any) (*binlog.GTIDSet, error) {
	const costPerByte = 24 // an interval is written in as little as two bytes
	if err := s.Memory.Grow(costPerByte * len(Text(value))); err != nil {
		return nil, err
	}
	set, err := binlog.ParseGTIDSet(Text(value))
	if err != nil {
		return nil, wire.Errorf(mysql.ER_MALFORMED_GTID_SET_SPECIFICATION, "Malformed GTID set specification '%.200s'.", Text(value))
	}
	return set, nil
}

// FormatSet prints a GTID set as MySQL does, with a line for each UUID.
func FormatSet(set *binlog.GTIDSet) string { return strings.ReplaceAll(set.String(), ",", ",\n") }

// Time reads a value as a date with or without a time.
func (s *Scope) Time(value any) (time.Time, error) {
	if t, ok := value.(time.Time); ok {
		return t, nil
	}
	text := strings.NewReplacer("T", " ", "/", "-").Replace(strings.TrimSpace(Text(value)))
	for _, layout := range []string{"2006-1-2 15:4:5", "2006-1-2 15:4", "2006-1-2", "20060102150405", "20060102"} {
		if t, err := time.ParseInLocation(layout, text, s.Zone); err == nil {
			return t, nil
		}
	}
	return time.Time{}, wire.Errorf(mysql.ER_WRONG_VALUE, "Incorrect DATETIME value: '%.64s'; write it as 2026-01-31 23:59:00", text)
}

var secondsIn = map[any]int{"SECOND": 1, "MINUTE": 60, "HOUR": 3600, "DAY": 86400, "WEEK": 7 * 86400}

func (s *Scope) shift(from, count, unit any, sign int) (any, error) {
	t, err := s.Time(from)
	if err != nil {
		return nil, err
	}
	whole := integer(count)
	if whole == nil || whole.BitLen() > 31 {
		return nil, ErrUnsupported
	}
	n := sign * int(whole.Int64())
	year, month, day := t.Date()
	hour, minute, second := t.Clock()
	switch unit {
	case "YEAR":
		n *= 12
		fallthrough
	case "MONTH":
		month += time.Month(n)
		day = min(day, time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day())
	default:
		if secondsIn[unit] == 0 {
			return nil, ErrUnsupported
		}
		second += n * secondsIn[unit]
	}
	return time.Date(year, month, day, hour, minute, second, 0, t.Location()), nil
}

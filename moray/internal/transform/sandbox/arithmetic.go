package sandbox

import (
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// A DECIMAL or a large BIGINT is a string to the script. Lua would round it to
// a double for arithmetic, so that id % 16 is wrong and "19.99" * 3 is not 59.97.

// MaxExact bounds the integers that are Lua numbers: 2^53 could be a rounded 2^53+1.
const MaxExact = 1<<53 - 1

var decimalText = regexp.MustCompile(`^[-+]?\d{1,100}(\.\d{1,100})?$`)

func (s *Script) openArithmetic(methods *lua.LTable) {
	s.l.SetFuncs(methods, map[string]lua.LGFunction{
		"__add": operator((*big.Rat).Add, func(a, b float64) float64 { return a + b }),
		"__sub": operator((*big.Rat).Sub, func(a, b float64) float64 { return a - b }),
		"__mul": operator((*big.Rat).Mul, func(a, b float64) float64 { return a * b }),
		"__mod": operator(modulo, func(a, b float64) float64 { return a - math.Floor(a/b)*b }),
		"__unm": func(l *lua.LState) int {
			l.Insert(lua.LNumber(0), 1)
			return operator((*big.Rat).Sub, func(_, b float64) float64 { return -b })(l)
		},
	})
}

func modulo(z, a, b *big.Rat) *big.Rat {
	if b.Sign() == 0 {
		return nil
	}
	z.Quo(a, b)
	z.SetInt(new(big.Int).Div(z.Num(), z.Denom())) // rounds down, as the divisor is positive
	return z.Sub(a, z.Mul(z, b))
}

// operator gives a number if one holds the result, and otherwise its digits.
func operator(exact func(z, a, b *big.Rat) *big.Rat, rounded func(a, b float64) float64) lua.LGFunction {
	return func(l *lua.LState) int {
		a, nearA := operand(l, 1)
		b, nearB := operand(l, 2)
		var z *big.Rat
		if a != nil && b != nil {
			z = exact(new(big.Rat), a, b)
		}
		if z == nil {
			l.Push(lua.LNumber(rounded(nearA, nearB)))
			return 1
		}
		decimals, _ := z.FloatPrec()
		text := z.FloatString(decimals)
		if f, _ := z.Float64(); math.Abs(f) <= MaxExact && strconv.FormatFloat(f, 'f', -1, 64) == text {
			l.Push(lua.LNumber(f))
		} else {
			l.Push(lua.LString(text))
		}
		return 1
	}
}

// operand has no exact value for a number that has been rounded already, such as 1/3.
func operand(l *lua.LState, n int) (exact *big.Rat, near float64) {
	switch v := l.Get(n).(type) {
	case lua.LNumber:
		near = float64(v)
		if near == math.Trunc(near) && math.Abs(near) <= MaxExact {
			return new(big.Rat).SetFloat64(near), near
		}
		short := strconv.FormatFloat(near, 'g', 15, 64)
		if back, err := strconv.ParseFloat(short, 64); err == nil && back == near {
			exact, _ = new(big.Rat).SetString(short)
		}
		return exact, near
	case lua.LString:
		text := strings.TrimSpace(string(v))
		if decimalText.MatchString(text) {
			exact, _ = new(big.Rat).SetString(text)
		} else if whole, err := strconv.ParseInt(text, 0, 64); err == nil { // hexadecimal
			return nil, float64(whole)
		}
		near, err := strconv.ParseFloat(text, 64)
		if err != nil {
			l.RaiseError("attempt to do arithmetic on a string that is not a number")
		}
		return exact, near
	default:
		l.RaiseError("attempt to do arithmetic on a %s value", v.Type())
		return nil, 0
	}
}

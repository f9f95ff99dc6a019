//go:build ruleguard

// Package lintrules holds the project's own checks, which golangci-lint runs through gocritic.
package lintrules

import "github.com/quasilyte/go-ruleguard/dsl"

// A pattern matches an if statement only with all of its branches, so these spell out the usual chains.
const (
	then    = ` { $*_ }`
	orElse  = ` else { $*_ }`
	elseIf  = ` else if $*_ { $*_ }`
	one     = `if $x = $_; $cond` + then
	two     = `if $x, $y = $*_; $cond` + then
	anyInit = `if $init; $_` + then
)

// hiddenEffect rejects an initialiser that does not produce the value that the condition tests.
// gocritic's initClause rejects those that are no assignment at all.
func hiddenEffect(m dsl.Matcher) {
	const advice = "the condition does not test what the initialiser sets; make that a statement of its own"
	m.Match(one, one+orElse, one+elseIf, one+elseIf+orElse, one+elseIf+elseIf).
		Where(!m["cond"].Contains(`$x`)).Report(advice)
	m.Match(two, two+orElse, two+elseIf, two+elseIf+orElse, two+elseIf+elseIf).
		Where(!m["cond"].Contains(`$x`) && !m["cond"].Contains(`$y`)).Report(advice)
	m.Match(anyInit, anyInit+orElse, anyInit+elseIf, anyInit+elseIf+orElse, anyInit+elseIf+elseIf).
		Where(m["init"].Text.Matches(`^[^=]*([-+*/%|&^]|<<|>>)= `)).Report(advice)
}

// eagerOr rejects cmp.Or on errors and faults, which reads as if it stopped at the first but evaluates all its arguments.
func eagerOr(m dsl.Matcher) {
	m.Import("github.com/binweave/binweave/internal/config")
	m.Match(`cmp.Or($first, $*_)`).Where(m["first"].Type.Is(`error`)).
		Report("cmp.Or evaluates every argument; return at the first error, or use errors.Join")
	m.Match(`cmp.Or($first, $*_)`).Where(m["first"].Type.Is(`*config.Fault`)).
		Report("cmp.Or evaluates every argument; return at the first fault, or use Decoder.Then")
}

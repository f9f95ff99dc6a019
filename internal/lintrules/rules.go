//go:build ruleguard

// Package lintrules holds the project's own checks, which golangci-lint runs through gocritic.
package lintrules

import "github.com/quasilyte/go-ruleguard/dsl"

// hiddenEffect rejects an initialiser that does not produce the value that the condition tests.
// gocritic's initClause rejects those that are no assignment at all.
func hiddenEffect(m dsl.Matcher) {
	const advice = "the condition does not test what the initialiser sets; make that a statement of its own"
	m.Match(`if $x = $_; $cond { $*_ }`, `if $x = $_; $cond { $*_ } else $_`).
		Where(!m["cond"].Contains(`$x`)).Report(advice)
	m.Match(`if $x, $y = $*_; $cond { $*_ }`, `if $x, $y = $*_; $cond { $*_ } else $_`).
		Where(!m["cond"].Contains(`$x`) && !m["cond"].Contains(`$y`)).Report(advice)
	m.Match(`if $init; $_ { $*_ }`, `if $init; $_ { $*_ } else $_`).
		Where(m["init"].Text.Matches(`^[^=]*([-+*/%|&^]|<<|>>)= `)).Report(advice)
}

// eagerOr rejects cmp.Or on errors, which reads as if it stopped at the first but evaluates all its arguments.
func eagerOr(m dsl.Matcher) {
	m.Match(`cmp.Or($first, $*_)`).Where(m["first"].Type.Is(`error`)).
		Report("cmp.Or evaluates every argument; return at the first error, or use errors.Join")
}

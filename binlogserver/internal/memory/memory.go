// Package memory bounds what all of a server's clients together can make it hold.
//
//   - Memory whose amount a client decides is leased from a Budget before it is allocated.
//   - Each lease has a small allowance outside the budget, so a client that has used
//     the budget up does not make ordinary statements fail.
//   - A request that does not fit fails at once. Nothing waits while it holds a lease.
//
// Any number of goroutines may use a Budget, and one a Lease.
package memory

import (
	"fmt"
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// Budget is a number of live bytes. The garbage collector lets the heap grow to twice that.
type Budget struct {
	size      int64
	exhausted error
	used      atomic.Int64
}

// NewBudget returns a budget for what is named, in the plural, in its error.
func NewBudget(size int, what string) *Budget {
	message := fmt.Sprintf("%s take more than %d MiB of binweave's memory; ask for less at a time, or try again", what, size>>20)
	return &Budget{size: int64(size), exhausted: mysql.NewError(mysql.ER_OUT_OF_RESOURCES, message)}
}

// Lease returns an empty lease, whose first allowance bytes cost the budget nothing.
func (b *Budget) Lease(allowance int) Lease { return Lease{budget: b, allowance: allowance} }

// Lease is one holder's part of a budget. The zero value has no limit.
type Lease struct {
	budget          *Budget
	allowance, size int
}

// Size returns the bytes that are leased.
func (l *Lease) Size() int { return l.size }

// Resize sets the bytes that are leased. After an error, which is MySQL's 1041, they are unchanged.
func (l *Lease) Resize(size int) error {
	change := int64(max(size-l.allowance, 0) - max(l.size-l.allowance, 0))
	if l.budget != nil && change != 0 {
		if used := l.budget.used.Add(change); change > 0 && used > l.budget.size {
			l.budget.used.Add(-change)
			return l.budget.exhausted
		}
	}
	l.size = size
	return nil
}

// Grow leases n more bytes.
func (l *Lease) Grow(n int) error { return l.Resize(l.size + n) }

// ShrinkTo gives back all but size bytes.
func (l *Lease) ShrinkTo(size int) {
	_ = l.Resize(min(size, l.size)) // only growth fails
}

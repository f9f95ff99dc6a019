package forward

import (
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver/internal/wire"
)

// budgetSize counts live bytes. The garbage collector lets the heap grow to twice that.
const budgetSize = 64 << 20

// Budget bounds the memory in which all of a server's sessions put the answers
// of several nodes together. Any number of goroutines may use it.
type Budget struct{ used atomic.Int64 }

// keep returns a sink that fills t at the budget's cost, until the query ends.
func (s *Session) keep(t *wire.Table) wire.Sink { return charged{t, s} }

func (s *Session) release() {
	s.Budget.used.Add(-s.held)
	s.held = 0
}

type charged struct {
	*wire.Table
	session *Session
}

func (c charged) Row(row wire.Row) error {
	// perRow covers the row's places in the lists and maps that are made of it.
	const perRow, perValue = 160, 28
	size := int64(perRow)
	for _, value := range row {
		size += perValue + int64(len(value))
	}
	if c.session.held += size; c.session.Budget.used.Add(size) > budgetSize {
		c.session.release() // at once, so that the others may finish
		return wire.Errorf(mysql.ER_OUT_OF_RESOURCES,
			"The results that are being put together from several nodes take more than %d MiB; ask for less at a time, or try again", budgetSize>>20)
	}
	return c.Table.Row(row)
}

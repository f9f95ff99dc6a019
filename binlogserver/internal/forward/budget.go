package forward

import (
	"context"
	"fmt"

	"github.com/binweave/binweave/binlogserver/internal/memory"
	"github.com/binweave/binweave/binlogserver/internal/wire"
)

const (
	// joinBudget is for the answers of several nodes that are being put together.
	joinBudget = 64 << 20
	// A packet from a node grows as it is read, and its row is copied for the client.
	costPerPacketByte = 3
	packetAllowance   = 64 << 10

	// maxRunning queries run at once, and maxKeeping sessions keep their connections
	// between queries. A node allows 151 connections by default, and applications need them.
	maxRunning = 32
	maxKeeping = 16
)

// Limits bounds what all of a server's sessions take of its memory and of the
// nodes' connections. Any number of goroutines may use it.
type Limits struct {
	packets, joins   *memory.Budget
	running, keeping chan struct{}
}

// NewLimits returns limits under which the nodes' packets are leased from a budget.
func NewLimits(packets *memory.Budget) *Limits {
	return &Limits{
		packets: packets, joins: memory.NewBudget(joinBudget, "The results that are being put together from several nodes"),
		running: make(chan struct{}, maxRunning), keeping: make(chan struct{}, maxKeeping),
	}
}

// begin waits for a turn on the nodes. The caller calls end after its query.
func (s *Session) begin(ctx context.Context) error {
	select {
	case s.Limits.running <- struct{}{}:
	case <-ctx.Done():
		return fmt.Errorf("%d other queries are running on the nodes: %w", maxRunning, context.Cause(ctx))
	}
	s.packets, s.joins = s.Limits.packets.Lease(packetAllowance), s.Limits.joins.Lease(0)
	return nil
}

func (s *Session) end() {
	s.packets.ShrinkTo(0)
	s.joins.ShrinkTo(0)
	if !s.keeps && len(s.open) > 0 {
		select {
		case s.Limits.keeping <- struct{}{}:
			s.keeps = true
		default:
			s.Close()
		}
	}
	<-s.Limits.running
}

// keep returns a sink that fills t at the budget's cost, until the query ends.
func (s *Session) keep(t *wire.Table) wire.Sink { return charged{t, &s.joins} }

type charged struct {
	*wire.Table
	lease *memory.Lease
}

func (c charged) Row(row wire.Row) error {
	// perRow covers the row's places in the lists and maps that are made of it.
	const perRow, perValue = 160, 28
	size := perRow
	for _, value := range row {
		size += perValue + len(value)
	}
	if err := c.lease.Grow(size); err != nil {
		c.lease.ShrinkTo(0) // at once, so that the others may finish
		return err
	}
	return c.Table.Row(row)
}

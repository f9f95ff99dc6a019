package binlogserver

import (
	"github.com/binweave/binweave/binlogserver/internal/memory"
	"github.com/binweave/binweave/binlogserver/internal/statement"
)

// What a session leases from the server's memory budget. wire and forward lease
// for the packets that they read.
const (
	// minBudget is raised for a large MaxStatementSize, so that one such statement fits.
	minBudget = 128 << 20

	// A statement's text is copied by the lexer and the parser, and again for a node.
	costPerByte = 4
	// costPerToken covers a node of the syntax tree, and the stack that walks it.
	costPerToken = 1 << 10

	// The allowances hold what drivers and replicas send as they connect.
	statementAllowance = 256 << 10
	stateAllowance     = 16 << 10
)

func newBudget(maxStatementSize int) *memory.Budget {
	return memory.NewBudget(max(minBudget, 32*maxStatementSize), "The statements, results and variables of all sessions")
}

// leaseFor leases what it takes to parse and run a statement, and returns what gives that back.
func (c *session) leaseFor(text statement.Text) (release func(), err error) {
	before := c.statementLease.Size()
	err = c.statementLease.Grow(costPerByte*len(text.SQL()) + costPerToken*text.Tokens())
	return func() { c.statementLease.ShrinkTo(before) }, err
}

// leaseState leases what a session keeps between statements: these user variables, and its
// prepared statements with so many more bytes.
func (c *session) leaseState(userVariables map[string]any, more int) error {
	// Buffers that grow by appending take up to twice their length.
	return c.stateLease.Resize(sizeOfVariables(userVariables) + 2*(c.sizeOfPrepared()+more))
}

// releaseMemory gives back all that a session has leased, once it has ended.
func (c *session) releaseMemory() {
	c.statementLease.ShrinkTo(0)
	c.stateLease.ShrinkTo(0)
	c.conn.Release()
}

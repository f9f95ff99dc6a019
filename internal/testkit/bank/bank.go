// Package bank is a workload for tests, the benchmark and the cluster demo:
// transfers between accounts, by clients that find a table's owner by trying.
//
// One table holds a set of accounts and a receipt for each transfer between
// them, so that it can move alone and any one read of it must add up.
package bank

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// Accounts is how many a table has. They have the ids from 1, and receipts those above.
const Accounts = 50

// Open returns the statements that make a table of accounts.
func Open(table string) []string {
	fill := "INSERT INTO " + table + " (id, balance) VALUES (1, 1000)"
	for id := 2; id <= Accounts; id++ {
		fill += fmt.Sprintf(", (%d, 1000)", id)
	}
	return []string{"CREATE TABLE " + table + " (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL DEFAULT 0, entries BIGINT NOT NULL DEFAULT 0)", fill}
}

// Audit returns a query that gives 1 if no money is lost or made, and each receipt was booked on two accounts.
func Audit(table string) string {
	return fmt.Sprintf("SELECT SUM(balance) = %d AND SUM(entries) = 2 * SUM(id > %d) FROM %s", 1000*Accounts, Accounts, table)
}

// Client is one application thread.
type Client struct {
	Nodes  []*mysqltest.Server
	Random *rand.Rand
	// Node indexes the one that is tried first.
	Node  int
	conns map[int]*client.Conn
}

// Close ends its sessions.
func (c *Client) Close() {
	for node := range c.conns {
		c.drop(node)
	}
}

func (c *Client) drop(node int) {
	if conn := c.conns[node]; conn != nil {
		_ = conn.Close()
	}
	delete(c.conns, node)
}

// Exec runs statements on the present node, and stops at the first error.
func (c *Client) Exec(statements ...string) error {
	if c.conns == nil {
		c.conns = map[int]*client.Conn{}
	}
	if c.conns[c.Node] == nil {
		conn, err := c.Nodes[c.Node].Connect()
		if err != nil {
			return err
		}
		c.conns[c.Node] = conn
	}
	for _, statement := range statements {
		if _, err := c.conns[c.Node].Execute(statement); err != nil {
			if code(err) == 0 {
				c.drop(c.Node)
			}
			return err
		}
	}
	return nil
}

// code is 0 for an error that is no server's answer.
func code(err error) uint16 {
	if answer, ok := errors.AsType[*mysql.MyError](err); ok {
		return answer.Code
	}
	return 0
}

// Retryable reports what a handoff or a node's death may cause.
func Retryable(err error) bool {
	const schemaReadOnly, triggerFence = 3989, 1644
	switch code(err) {
	case 0, schemaReadOnly, triggerFence, mysql.ER_LOCK_DEADLOCK, mysql.ER_LOCK_WAIT_TIMEOUT, mysql.ER_XA_RBDEADLOCK:
		return true
	}
	return false
}

// retry tries one node after another until one takes the work.
func (c *Client) retry(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil || !Retryable(err) {
			return err
		} else if ctx.Err() != nil {
			return fmt.Errorf("no node takes the write: %w", err)
		}
		c.Node = (c.Node + 1) % len(c.Nodes)
		time.Sleep(time.Millisecond)
	}
}

// Transfer returns once the transfer with this receipt, an id above Accounts, is committed.
func (c *Client) Transfer(ctx context.Context, table string, receipt int64, xa bool) error {
	from := 1 + c.Random.IntN(Accounts-1)
	to, amount := from+1+c.Random.IntN(Accounts-from), c.Random.IntN(200)-100
	book := "UPDATE " + table + " SET balance = balance + %d, entries = entries + 1 WHERE id = %d"
	work := []string{fmt.Sprintf("INSERT INTO %s (id) VALUES (%d)", table, receipt), fmt.Sprintf(book, -amount, from), fmt.Sprintf(book, amount, to)}
	inDoubt, tries := false, 0
	return c.retry(ctx, func() (err error) {
		tries++
		if xa { // the session of the last try may still hold that XID
			err = c.inXA(ctx, fmt.Sprintf("'%s %d %d'", table, receipt, tries), work)
		} else if err = c.Exec(append(append([]string{"BEGIN"}, work...), "COMMIT")...); code(err) != 0 {
			_ = c.Exec("ROLLBACK") // or else the lost connection has done it
		}
		if code(err) == mysql.ER_DUP_ENTRY && inDoubt {
			return nil
		}
		inDoubt = inDoubt || code(err) == 0
		return err
	})
}

func (c *Client) inXA(ctx context.Context, xid string, work []string) error {
	if err := c.Exec(append(append([]string{"XA START " + xid}, work...), "XA END "+xid)...); err != nil {
		c.drop(c.Node)
		return err
	}
	err := c.Exec("XA PREPARE "+xid, "XA COMMIT "+xid)
	// A node that died may come back with it prepared. Nobody else will end it.
	for lost := err; lost != nil && code(lost) == 0 && ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		lost = c.Exec("XA COMMIT " + xid)
	}
	if err != nil {
		c.drop(c.Node)
	}
	return err
}

// Alter changes a table on its owner. Triggers do not fence DDL, so it first
// proves that the node may write, under a lock that keeps any fence waiting.
func (c *Client) Alter(ctx context.Context, table, change string) error {
	return c.retry(ctx, func() error {
		defer c.drop(c.Node)
		err := c.Exec("LOCK TABLES "+table+" WRITE", "UPDATE "+table+" SET entries = entries WHERE id = 1", "ALTER TABLE "+table+" "+change)
		if code(err) == mysql.ER_DUP_FIELDNAME || code(err) == mysql.ER_CANT_DROP_FIELD_OR_KEY {
			return nil // an earlier try did it, and its node died before it could say so
		}
		return err
	})
}

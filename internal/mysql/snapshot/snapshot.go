// Package snapshot reads the definitions and rows of one or more MySQL servers at one instant.
// Moray copies tables from such a View, and `binweave snapshot` writes it as SQL.
//
//   - Commits wait only while that instant is taken.
//   - No lock is held for longer than one chunk, so handoffs go on.
//   - DDL on a table that is not read yet ends the view, with an error for which Retryable holds.
package snapshot

import (
	"errors"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
)

// Attempts is how often a view is tried before DDL or long statements count as lasting.
const Attempts = 10

// ErrChanged marks a definition or an owner that changed.
var ErrChanged = errors.New("changed while the snapshot was taken")

// Retryable reports a fault that DDL or a long statement has caused.
func Retryable(err error) bool {
	return errors.Is(err, ErrChanged) || errors.Is(err, errLongStatement) || errors.Is(err, errLockReleased) || conn.Busy(err) || conn.Gone(err) || conn.Failed(err,
		mysql.ER_TABLE_DEF_CHANGED, mysql.ER_BAD_FIELD_ERROR,
		mysql.ER_SP_DOES_NOT_EXIST, mysql.ER_TRG_DOES_NOT_EXIST, mysql.ER_EVENT_DOES_NOT_EXIST)
}

// nodeView is one node of a view.
type nodeView struct {
	Node
	opts ViewOptions
	// sessions all see the same instant. The first is the Node's.
	sessions []*conn.Session
	schema   *schema
	executed *binlog.GTIDSet
	// connect opens a session that is not part of the instant.
	connect func() (*conn.Session, error)
	locks   locks
	// mark is the end of the node's binlog while an instant is being taken.
	mark string
	// atInstant, if set, runs while nothing commits.
	atInstant func() error
}

// freeze opens a view of the nodes' rows as of one instant, and reads their
// GTID sets and their schemas, which must not change meanwhile.
func freeze(nodes []*nodeView) (err error) {
	for _, nv := range nodes {
		if nv.schema, err = readSchema(nv.Session, nv.opts.Without); err != nil {
			return err
		}
	}
	if err := takeInstant(nodes); err != nil {
		return err
	}
	for _, nv := range nodes {
		after, err := readSchema(nv.Session, nv.opts.Without)
		if err != nil {
			return err
		}
		if err := nv.schema.mustEqual(after); err != nil {
			return err
		}
		if err := release(nv.Session); err != nil {
			return err
		}
	}
	return nil
}

// release gives up the locks of what was read, and keeps the view.
func release(s *conn.Session) error { return s.Exec("ROLLBACK TO SAVEPOINT chunk") }

package handoff

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/server/cluster/fence"
)

// alteration is a change to a database's triggers, which may take many thousands of statements.
type alteration struct {
	// statements returns what is left to do.
	statements func(*fence.State) []string
	// timeout bounds each wait for the node's applier, and the time without any advance.
	timeout time.Duration
	// progress, if set, is told after each chunk how many statements that had, and how many are left. Its error ends the work.
	progress func(done, left int) error
}

// A node's applier runs nothing else while it runs a chunk of statements, so each is sized to take chunkTime.
const (
	chunkTime          = 200 * time.Millisecond
	minChunk, maxChunk = 12, 512
)

// errStale marks statements that were made for tables which have changed since.
var errStale = errors.New("the tables keep changing")

// alter runs an alteration until nothing is left of it, and returns the fences as they are then.
// Under READ ONLY it sends the statements to the node's applier.
func (j *job) alter(ctx context.Context, s *conn.Session, db string, a alteration) (*fence.State, error) {
	var finished *fence.State
	for left, advanced := math.MaxInt, time.Now(); ; {
		state, err := fence.Read(s, db)
		if err != nil {
			return nil, err
		}
		statements := a.statements(state)
		if len(statements) == 0 {
			return state, nil
		}
		switch {
		case len(statements) < left, finished != nil && len(statements) != left:
			left, advanced = len(statements), time.Now()
		case finished != nil && slices.Equal(finished.Tables, state.Tables):
			return nil, fmt.Errorf("%s has skipped the fence triggers that were sent to it; it must follow binweave directly, by GTID and without filters", s)
		case time.Since(advanced) > a.timeout:
			return nil, fmt.Errorf("cannot change the fence triggers of %s on %s: %w; try again later", db, s, errStale)
		}
		seen := j.cluster.Merger.SchemaChanges()
		err = j.runChunks(ctx, s, db, state, statements, a)
		finished = nil
		if err == nil && seen == j.cluster.Merger.SchemaChanges() {
			finished = state
		}
		if err != nil && (ctx.Err() != nil || !errors.Is(err, errStale) && !conn.Failed(err, mysql.ER_NO_SUCH_TABLE)) {
			return nil, fmt.Errorf("cannot change the fence triggers of %s on %s: %w", db, s, err)
		}
	}
}

func (j *job) runChunks(ctx context.Context, s *conn.Session, db string, state *fence.State, statements []string, a alteration) (err error) {
	listed := int64(-1) // no count of schema changes is -1
	for size := minChunk; len(statements) > 0; {
		chunk, began := statements[:min(size, len(statements))], time.Now()
		// A statement would wait for a long transaction, and the applier or the table's other users behind it.
		if long, certain, _ := openTransactions(s, units{{DB: db}}, longAge); certain && len(long) > 0 {
			return blockedError{long}
		}
		if state.ReadOnly {
			listed, err = j.send(ctx, s, db, state.Tables, listed, chunk, a.timeout)
		} else {
			err = s.Exec(chunk...)
		}
		statements = statements[len(chunk):]
		if err == nil && a.progress != nil {
			err = a.progress(len(chunk), len(statements))
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		size = max(minChunk, min(int(chunkTime*time.Duration(size)/(time.Since(began)+1)), 2*size, maxChunk))
	}
	return nil
}

// send has a node's applier run statements, and waits for that. One for a table that is gone would stop the applier,
// so the database must have the given tables at the log's end. It was last seen to have them when SchemaChanges
// returned listed, and send returns the count at which that was so again.
func (j *job) send(ctx context.Context, s *conn.Session, db string, tables []string, listed int64, statements []string, timeout time.Duration) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var targeted []binlog.TargetedStatement
	for _, statement := range statements {
		targeted = append(targeted, binlog.TargetedStatement{Node: s.UUID, DB: db, SQL: statement})
	}
	for {
		if seen := j.cluster.Merger.SchemaChanges(); seen != listed {
			if err := j.cluster.CatchUp(ctx, s); err != nil {
				return 0, err
			}
			if now, err := fence.ReadTables(s, db); err != nil {
				return 0, err
			} else if !now.ReadOnly || !slices.Equal(now.Tables, tables) {
				return 0, errStale
			}
			listed = seen
		}
		executed, err := s.Executed()
		if err == nil {
			err = j.cluster.Merger.Send(ctx, listed, executed, targeted)
		}
		if err == nil {
			return listed, j.cluster.CatchUp(ctx, s)
		} else if !errors.Is(err, merge.ErrSchemaChanged) || ctx.Err() != nil {
			return 0, err
		}
	}
}

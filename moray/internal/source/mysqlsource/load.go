package mysqlsource

import (
	"context"
	"errors"
	"sync"
	"unsafe"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/internal/mysql/table"
	"github.com/binweave/binweave/moray/internal/change"
)

// tableLayout is a table as the view has it.
type tableLayout struct {
	*sourceTable
	table *rowcodec.Table
	key   []table.KeyPart
	// overhead is what a row takes in memory besides its bytes.
	overhead int
}

func (c *copier) describe(ctx context.Context, t *sourceTable) (*tableLayout, error) {
	shape, err := c.view.Describe(ctx, t.object())
	if err != nil {
		return nil, err
	}
	l := &tableLayout{sourceTable: t, key: shape.KeyParts()}
	if l.table, err = snapshot.Declare(shape); err != nil {
		return nil, change.Haltf(binlog.GTID{}, t.name.String(), "%w; exclude the table", err)
	}
	c.history.Complete(l.table)
	l.overhead = int(unsafe.Sizeof(change.Change{})) + len(shape.Columns)*int(unsafe.Sizeof(rowcodec.Value{}))
	return l, nil
}

// loader reads one job, and sends it.
type loader struct {
	*copier
	// sendLock is held from a transaction's first part to its last. It guards
	// failure, which is set once a transaction is left unfinished.
	sendLock  *sync.Mutex
	failure   *error
	holdsLock bool

	part *change.Txn
}

func (l *loader) load(ctx context.Context, j job) (err error) {
	defer func() {
		if l.holdsLock {
			*l.failure = err
			l.sendLock.Unlock()
		}
	}()
	l.part = l.newTxn(j.id)
	for _, s := range j.spans {
		// A large table that waited for sendLock half read would be locked against DDL meanwhile.
		if s.After == nil && s.Last == nil && s.Rows*s.RowSize > 2*chunkSize {
			if err := l.lock(); err != nil {
				return err
			}
		}
		for _, node := range s.Nodes {
			if err := l.read(ctx, s.tableLayout, snapshot.Query{Range: s.Range, Node: node}); err != nil {
				return err
			}
		}
	}
	if rows := len(l.part.Changes); rows > 0 && len(j.spans) == 1 {
		j.spans[0].rowSize.Store(int64(l.part.Size / rows))
	}
	return l.send(false)
}

func (l *loader) lock() error {
	if !l.holdsLock {
		l.sendLock.Lock()
		l.holdsLock = true
	}
	return *l.failure
}

func (l *loader) send(more bool) error {
	if err := l.lock(); err != nil {
		return err
	}
	part := l.part
	l.part = l.newTxn(part.ID.Number)
	part.Copy, part.More = true, more
	l.updateState(func(state *change.SourceState) {
		state.Copied += int64(len(part.Changes))
		state.Estimated = max(state.Estimated, state.Copied)
	})
	return l.out.Send(part)
}

func (l *loader) read(ctx context.Context, t *tableLayout, q snapshot.Query) error {
	err := l.view.PackedRows(ctx, t.table, q, func(row rowcodec.Row) error { return l.add(t, row) })
	if errors.Is(err, snapshot.ErrBadValue) {
		return change.Haltf(binlog.GTID{}, t.name.String(), "%w; fix it on the source, or exclude the table", err)
	}
	return err
}

func (l *loader) add(t *tableLayout, row rowcodec.Row) error {
	if l.part.Size >= 2*chunkSize {
		if err := l.send(true); err != nil {
			return err
		}
	}
	l.part.Size += t.overhead
	for _, v := range row {
		l.part.Size += len(v.Bytes)
	}
	l.part.Changes = append(l.part.Changes, change.Change{Op: change.Insert, Unchecked: true, Table: t.table, After: row})
	return nil
}

// Package seed copies all the nodes' data as SQL, with the GTID set at which it stands.
//
//   - Where nodes subscribe to the global log, one node has all the data, and is the only
//     one read. Otherwise all nodes are read at one instant. Each supplies the tables that
//     it owns, and its rows of tables that have no owner.
//   - DDL on a table that is not copied yet makes the copy start again.
//
// mysqldump would hold a lock for a whole table, copy the fences, and round FLOAT.
package seed

import (
	"context"
	"fmt"

	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/server/cluster"
)

// Request asks for a snapshot.
type Request struct {
	// From names the subscribing node to read, or is empty for the first.
	From string `json:"from"`
	// Without names a node whose data is left out, so that it can load that of the others.
	Without string `json:"without"`
	// Accounts adds users, roles and grants.
	Accounts bool `json:"accounts,omitempty"`
}

// Piece is the next part of a snapshot.
type Piece struct {
	// Restart discards all earlier pieces, and says why.
	Restart string `json:"restart,omitempty"`
	SQL     []byte `json:"sql,omitempty"`
	Summary
}

// Summary is how far a snapshot has come.
type Summary struct {
	GTIDSet string `json:"gtid_set"`
	Tables  int    `json:"tables"`
	Rows    int64  `json:"rows"`
	// EstimatedRows is the nodes' guess of all.
	EstimatedRows int64 `json:"estimated_rows,omitempty"`
}

// openWriter takes the snapshot's instant. The caller closes the writer's view.
func openWriter(ctx context.Context, c *cluster.Cluster, req Request, emit func(Piece) error) (*writer, error) {
	var at instant
	source := func(ctx context.Context, h *snapshot.Holder) (_ snapshot.Point, err error) {
		h.Unlocked = true
		at, err = freeze(ctx, c, req, h)
		return snapshot.Point{}, err
	}
	view, err := snapshot.Open(ctx, source, snapshot.ViewOptions{Sessions: 1})
	if err != nil {
		return nil, err
	}
	return &writer{view: view, accounts: at.accounts, emit: emit, summary: Summary{GTIDSet: at.executed.String()}}, nil
}

// Take passes a snapshot to emit.
func Take(ctx context.Context, c *cluster.Cluster, req Request, emit func(Piece) error) error {
	for n := 1; ; n++ {
		w, err := openWriter(ctx, c, req, emit)
		if err != nil {
			return err
		}
		err = w.write(ctx)
		w.view.Close()
		if !snapshot.Retryable(err) {
			return err
		} else if n == snapshot.Attempts {
			return fmt.Errorf("gave up after %d attempts: %w; if DDL or a long statement is the cause, try again later", n, err)
		}
		if err := emit(Piece{Restart: err.Error()}); err != nil {
			return err
		}
	}
}

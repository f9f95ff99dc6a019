package seed

import (
	"context"
	"fmt"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/server/cluster"
)

// Load runs a snapshot on an empty server, and passes the progress to emit. It cannot start
// again as Take does, since it never drops what it has made.
func Load(ctx context.Context, c *cluster.Cluster, req Request, target *conn.Session, emit func(Piece) error) error {
	w, err := openWriter(ctx, c, req, emit)
	if err != nil {
		return err
	}
	defer w.view.Close()
	w.target = target
	if err := w.write(ctx); err != nil {
		return fmt.Errorf("%w; drop the databases that were copied to %s, and run this again", err, target)
	}
	return nil
}

// NodeView is all that one node held at an instant.
type NodeView struct {
	*snapshot.View
	Executed *binlog.GTIDSet
}

// OpenNode returns a view of a node, once the global log has all that the node had executed then. The caller closes it.
func OpenNode(ctx context.Context, c *cluster.Cluster, node cluster.Node) (*NodeView, error) {
	v := &NodeView{}
	source := func(ctx context.Context, h *snapshot.Holder) (none snapshot.Point, _ error) {
		s, err := conn.Connect(ctx, node.Endpoint())
		if err != nil {
			return none, err
		}
		h.CloseLater(s)
		h.Unlocked = true
		executed, err := h.Freeze(ctx, []snapshot.Node{{Session: s, Endpoint: node.Endpoint(), Supplies: supplies(nil, node.Name)}})
		if err == nil {
			v.Executed, err = confirm(ctx, c, []*conn.Session{s}, executed)
		}
		return none, err
	}
	var err error
	if v.View, err = snapshot.Open(ctx, source, snapshot.ViewOptions{Sessions: 1}); err != nil {
		return nil, err
	}
	return v, nil
}

// Action is what a copy does with one object.
type Action int

const (
	// Create makes the object, with its rows. The copy fails if the target has it.
	Create Action = iota
	// Keep leaves the target's object as it is.
	Keep
	// AddRows gives the target's table the rows whose keys it lacks.
	AddRows
)

// CopyTo copies the view's objects without logging, and calls created as soon as it has made one. It sets no GTIDs.
func (v *NodeView) CopyTo(ctx context.Context, target *conn.Session, choose func(*snapshot.Definition) Action, created func(*snapshot.Definition) error) error {
	w := &writer{view: v.View, target: target, choose: choose, created: created, emit: func(Piece) error { return nil }}
	return w.write(ctx)
}

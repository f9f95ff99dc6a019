package roster

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/moray/internal/flow"
	"github.com/binweave/binweave/moray/internal/store"
)

// Orders is all that operators have told a flow.
type Orders struct {
	flow.Orders
	Run Run
}

// Run is the order to pause or to resume. Each new one makes a halted flow try again.
type Run struct {
	Given  time.Time `json:"given"`
	Paused bool      `json:"paused"`
}

func (r *Roster) takeOrder(key string, value []byte) {
	name, kind, _ := strings.Cut(key, ":")
	e, err := r.Entry(name), store.ErrNewer
	switch kind, _, _ = strings.Cut(kind, ":"); kind {
	case "run":
		err = store.Decode(value, version, &e.Orders.Run)
	case "rewind":
		err = store.Decode(value, version, &e.Orders.Rewind)
	case "retry":
		err = store.Decode(value, version, &e.Orders.Retry)
	case "skip":
		var id binlog.GTID
		err = store.Decode(value, version, &id)
		e.Orders.Skip = cmp.Or(e.Orders.Skip, &binlog.GTIDSet{})
		e.Orders.Skip.Add(id)
	}
	if err != nil {
		e.Unreadable = fmt.Errorf("the flow's orders: %w", err)
	}
}

func skipKey(name string, id binlog.GTID) string { return "orders/" + name + ":skip:" + id.String() }

// Give stores an order: a Run, a flow.Rewind, a flow.Retry, or the binlog.GTID of a transaction to skip.
func Give(ctx context.Context, s *store.Store, name string, order any) error {
	key := "orders/" + name
	switch order := order.(type) {
	case Run:
		key += ":run"
	case flow.Rewind:
		key += ":rewind"
	case flow.Retry:
		key += ":retry"
	case binlog.GTID:
		key = skipKey(name, order)
	default:
		panic(fmt.Sprintf("%T is no order", order))
	}
	return s.Put(ctx, key, store.Encode(version, order))
}

// Unskip takes an order to skip back.
func Unskip(ctx context.Context, s *store.Store, name string, id binlog.GTID) error {
	return s.Delete(ctx, skipKey(name, id))
}

// Forget deletes a withdrawn flow's orders and status.
func Forget(ctx context.Context, s *store.Store, name string) error {
	orders, err := s.List(ctx, "orders")
	for key := range orders {
		if strings.HasPrefix(key, name+":") && err == nil {
			err = s.Delete(ctx, "orders/"+key)
		}
	}
	if err != nil {
		return err
	}
	return SetLast(ctx, s, name, flow.Status{})
}

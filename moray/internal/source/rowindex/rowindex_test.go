package rowindex

import (
	"errors"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

var table = &rowcodec.Table{Columns: make([]rowcodec.Column, 2), Key: []int{0}}

// target is a change.Outlet that lists the operations it gets.
type target struct {
	ops     []string
	held    binlog.GTIDSet
	failure error
}

func (o *target) Send(txns ...*change.Txn) error {
	for _, c := range txns[0].Changes {
		o.ops = append(o.ops, c.Op.String())
	}
	o.held.Add(txns[0].ID)
	return nil
}

func (o *target) Settle() error { return o.failure }

// session opens the index, puts rows given as key=value, and commits. It returns the index's state and what was sent.
func (o *target) session(t *testing.T, dir string, flow config.Flow, mark Mark, rows ...string) (lost, stale bool, next Mark, sent string) {
	t.Helper()
	x, err := Open(flow, change.Start{Dir: dir, Held: change.Held{All: &o.held}}, mark)
	if err != nil {
		t.Fatal(err)
	}
	defer x.Close()
	for _, row := range rows {
		key, value, _ := strings.Cut(row, "=")
		if err := x.Put("t", []byte(key), table, rowcodec.Row{{Kind: rowcodec.Text, Bytes: []byte(key)}, {Kind: rowcodec.Text, Bytes: []byte(value)}}, 0); err != nil {
			t.Fatal(err)
		}
	}
	o.ops = nil
	id := binlog.GTID{Series: binlog.Series{UUID: binlog.UUID{1}}, Number: o.held.Count() + 1}
	if err := x.Commit(o, func() *change.Txn { return &change.Txn{ID: id} }); !errors.Is(err, o.failure) {
		t.Fatal(err)
	}
	return x.Lost, x.Stale, x.Mark(), strings.Join(o.ops, " ")
}

func TestOnlyUnconfirmedRowsAreSent(t *testing.T) {
	var o target
	var mark Mark
	dir := t.TempDir()
	for _, step := range []struct {
		rows, want string
		failure    error
	}{
		{"a=1 b=1", "insert insert", nil},
		{"a=1 b=2", "update", nil},
		{"c=1", "insert", errors.New("the target is down")},
		{"a=1 b=2 c=1", "update", nil},
	} {
		o.failure = step.failure
		lost, _, next, sent := o.session(t, dir, config.Flow{}, mark, strings.Fields(step.rows)...)
		if lost || sent != step.want {
			t.Fatalf("for %s it sends %q, want %q; lost is %t", step.rows, sent, step.want, lost)
		}
		mark = next
	}
}

func TestAnIndexMustFitItsFlowAndTarget(t *testing.T) {
	var o target
	dir := t.TempDir()
	_, _, mark, _ := o.session(t, dir, config.Flow{}, Mark{}, "a=1")
	if lost, _, _, _ := o.session(t, t.TempDir(), config.Flow{}, mark); !lost {
		t.Error("an empty folder does not count as a lost index")
	}
	filtered := config.Flow{Filters: []config.Filter{{SkipColumns: []string{"v"}}}}
	lost, stale, mark, sent := o.session(t, dir, filtered, mark, "a=1")
	if lost || !stale || sent != "update" {
		t.Errorf("with other filters, lost is %t and stale %t, and it sends %q", lost, stale, sent)
	}
	if lost, _, _, _ := new(target).session(t, dir, filtered, mark); !lost {
		t.Error("an index that is ahead of its target does not count as lost")
	}
}

package snapshot

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
)

func nodeWith(name string, supplies bool, objects ...*object) *nodeView {
	return &nodeView{Node: Node{Session: &conn.Session{Name: name}, Supplies: func(string, string) bool { return supplies }}, schema: &schema{objects: objects}}
}

func tableWith(column string, counter int) *object {
	return &object{kind: KindTable, db: "d", name: "t", create: fmt.Sprintf("CREATE TABLE `t` (\n  %s\n) ENGINE=InnoDB AUTO_INCREMENT=%d", column, counter)}
}

func TestObjectsComeOnceAndAfterWhatTheyNeed(t *testing.T) {
	db := &object{kind: KindDatabase, db: "d"}
	outer := &object{kind: KindView, db: "d", name: "a", create: "CREATE VIEW `d`.`a` AS SELECT 1 FROM `d`.`b`"}
	inner := &object{kind: KindView, db: "d", name: "b", create: "CREATE VIEW `d`.`b` AS SELECT 1"}
	objects, err := union([]*nodeView{
		nodeWith("east", true, db, outer, inner), nodeWith("west", true, db, tableWith("n int", 1)),
		nodeWith("north", true, tableWith("n int", 9)), nodeWith("south", false, tableWith("other int", 1)),
	})
	if got, want := fmt.Sprint(byDependency(objects)), "[database d table d.t view d.b view d.a]"; got != want || err != nil {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
	if _, err := union([]*nodeView{nodeWith("east", true, tableWith("n int", 1)), nodeWith("west", true, tableWith("other int", 1))}); err == nil {
		t.Error("two definitions of a table without an owner were accepted")
	}
}

func TestOnlyDDLChangesASchema(t *testing.T) {
	for changed, afters := range map[bool][][]*object{
		false: {{tableWith("n int", 2)}},
		true:  {{tableWith("n bigint", 1)}, {}, {tableWith("n int", 1), {kind: KindView}}},
	} {
		for _, after := range afters {
			before := &schema{objects: []*object{tableWith("n int", 1)}}
			if err := before.mustEqual(&schema{objects: after}); Retryable(err) != changed {
				t.Errorf("%v: %v", after, err)
			}
		}
	}
}

func TestOpenTriesAgainOnlyAfterDDL(t *testing.T) {
	attempts, broken := 0, errors.New("broken")
	_, err := Open(t.Context(), func(context.Context, *Holder) (Point, error) {
		attempts++
		if attempts < 3 {
			return Point{}, ErrChanged
		}
		return Point{}, broken
	}, ViewOptions{Sessions: 1})
	if !errors.Is(err, broken) || attempts != 3 {
		t.Errorf("%v after %d attempts", err, attempts)
	}
}

func TestKeyCellUndoesPack(t *testing.T) {
	for declared, cell := range map[string]string{
		"int": "-7", "enum('a','b')": "2", "float": "1.5e+00", "varbinary(4)": "\x00\xff", "date": "2024-02-31", "decimal(5,2)": "1.50",
	} {
		column, err := rowcodec.Declare(declared, "")
		if err != nil {
			t.Fatal(err)
		}
		packed, errPack := new(packer).pack(&column, []byte(cell))
		got, err := KeyCell(&column, rowcodec.Value{Kind: rowcodec.Packed, Bytes: packed})
		if string(got) != cell || errPack != nil || err != nil {
			t.Errorf("%s: %q became %q, %v, %v", declared, cell, got, errPack, err)
		}
	}
}

func TestOnlyAWaitForTheViewsLocksCounts(t *testing.T) {
	const waiting = "Waiting for table metadata lock"
	reading := []*object{{kind: KindTable, db: "shop", name: "orders", engine: "InnoDB"}}
	for _, c := range []struct {
		state, statement string
		volatile         []string
		want             string
	}{
		{waiting, "ALTER TABLE Orders FORCE", nil, "table shop.orders"},
		{waiting, "ALTER SCHEMA shop READ ONLY = 1", nil, "table shop.orders"},
		{waiting, "ALTER TABLE other.t FORCE", nil, ""},
		{waiting, "CALL p()", []string{"table d.heap"}, "table d.heap"},
		{"executing", "SELECT * FROM orders", []string{"table d.heap"}, ""},
	} {
		if got := blockedBy(conn.Row{"State": c.state, "Info": c.statement}, c.volatile, reading); got != c.want {
			t.Errorf("%s: %q, want %q", c.statement, got, c.want)
		}
	}
}

package serial

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
)

// memoryTarget has transactions, and ignores the letter case of tables' names.
type memoryTarget struct {
	record []byte
	pages  map[int][]byte
	// applied has the numbers of the transactions, and pageWrites counts the pages stored.
	applied    []int64
	pageWrites int
	// refuse, if set, may refuse a batch by its transactions' numbers.
	refuse func(numbers []int64) error
}

func (m *memoryTarget) Load(context.Context, string) (Stored, error) {
	return Stored{Record: m.record, Names: slices.Collect(maps.Values(m.pages))}, nil
}

func (m *memoryTarget) Apply(_ context.Context, b Batch) error {
	var numbers []int64
	err := b.Each(func(txn *change.Txn) error {
		numbers = append(numbers, txn.ID.Number)
		table := sqltext.Object{DB: "shop", Table: txn.Changes[0].Table.Name}
		name := strings.ToLower(table.Table)
		if owner := b.Names.Claim(name, table); owner != table {
			return TargetFaultf(table.String(), "it clashes with %s", owner)
		} else if txn.Changes[0].Op == change.Delete {
			b.Names.Release(name)
		}
		return nil
	})
	if err != nil {
		return err
	}
	pages := b.Names.Unsaved()
	if m.refuse != nil && !b.Claims {
		if err := m.refuse(numbers); err != nil {
			return err
		}
	}
	maps.Copy(m.pages, pages)
	m.record, m.applied, m.pageWrites = b.New, append(m.applied, numbers...), m.pageWrites+len(pages)
	return nil
}

func (*memoryTarget) Close() {}

func numbered(n int64) binlog.GTID {
	return binlog.GTID{Series: binlog.Series{UUID: binlog.UUID{1}}, Number: n}
}

// session opens a sink, and writes one batch with a transaction for each table. A minus before a table drops it.
func (m *memoryTarget) session(t *testing.T, tables ...string) (halt *change.HaltError) {
	t.Helper()
	sink := New(m, Options{Name: "memory", Size: 1 << 20, Count: 1 << 20})
	defer sink.Close()
	if _, err := sink.Open(t.Context(), change.Claim{Flow: "f", Seize: true}); err != nil {
		t.Fatal(err)
	}
	var txns []*change.Txn
	for i, table := range tables {
		c := change.Change{Op: change.Insert, Table: &rowcodec.Table{Name: strings.TrimPrefix(table, "-")}}
		if table[0] == '-' {
			c.Op = change.Delete
		}
		txns = append(txns, &change.Txn{ID: numbered(int64(len(m.applied) + i + 1)), Changes: []change.Change{c}})
	}
	err := sink.Write(t.Context(), txns)
	for done := (change.Progress{}); err == nil && done.Count < int64(len(txns)); {
		done, err = sink.Done(t.Context(), done.Count)
	}
	if err != nil && !errors.As(err, &halt) {
		t.Fatal(err)
	}
	return halt
}

func TestNamesOutlastASession(t *testing.T) {
	m := &memoryTarget{pages: map[int][]byte{}}
	if halt := m.session(t, "users", "orders"); halt != nil {
		t.Fatal(halt)
	}
	halt := m.session(t, "items", "Users", "orders")
	if fmt.Sprint(halt) != "table shop.Users: it clashes with shop.users" || len(m.applied) != 3 {
		t.Fatalf("after %v the flow halts with: %v", m.applied, halt)
	}
	if halt := m.session(t, "Items"); halt == nil {
		t.Fatal("the name that was claimed just before the halt is not stored")
	}
	if halt := m.session(t, "-users"); halt != nil {
		t.Fatal(halt)
	}
	if halt := m.session(t, "Users"); halt != nil {
		t.Fatalf("a name that was released is not free: %v", halt)
	}
}

func TestKnownNamesCostNoWrite(t *testing.T) {
	m := &memoryTarget{pages: map[int][]byte{}}
	var tables []string
	for i := range 1000 {
		tables = append(tables, fmt.Sprint("t", i))
	}
	for _, step := range []struct {
		tables []string
		writes int
	}{{tables, NamePages}, {tables, 0}, {[]string{"t1", "new"}, 1}} {
		m.pageWrites = 0
		if halt := m.session(t, step.tables...); halt != nil || m.pageWrites != step.writes {
			t.Fatalf("%d pages are written, want %d; the halt is %v", m.pageWrites, step.writes, halt)
		}
	}
}

func TestOnlyAProvedCauseIsBlamed(t *testing.T) {
	refusal := func(n int64) error { return change.Skippable(change.Haltf(numbered(n), "", "refused; fix that")) }
	refuseIf := func(refused func([]int64) bool, err func(first int64) error) func([]int64) error {
		return func(numbers []int64) error {
			if refused(numbers) {
				return err(slices.Concat(numbers, []int64{0})[0])
			}
			return nil
		}
	}
	hasFourth := func(numbers []int64) bool { return slices.Contains(numbers, 4) }
	for name, c := range map[string]struct {
		refuse  func([]int64) error
		applied int
		halt    string
	}{
		"the batch is too large":       {refuseIf(func(numbers []int64) bool { return len(numbers) > 2 }, refusal), 6, "<nil>"},
		"the target names another":     {refuseIf(hasFourth, refusal), 3, refusal(4).Error()},
		"the target names none":        {refuseIf(hasFourth, func(int64) error { return refusal(0) }), 3, refusal(4).Error()},
		"the target refuses anything":  {refuseIf(func([]int64) bool { return true }, refusal), 0, "refused; fix that"},
		"the target says it is itself": {refuseIf(hasFourth, func(int64) error { return TargetFaultf("", "no right") }), 3, "no right"},
	} {
		m := &memoryTarget{pages: map[int][]byte{}, refuse: c.refuse}
		if halt := m.session(t, "a", "b", "c", "d", "e", "f"); fmt.Sprint(halt) != c.halt || len(m.applied) != c.applied {
			t.Errorf("%s: after %v the halt is %v, want %s", name, m.applied, halt, c.halt)
		}
	}
}

// Package sinktest is the test that every change.Sink must pass.
package sinktest

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
)

// Table is the one that the test writes.
var Table = &rowcodec.Table{DB: "conform", Name: "t", Key: []int{0}, Columns: []rowcodec.Column{
	{Name: "id", Type: rowcodec.BigInt}, {Name: "v", Type: rowcodec.VarChar, Size: 80, Charset: "utf8mb4"},
}}

// Target is what a sink writes, with Table in it and empty.
type Target struct {
	// New returns a sink that is not yet open.
	New func() change.Sink
	// Rows reads Table's v by its id.
	Rows func() map[string]string
	// Refused is a value of v that the target does not take.
	Refused string
	// Wipe makes the target as it was at first.
	Wipe func()
	// Loose is set if it has no transactions, so that it may keep part of one that it refuses.
	Loose bool
}

// Run tests a kind of sink, with a new target for each duty.
func Run(t *testing.T, newTarget func(*testing.T) Target) {
	for name, test := range map[string]func(*sinkTest){
		"keeps each key's order":                   keepsOrder,
		"applies nothing twice after a break":      resumes,
		"shows nothing of an unfinished one":       dropsUnfinished,
		"applies all that comes before a refusal":  haltsInPlace,
		"shuts an earlier writer out":              deposes,
		"notices that its target has lost changes": noticesLoss,
	} {
		t.Run(name, func(t *testing.T) { test(&sinkTest{T: t, Target: newTarget(t)}) })
	}
}

type sinkTest struct {
	*testing.T
	Target
}

func (t *sinkTest) must(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (t *sinkTest) open(claim change.Claim) (change.Sink, change.Held, error) {
	sink := t.New()
	t.Cleanup(sink.Close)
	claim.Flow = "conform"
	held, err := sink.Open(t.Context(), claim)
	return sink, held, err
}

func (t *sinkTest) seize(token string) change.Sink {
	t.Helper()
	sink, _, err := t.open(change.Claim{Token: token, Seize: true})
	t.must(err)
	return sink
}

// await returns the last progress once n are done, or else the failure.
func (t *sinkTest) await(sink change.Sink, n int) (last change.Progress, _ error) {
	t.Helper()
	for last.Count < int64(n) {
		next, err := sink.Done(t.Context(), last.Count)
		if err != nil {
			return last, err
		} else if next.Count <= last.Count {
			t.Fatalf("Done gives %d after %d", next.Count, last.Count)
		}
		last = next
	}
	return last, nil
}

// apply writes a log in several calls, and waits for all of it.
func (t *sinkTest) apply(sink change.Sink, l *log) change.Progress {
	t.Helper()
	for rest := l.txns; len(rest) > 0; rest = rest[min(7, len(rest)):] {
		t.must(sink.Write(t.Context(), rest[:min(7, len(rest))]))
	}
	done, err := t.await(sink, l.count)
	t.must(err)
	if done.Count != int64(l.count) {
		t.Fatalf("Done gives %d for %d transactions", done.Count, l.count)
	}
	return done
}

func (t *sinkTest) wantRows(l *log) {
	t.Helper()
	if !maps.Equal(t.Rows(), l.rows) {
		t.Fatalf("the target has %v, want %v", t.Rows(), l.rows)
	}
}

// log is transactions, and the rows that they leave.
type log struct {
	txns  []*change.Txn
	count int
	rows  map[string]string
}

func id(n int) binlog.GTID {
	return binlog.GTID{Series: binlog.Series{UUID: binlog.UUID{0xc0}}, Number: int64(n)}
}

func row(key, v string) rowcodec.Row {
	return rowcodec.Row{{Kind: rowcodec.Text, Bytes: []byte(key)}, {Kind: rowcodec.Text, Bytes: []byte(v)}}
}

func (l *log) add(more bool, changes ...change.Change) {
	l.txns = append(l.txns, &change.Txn{ID: id(l.count + 1), Time: time.Now(), Changes: changes, More: more, Size: 100})
	if !more {
		l.count++
	}
}

func insert(key, v string) change.Change {
	return change.Change{Op: change.Insert, Table: Table, After: row(key, v)}
}

// newLog gives the same transactions for each n, of which some are empty and some come in parts.
func newLog(n int) *log {
	l, dice := &log{rows: map[string]string{}}, rand.New(rand.NewPCG(1, 2))
	for l.count < n {
		var changes []change.Change
		for range dice.IntN(4) {
			key, other, v := strconv.Itoa(dice.IntN(60)), strconv.Itoa(dice.IntN(60)), fmt.Sprint("é'", dice.Uint32())
			old, exists := l.rows[key]
			c := insert(key, v)
			if _, taken := l.rows[other]; exists {
				c.Op, c.Before = change.Update, row(key, old)
				delete(l.rows, key)
				if dice.IntN(4) == 0 {
					c.Op, c.After = change.Delete, nil
				} else if !taken && dice.IntN(3) == 0 {
					key, c.After = other, row(other, v)
				}
			}
			changes = append(changes, c)
			if c.After != nil {
				l.rows[key] = v
			}
		}
		l.add(dice.IntN(8) == 0, changes...)
	}
	return l
}

func keepsOrder(t *sinkTest) {
	l := newLog(1000)
	t.apply(t.seize("a"), l)
	t.wantRows(l)
}

func resumes(t *sinkTest) {
	claim := change.Claim{Token: "a", Seize: true}
	for n := 100; n <= 500; n += 100 {
		sink, _, err := t.open(claim)
		t.must(err)
		t.must(sink.Write(t.Context(), newLog(n+50).txns))
		done, err := t.await(sink, n)
		t.must(err)
		sink.Close()
		claim.Seize, claim.Receipt = false, done.Receipt
	}
	sink, held, err := t.open(claim)
	t.must(err)
	if held.Any.IsEmpty() || held.Any.Contains(id(551)) || !held.All.Minus(held.Any).IsEmpty() {
		t.Fatalf("after 550 transactions at most, all targets have %s, and some have %s", held.All, held.Any)
	}
	t.apply(sink, newLog(600))
	t.wantRows(newLog(600))
}

func dropsUnfinished(t *sinkTest) {
	l, sink := newLog(20), t.seize("a")
	t.apply(sink, l)
	l.add(true, insert("100", "part"), insert("101", "part"))
	l.txns[len(l.txns)-1].Size = 1 << 30 // too large to hold back
	t.must(sink.Write(t.Context(), l.txns[len(l.txns)-1:]))
	t.wantRows(l)
	sink.Close()
	t.wantRows(l)

	l.add(false, insert("102", "rest"))
	maps.Copy(l.rows, map[string]string{"100": "part", "101": "part", "102": "rest"})
	t.apply(t.seize("a"), l)
	t.wantRows(l)
}

func haltsInPlace(t *sinkTest) {
	l, sink := newLog(300), t.seize("a")
	l.add(false, insert("100", "fit"), insert("102", t.Refused))
	var halt *change.HaltError
	if err := sink.Write(t.Context(), l.txns); err != nil && !errors.As(err, &halt) {
		t.Fatal(err)
	}
	done, err := t.await(sink, l.count)
	if !errors.As(err, &halt) || halt.ID != id(301) || halt.Table != Table.String() || done.Count != 300 {
		t.Fatalf("Done gives %d and then %v, want 300 and a halt at the next", done.Count, err)
	}
	sink.Close()
	if t.Loose {
		l.rows["100"] = "fit"
	}
	t.wantRows(l)
}

func deposes(t *sinkTest) {
	l, first := newLog(20), t.seize("a")
	t.apply(first, l)
	second := t.seize("b")
	l.add(false, insert("100", "late"))
	err := first.Write(t.Context(), l.txns[len(l.txns)-1:])
	if err == nil {
		_, err = t.await(first, l.count)
	}
	first.Close()
	if err == nil {
		t.Fatal("the earlier writer can still write")
	}
	if _, _, err := t.open(change.Claim{Token: "a"}); !errors.Is(err, change.ErrDeposed) {
		t.Fatalf("the earlier writer opens the sink again: %v", err)
	}
	t.apply(second, newLog(40))
	t.wantRows(newLog(40))
}

func noticesLoss(t *sinkTest) {
	sink := t.seize("a")
	done := t.apply(sink, newLog(20))
	sink.Close()
	t.Wipe()
	var halt *change.HaltError
	if _, _, err := t.open(change.Claim{Token: "a", Receipt: done.Receipt}); !errors.As(err, &halt) {
		t.Fatalf("Open gives %v, want a halt", err)
	}
}

package export

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/logtools/inspect"
)

// world is what happened on a cluster, and what each transaction follows from.
type world struct {
	// steps are merged whole: a transaction, or the two of an XA pair.
	steps [][]*txn
	needs map[*txn][]*txn
}

var channelNames = []string{"a", "b", "c", "d"}

func drawWorld(t *rapid.T) *world {
	w := &world{needs: map[*txn][]*txn{}}
	skew, last := map[string]int64{}, map[string]*txn{}
	for _, name := range channelNames {
		skew[name] = rapid.Int64Range(-8, 8).Draw(t, "skew")
	}
	unit := rapid.SampledFrom([]int64{1, 20e6}).Draw(t, "unit") // the second outruns lookAhead
	now, seq, owner := int64(20), uint64(0), map[string]string{}
	do := func(x *txn, needs ...*txn) *txn {
		now++
		x.time = unit * (now + skew[x.channel] + rapid.Int64Range(-1, 1).Draw(t, "jitter"))
		if before := last[x.channel]; before != nil && x.channel != "" {
			needs = append(needs, before)
		}
		last[x.channel], w.needs[x], w.steps = x, needs, append(w.steps, []*txn{x})
		return x
	}
	event := func(action seqevent.Action, db string, after uint64) *seqevent.Event {
		seq++
		return &seqevent.Event{Seq: seq, Action: action, Unit: seqevent.Unit{DB: db}, After: after}
	}
	for range rapid.IntRange(10, 60).Draw(t, "steps") {
		node, db := rapid.SampledFrom(channelNames).Draw(t, "node"), rapid.SampledFrom([]string{"shop", "crm"}).Draw(t, "db")
		from := owner[db]
		switch step := rapid.SampledFrom([]string{"own", "own", "free", "move", "force", "xa", "empty", "ddl"}).Draw(t, "step"); {
		case step == "free":
			do(&txn{channel: node, rows: "free" + node, slack: rapid.Int64Range(0, 5).Draw(t, "slack")})
		case step == "empty":
			do(&txn{channel: node})
		case step == "ddl":
			do(&txn{channel: node, sql: "TRUNCATE free" + node + ".t"})
		case from == "":
			owner[db] = do(&txn{channel: node, event: event(seqevent.Lock, db, 0)}).channel
		case step == "own":
			do(&txn{channel: from, rows: db, slack: rapid.Int64Range(0, 5).Draw(t, "slack")})
		case step == "xa":
			prepare := do(&txn{channel: from})
			commit := do(&txn{channel: from, rows: db, commitXA: true})
			w.steps = append(w.steps[:len(w.steps)-2], []*txn{prepare, commit})
		case step == "move":
			unlock := do(&txn{channel: from, event: event(seqevent.Unlock, db, 0)})
			owner[db] = do(&txn{channel: node, event: event(seqevent.Lock, db, seq)}, unlock).channel
		default:
			unlock := do(&txn{forcedFrom: from, event: event(seqevent.Unlock, db, 0)}, last[from])
			owner[db] = do(&txn{channel: node, event: event(seqevent.Lock, db, seq)}, unlock).channel
		}
	}
	return w
}

// merge returns the transactions in one of the orders that a merger may give, with any lag.
func (w *world) merge(t *rapid.T) (log []*txn) {
	for steps := slices.Clone(w.steps); len(steps) > 0; {
		var ready []int
		// binweave stamps its own as it writes them, so they cannot lag behind each other.
		nextOwn := slices.IndexFunc(steps, func(step []*txn) bool { return step[0].channel == "" })
		for i, step := range steps {
			if step[0].channel == "" && i != nextOwn {
				continue
			}
			if !slices.ContainsFunc(w.needs[step[0]], func(x *txn) bool { return !slices.Contains(log, x) }) {
				ready = append(ready, i)
			}
		}
		i := rapid.SampledFrom(ready).Draw(t, "next")
		if x := steps[i][0]; x.forcedFrom != "" { // it follows all that is merged of the lost node
			for _, earlier := range log {
				if earlier.channel == x.forcedFrom {
					w.needs[x] = append(w.needs[x], earlier)
				}
			}
		}
		log = append(log, steps[i]...)
		steps = slices.Delete(steps, i, i+1)
	}
	return log
}

// upTo returns the largest set that is stamped by a time and lacks nothing that it follows from.
func (w *world) upTo(limit int64) map[*txn]bool {
	in := map[*txn]bool{}
	for x := range w.needs {
		in[x] = x.time <= limit
	}
	for changed := true; changed; {
		changed = false
		for x, needs := range w.needs {
			if in[x] && slices.ContainsFunc(needs, func(y *txn) bool { return !in[y] }) {
				in[x], changed = false, true
			}
		}
	}
	for _, step := range w.steps {
		in[step[0]] = in[step[len(step)-1]]
	}
	return in
}

func at(micros int64) *inspect.Target { return &inspect.Target{Time: time.UnixMicro(epoch + micros)} }

func TestACutByTimeIsTheLargestConsistentSet(t *testing.T) {
	heldBack, noPrefix := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		merged, log := w.merge(t), newLog(t, rapid.SampledFrom([]int64{1500, 1 << 20}).Draw(t, "file size"))
		log.add(t, merged...)
		for range 10 {
			limit := rapid.SampledFrom(merged).Draw(t, "stop").time
			req, in, had := Request{Stop: at(limit), Inclusive: true}, w.upTo(limit), map[*txn]bool{}
			if rapid.Bool().Draw(t, "before") {
				req.Stop, req.Inclusive = at(limit+1), false
			}
			start := &binlog.GTIDSet{}
			if earlier := rapid.SampledFrom(merged).Draw(t, "backup").time; earlier < limit {
				had, req.After = w.upTo(earlier), start // which is no prefix of the log
			}
			var want, held []*txn
			for i, x := range merged {
				if had[x] {
					start.Add(x.gtid)
				} else if in[x] {
					want = append(want, x)
					if i > 0 && !in[merged[i-1]] {
						noPrefix++
					}
				} else if x.time <= limit {
					held = append(held, x)
				}
			}
			files, report, err := log.export(t, req)
			must(t, err)
			wantFiles(t, files, start, want)
			told := &binlog.GTIDSet{}
			for _, h := range report.HeldBack {
				told.AddSet(h.GTIDSet)
			}
			if told.String() != setOf(held...).String() || report.GTIDSet.String() != setOf(want...).String() || report.Needs.String() != start.String() {
				t.Fatalf("the report is %+v; want %s taken and %s held back", report, setOf(want...), setOf(held...))
			}
			heldBack += len(held)
		}
	})
	if heldBack < 100 || noPrefix < 100 {
		t.Fatalf("the cases are too tame: %d held back, and %d taken after a gap", heldBack, noPrefix)
	}
}

func TestWhatSkewedClocksCannotBreak(t *testing.T) {
	claim := &seqevent.Event{Seq: 1, Action: seqevent.Lock, Unit: seqevent.Unit{DB: "shop"}}
	for name, c := range map[string]struct {
		late, next txn
		held       bool
	}{
		"rows after ALTER":            {txn{sql: "ALTER TABLE Shop.T ADD n INT"}, txn{rows: "shop"}, true},
		"TRUNCATE after rows":         {txn{rows: "shop"}, txn{sql: "TRUNCATE shop.t"}, true},
		"DROP DATABASE after rows":    {txn{rows: "shop"}, txn{sql: "DROP DATABASE shop"}, true},
		"a table after its database":  {txn{sql: "CREATE DATABASE IF NOT EXISTS shop"}, txn{sql: "CREATE TABLE shop.u (i INT)"}, true},
		"a view after its table":      {txn{sql: "CREATE TABLE shop.t (i INT)"}, txn{sql: "CREATE VIEW crm.v AS SELECT * FROM `shop`.`t`"}, true},
		"GRANT after its user":        {txn{sql: "CREATE USER u"}, txn{sql: "GRANT SELECT ON crm.* TO u"}, true},
		"a first claim after rows":    {txn{rows: "shop"}, txn{event: claim}, true},
		"rows beside rows":            {txn{rows: "shop"}, txn{rows: "shop"}, false},
		"rows beside ANALYZE":         {txn{sql: "ANALYZE TABLE shop.t"}, txn{rows: "shop"}, false},
		"rows beside another's DDL":   {txn{sql: "DROP TABLE shop.u"}, txn{rows: "shop"}, false},
		"DDL beside a name within it": {txn{sql: "DROP TABLE shop.t"}, txn{sql: "CREATE TABLE shop.tt (t2 INT)"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			log := newLog(t, 1<<20)
			c.late.channel, c.late.time, c.next.channel, c.next.time = "a", 20, "b", 10
			rest := &txn{channel: "b", time: 11, rows: "other"}
			log.add(t, &c.late, &c.next, rest)
			for _, trust := range []bool{false, true} {
				files, report, err := log.export(t, Request{Stop: at(15), TrustClocks: trust})
				must(t, err)
				if trust || !c.held {
					wantFiles(t, files, setOf(), []*txn{&c.next, rest})
				} else {
					wantFiles(t, files, setOf(), nil)
					if len(report.HeldBack) != 1 {
						t.Fatalf("held back: %+v", report.HeldBack)
					} else {
						wantWords(t, report.HeldBack[0].Reason, c.late.gtid.String(), "--trust-clocks")
					}
				}
			}
		})
	}
}

func TestARenamedChannelKeepsItsOrder(t *testing.T) {
	log := newLog(t, 1<<20)
	log.add(t, &txn{channel: "a", time: 20, rows: "shop"}, &txn{channel: "renamed", uuid: 'a', time: 10, rows: "shop"})
	files, _, err := log.export(t, Request{Stop: at(15)})
	must(t, err)
	wantFiles(t, files, setOf(), nil)
}

func TestAWholeSecondIsNotBeforeAnInstantWithinIt(t *testing.T) {
	log := newLog(t, 1<<20)
	all := []*txn{{channel: "a", time: 1e6, rows: "shop", mysql57: true}, {channel: "a", time: 2e6, rows: "shop", mysql57: true}}
	log.add(t, all...)
	for req, want := range map[*Request]int{{Stop: at(2e6)}: 1, {Stop: at(2.5e6)}: 1, {Stop: at(3e6)}: 2, {Stop: at(2e6), Inclusive: true}: 2} {
		files, _, err := log.export(t, *req)
		must(t, err)
		wantFiles(t, files, setOf(), all[:want])
	}
}

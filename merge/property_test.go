package merge

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/binweave/binweave/seqevent"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "500")
	os.Exit(m.Run())
}

// scenario plays nodes that keep the rules, and remembers what truly happened.
type scenario struct {
	t        *rapid.T
	channels []string
	skew     map[string]int64
	tables   []seqevent.Unit
	now      int64
	seq      uint64

	// holder is "" for what has no owner, whose unlock is in unlocked. A table
	// without an entry goes with its database.
	holder   map[seqevent.Unit]string
	unlocked map[seqevent.Unit]uint64

	binlogs map[string][]txn
	writes  map[seqevent.Unit][]string
}

func drawScenario(t *rapid.T) *scenario {
	c := &scenario{
		t: t, skew: map[string]int64{}, holder: map[seqevent.Unit]string{}, unlocked: map[seqevent.Unit]uint64{},
		binlogs: map[string][]txn{}, writes: map[seqevent.Unit][]string{},
	}
	for i := range rapid.IntRange(2, 32).Draw(t, "channels") {
		name := fmt.Sprint("n", i)
		c.channels, c.skew[name] = append(c.channels, name), rapid.Int64Range(-500, 500).Draw(t, "clock skew")
	}
	for i := range 3 * rapid.IntRange(1, 3).Draw(t, "databases") {
		c.tables = append(c.tables, seqevent.Unit{DB: fmt.Sprint("d", i/3), Table: fmt.Sprint("t", i%3)})
	}
	for range rapid.IntRange(20, 400).Draw(t, "steps") {
		c.step()
	}
	return c
}

func (c *scenario) owner(u seqevent.Unit) (channel string, claimed bool) {
	if channel, claimed = c.holder[u]; !claimed {
		channel, claimed = c.holder[seqevent.Unit{DB: u.DB}]
	}
	return channel, claimed
}

func (c *scenario) step() {
	table, anyone := rapid.SampledFrom(c.tables).Draw(c.t, "table"), rapid.SampledFrom(c.channels).Draw(c.t, "node")
	u, action := table, rapid.IntRange(0, 6).Draw(c.t, "action")
	if action == 0 {
		u.Table = ""
	}
	database := c.holder[seqevent.Unit{DB: u.DB}]
	switch owner, claimed := c.owner(u); {
	case action == 2:
		c.write(anyone, seqevent.Unit{DB: "shard", Table: anyone})
	case action > 2 && owner != "":
		if second := rapid.SampledFrom(c.tables).Draw(c.t, "second table"); second != table && c.holds(owner, second) {
			c.write(owner, table, second)
		} else {
			c.write(owner, table)
		}
	case action > 2:
	case owner != "":
		c.holder[u], c.unlocked[u] = "", c.event(owner, seqevent.Unlock, u, 0)
	case !claimed || c.unlocked[u] != 0:
		if database != "" && rapid.Bool().Draw(c.t, "back to its database") {
			anyone = database
		}
		c.event(anyone, seqevent.Lock, u, c.unlocked[u])
		c.holder[u], c.unlocked[u] = anyone, 0
		if anyone == database {
			delete(c.holder, u)
		}
	}
}

func (c *scenario) holds(channel string, u seqevent.Unit) bool {
	owner, _ := c.owner(u)
	return owner == channel
}

func (c *scenario) commit(channel string, x txn) string {
	c.now++
	x.label, x.time = fmt.Sprint(channel, "/", c.now), c.now+c.skew[channel]
	c.binlogs[channel] = append(c.binlogs[channel], x)
	return x.label
}

func (c *scenario) write(channel string, tables ...seqevent.Unit) {
	label := c.commit(channel, txn{writes: tables})
	for _, u := range tables {
		c.writes[u] = append(c.writes[u], label)
	}
}

func (c *scenario) event(channel string, action seqevent.Action, u seqevent.Unit, after uint64) uint64 {
	c.seq += rapid.Uint64Range(1, 3).Draw(c.t, "gap")
	c.commit(channel, txn{events: []seqevent.Event{{Seq: c.seq, Action: action, Unit: u, After: after}}})
	return c.seq
}

// deliver lets the binlogs arrive in bursts, in any order, and merges after each.
func (c *scenario) deliver(d *driver, emit func(string, txn), afterBurst func()) {
	for rest := maps.Clone(c.binlogs); len(rest) > 0; {
		channel := rapid.SampledFrom(slices.Sorted(maps.Keys(rest))).Draw(c.t, "arriving")
		n := rapid.IntRange(1, len(rest[channel])).Draw(c.t, "burst")
		for _, x := range rest[channel][:n] {
			d.arrive(channel, x)
		}
		if rest[channel] = rest[channel][n:]; len(rest[channel]) == 0 {
			delete(rest, channel)
		}
		d.drain(emit)
		afterBurst()
	}
}

func TestEveryTableMergesInItsTrueOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, d := drawScenario(t), newDriver()
		writes, sequenced, merged := map[seqevent.Unit][]string{}, map[uint64]bool{}, map[string]int{}
		c.deliver(d, func(channel string, x txn) {
			if want := c.binlogs[channel][merged[channel]]; x.label != want.label {
				t.Fatalf("merged %s before %s", x.label, want.label)
			}
			merged[channel]++
			for _, u := range x.writes {
				writes[u] = append(writes[u], x.label)
			}
			for _, e := range x.events {
				sequenced[e.Seq] = true
			}
		}, func() {
			for channel, l := range d.backlogs {
				if len(l.queue) == 0 {
					continue
				}
				if e := l.queue[0].events; l.halt != "" || len(e) == 0 || e[0].After == 0 || sequenced[e[0].After] {
					t.Fatalf("channel %s is held up by no missing unlock: %q", channel, d.stuck())
				}
			}
		})
		if stuck := d.stuck(); len(stuck) > 0 {
			t.Fatalf("the merge stalls: %q", stuck)
		}
		if !maps.EqualFunc(writes, c.writes, slices.Equal) {
			t.Fatalf("merged: %v\ntrue:   %v", writes, c.writes)
		}
		for _, u := range c.tables {
			got := ""
			if o := d.order.owners.deciding(u); o != nil && !o.Released {
				got = o.Channel
			}
			if want, _ := c.owner(u); got != want {
				t.Fatalf("%s ends with %q, and is truly with %q", u, got, want)
			}
		}
	})
}

// Once all else is merged, any node writes any table.
func TestEveryStrayWriteHalts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, d := drawScenario(t), newDriver()
		c.deliver(d, func(string, txn) {}, func() {})
		u, channel := rapid.SampledFrom(c.tables).Draw(t, "stray table"), rapid.SampledFrom(c.channels).Draw(t, "stray node")
		d.arrive(channel, txn{writes: []seqevent.Unit{u}})
		passed := false
		d.drain(func(string, txn) { passed = true })
		if owner, claimed := c.owner(u); passed != (!claimed || owner == channel) {
			t.Fatalf("%s writes %s, whose owner is %q: merged is %t", channel, u, owner, passed)
		}
	})
}

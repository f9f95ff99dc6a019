package simulation

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/seqevent"
)

// transaction is what the global log must hold under one GTID.
type transaction struct {
	gtid binlog.GTID
	// turn is its place in the true order of all nodes' commits.
	turn   int
	writes []write
	events []seqevent.Event
}

type write struct {
	table seqevent.Unit
	row   []byte
}

// unit is a database or a table, as the nodes' scheduler sees it.
type unit struct {
	seqevent.Unit
	// holder is nil while it has no owner, and for a table that moves with its database.
	holder   *node
	released bool
	unlock   uint64
	database *unit
}

func (u *unit) owner() *node {
	if u.holder == nil && !u.released {
		return u.database.owner()
	}
	return u.holder
}

type branch struct {
	xid     string
	prepare *transaction
	writes  []write
}

// history is what a cluster that keeps the rules has committed.
type history struct {
	random *rand.Rand
	nodes  []*node
	units  []*unit
	turn   int
	seq    uint64
	// large is how many transactions are yet to be too large for memory, and rowSize bounds the others' rows.
	large, rowSize int
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func newHistory(random *rand.Rand) *history {
	h := &history{random: random, rowSize: pick(random, 20, 200, 200, 3000)}
	switch random.IntN(40) {
	case 0:
		h.rowSize = 50 << 10 // queues span pages, and outgrow memory
	case 1, 2, 3:
		h.large = 1 + random.IntN(2)
	}
	for i := range 2 + random.IntN(4) {
		h.nodes = append(h.nodes, newNode(i, random))
	}
	for d := range 1 + random.IntN(2) {
		db := &unit{Unit: seqevent.Unit{DB: fmt.Sprint("db", d)}, released: true}
		h.units = append(h.units, db)
		for t := range 2 {
			h.units = append(h.units, &unit{Unit: seqevent.Unit{DB: db.DB, Table: fmt.Sprint("t", t)}, database: db})
		}
		h.move(db)
	}
	return h
}

// advance has one node commit something.
func (h *history) advance() {
	n := pick(h.random, h.nodes...)
	switch x := h.random.IntN(20); {
	case x < 7:
		h.move(pick(h.random, h.units...))
	case x < 9:
		b := branch{xid: fmt.Sprintf("X'%08x',X'',1", h.turn), writes: h.writes(n)}
		onePhase := h.random.IntN(5) == 0
		b.prepare = h.commit(n, n.xaPrepare(b, onePhase))
		if onePhase {
			b.prepare.writes, n.expected = b.writes, append(n.expected, b.prepare)
		} else {
			n.prepared = append(n.prepared, b)
		}
	case x < 13 && len(n.prepared) > 0:
		h.endXA(n)
	default:
		writes := h.writes(n)
		t := h.commit(n, n.plain(n.rows(nil, writes)))
		t.writes, n.expected = writes, append(n.expected, t)
	}
}

func (h *history) commit(n *node, body []byte) *transaction {
	h.turn++
	return &transaction{gtid: n.log(body, h.turn), turn: h.turn}
}

// endXA ends a prepared transaction. Its first half is due, empty, right before its second.
func (h *history) endXA(n *node) {
	i := h.random.IntN(len(n.prepared))
	b, verb := n.prepared[i], "XA COMMIT "
	n.prepared = slices.Delete(n.prepared, i, i+1)
	if h.random.IntN(3) == 0 {
		b.writes, verb = nil, "XA ROLLBACK "
	}
	t := h.commit(n, binlog.AppendQuery(nil, n.header, verb+b.xid))
	t.writes, n.expected = b.writes, append(n.expected, b.prepare, t)
}

func (h *history) finish() {
	for _, n := range h.nodes {
		for len(n.prepared) > 0 {
			h.endXA(n)
		}
	}
}

// move locks a unit that has no owner, and unlocks any other.
func (h *history) move(u *unit) {
	n := u.owner()
	e := seqevent.Event{Seq: h.seq + 1 + h.random.Uint64N(2), Unit: u.Unit}
	switch {
	case u.released:
		n = pick(h.random, h.nodes...)
		e.Action, e.After = seqevent.Lock, u.unlock
		u.holder, u.released = n, false
		if u.database != nil && u.database.holder == n {
			u.holder = nil
		}
	case n == nil:
		h.move(u.database)
		return
	case len(n.prepared) > 0:
		h.endXA(n)
		return
	default:
		e.Action, u.holder, u.released, u.unlock = seqevent.Unlock, nil, true, e.Seq
	}
	t := h.commit(n, n.plain(n.sequenceRow(e)))
	h.seq, t.events, n.expected = e.Seq, []seqevent.Event{e}, append(n.expected, t)
	if u.released && h.random.IntN(3) > 0 {
		h.move(u)
	}
}

var noise = func() []byte {
	b := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return b
}()

// writes makes rows, each unlike any other, for tables that n owns or that nobody ever locks.
func (h *history) writes(n *node) (writes []write) {
	tables := []seqevent.Unit{{DB: "free", Table: n.name}}
	for _, u := range h.units {
		if u.Table != "" && u.owner() == n {
			tables = append(tables, u.Unit, u.Unit)
		}
	}
	count, least := 1+h.random.IntN(3), 0
	if h.large > 0 && h.random.IntN(8) == 0 {
		count, least, h.large = 5+h.random.IntN(6), 60<<10, h.large-1
	}
	for i := range count {
		row := binary.LittleEndian.AppendUint32(nil, uint32(h.turn<<8|i))
		row = append(row, noise[h.random.IntN(len(noise)/2):][:least+h.random.IntN(h.rowSize)]...)
		writes = append(writes, write{pick(h.random, tables...), row})
	}
	return writes
}

// Package wire writes transactions as bytes and reads them back, for a link to
// another Moray and for files that last no longer than the process.
//
// Each transaction leans on those before it in the same stream. Numbers are
// varints, and bytes follow their length:
//
//	transaction  flags, [series], number less the last, [server], time less the last,
//	             size, [sweep], [statement], count, change…, count, command…
//	change       op and flags, table, [the table's definition], [needs], [before], [after]
//	value        0 absent, 1 null, 2 as before, or 3 × (length + 1) + kind, then its bytes
//	command      database, count, bytes…
//
// A table is its place among those defined so far, counted from 1, or 0 to define the first anew.
package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"time"

	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/moray/internal/change"
)

// Flags of a transaction.
const (
	more = 1 << iota
	copied
	newSeries
	newServer
	hasSweep
	hasStatement
	timeless
)

// Flags of a change, above its op.
const (
	unchecked = 4 << iota
	partial
	blind
	needs
)

const (
	asBefore = 2
	// maxTables bounds the dictionary, to which each version of each table adds.
	maxTables = 1 << 14
)

// recent is what the last transaction had.
type recent struct {
	id     binlog.GTID
	server binlog.UUID
	micros int64
}

// Encoder writes one stream. It leaves positions out.
type Encoder struct {
	recent
	tables map[*change.Table]uint64
}

func bit(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

func appendBytes(dst, b []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(b))), b...)
}

func appendSeries(dst []byte, s binlog.Series) []byte {
	return appendBytes(append(dst, s.UUID[:]...), []byte(s.Tag))
}

// appendRare writes what comes too seldom for its size to matter.
func appendRare(dst []byte, value any) []byte {
	var b bytes.Buffer
	if err := gob.NewEncoder(&b).Encode(value); err != nil {
		panic(err) // a type that gob cannot hold
	}
	return appendBytes(dst, b.Bytes())
}

// Append appends a transaction, or a part of one.
func (e *Encoder) Append(dst []byte, t *change.Txn) []byte {
	flags := bit(t.More, more) | bit(t.Copy, copied) | bit(t.ID.Series != e.id.Series, newSeries) | bit(t.Server != e.server, newServer) |
		bit(t.Sweep != 0, hasSweep) | bit(t.Statement != nil, hasStatement) | bit(t.Time.IsZero(), timeless)
	if dst = append(dst, flags); flags&newSeries != 0 {
		dst = appendSeries(dst, t.ID.Series)
	}
	if dst = binary.AppendVarint(dst, t.ID.Number-e.id.Number); flags&newServer != 0 {
		dst = append(dst, t.Server[:]...)
	}
	if e.id, e.server = t.ID, t.Server; flags&timeless == 0 {
		dst, e.micros = binary.AppendVarint(dst, t.Time.UnixMicro()-e.micros), t.Time.UnixMicro()
	}
	if dst = binary.AppendUvarint(dst, uint64(t.Size)); t.Sweep != 0 {
		dst = append(dst, byte(t.Sweep))
	}
	if t.Statement != nil {
		dst = appendRare(dst, t.Statement)
	}
	dst = binary.AppendUvarint(dst, uint64(len(t.Changes)))
	for i := range t.Changes {
		dst = e.appendChange(dst, &t.Changes[i])
	}
	dst = binary.AppendUvarint(dst, uint64(len(t.Commands)))
	for _, c := range t.Commands {
		dst = binary.AppendUvarint(binary.AppendUvarint(dst, uint64(c.DB)), uint64(len(c.Args)))
		for _, arg := range c.Args {
			dst = appendBytes(dst, arg)
		}
	}
	return dst
}

func (e *Encoder) appendChange(dst []byte, c *change.Change) []byte {
	dst = append(dst, byte(c.Op)|bit(c.Unchecked, unchecked)|bit(c.Partial, partial)|bit(c.Blind, blind)|bit(c.Needs != nil, needs))
	if place, known := e.tables[c.Table]; known {
		dst = binary.AppendUvarint(dst, place)
	} else {
		if place = uint64(len(e.tables)) + 1; e.tables == nil || place > maxTables {
			e.tables, place = map[*change.Table]uint64{}, 0
		}
		dst, e.tables[c.Table] = appendRare(binary.AppendUvarint(dst, place), c.Table), max(place, 1)
	}
	if c.Needs != nil {
		dst = binary.AppendVarint(appendSeries(dst, c.Needs.Series), c.Needs.Number)
	}
	return appendRow(appendRow(dst, c.Before, nil), c.After, c.Before)
}

func appendRow(dst []byte, row, before change.Row) []byte {
	for i, v := range row {
		switch {
		case v.Kind <= change.Null:
			dst = append(dst, byte(v.Kind))
		case before != nil && before[i].Kind == v.Kind && bytes.Equal(before[i].Bytes, v.Bytes):
			dst = append(dst, asBefore)
		default:
			dst = append(binary.AppendUvarint(dst, 3*uint64(len(v.Bytes)+1)+uint64(v.Kind-change.Packed)), v.Bytes...)
		}
	}
	return dst
}

// ErrMalformed marks bytes that no Encoder has written.
var ErrMalformed = errors.New("the stream of transactions is malformed")

// Decoder reads one stream.
type Decoder struct {
	recent
	tables []*change.Table
	rest   []byte
	failed bool
}

// Decode reads whole transactions or parts, which share data's bytes.
func (d *Decoder) Decode(data []byte) (txns []*change.Txn, _ error) {
	for d.rest = data; len(d.rest) > 0; {
		txns = append(txns, d.txn())
	}
	if d.rest = nil; d.failed {
		return nil, ErrMalformed
	}
	return txns, nil
}

func (d *Decoder) fail() { d.rest, d.failed = nil, true }

func (d *Decoder) take(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.fail()
		return make([]byte, min(n, 16))
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}

func (d *Decoder) unsigned() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *Decoder) signed() int64 {
	n := d.unsigned()
	return int64(n>>1) ^ -int64(n&1)
}

// count reads the number of things that each take a byte at least.
func (d *Decoder) count() uint64 {
	n := d.unsigned()
	if n > uint64(len(d.rest)) {
		d.fail()
		return 0
	}
	return n
}

func (d *Decoder) bytes() []byte     { return d.take(d.unsigned()) }
func (d *Decoder) uuid() binlog.UUID { return binlog.UUID(d.take(16)) }

func (d *Decoder) series() binlog.Series {
	return binlog.Series{UUID: d.uuid(), Tag: string(d.bytes())}
}

func (d *Decoder) rare(value any) {
	if gob.NewDecoder(bytes.NewReader(d.bytes())).Decode(value) != nil {
		d.fail()
	}
}

func (d *Decoder) txn() *change.Txn {
	flags := d.take(1)[0]
	if flags&newSeries != 0 {
		d.id.Series = d.series()
	}
	if d.id.Number += d.signed(); flags&newServer != 0 {
		d.server = d.uuid()
	}
	t := &change.Txn{ID: d.id, Server: d.server, More: flags&more != 0, Copy: flags&copied != 0}
	if flags&timeless == 0 {
		d.micros += d.signed()
		t.Time = time.UnixMicro(d.micros)
	}
	if t.Size = int(min(d.unsigned(), 1<<40)); flags&hasSweep != 0 {
		t.Sweep = change.Sweep(d.take(1)[0])
	}
	if flags&hasStatement != 0 {
		t.Statement = &change.Statement{}
		d.rare(t.Statement)
	}
	if n := d.count(); n > 0 {
		t.Changes = make([]change.Change, n)
	}
	for i := 0; i < len(t.Changes) && !d.failed; i++ {
		d.change(&t.Changes[i])
	}
	for n := d.count(); n > 0 && !d.failed; n-- {
		c := change.Command{DB: int(d.unsigned()), Args: make([][]byte, d.count())}
		for i := range c.Args {
			c.Args[i] = d.bytes()
		}
		if t.Commands = append(t.Commands, c); len(c.Args) == 0 {
			d.fail()
		}
	}
	return t
}

func (d *Decoder) change(c *change.Change) {
	flags, place := d.take(1)[0], d.unsigned()
	c.Op, c.Unchecked, c.Partial, c.Blind = change.Op(flags&3), flags&unchecked != 0, flags&partial != 0, flags&blind != 0
	if place == 0 {
		d.tables, place = nil, 1
	}
	if place == uint64(len(d.tables))+1 {
		d.tables = append(d.tables, &change.Table{})
		d.rare(d.tables[place-1])
	}
	if place > uint64(len(d.tables)) || c.Op == 0 {
		d.fail()
		return
	}
	if c.Table = d.tables[place-1]; flags&needs != 0 {
		c.Needs = &binlog.GTID{Series: d.series(), Number: d.signed()}
	}
	if c.Op != change.Insert {
		c.Before = d.row(len(c.Table.Columns), nil)
	}
	if c.Op != change.Delete {
		c.After = d.row(len(c.Table.Columns), c.Before)
	}
}

func (d *Decoder) row(columns int, before change.Row) change.Row {
	row := make(change.Row, columns)
	for i := range row {
		switch n := d.unsigned(); {
		case n < asBefore:
			row[i].Kind = change.Kind(n)
		case n > asBefore:
			row[i] = change.Value{Kind: change.Packed + change.Kind(n%3), Bytes: d.take(n/3 - 1)}
		case before == nil:
			d.fail()
		default:
			row[i] = before[i]
		}
	}
	return row
}

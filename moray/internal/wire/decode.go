package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
)

// ErrMalformed marks bytes that no Encoder has written.
var ErrMalformed = errors.New("the stream of transactions is malformed")

// Decoder reads one stream.
type Decoder struct {
	recent
	tables []*rowcodec.Table
	rest   []byte
	failed bool
}

// Decode reads whole transactions or parts, which share data's bytes.
func (d *Decoder) Decode(data []byte) (txns []*change.Txn, _ error) {
	for d.rest = data; len(d.rest) > 0; {
		txns = append(txns, d.txn())
	}
	d.rest = nil
	if d.failed {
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
	d.id.Number += d.signed()
	if flags&newServer != 0 {
		d.server = d.uuid()
	}
	t := &change.Txn{ID: d.id, Server: d.server, More: flags&more != 0, Copy: flags&copied != 0}
	if flags&timeless == 0 {
		d.micros += d.signed()
		t.Time = time.UnixMicro(d.micros)
	}
	t.Size = int(min(d.unsigned(), 1<<40))
	if flags&hasSweep != 0 {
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
		t.Commands = append(t.Commands, c)
		if len(c.Args) == 0 {
			d.fail()
		}
	}
	return t
}

func (d *Decoder) change(c *change.Change) {
	flags, place := d.take(1)[0], d.unsigned()
	c.Op, c.Unchecked, c.Partial, c.Blind = change.Op(flags&3), flags&unchecked != 0, flags&partial != 0, flags&blind != 0
	c.CascadesLogged = flags&cascadesLogged != 0
	if place == 0 {
		d.tables, place = nil, 1
	}
	if place == uint64(len(d.tables))+1 {
		t := &rowcodec.Table{}
		d.rare(t)
		d.tables = append(d.tables, t)
		if slices.ContainsFunc(t.Key, func(i int) bool { return i < 0 || i >= len(t.Columns) }) {
			d.fail()
		}
	}
	if place > uint64(len(d.tables)) || c.Op == 0 {
		d.fail()
		return
	}
	c.Table = d.tables[place-1]
	if flags&needs != 0 {
		c.Needs = &binlog.GTID{Series: d.series(), Number: d.signed()}
	}
	if c.Op != change.Insert {
		c.Before = d.row(len(c.Table.Columns), nil)
	}
	if c.Op != change.Delete {
		c.After = d.row(len(c.Table.Columns), c.Before)
	}
}

func (d *Decoder) row(columns int, before rowcodec.Row) rowcodec.Row {
	row := make(rowcodec.Row, columns)
	for i := range row {
		switch n := d.unsigned(); {
		case n < asBefore:
			row[i].Kind = rowcodec.Kind(n)
		case n > asBefore:
			row[i] = rowcodec.Value{Kind: rowcodec.Packed + rowcodec.Kind(n%3), Bytes: d.take(n/3 - 1)}
		case before == nil:
			d.fail()
		default:
			row[i] = before[i]
		}
	}
	return row
}

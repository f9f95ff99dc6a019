package wire

import (
	"bytes"
	"encoding/gob"
	"errors"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/varint"
	"github.com/binweave/binweave/moray/internal/change"
)

// ErrMalformed marks bytes that no Encoder has written.
var ErrMalformed = errors.New("the stream of transactions is malformed")

// Decoder reads one stream.
type Decoder struct {
	recent
	tables []*rowcodec.Table
	// in is short after any fault.
	in varint.Reader
}

// Decode reads whole transactions or parts, which share data's bytes.
func (d *Decoder) Decode(data []byte) (txns []*change.Txn, _ error) {
	for d.in.Rest = data; len(d.in.Rest) > 0; {
		txns = append(txns, d.txn())
	}
	d.in.Rest = nil
	if d.in.Short {
		return nil, ErrMalformed
	}
	return txns, nil
}

func (d *Decoder) fail() { d.in.Rest, d.in.Short = nil, true }

func (d *Decoder) byte() byte {
	if b := d.in.Fixed(1); b != nil {
		return b[0]
	}
	return 0
}

func (d *Decoder) signed() int64 {
	n := d.in.Uint()
	return int64(n>>1) ^ -int64(n&1)
}

// count reads the number of things that each take a byte at least.
func (d *Decoder) count() uint64 {
	n := d.in.Uint()
	if n > uint64(len(d.in.Rest)) {
		d.fail()
		return 0
	}
	return n
}

func (d *Decoder) uuid() (id binlog.UUID) {
	copy(id[:], d.in.Fixed(16))
	return id
}

func (d *Decoder) series() binlog.Series {
	return binlog.Series{UUID: d.uuid(), Tag: string(d.in.Bytes())}
}

func (d *Decoder) rare(value any) {
	if gob.NewDecoder(bytes.NewReader(d.in.Bytes())).Decode(value) != nil {
		d.fail()
	}
}

func (d *Decoder) txn() *change.Txn {
	flags := d.byte()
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
	t.Size = int(min(d.in.Uint(), 1<<40))
	if flags&hasSweep != 0 {
		t.Sweep = change.Sweep(d.byte())
	}
	if flags&hasStatement != 0 {
		t.Statement = &change.Statement{}
		d.rare(t.Statement)
	}
	if n := d.count(); n > 0 {
		t.Changes = make([]change.Change, n)
	}
	for i := 0; i < len(t.Changes) && !d.in.Short; i++ {
		d.change(&t.Changes[i])
	}
	for n := d.count(); n > 0 && !d.in.Short; n-- {
		c := change.Command{DB: int(d.in.Uint()), Args: make([][]byte, d.count())}
		for i := range c.Args {
			c.Args[i] = d.in.Bytes()
		}
		t.Commands = append(t.Commands, c)
		if len(c.Args) == 0 {
			d.fail()
		}
	}
	return t
}

func (d *Decoder) change(c *change.Change) {
	flags, place := d.byte(), d.in.Uint()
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
		switch n := d.in.Uint(); {
		case n < asBefore:
			row[i].Kind = rowcodec.Kind(n)
		case n > asBefore:
			row[i] = rowcodec.Value{Kind: rowcodec.Packed + rowcodec.Kind(n%3), Bytes: d.in.Fixed(n/3 - 1)}
		case before == nil:
			d.fail()
		default:
			row[i] = before[i]
		}
	}
	return row
}

package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/varint"
	"github.com/binweave/binweave/moray/internal/change"
)

// Encoder writes one stream. It leaves positions out.
type Encoder struct {
	recent
	tables map[*rowcodec.Table]uint64
}

func bit(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

func appendSeries(dst []byte, s binlog.Series) []byte {
	return varint.AppendBytes(append(dst, s.UUID[:]...), s.Tag)
}

// appendRare writes what comes too seldom for its size to matter.
func appendRare(dst []byte, value any) []byte {
	var b bytes.Buffer
	if err := gob.NewEncoder(&b).Encode(value); err != nil {
		panic(err) // a type that gob cannot hold
	}
	return varint.AppendBytes(dst, b.Bytes())
}

// Append appends a transaction, or a part of one.
func (e *Encoder) Append(dst []byte, t *change.Txn) []byte {
	flags := bit(t.More, more) | bit(t.Copy, copied) | bit(t.ID.Series != e.id.Series, newSeries) | bit(t.Server != e.server, newServer) |
		bit(t.Sweep != 0, hasSweep) | bit(t.Statement != nil, hasStatement) | bit(t.Time.IsZero(), timeless)
	dst = append(dst, flags)
	if flags&newSeries != 0 {
		dst = appendSeries(dst, t.ID.Series)
	}
	dst = binary.AppendVarint(dst, t.ID.Number-e.id.Number)
	if flags&newServer != 0 {
		dst = append(dst, t.Server[:]...)
	}
	e.id, e.server = t.ID, t.Server
	if flags&timeless == 0 {
		dst, e.micros = binary.AppendVarint(dst, t.Time.UnixMicro()-e.micros), t.Time.UnixMicro()
	}
	dst = varint.Append(dst, t.Size)
	if t.Sweep != 0 {
		dst = append(dst, byte(t.Sweep))
	}
	if t.Statement != nil {
		dst = appendRare(dst, t.Statement)
	}
	dst = varint.Append(dst, len(t.Changes))
	for i := range t.Changes {
		dst = e.appendChange(dst, &t.Changes[i])
	}
	dst = varint.Append(dst, len(t.Commands))
	for _, c := range t.Commands {
		dst = varint.Append(varint.Append(dst, c.DB), len(c.Args))
		for _, arg := range c.Args {
			dst = varint.AppendBytes(dst, arg)
		}
	}
	return dst
}

func (e *Encoder) appendChange(dst []byte, c *change.Change) []byte {
	dst = append(dst, byte(c.Op)|bit(c.Unchecked, unchecked)|bit(c.Partial, partial)|bit(c.Blind, blind)|bit(c.Needs != nil, needs)|bit(c.CascadesLogged, cascadesLogged))
	if place, known := e.tables[c.Table]; known {
		dst = varint.Append(dst, place)
	} else {
		if place = uint64(len(e.tables)) + 1; e.tables == nil || place > maxTables {
			e.tables, place = map[*rowcodec.Table]uint64{}, 0
		}
		dst, e.tables[c.Table] = appendRare(varint.Append(dst, place), c.Table), max(place, 1)
	}
	if c.Needs != nil {
		dst = binary.AppendVarint(appendSeries(dst, c.Needs.Series), c.Needs.Number)
	}
	return appendRow(appendRow(dst, c.Before, nil), c.After, c.Before)
}

func appendRow(dst []byte, row, before rowcodec.Row) []byte {
	for i, v := range row {
		switch {
		case v.Kind <= rowcodec.Null:
			dst = append(dst, byte(v.Kind))
		case before != nil && before[i].Kind == v.Kind && bytes.Equal(before[i].Bytes, v.Bytes):
			dst = append(dst, asBefore)
		default:
			dst = append(varint.Append(dst, 3*uint64(len(v.Bytes)+1)+uint64(v.Kind-rowcodec.Packed)), v.Bytes...)
		}
	}
	return dst
}

package mysqlsource

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/mysql/table"
	"github.com/binweave/binweave/moray/internal/change"
)

// chunkFilter is the outlet of a catch-up. It lets through the changes to rows that a target has.
type chunkFilter struct {
	*copier
	ctx    context.Context
	tables map[*planned]*keyRanges
	// skippedSome is set once the stream has skipped a transaction, after which its positions are of no use.
	skippedSome bool
	// failure sticks, or a later position would skip what was not sent.
	failure error
}

// keyRange is a run of neighbouring chunks that the same targets have.
type keyRange struct {
	held bool
	// needs is the chunk that a target must have to take a change here. It is nil if all targets have the range.
	needs *binlog.GTID
}

// keyRanges divides a table. Each but the last ends at a bound.
type keyRanges struct {
	key    []table.KeyPart
	list   []keyRange
	bounds []table.Cells
	// keys are those of the changes at hand, and places says in which range each lies.
	keys   []table.Cells
	places []int
}

func (s *chunkFilter) rangesOf(t *rowcodec.Table) *keyRanges {
	planned := s.plan.named[s.fold(sqltext.Object{DB: t.DB, Table: t.Name})]
	if s.tables[planned] == nil {
		s.tables[planned] = s.plan.keyRanges(planned)
	}
	return s.tables[planned]
}

func (p *plan) keyRanges(t *planned) *keyRanges {
	if !p.begun(t) || p.finished(t) {
		return &keyRanges{list: []keyRange{{held: p.begun(t)}}}
	}
	all := &keyRanges{key: t.key}
	chunks := t.chunks
	if chunks[len(chunks)-1].Last != nil {
		chunks = append(slices.Clip(chunks), chunk{}) // the rest, which has no ID yet
	}
	for i, c := range chunks {
		id := p.id(c.ID)
		next := keyRange{held: p.some.Contains(id)}
		if next.held && !p.all.Contains(id) {
			next.needs = &id
		}
		if i == 0 {
			all.list = append(all.list, next)
		} else if next != all.list[len(all.list)-1] {
			all.list, all.bounds = append(all.list, next), append(all.bounds, chunks[i-1].Last)
		}
	}
	return all
}

func (s *chunkFilter) Settle() error { return s.out.Settle() }

func (s *chunkFilter) Send(txns ...*change.Txn) error {
	if s.failure == nil {
		s.failure = s.sendFiltered(txns)
	}
	return s.failure
}

// sendFiltered sends what comes before a transaction that it halts at.
func (s *chunkFilter) sendFiltered(txns []*change.Txn) error {
	var halt error
	asked := map[*keyRanges]bool{}
	for i, t := range txns {
		if halt = s.collect(t, asked); halt != nil {
			txns = txns[:i]
			break
		}
	}
	for all := range asked {
		if err := s.place(all); err != nil {
			return err
		}
	}
	for i, t := range txns {
		if err := s.filter(t); err != nil {
			txns, halt = txns[:i], err
			break
		}
	}
	if len(txns) == 0 {
		return halt
	}
	if err := s.out.Send(txns...); err != nil {
		return err
	}
	return halt
}

// collect notes the key of each row image in a half-copied table.
func (s *chunkFilter) collect(t *change.Txn, asked map[*keyRanges]bool) error {
	for _, c := range t.Changes {
		all := s.rangesOf(c.Table)
		for _, row := range []rowcodec.Row{c.Before, c.After} {
			if row == nil || all.bounds == nil {
				continue
			}
			key, err := keyOf(c, row, all.key)
			if err != nil {
				return change.Haltf(t.ID, c.Table.String(), "cannot tell whether a changed row is copied yet: %w; set binlog_row_image=FULL on the source, %s", err, remedyRecopy)
			}
			all.keys, asked[all] = append(all.keys, key), true
		}
	}
	return nil
}

func keyOf(c change.Change, row rowcodec.Row, parts []table.KeyPart) (key table.Cells, err error) {
	key = make(table.Cells, len(parts))
	for n, part := range parts {
		i := c.Table.Find(part.Name)
		if i < 0 {
			return nil, fmt.Errorf("column %s is gone", part.Name)
		}
		v := row[i]
		if v.Kind == rowcodec.Absent && c.Before != nil {
			v = c.Before[i]
		}
		if key[n], err = snapshot.KeyCell(&c.Table.Columns[i], v); err != nil {
			return nil, err
		}
	}
	return key, nil
}

// placeSize bounds the bytes of keys in one request.
const placeSize = 256 << 10

func (s *chunkFilter) place(all *keyRanges) error {
	keys := all.keys
	all.keys, all.places = nil, nil
	if !slices.ContainsFunc(all.key, func(part table.KeyPart) bool { return part.Type != "int" }) {
		for _, key := range keys {
			place, _ := slices.BinarySearchFunc(all.bounds, key, func(a, b table.Cells) int { return slices.CompareFunc(a, b, compareIntegers) })
			all.places = append(all.places, place)
		}
		return nil
	}
	for len(keys) > 0 {
		n := 0
		for size := 0; n < len(keys) && size < placeSize; n++ {
			for _, cell := range keys[n] {
				size += len(cell) + 8
			}
		}
		places, err := s.view.Place(s.ctx, all.key, all.bounds, keys[:n])
		if err != nil {
			return err
		}
		all.places, keys = append(all.places, places...), keys[n:]
	}
	return nil
}

// compareIntegers orders them by their text, since they may be signed or not.
func compareIntegers(a, b []byte) int {
	a, aNegative := bytes.CutPrefix(a, []byte("-"))
	b, bNegative := bytes.CutPrefix(b, []byte("-"))
	order := cmp.Or(cmp.Compare(len(a), len(b)), bytes.Compare(a, b))
	switch {
	case aNegative && bNegative:
		return -order
	case aNegative:
		return -1
	case bNegative:
		return 1
	}
	return order
}

// next returns the range of the next row image, in the order of collect.
func (all *keyRanges) next(row rowcodec.Row) keyRange {
	if row == nil {
		return keyRange{}
	} else if all.bounds == nil {
		return all.list[0]
	}
	place := all.places[0]
	all.places = all.places[1:]
	return all.list[place]
}

func (s *chunkFilter) filter(t *change.Txn) error {
	if s.skippedSome {
		t.Position = nil
	}
	if t.Statement != nil { // a new foreign key may have a parent that is not copied yet
		t.Statement.Session.NoForeignKeyChecks = true
	}
	var kept []change.Change
	for _, c := range t.Changes {
		all := s.rangesOf(c.Table)
		from, to := all.next(c.Before), all.next(c.After)
		// Checks would refuse a row whose parent is not copied yet, so they are only on for what may
		// cascade. Nothing does from a half-copied table, since its children wait for it.
		cascades := c.Op == change.Delete || c.Op == change.Update && s.plan.Parents[c.Table.String()]
		c.Unchecked = c.Unchecked || all.bounds != nil || !cascades
		if from.held && from == to {
			c.Needs = from.needs
			kept = append(kept, c)
			continue
		}
		if from.held {
			kept = append(kept, change.Change{Op: change.Delete, Unchecked: c.Unchecked, Table: c.Table, Before: c.Before, Needs: from.needs})
		}
		if to.held {
			if err := completeAfter(c); err != nil {
				return change.Haltf(t.ID, c.Table.String(), "%w; set binlog_row_image=FULL on the source, %s", err, remedyRecopy)
			}
			kept = append(kept, change.Change{Op: change.Insert, Unchecked: true, Table: c.Table, After: c.After, Needs: to.needs})
		}
	}
	t.Changes = kept
	return nil
}

// completeAfter makes an update's new row one that can be inserted.
func completeAfter(c change.Change) error {
	for i := range c.Before {
		if c.After[i].Kind == rowcodec.Absent {
			c.After[i] = c.Before[i]
		}
		if kind := c.After[i].Kind; kind == rowcodec.Patch || kind == rowcodec.Absent && !c.Table.Columns[i].Generated {
			return errors.New("an update moves a row into the part that is copied, and the log does not have all of its columns")
		}
	}
	return nil
}

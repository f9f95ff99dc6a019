package simulation

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/seqevent"
)

// The oracle compares the log's bytes with what the history recorded. It knows
// nothing of owners, queues or clocks.

// parseLog returns the transactions of a whole log, whose files must be well formed.
func parseLog(files [][]byte) ([]*transaction, error) {
	p := &parser{tables: map[uint64]seqevent.Unit{}}
	for i, data := range files {
		if !bytes.HasPrefix(data, []byte(binlog.Magic)) {
			return nil, fmt.Errorf("file %d is no binlog", i+1)
		}
		var e binlog.Event
		for at := len(binlog.Magic); at < len(data); at += len(e) {
			e = binlog.FirstOf(data[at:])
			if n := len(e) - 4; e == nil || crc32.ChecksumIEEE(e[:n]) != le.Uint32(e[n:]) || int(e.LogPos()) != at+len(e) {
				return nil, fmt.Errorf("file %d has a damaged event at %d", i+1, at)
			}
			if err := p.take(e); err != nil {
				return nil, fmt.Errorf("file %d at %d: %w", i+1, at, err)
			}
		}
		if p.open != nil || (e.Type() == binlog.TypeRotate) != (i+1 < len(files)) {
			return nil, fmt.Errorf("file %d of %d ends with an event of type %s", i+1, len(files), e.Type())
		}
	}
	return p.all, nil
}

type parser struct {
	all      []*transaction
	open     *transaction
	tables   map[uint64]seqevent.Unit
	executed binlog.GTIDSet
}

func (p *parser) take(e binlog.Event) error {
	t := e.Type()
	between := t == binlog.TypeGTID || t == binlog.TypeFormatDescription || t == binlog.TypePreviousGTIDs || t == binlog.TypeRotate
	if between != (p.open == nil) {
		return fmt.Errorf("a misplaced event of type %s", t)
	}
	switch t {
	case binlog.TypePreviousGTIDs:
		if !bytes.Equal(e.Body(), p.executed.Encode(nil)) {
			return fmt.Errorf("the previous GTIDs are not %s", &p.executed)
		}
	case binlog.TypeGTID:
		p.open = &transaction{gtid: binlog.GTID{Series: binlog.Series{UUID: binlog.UUID(e.Body()[1:])}, Number: int64(le.Uint64(e.Body()[17:]))}}
		p.all = append(p.all, p.open)
		p.executed.Add(p.open.gtid)
	case binlog.TypeTableMap:
		m, err := binlog.ParseTableMap(e)
		table := seqevent.Unit{DB: string(m.DB), Table: string(m.Table)}
		if was, ok := p.tables[e.TableID()]; ok && was != table {
			return fmt.Errorf("one id names both %s and %s", was, table)
		}
		p.tables[e.TableID()] = table
		return err
	case binlog.TypeWriteRows:
		p.open.writes = append(p.open.writes, write{p.tables[e.TableID()], e.Body()[rowStart:]})
	case binlog.TypeIgnorable:
		event, _ := seqevent.ParseMarker(e) // an empty one equals none of the history's
		p.open.events = append(p.open.events, event)
	case binlog.TypeXID:
		p.open = nil
	case binlog.TypeQuery:
		if bytes.HasSuffix(e.Body(), []byte("\x00COMMIT")) {
			p.open = nil
		} else if !bytes.HasSuffix(e.Body(), []byte("\x00BEGIN")) {
			return errors.New("a statement other than BEGIN or COMMIT")
		}
	default:
		if !between {
			return fmt.Errorf("an event of type %s", t)
		}
	}
	return nil
}

// checkMerged checks that merged holds the nodes' transactions, each once and in a valid order.
func checkMerged(nodes []*node, merged []*transaction) error {
	due := map[binlog.UUID][]*transaction{}
	for _, n := range nodes {
		due[n.uuid] = n.expected
	}
	written, unlocked := map[seqevent.Unit]*transaction{}, map[uint64]bool{0: true}
	for _, got := range merged {
		rest := due[got.gtid.UUID]
		if len(rest) == 0 || rest[0].gtid != got.gtid {
			return fmt.Errorf("%s is repeated, or out of its node's order", got.gtid)
		}
		want := rest[0]
		due[got.gtid.UUID] = rest[1:]
		if !slices.Equal(got.events, want.events) ||
			!slices.EqualFunc(got.writes, want.writes, func(a, b write) bool { return a.table == b.table && bytes.Equal(a.row, b.row) }) {
			return fmt.Errorf("%s does not hold what its node wrote", got.gtid)
		}
		for _, w := range want.writes {
			if last := written[w.table]; last != nil && last.turn > want.turn {
				return fmt.Errorf("wrong order: %s wrote %s before %s did", want.gtid, w.table, last.gtid)
			}
			written[w.table] = want
		}
		for _, e := range want.events {
			unlocked[e.Seq] = e.Action == seqevent.Unlock
			if !unlocked[e.After] {
				return fmt.Errorf("wrong order: %s comes before unlock %d", e, e.After)
			}
		}
	}
	for _, n := range nodes {
		if rest := due[n.uuid]; len(rest) > 0 {
			return fmt.Errorf("%s is missing", rest[0].gtid)
		}
	}
	return nil
}

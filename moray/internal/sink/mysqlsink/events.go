package mysqlsink

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
)

const (
	// statementSize is where the events of one BINLOG statement end, unless one row is larger.
	statementSize = 1 << 20
	// statementTables bounds the tables that one opens.
	statementTables = 32
	// From longStatement on, two more round trips cost less than the server's search for multibyte characters.
	longStatement = 128 << 10
)

var errTooLarge = errors.New("the target's max_allowed_packet is too small")

// sendFormat tells the server how to read the session's events. That leaves gtid_next undefined.
func (s *session) sendFormat() error {
	if err := s.binlog(binlog.AppendFormat(nil, binlog.Header{}, binlog.FirstEvent)); err != nil {
		return err
	}
	return s.Exec("SET gtid_next = 'AUTOMATIC'")
}

func (s *session) binlog(parts ...[]byte) error {
	sql := binlog.AppendStatement(s.encoded[:0], parts...)
	if cap(sql) <= 4*statementSize {
		s.encoded = sql
	}
	if len(sql)+16 > s.maxPacket {
		return fmt.Errorf("%w: a row takes %d bytes, and it allows %d", errTooLarge, len(sql)+16, s.maxPacket)
	}
	text := unsafe.String(&sql[0], len(sql)) // the driver copies it, and keeps nothing
	if len(text) < longStatement {
		return s.Exec(text)
	}
	// A table that the statement opens has its expressions read in this character set, and binary leaves their UTF-8 as it is.
	err := s.Exec("SET character_set_client = binary", text)
	if failed := s.Exec("SET character_set_client = utf8mb4"); failed != nil {
		return failed // it comes first, since the session is of no more use
	}
	return err
}

// sendEvents applies edits in their order, by as few statements and events as it can.
func (s *session) sendEvents(edits []edit) error {
	// Without a version the server guesses by the number of columns whether rows have a generated key, and a functional index misleads it.
	if slices.ContainsFunc(edits, func(e edit) bool { return e.layout.mapOptions.GeneratedKey }) {
		if err := s.Exec("/*!80030 SET immediate_server_version = 80030 */"); err != nil {
			return err
		}
	}
	for len(edits) > 0 {
		maps, rows, n := s.statement(edits)
		if err := s.binlog(maps, rows); err != nil {
			return err
		}
		edits = edits[n:]
	}
	return nil
}

// statement returns the table maps and rows events of the first n edits.
func (s *session) statement(edits []edit) (maps, rows []byte, n int) {
	header, limit := binlog.Header{Timestamp: uint32(time.Now().Unix())}, min(statementSize, s.maxPacket/4)
	var tables []*layout
	var open, next shape
	var key rowcodec.Row
	var scanned hashScan
	rows = s.events[:0]
	start := 0
	for ; n < len(edits) && len(rows) < limit; n++ {
		e := &edits[n]
		if len(key) < len(e.before) {
			key = make(rowcodec.Row, len(e.before))
		}
		sought := e.lookupImage(key)
		next.set(e, sought)
		// The server takes a statement's foreign key checks from its first event.
		if n > 0 && (next.size > limit || e.unchecked != edits[0].unchecked) {
			break
		}
		// The server tells a row without columns only by an event that has no bytes for it.
		if n == 0 || !next.equal(&open) || next.bare || e.ownEvent || !scanned.admit(e) {
			scanned = hashScan{}
			scanned.admit(e)
			id := slices.Index(tables, e.layout)
			if id < 0 && len(tables) == statementTables {
				break
			} else if id < 0 {
				id, tables = len(tables), append(tables, e.layout)
				maps = e.layout.AppendMap(maps, header, uint64(id+1), e.layout.mapOptions)
			}
			if n > 0 {
				rows = binlog.CloseRows(rows, start, false)
			}
			open, next = next, open
			start = len(rows)
			rows = binlog.OpenRows(rows, header, open.kind, uint64(id+1), open.rows())
		}
		if e.before != nil {
			rows = e.layout.AppendRow(rows, sought, false)
		}
		if e.after != nil {
			rows = e.layout.AppendRow(rows, e.after, open.kind == binlog.TypePartialUpdateRows)
		}
	}
	rows = binlog.CloseRows(rows, start, true)
	if cap(rows) <= 4*statementSize {
		s.events = rows
	}
	return maps, rows, n
}

// shape is what the edits of one event have in common.
type shape struct {
	layout        *layout
	kind          binlog.Type
	unchecked     bool
	before, after []byte
	// bare and size are of the edit itself.
	bare bool
	size int
}

var eventTypes = [...]binlog.Type{change.Insert: binlog.TypeWriteRows, change.Update: binlog.TypeUpdateRows, change.Delete: binlog.TypeDeleteRows}

func (s *shape) set(e *edit, sought rowcodec.Row) {
	s.layout, s.kind, s.unchecked = e.layout, eventTypes[e.op], e.unchecked
	s.before, s.after = rowcodec.AppendPresent(s.before[:0], sought), rowcodec.AppendPresent(s.after[:0], e.after)
	s.bare, s.size = e.op == change.Insert, 0
	for _, v := range e.after {
		s.bare, s.size = s.bare && v.Kind == rowcodec.Absent, s.size+len(v.Bytes)
		if v.Kind == rowcodec.Patch {
			s.kind = binlog.TypePartialUpdateRows
		}
	}
	for _, v := range sought {
		s.size += len(v.Bytes)
	}
}

func (s *shape) equal(o *shape) bool {
	return s.layout == o.layout && s.kind == o.kind && s.unchecked == o.unchecked && bytes.Equal(s.before, o.before) && bytes.Equal(s.after, o.after)
}

func (s *shape) rows() binlog.Rows {
	r := binlog.Rows{Columns: len(s.layout.Columns), Before: s.before, After: s.after}
	if s.unchecked {
		r.Flags = binlog.RowsNoForeignKeyChecks
	}
	return r
}

package seqevent

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// SelectAll lists a node's sequence table, in the columns that FromSelected takes.
const SelectAll = "SELECT seq, action+0, db, tbl, after_seq FROM " + Schema + "." + Table + " ORDER BY seq"

// Columns of the sequence table, which a binlog identifies by position.
const (
	columnSeq = iota
	columnAction
	columnDB
	columnTable
	columnAfter
	columnNote
)

// actions is by index in the ENUM.
var actions = map[uint64]Action{1: Lock, 2: Unlock}

var errColumns = errors.New("the columns of " + Schema + "." + Table + " are not seq, action, db, tbl, after_seq, note, with their documented types")

var parsers = sync.Pool{New: func() any {
	parser := replication.NewBinlogParser()
	parser.SetRowsEventDecodeFunc(func(e *replication.RowsEvent, data []byte) error {
		at, err := e.DecodeHeader(data)
		if err != nil || e.ColumnBitmap1[0]&1 == 0 { // go-mysql never finishes rows that have no column
			return errColumns
		}
		return e.DecodeData(at, data)
	})
	_, _ = parser.Parse(binlog.AppendFormat(nil, binlog.Header{}, 0)) // without it, every later event fails
	return parser
}}

// Decode returns the events that a rows event of the sequence table appends.
// Updates and deletes, which only tidy the table, append none.
func Decode(tableMap, rows binlog.Event) (events []Event, err error) {
	if t := rows.Type(); t != binlog.TypeWriteRows && t != binlog.TypeWriteRowsV1 {
		return nil, nil
	}
	defer func() {
		if recover() != nil { // go-mysql indexes a table map without checking its length
			events, err = nil, errColumns
		}
	}()
	parser := parsers.Get().(*replication.BinlogParser)
	var parsed *replication.BinlogEvent
	for _, e := range [][]byte{tableMap, rows} {
		if parsed, err = parser.Parse(e); err != nil {
			return nil, errColumns // go-mysql's own text would quote the row
		}
	}
	if rows.EndsStatement() { // or else it keeps the table map
		parsers.Put(parser)
	}
	decoded := parsed.Event.(*replication.RowsEvent)
	if !namesFit(decoded.Table) {
		return nil, errColumns
	}
	for _, row := range decoded.Rows {
		e, err := fromRow(row)
		if err != nil {
			return nil, err
		}
		events = append(events, e)
	}
	return events, nil
}

// namesFit checks what the types cannot tell: that db and tbl, or the two
// actions, are not swapped. Only binlog_row_metadata=FULL logs the names.
func namesFit(table *replication.TableMapEvent) bool {
	starts := func(names []string, want ...string) bool {
		return len(names) == 0 || slices.EqualFunc(names[:min(len(names), len(want))], want, strings.EqualFold)
	}
	return starts(table.ColumnNameString(), "seq", "action", "db", "tbl", "after_seq") &&
		starts(table.EnumStrValueMap()[columnAction], string(Lock), string(Unlock))
}

// FromSelected reads one row of SelectAll, as text with nil for NULL.
func FromSelected(cells [][]byte) (Event, error) {
	row := make([]any, len(cells))
	for i, cell := range cells {
		if n, err := strconv.ParseUint(string(cell), 10, 64); err == nil && i != columnDB && i != columnTable {
			row[i] = n
		} else if cell != nil {
			row[i] = cell
		}
	}
	return fromRow(row)
}

// fromRow reads one row of the sequence table, with the action as its ENUM
// index. A nil is a column that a minimal row image left at its default.
func fromRow(row []any) (Event, error) {
	ok := len(row) > columnAfter
	if !ok {
		return Event{}, errColumns
	}
	number := func(column int) uint64 {
		switch v := row[column].(type) {
		case int64:
			return uint64(v)
		case uint64:
			return v
		}
		ok = ok && row[column] == nil
		return 0
	}
	text := func(column int) string {
		switch v := row[column].(type) {
		case string:
			return strings.Clone(v) // go-mysql's strings point into the event
		case []byte:
			return string(v)
		}
		ok = ok && row[column] == nil
		return ""
	}
	e := Event{Seq: number(columnSeq), Unit: Unit{DB: text(columnDB), Table: text(columnTable)}, After: number(columnAfter)}
	e.Action = actions[number(columnAction)]
	if len(row) > columnNote {
		e.Note = text(columnNote)
	}
	switch {
	case !ok:
		return Event{}, errColumns
	case e.Action == "":
		return Event{}, fmt.Errorf("sequence event %d is neither a lock nor an unlock", e.Seq)
	case e.DB == "":
		return Event{}, fmt.Errorf("sequence event %d names no database", e.Seq)
	case !utf8.ValidString(e.DB) || !utf8.ValidString(e.Table):
		return Event{}, fmt.Errorf("sequence event %d has a name that is not UTF-8; give %s.%s the character set utf8mb4", e.Seq, Schema, Table)
	}
	return e, nil
}

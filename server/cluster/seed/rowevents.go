package seed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/internal/mysql/table"
)

// An INSERT cannot carry two things. The text of a JSON document does not tell a date from a string,
// or a decimal from a double. And the server computes generated columns and functional indexes in the
// loading session, whose time zone must be UTC for the text of a TIMESTAMP to be exact.
//
// Such tables are written as row events, which hold values as they are stored, and are applied in the
// server's own time zone, as its replica thread would apply them. MySQL 8 still computes stored generated
// columns again, so an update of only those columns then gives them the source's values. If the table
// has no key without them, that update finds its row only where the server has computed the same
// value, and otherwise the load stops with error 1032.

// serverModes adds those of the server's own SQL modes that change what an expression gives. An index on
// a virtual column must hold what the server's other sessions will compute.
const serverModes = "SET sql_mode = CONCAT_WS(',', @@SESSION.sql_mode, " +
	"IF(FIND_IN_SET('TIME_TRUNCATE_FRACTIONAL', @@GLOBAL.sql_mode), 'TIME_TRUNCATE_FRACTIONAL', NULL), " +
	"IF(FIND_IN_SET('PAD_CHAR_TO_FULL_LENGTH', @@GLOBAL.sql_mode), 'PAD_CHAR_TO_FULL_LENGTH', NULL))"

func needsRowEvents(d *snapshot.Definition, shape *table.Table) bool {
	return table.DependsOnSession(d.SQL) || slices.ContainsFunc(shape.Columns, func(c table.Column) bool { return c.Type == "json" })
}

// eventWriter turns one table's rows into BINLOG statements.
type eventWriter struct {
	*writer
	table    *rowcodec.Table
	tableMap []byte
	// preamble is what each transaction begins with.
	preamble []string
	// corrections has the columns that each update sets, and virtual those by which an update cannot find a row.
	corrections [][]int
	virtual     []int
	// indexed is set if the server finds a row to update by a key, and not by one scan for each event.
	indexed          bool
	inserts, updates eventList
}

// eventList is row events, of which the last is still open and begins at last.
type eventList struct {
	data []byte
	last int
}

func (l *eventList) open(kind binlog.Type, rows binlog.Rows) {
	if len(l.data) > 0 {
		l.data = binlog.CloseRows(l.data, l.last, false)
	}
	l.last, rows.Flags = len(l.data), binlog.RowsNoForeignKeyChecks
	l.data = binlog.OpenRows(l.data, eventHeader, kind, tableID, rows)
}

const tableID = 1

var eventHeader = binlog.Header{Timestamp: 1}

func (w *writer) rowEvents(ctx context.Context, d *snapshot.Definition, shape *table.Table) error {
	for i, detail := range shape.Details {
		// MySQL prints a binary member in inexact hex, which Declare refuses. Here only its number counts, so any text will do.
		shape.Details[i].Declared = strings.ReplaceAll(detail.Declared, "x'", "'")
	}
	t, err := snapshot.Declare(shape)
	if err != nil {
		return fmt.Errorf("cannot copy table %s: %w", shape.Object, err)
	}
	e := &eventWriter{writer: w, table: t, preamble: []string{"BEGIN"}, corrections: table.CorrectionSteps(d.SQL)}
	e.indexed = strings.Contains(d.SQL, "\n  PRIMARY KEY ") || strings.Contains(d.SQL, "\n  UNIQUE KEY ")
	var opts rowcodec.MapOptions
	for i, detail := range shape.Details {
		opts.Add(&t.Columns[i], detail.Declared, detail.Extra, i == 0 && slices.Index(shape.Key, 0) == 0)
		if detail.Virtual() {
			e.virtual = append(e.virtual, i)
		}
	}
	if opts.GeneratedKey { // without a version the server guesses by the number of columns whether rows have that key
		e.preamble = append(e.preamble, "/*!80030 SET immediate_server_version = 80030 */")
	}
	e.tableMap = t.AppendMap(nil, eventHeader, tableID, opts)

	w.forClient("\n-- The rows of %q, as row events.\n", shape.String())
	w.binlog(binlog.AppendFormat(nil, eventHeader, binlog.FirstEvent))
	w.end()
	w.statements("SET gtid_next = 'AUTOMATIC'", conn.ServerDefaults, serverModes)
	err = w.eachChunk(ctx, d, shape, func(q snapshot.Query) error { return w.view.PackedRows(ctx, t, q, e.add) })
	if errors.Is(err, snapshot.ErrBadValue) {
		return fmt.Errorf("table %s: %w; fix it on the node", shape.Object, err)
	}
	e.commit()
	w.statements(loading...)
	return err
}

// add gives each row an event of its own: a server that skips an error drops the rest of the event.
func (e *eventWriter) add(row rowcodec.Row) error {
	e.inserts.open(binlog.TypeWriteRows, binlog.Rows{Columns: len(row), After: rowcodec.AppendPresent(nil, row)})
	e.inserts.data = e.table.AppendRow(e.inserts.data, row, false)
	for _, i := range e.virtual {
		row[i] = rowcodec.Value{}
	}
	for _, columns := range e.corrections {
		after := make(rowcodec.Row, len(row))
		for _, i := range columns {
			after[i] = row[i]
		}
		// After an event's first row the server counts every column as set, and so computes the values again.
		if e.indexed || len(e.updates.data) == 0 {
			e.updates.open(binlog.TypeUpdateRows, binlog.Rows{Columns: len(row), Before: rowcodec.AppendPresent(nil, row), After: rowcodec.AppendPresent(nil, after)})
		}
		e.updates.data = e.table.AppendRow(e.table.AppendRow(e.updates.data, row, false), after, false)
	}
	e.summary.Rows++
	if len(e.inserts.data) < pieceSize/2 {
		return nil
	}
	e.commit()
	return e.flush()
}

// commit writes the events so far as one transaction.
func (e *eventWriter) commit() {
	if len(e.inserts.data) == 0 {
		return
	}
	e.statements(e.preamble...)
	e.binlog(e.tableMap, binlog.CloseRows(e.inserts.data, e.inserts.last, true))
	e.end()
	if len(e.updates.data) > 0 {
		e.printf("/*!80000 ")
		e.binlog(e.tableMap, binlog.CloseRows(e.updates.data, e.updates.last, true))
		e.statements(" */")
	}
	e.statements("COMMIT")
	e.inserts.data, e.updates.data = e.inserts.data[:0], e.updates.data[:0]
}

func (w *writer) binlog(events ...[]byte) { w.text = binlog.AppendStatement(w.text, events...) }

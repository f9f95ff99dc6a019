package seed

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/mysql/table"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster"
)

const (
	// chunkRows is how many rows are read under one lock on their table.
	chunkRows = 5000
	// pieceSize bounds a Piece, and an INSERT unless one row is larger.
	pieceSize = 1 << 20
	// delimiter ends the definitions that hold semicolons.
	delimiter = ";;//;;"
)

const sqlMode = "NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES"

// loading sets up the session that loads the SQL. A table without a primary key is created as it is, as by a replica.
var loading = append(conn.Settings{SQLMode: sqlMode, LockWait: time.Hour}.SQL(),
	"SET sql_log_bin = 0, foreign_key_checks = 0, explicit_defaults_for_timestamp = 1"+
		" /*!80013 , sql_require_primary_key = 0 */ /*!80030 , sql_generate_invisible_primary_key = 0 */"+
		" /*!80400 , restrict_fk_on_non_standard_key = 0 */")

// writer turns a view into SQL. The first error of emit or of the target sticks.
type writer struct {
	view     *snapshot.View
	accounts []cluster.Account
	emit     func(Piece) error
	summary  Summary
	text     []byte
	err      error
	// target, if set, runs each statement as it ends, and emit gets only the progress.
	target *conn.Session
	// choose and created are as for CopyTo, or nil if every object is to be created.
	choose  func(*snapshot.Definition) Action
	created func(*snapshot.Definition) error
}

// end ends the statement that is being written.
func (w *writer) end() {
	if w.target == nil {
		w.text = append(w.text, ";\n"...)
		return
	}
	if w.err == nil {
		w.err = w.target.Exec(string(w.text))
	}
	w.text = w.text[:0]
}

func (w *writer) statements(all ...string) {
	for _, sql := range all {
		w.text = append(w.text, sql...)
		w.end()
	}
}

// forClient writes what only a file has: comments, and commands of the mysql client.
func (w *writer) forClient(format string, args ...any) {
	if w.target == nil {
		w.printf(format, args...)
	}
}

func (w *writer) create(d *snapshot.Definition) {
	w.forClient("\n")
	if d.Kind != snapshot.KindDatabase {
		w.statements("USE " + sqltext.QuoteName(d.DB))
	}
	isProgram := d.Kind != snapshot.KindDatabase && d.Kind != snapshot.KindTable
	if isProgram {
		w.statements("SET " + d.Settings)
	}
	if isProgram && w.target == nil {
		w.printf("DELIMITER %s\n%s\n%[1]s\nDELIMITER ;\n", delimiter, d.Disabled())
	} else {
		w.statements(d.Disabled())
	}
	if w.err == nil && w.created != nil {
		w.err = w.created(d)
	}
	if isProgram {
		w.statements("SET NAMES utf8mb4, sql_mode = '" + sqlMode + "'")
	}
}

func (w *writer) printf(format string, args ...any) { w.text = fmt.Appendf(w.text, format, args...) }

func (w *writer) flush() error {
	if w.target != nil && w.err == nil {
		w.err = w.emit(Piece{Summary: w.summary})
	}
	for piece := range slices.Chunk(w.text, pieceSize) {
		if w.err == nil {
			w.err = w.emit(Piece{SQL: piece, Summary: w.summary})
		}
	}
	w.text = w.text[:0]
	return w.err
}

func (w *writer) write(ctx context.Context) error {
	for _, d := range w.view.Definitions {
		if d.Fault != "" {
			return fmt.Errorf("cannot copy %s %s.%s: %s", strings.ToLower(d.Kind), d.DB, d.Name, d.Fault)
		}
	}
	var tables, programs []*snapshot.Definition
	actions := map[*snapshot.Definition]Action{}
	w.forClient("-- A binweave snapshot. Pipe it into an empty MySQL server, which can then follow the global log by auto-position.\n")
	w.statements(loading...)
	for i := range w.view.Definitions {
		d := &w.view.Definitions[i]
		if w.choose != nil {
			actions[d] = w.choose(d)
		}
		switch {
		case actions[d] == Keep:
		case d.Kind == snapshot.KindDatabase:
			w.create(d)
		case d.Kind == snapshot.KindTable:
			if actions[d] == Create {
				w.create(d)
			}
			w.summary.EstimatedRows += d.Rows
			w.summary.Tables++
			tables = append(tables, d)
		default:
			programs = append(programs, d)
		}
	}
	for _, d := range tables {
		if err := w.rows(ctx, d, actions[d]); err != nil {
			return err
		}
	}
	for _, d := range programs {
		w.create(d)
	}
	w.statements(accountStatements(w.accounts)...)
	// Last, so that a server that has only part of the rows does not pass for ready.
	if w.summary.GTIDSet != "" {
		w.forClient("\n")
		w.statements("SET @@GLOBAL.gtid_purged = /*!80000 '+'*/ " + sqltext.Quote(w.summary.GTIDSet))
	}
	return w.flush()
}

func (w *writer) rows(ctx context.Context, d *snapshot.Definition, action Action) error {
	if len(d.Nodes) == 0 || w.err != nil {
		return w.err
	}
	shape, err := w.view.Describe(ctx, seqevent.Unit{DB: d.DB, Table: d.Name})
	if err != nil {
		return err
	}
	verb := "INSERT"
	if action == AddRows {
		verb = "INSERT IGNORE"
	} else if needsRowEvents(d, shape) {
		return w.rowEvents(ctx, d, shape)
	}
	return w.eachChunk(ctx, d, shape, func(q snapshot.Query) error { return w.inserts(ctx, verb, shape, q) })
}

// eachChunk passes on the queries that together give all rows of a table.
func (w *writer) eachChunk(ctx context.Context, d *snapshot.Definition, shape *table.Table, each func(snapshot.Query) error) (err error) {
	for r := (snapshot.Range{Table: shape.Object}); ; r.After = r.Last {
		if shape.Key != nil {
			if r.Last, err = w.view.Bound(ctx, r.Table, r.After, chunkRows); err != nil {
				return err
			}
		}
		for _, node := range d.Nodes {
			if err := each(snapshot.Query{Range: r, Node: node}); err != nil {
				return err
			}
		}
		if r.Last == nil {
			return nil
		}
	}
}

// inserts writes a query's rows as INSERT statements, without their generated columns.
func (w *writer) inserts(ctx context.Context, verb string, t *table.Table, q snapshot.Query) error {
	var columns []int
	var names []string
	for i, c := range t.Columns {
		if !t.Details[i].Generated {
			columns, names = append(columns, i), append(names, sqltext.QuoteName(c.Name))
		}
	}
	insert, open := verb+" INTO "+t.SQLName()+" ("+strings.Join(names, ", ")+") VALUES\n", false
	end := func() {
		if open {
			w.end()
			open = false
		}
	}
	defer end()
	return w.view.Rows(ctx, q, len(t.Columns), func(row [][]byte) error {
		if open {
			w.text = append(w.text, ",\n"...)
		} else {
			w.text, open = append(w.text, insert...), true
		}
		w.text = append(w.text, '(')
		for n, i := range columns {
			if n > 0 {
				w.text = append(w.text, ',')
			}
			w.text = t.Columns[i].AppendLiteral(w.text, row[i])
		}
		w.text = append(w.text, ')')
		w.summary.Rows++
		if len(w.text) < pieceSize/2 {
			return nil
		}
		end()
		return w.flush()
	})
}

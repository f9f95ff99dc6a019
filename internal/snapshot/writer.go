package snapshot

import (
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/cluster"
	"github.com/binweave/binweave/internal/table"
	"github.com/binweave/binweave/seqevent"
)

const (
	// chunkRows is how many rows are read under one lock on their table.
	chunkRows = 5000
	// pieceSize bounds a Piece, and an INSERT unless one row is larger.
	pieceSize = 1 << 20
	// delimiter ends the definitions that hold semicolons.
	delimiter = ";;//;;"
)

const session = "SET NAMES utf8mb4, sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES', time_zone = '+00:00'"

// writer turns the nodes' parts into SQL. The first error of emit sticks.
type writer struct {
	emit    func(Piece) error
	summary Summary
	text    []byte
	err     error
}

func (w *writer) printf(format string, args ...any) { w.text = fmt.Appendf(w.text, format, args...) }

func (w *writer) flush() error {
	for piece := range slices.Chunk(w.text, pieceSize) {
		if w.err == nil {
			w.err = w.emit(Piece{SQL: piece, Summary: w.summary})
		}
	}
	w.text = w.text[:0]
	return w.err
}

func (w *writer) write(parts []*part) error {
	objects, err := union(parts)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(objects, func(o *object) bool { return o.broken }); i >= 0 {
		return fmt.Errorf("%s refers to something that is gone, so no server could create it; drop or mend it", objects[i])
	}
	w.printf("-- A binweave snapshot. Pipe it into an empty MySQL server, which can then follow the global log by auto-position.\n")
	w.printf("%s, sql_log_bin = 0, foreign_key_checks = 0, explicit_defaults_for_timestamp = 1;\n", session)
	programs := slices.IndexFunc(append(objects, &object{}), func(o *object) bool { return o.kind != kindDatabase && o.kind != kindTable })
	for _, o := range objects[:programs] {
		if w.summary.EstimatedRows += o.n; o.kind == kindTable {
			w.summary.Tables++
			w.printf("\nUSE %s;", cluster.Name(o.db))
		}
		w.printf("\n%s;\n", o.create)
	}
	for _, p := range parts {
		for _, o := range p.schema.objects {
			if o.hasRows() && p.gives(o.db, o.name) {
				if err := w.rows(p, o); err != nil {
					return err
				}
			}
		}
		if err := p.schema.mustBeInPlace(p.Session); err != nil {
			return err
		}
	}
	for _, o := range byDependency(objects[programs:]) {
		w.printf("\nUSE %s;\nSET %s;\nDELIMITER %s\n%s\n%[3]s\nDELIMITER ;\n%[5]s;\n", cluster.Name(o.db), o.settings(), delimiter, o.disabled(), session)
	}
	// Last, so that a server that has only part of the rows does not pass for ready.
	if w.summary.GTIDSet != "" {
		w.printf("\nSET @@GLOBAL.gtid_purged = /*!80000 '+'*/ %s;\n", cluster.Quote(w.summary.GTIDSet))
	}
	return w.flush()
}

// union lists each object once. A table that several nodes give is a sharded one, and gets all their rows.
func union(parts []*part) (objects []*object, err error) {
	first := map[[3]string]*object{}
	for _, p := range parts {
		for _, o := range p.schema.objects {
			key := [3]string{o.kind, o.db, o.name}
			switch earlier := first[key]; {
			case o.kind != kindDatabase && !p.gives(o.db, o.table):
			case earlier == nil:
				first[key], objects = o, append(objects, o)
			case o.kind == kindTable && earlier.shape() != o.shape():
				return nil, fmt.Errorf("%s has no owner, and is defined differently on %s than on another node; make them alike", o, p)
			}
		}
	}
	slices.SortStableFunc(objects, func(a, b *object) int { return slices.Index(kinds, a.kind) - slices.Index(kinds, b.kind) })
	return objects, nil
}

// byDependency moves each view behind those that it names. MySQL shows them with their database.
func byDependency(objects []*object) (ordered []*object) {
	placed := map[*object]bool{}
	views := slices.DeleteFunc(slices.Clone(objects), func(o *object) bool { return o.kind != kindView })
	var place func(*object)
	place = func(o *object) {
		if placed[o] {
			return
		}
		placed[o] = true
		for _, view := range views {
			if o.kind == kindView && strings.Contains(o.create, view.sqlName()) {
				place(view)
			}
		}
		ordered = append(ordered, o)
	}
	for _, o := range objects {
		place(o)
	}
	return ordered
}

func (w *writer) rows(p *part, o *object) error {
	t, err := table.Describe(p.Session, seqevent.Unit{DB: o.db, Table: o.name})
	if err != nil {
		return err
	}
	var last table.Key
	for more := true; more; {
		query := t.Query(func(_ int, c table.Column) string { return c.Select() }, t.Between(last, nil))
		if t.Key != nil {
			query += fmt.Sprint(" LIMIT ", chunkRows)
		}
		if last, err = w.chunk(p, t, query); err != nil {
			return err
		}
		// The chunk's lock still holds, so this is the table that it read.
		if err := o.mustStand(p.Session); err != nil {
			return err
		}
		if err := release(p.Session); err != nil {
			return err
		}
		more = last != nil
	}
	if o.volatile() {
		if now, err := p.Executed(); err != nil {
			return err
		} else if !p.executed.ContainsSet(now) {
			return fmt.Errorf("%s is %s, which keeps no earlier state; convert it to InnoDB or stop all writes, since %s %w", o, o.engine, p, errChanged)
		}
	}
	return nil
}

// chunk writes a query's rows, and returns the last key if there may be more.
func (w *writer) chunk(p *part, t *table.Table, query string) (last table.Key, err error) {
	var names []string
	for _, c := range t.Columns {
		names = append(names, cluster.Name(c.Name))
	}
	insert, open, count := "INSERT INTO "+t.SQLName()+" ("+strings.Join(names, ", ")+") VALUES\n", false, 0
	end := func() {
		if open {
			w.text, open = append(w.text, ";\n"...), false
		}
	}
	err = p.Stream(query, func(row [][]byte) error {
		if open {
			w.text = append(w.text, ",\n"...)
		} else {
			w.text, open = append(w.text, insert...), true
		}
		w.text = append(w.text, '(')
		for i, c := range t.Columns {
			if i > 0 {
				w.text = append(w.text, ',')
			}
			w.text = c.AppendLiteral(w.text, row[i])
		}
		w.text = append(w.text, ')')
		w.summary.Rows++
		if count++; count == chunkRows {
			last = t.KeyOf(row)
		}
		if len(w.text) < pieceSize/2 {
			return nil
		}
		end()
		return w.flush()
	})
	end()
	return last, err
}

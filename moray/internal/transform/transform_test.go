package transform

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// declare takes columns as NAME:TYPE, with :key or :generated after it. Former names of a table or a column follow its name, after <.
func declare(name string, columns ...string) *rowcodec.Table {
	t := &rowcodec.Table{}
	t.DB, name, _ = strings.Cut(name, ".")
	name, former, renamed := strings.Cut(name, "<")
	t.Name = name
	if renamed {
		t.Former = []sqltext.Object{{DB: t.DB, Table: former}}
	}
	for i, text := range columns {
		parts := append(strings.Split(text, ":"), "")
		c := must(rowcodec.Declare(strings.ReplaceAll(parts[1], "+", " "), "utf8mb4"))
		names := strings.Split(parts[0], "<")
		c.Name, c.Former, c.Generated = names[0], names[1:], parts[2] == "generated"
		if parts[2] == "key" {
			t.Key = append(t.Key, i)
		}
		t.Columns = append(t.Columns, c)
	}
	return t
}

// pack reads values between commas, where - is Absent.
func pack(t *rowcodec.Table, text string) (row rowcodec.Row) {
	for i, v := range strings.Split(text, ",") {
		if kind, special := map[string]rowcodec.Kind{"-": rowcodec.Absent, "NULL": rowcodec.Null, "PATCH": rowcodec.Patch}[v]; special {
			row = append(row, rowcodec.Value{Kind: kind})
		} else {
			row = append(row, rowcodec.Value{Kind: rowcodec.Packed, Bytes: must(t.Columns[i].Pack([]byte(v)))})
		}
	}
	return row
}

// describe puts quotes around Text, so what lacks them has kept its packed bytes.
func describe(c change.Change) string {
	line := fmt.Sprint(c.Op, " ", c.Table)
	if c.Table.Like.Table != "" {
		line += " like " + c.Table.Like.String()
	}
	for _, row := range []rowcodec.Row{c.Before, c.After} {
		var fields []string
		for i, v := range row {
			column := &c.Table.Columns[i]
			text := map[rowcodec.Kind]string{rowcodec.Null: "NULL", rowcodec.Patch: "PATCH", rowcodec.Text: "'" + string(v.Bytes) + "'"}[v.Kind]
			if v.Kind == rowcodec.Packed {
				text = string(must(column.AppendText(nil, v)))
			}
			if v.Kind != rowcodec.Absent {
				fields = append(fields, column.Name+"="+text)
			}
		}
		if row != nil {
			line += " {" + strings.Join(fields, " ") + "}"
		}
	}
	return line
}

func patternOf(text string) pattern.Pattern {
	db, table, _ := strings.Cut(text, ".")
	return pattern.Pattern{DB: db, Table: cmp.Or(table, "*")}
}

// transcript plays lines that declare tables, add to a flow, and pass changes and statements through it.
type transcript struct {
	cfg     config.Flow
	columns map[string][]string
}

func (x *transcript) configure(words []string) {
	switch words[0] {
	case "table":
		x.columns[words[1]] = words[2:]
	case "rename":
		db, table, _ := strings.Cut(words[2], ".")
		x.cfg.Renames = append(x.cfg.Renames, config.Rename{From: patternOf(words[1]), DB: db, Table: table})
	default:
		f := config.Filter{Tables: []pattern.Pattern{patternOf(words[1])}}
		*map[string]*[]string{"columns": &f.Columns, "skip_columns": &f.SkipColumns, "skip_ops": &f.SkipOps}[words[0]] = words[2:]
		x.cfg.Filters = append(x.cfg.Filters, f)
	}
}

// transaction reads OP TABLE ROW [ROW], or a statement. A table may be followed by @ and the name to give it.
func (x *transcript) transaction(line string) *change.Txn {
	t, words := &change.Txn{ID: binlog.GTID{Number: 7}}, strings.Fields(line)
	c := change.Change{Op: map[string]change.Op{"insert": change.Insert, "copy": change.Insert, "update": change.Update, "delete": change.Delete}[words[0]]}
	if c.Op == 0 {
		t.Statement = &change.Statement{SQL: line, DB: "shop", Objects: sqltext.Read([]byte(line), "shop", 0).Objects}
		return t
	}
	model, name, _ := strings.Cut(words[1], "@")
	c.Table = declare(cmp.Or(name, model), x.columns[model]...)
	if c.Op != change.Insert {
		c.Before = pack(c.Table, words[2])
	}
	if c.Op != change.Delete {
		c.After = pack(c.Table, words[len(words)-1])
	}
	t.Changes, t.Copy = []change.Change{c}, words[0] == "copy"
	return t
}

func (x *transcript) apply(t *testing.T, lines string) string {
	stage := must(New(x.cfg, false))
	defer stage.Close()
	var out strings.Builder
	for line := range strings.SplitSeq(lines, "\n") {
		txn := x.transaction(line)
		err := stage.Apply(t.Context(), txn)
		if halt, ok := errors.AsType[*change.HaltError](err); ok && halt.ID == txn.ID {
			fmt.Fprintf(&out, "halt %s: %v\n", halt.Table, halt.Err)
			continue
		} else if err != nil {
			t.Fatalf("%s: %v is no halt with the GTID", line, err)
		} else if txn.Empty() {
			out.WriteString("nothing\n")
		} else if s := txn.Statement; s != nil {
			fmt.Fprintf(&out, "in %s: %s %v\n", s.DB, strings.Join(strings.Fields(s.SQL), " "), s.Objects)
		}
		for _, c := range txn.Changes {
			fmt.Fprintln(&out, describe(c))
		}
	}
	return out.String()
}

func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		x := transcript{columns: map[string][]string{}}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			switch d.Cmd {
			case "flow":
				x.cfg = config.DefaultFlow("f")
				for line := range strings.Lines(d.Input) {
					x.configure(strings.Fields(line))
				}
			case "lua":
				x.cfg.Lua = config.Document{Path: "/etc/t.lua", Text: "function transform(c)\n" + d.Input + "\nend"}
			default:
				return x.apply(t, d.Input)
			}
			return ""
		})
	})
}

func scripted(body string) config.Flow {
	cfg := config.DefaultFlow("f")
	cfg.Lua = config.Document{Path: "t.lua", Text: "function transform(c) " + body + " end"}
	return cfg
}

func TestNothingConfiguredTouchesNothing(t *testing.T) {
	stage, table := must(New(config.DefaultFlow("f"), false)), declare("d.t", "id:int")
	txn := &change.Txn{Changes: []change.Change{{Op: change.Insert, Table: table, After: pack(table, "1")}}}
	if n := testing.AllocsPerRun(10, func() { _ = stage.Apply(t.Context(), txn) }); n > 0 || txn.Changes[0].Table != table {
		t.Errorf("%v allocations, and %s", n, describe(txn.Changes[0]))
	}
}

func TestChangesKeepWhatIsNotTheScripts(t *testing.T) {
	cfg := scripted(`c.table = "t" .. c.after.id; c.after.note = ("x"):rep(1000); return c`)
	cfg.Filters = []config.Filter{{Tables: []pattern.Pattern{patternOf("D")}, SkipColumns: []string{"secret"}}}
	cfg.Renames = []config.Rename{{From: patternOf("D"), DB: "e"}}
	stage, table := must(New(cfg, true)), declare("d.t", "secret:int", "id:int:key", "doc:json", "raw:varchar(9)")
	defer stage.Close()
	// Text would tell neither of these: a DECIMAL in a document, and bytes that are no UTF-8.
	row := pack(table, "1,1,-,-")
	row[2] = rowcodec.Value{Kind: rowcodec.Packed, Bytes: must(rowcodec.PackJSON([]byte("1.50"), func([]string) ([]string, error) { return []string{"DECIMAL"}, nil }))}
	row[3] = rowcodec.Value{Kind: rowcodec.Packed, Bytes: []byte("\xff")}
	apply := func(id int) (change.Change, *change.Txn) {
		row[1] = pack(table, fmt.Sprint("1,", id))[1]
		txn := &change.Txn{Changes: []change.Change{{Op: change.Update, Unchecked: true, Partial: true, Needs: &binlog.GTID{Number: 3}, Table: table, Before: row, After: row}}}
		if err := stage.Apply(t.Context(), txn); err != nil {
			t.Fatal(err)
		}
		return txn.Changes[0], txn
	}
	c, txn := apply(1)
	if !c.Unchecked || !c.Partial || c.Needs.Number != 3 || txn.Size < 1000 || c.Table.String() != "e.t1" || c.Table.Like.String() != "e.t" || fmt.Sprint(c.Table.Key) != "[0]" {
		t.Errorf("got %+v of size %d", c, txn.Size)
	}
	for i, v := range row[1:] {
		if c.After[i].Kind != rowcodec.Packed || !bytes.Equal(c.After[i].Bytes, v.Bytes) {
			t.Errorf("column %d became %v", i, c.After[i])
		}
	}
	if again, _ := apply(1); again.Table != c.Table {
		t.Error("the same table has another address")
	}
	for id := range maxCached + 1 {
		apply(id)
	}
	if n := max(len(stage.script.shapes), len(stage.renames.tables)); n > maxCached {
		t.Errorf("%d tables are cached", n)
	}
}

func BenchmarkMask(b *testing.B) {
	stage := must(New(scripted(`for row in rows(c) do row.email = mask(row.email, 1) end return c`), false))
	table := declare("d.t", "id:bigint:key", "email:varchar(50)", "total:decimal(10,2)", "created:datetime", "n:int")
	row := pack(table, "1000,ann@example.com,12.50,2024-01-31,1")
	for b.Loop() {
		if err := stage.Apply(b.Context(), &change.Txn{Changes: []change.Change{{Op: change.Insert, Table: table, After: row}}}); err != nil {
			b.Fatal(err)
		}
	}
}

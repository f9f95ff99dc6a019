// Package sample reads and prints changes as JSON, with every digit of their numbers.
package sample

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
)

// Example is a sample, for messages.
const Example = `{"op": "insert", "db": "shop", "table": "users", "after": {"id": 1}}`

type sample struct {
	Op, DB, Table string
	Before, After row
	Key           []string
	Time          int64
	Snapshot      bool
}

// row keeps the order of its fields.
type row []field

type field struct {
	name  string
	value json.RawMessage
}

func (r *row) UnmarshalJSON(data []byte) error {
	d := json.NewDecoder(bytes.NewReader(data))
	if first, err := d.Token(); first == nil {
		return err
	} else if first != json.Delim('{') {
		return errors.New(`before and after are objects, such as {"id": 1}`)
	}
	for *r = (row{}); d.More(); {
		name, err := d.Token()
		if err != nil {
			return err
		}
		f := field{name: fmt.Sprint(name)}
		if err := d.Decode(&f.value); err != nil {
			return err
		}
		*r = append(*r, f)
	}
	return nil
}

// Read yields a transaction for each sample, of objects or arrays of them. It ends with the first error.
func Read(in io.Reader) iter.Seq2[*change.Txn, error] {
	return func(yield func(*change.Txn, error) bool) {
		for d := json.NewDecoder(in); ; {
			list := make([]json.RawMessage, 1)
			err := d.Decode(&list[0])
			if errors.Is(err, io.EOF) {
				return
			} else if err == nil && list[0][0] == '[' {
				err = json.Unmarshal(bytes.Clone(list[0]), &list)
			}
			if err != nil {
				yield(nil, fmt.Errorf("cannot read it as JSON: %w", err))
				return
			}
			for _, text := range list {
				if t, err := parse(text); !yield(t, err) || err != nil {
					return
				}
			}
		}
	}
}

func parse(text []byte) (*change.Txn, error) {
	s := sample{Time: time.Now().Unix()}
	d := json.NewDecoder(bytes.NewReader(text))
	d.DisallowUnknownFields()
	if !utf8.Valid(text) {
		return nil, errors.New("it is not in UTF-8")
	} else if err := d.Decode(&s); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = fmt.Errorf("%s cannot be a JSON %s", cmp.Or(strings.ToLower(wrong.Field), "a sample"), wrong.Value)
		}
		return nil, fmt.Errorf("%s; write it like %s", strings.TrimPrefix(err.Error(), "json: "), Example)
	}
	c := change.Change{Op: change.Update, Table: &rowcodec.Table{DB: cmp.Or(s.DB, "test"), Name: cmp.Or(s.Table, "test")}}
	if s.Before == nil {
		c.Op = change.Insert
	} else if s.After == nil {
		c.Op = change.Delete
	}
	if op := strings.ToLower(strings.TrimSpace(s.Op)); s.Before == nil && s.After == nil || op != "" && op != c.Op.String() {
		return nil, fmt.Errorf("op %q does not go with its rows: an insert has after, a delete has before, and an update has both", s.Op)
	}
	if err := s.declare(c.Table); err != nil {
		return nil, err
	}
	c.Before, c.After = s.Before.values(c.Table), s.After.values(c.Table)
	return &change.Txn{Time: time.Unix(s.Time, 0), Copy: s.Snapshot, Changes: []change.Change{c}}, nil
}

// widths lists types so that each can show the values of those before it.
var widths = []rowcodec.Type{rowcodec.BigInt, rowcodec.Double, rowcodec.Decimal, rowcodec.JSON, rowcodec.Blob}

func typeOf(value []byte) rowcodec.Type {
	switch {
	case value[0] == '"':
		return rowcodec.Blob
	case value[0] == '{' || value[0] == '[':
		return rowcodec.JSON
	case value[0] > '9': // true, false, null
	case bytes.ContainsAny(value, "eE"):
		return rowcodec.Double
	case bytes.ContainsRune(value, '.'):
		return rowcodec.Decimal
	}
	return rowcodec.BigInt
}

func (s *sample) declare(t *rowcodec.Table) error {
	for _, r := range []row{s.Before, s.After} {
		seen := map[int]bool{}
		for _, f := range r {
			i, kind := t.Find(f.name), typeOf(f.value)
			if i < 0 {
				i, t.Columns = len(t.Columns), append(t.Columns, rowcodec.Column{Name: f.name, Type: kind, Nullable: true})
			} else if slices.Index(widths, kind) > slices.Index(widths, t.Columns[i].Type) {
				t.Columns[i].Type = kind
			}
			if seen[i] || f.name == "" {
				return fmt.Errorf("the column name %q is empty, or twice in a row", f.name)
			}
			seen[i] = true
		}
	}
	if s.Key == nil { // the table has some key that the sample does not show
		t.Key, t.Columns = []int{len(t.Columns)}, append(t.Columns, rowcodec.Column{Generated: true})
	}
	for _, name := range s.Key {
		t.Key = append(t.Key, t.Find(name))
		if t.Find(name) < 0 {
			return fmt.Errorf("key names %q, which its rows lack", name)
		}
	}
	return nil
}

func (r row) values(t *rowcodec.Table) rowcodec.Row {
	if r == nil {
		return nil
	}
	values := make(rowcodec.Row, len(t.Columns))
	for _, f := range r {
		text := string(f.value)
		switch text {
		case "null":
			values[t.Find(f.name)].Kind = rowcodec.Null
			continue
		case "true":
			text = "1"
		case "false":
			text = "0"
		}
		var printed []byte
		if text[0] == '"' {
			_ = json.Unmarshal(f.value, &text) // the decoder has checked it
		} else if typeOf(f.value) == rowcodec.JSON {
			column := rowcodec.Column{Type: rowcodec.JSON, Size: 4}
			if packed, err := column.Pack(f.value); err == nil {
				printed, _ = column.AppendText(nil, rowcodec.Value{Kind: rowcodec.Packed, Bytes: packed})
			}
		}
		values[t.Find(f.name)] = rowcodec.Value{Kind: rowcodec.Text, Bytes: []byte(cmp.Or(string(printed), text))}
	}
	return values
}

// Format returns a change that stems from a sample as one line.
func Format(c change.Change) string {
	line := fmt.Sprintf(`{"op": "%s", "db": %s, "table": %s`, c.Op, quote(c.Table.DB), quote(c.Table.Name))
	for i, r := range []rowcodec.Row{c.Before, c.After} {
		var fields []string
		for j, v := range r {
			if column := &c.Table.Columns[j]; v.Kind != rowcodec.Absent {
				fields = append(fields, quote(column.Name)+": "+formatValue(column.Type, v))
			}
		}
		if r != nil {
			line += fmt.Sprintf(`, "%s": {%s}`, []string{"before", "after"}[i], strings.Join(fields, ", "))
		}
	}
	return line + "}"
}

func formatValue(column rowcodec.Type, v rowcodec.Value) string {
	text := string(v.Bytes)
	if v.Kind == rowcodec.Null {
		return "null"
	} else if column != rowcodec.Blob && json.Valid(v.Bytes) && text == strings.TrimSpace(text) && !strings.ContainsAny(text, "\r\n") &&
		text[0] != '"' && (column == rowcodec.JSON) == (typeOf(v.Bytes) == rowcodec.JSON) && (column == rowcodec.JSON || text[0] <= '9') {
		return text
	}
	return quote(text)
}

func quote(text string) string {
	var b strings.Builder
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	_ = e.Encode(text) // a string always has a form
	return strings.TrimSuffix(b.String(), "\n")
}

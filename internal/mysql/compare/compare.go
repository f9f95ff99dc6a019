// Package compare finds the rows in which two copies of a table differ.
//
//   - Rows are read as package table reads them for a snapshot, so every stored value counts exactly.
//   - A side may be several servers, whose rows together are the table's.
//   - The package knows nothing of replication. Whether a difference is only lag is for the caller to find out.
package compare

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/mysql/table"
)

// Difference is a row or a table that the replica has otherwise.
type Difference struct {
	sqltext.Object
	// Key is the row's, as an SQL condition. It is empty for the table as a whole.
	Key    string `json:"key"`
	Kind   string `json:"kind"`
	Detail string `json:"detail"`
}

// The kinds of difference.
const (
	Missing = "missing"
	Extra   = "extra"
	Differs = "differs"
)

// Describe returns a table's shape on the first server that has it, or nil.
func Describe(servers []*conn.Session, name sqltext.Object) (*table.Table, error) {
	for _, s := range servers {
		if t, err := table.Describe(s, name); !conn.Gone(err) {
			return t, err
		}
	}
	return nil, nil
}

// Shapes returns how two results of Describe differ, or nil if their rows can be compared or neither has the table.
func Shapes(want, got *table.Table) *Difference {
	switch {
	case want == nil && got == nil:
		return nil
	case got == nil:
		return &Difference{Object: want.Object, Kind: Missing, Detail: "the replica lacks the table, or its user may not see it"}
	case want == nil:
		return &Difference{Object: got.Object, Kind: Extra, Detail: "only the replica has the table"}
	case !slices.Equal(want.Columns, got.Columns):
		return &Difference{Object: want.Object, Kind: Differs, Detail: fmt.Sprintf("the columns are %v, and should be %v", got.Columns, want.Columns)}
	}
	return nil
}

// Rows is one side's rows of a range.
type Rows struct {
	Count int64

	shape *table.Table
	// byKey holds each row's literals under the condition that finds it. A side that has lost the
	// key may have several rows under one. keys lists the conditions in the order of the rows.
	byKey map[string][][]string
	keys  []string
	// digest stands for all rows of a table without a key. It is a sum, so that order does not count and repeats do.
	digest uint64
}

// wholeTable is the one key of a table without a key.
const wholeTable = "TRUE"

// memberText is the type of a second reading of an ENUM or a SET, by its text.
const memberText = "member text"

// newRows adds that reading for each column whose members may not be printed as they are.
func newRows(t *table.Table) *Rows {
	extended := *t
	extended.Columns = slices.Clone(t.Columns)
	for _, c := range t.Columns {
		if table.MayBeInexact(c.Members) {
			extended.Columns = append(extended.Columns, table.Column{Name: c.Name, Type: memberText})
		}
	}
	rows := &Rows{shape: &extended, byKey: map[string][][]string{}}
	if t.Key == nil {
		rows.keys = []string{wholeTable}
	}
	return rows
}

// Read returns the rows that match a condition on some servers. With lock, they
// stay under a shared lock until each session's transaction ends.
func Read(servers []*conn.Session, t *table.Table, where string, lock bool) (*Rows, error) {
	rows, suffix := newRows(t), ""
	if lock {
		suffix = " LOCK IN SHARE MODE"
	}
	for _, s := range servers {
		if err := rows.shape.Read(s, compared, where, suffix, rows.add); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// compared is the expression whose value must be the same on both sides. Large values, which are never part of a key, are hashed.
func compared(_ int, c table.Column) string {
	name := sqltext.QuoteName(c.Name)
	switch {
	case c.Type == "json": // a date prints like a string, but JSON_SEARCH finds only strings
		return fmt.Sprintf("CONCAT_WS(' ', SHA2(%s, 256), JSON_LENGTH(JSON_SEARCH(%[1]s, 'all', '%%')))", name)
	case strings.HasSuffix(c.Type, "blob") || strings.HasSuffix(c.Type, "text"):
		return "SHA2(" + name + ", 256)"
	}
	return c.Select()
}

func (r *Rows) add(cells [][]byte) error {
	values := make([]string, len(r.shape.Columns))
	text := make([]byte, 0, 128)
	for i, c := range r.shape.Columns {
		text = c.AppendLiteral(text[:0], cells[i])
		values[i] = string(text)
	}
	r.Count++
	if r.shape.Key == nil {
		sum := sha256.Sum256([]byte(strings.Join(values, ",")))
		r.digest += binary.LittleEndian.Uint64(sum[:])
		return nil
	}
	key := r.shape.Is(values)
	if r.byKey[key] == nil {
		r.keys = append(r.keys, key)
	}
	r.byKey[key] = append(r.byKey[key], values)
	return nil
}

func same(key string, a, b *Rows) bool {
	if key == wholeTable {
		return a.Count == b.Count && a.digest == b.digest
	}
	return slices.EqualFunc(a.byKey[key], b.byKey[key], slices.Equal)
}

// Keys returns a condition for each row that differs, by which Read finds that row again.
func Keys(want, got *Rows) []string {
	extra := slices.DeleteFunc(slices.Clone(got.keys), func(key string) bool { return key == wholeTable || want.byKey[key] != nil })
	return slices.DeleteFunc(slices.Concat(want.keys, extra), func(key string) bool { return same(key, want, got) })
}

// Row returns how the row with one of Keys differs, or nil if it does not.
func Row(key string, want, got *Rows) *Difference {
	if same(key, want, got) {
		return nil
	}
	wanted, found := want.byKey[key], got.byKey[key]
	d := &Difference{Object: want.shape.Object, Key: key, Kind: Differs}
	switch {
	case key == wholeTable:
		d.Key, d.Detail = "", fmt.Sprintf("the table has no key to name its rows by; the replica has %d, and should have %d", got.Count, want.Count)
	case found == nil:
		d.Kind, d.Detail = Missing, "the replica lacks the row"
	case wanted == nil:
		d.Kind, d.Detail = Extra, "only the replica has the row"
	case len(found) > 1 || len(wanted) > 1:
		d.Detail = fmt.Sprintf("the replica has %d rows with this key, and the nodes have %d", len(found), len(wanted))
	default:
		var names []string
		for i, c := range want.shape.Columns {
			if wanted[0][i] != found[0][i] && !slices.Contains(names, c.Name) {
				names = append(names, c.Name)
			}
		}
		d.Detail = "in " + strings.Join(names, ", ")
	}
	return d
}

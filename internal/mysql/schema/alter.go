package schema

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// apply returns what the alteration makes of a table. As in MySQL's
// mysql_prepare_alter_table, DROP, CHANGE and RENAME all go by the old names, and
// then ADD, FIRST and AFTER take effect in their order, by the new ones.
func (a *alteration) apply(old *table, name string) (*table, error) {
	t := old.clone()
	t.Charset = cmp.Or(a.charset, a.converted, t.Charset)
	renamed, err := a.keepColumns(t)
	if err == nil {
		err = a.placeColumns(t)
	}
	if err != nil {
		return nil, err
	}
	a.keepIndexes(t, renamed)
	for _, x := range a.indexes {
		t.addIndex(x)
	}
	if err := t.finishIndexes(); err != nil {
		return nil, err
	}
	a.alterForeign(t, name)
	return t, nil
}

// keepColumns deals with the old columns, and returns the new name of each that stays.
func (a *alteration) keepColumns(t *table) (map[string]string, error) {
	replaced, missing := map[string]*columnClause{}, maps.Clone(a.droppedColumns)
	for i, c := range a.columns {
		if name := strings.ToLower(c.replaces); name != "" {
			replaced[name], missing[name] = &a.columns[i], true
		}
	}
	for name := range a.renamedColumns {
		missing[name] = true
	}
	old, renamed := t.Columns, map[string]string{}
	t.Columns = nil
	for _, c := range old {
		name := strings.ToLower(c.Name)
		delete(missing, name)
		if a.droppedColumns[name] {
			continue
		}
		if clause := replaced[name]; clause != nil {
			c = clause.resolve(t.Charset, a.converted)
		} else {
			c.convert(a.converted)
			c.Name = cmp.Or(a.renamedColumns[name], c.Name)
		}
		if invisible, said := a.invisible[name]; said {
			c.Invisible = invisible
		}
		t.Columns, renamed[name] = append(t.Columns, c), c.Name
	}
	for name := range missing {
		return nil, fmt.Errorf("it had no column %s", sqltext.QuoteName(name))
	}
	return renamed, nil
}

func (c *column) convert(charset string) {
	if charset == "" || c.Charset == "" || c.Charset == rowcodec.Binary || c.Charset == charset {
		return
	}
	// MySQL keeps the bytes of the members, and reads them in the new character set.
	c.Members = slices.Clone(c.Members)
	for i, member := range c.Members {
		stored, _ := rowcodec.Encode(member, c.Charset)
		c.Members[i] = rowcodec.Decode(stored, charset)
	}
	c.Charset = charset
}

func (a *alteration) placeColumns(t *table) error {
	for _, clause := range a.columns {
		var c column
		if clause.replaces == "" {
			c = clause.resolve(t.Charset, a.converted)
		} else if i := t.find(clause.Name); i >= 0 && (clause.first || clause.after != "") {
			c = t.Columns[i]
			t.Columns = slices.Delete(t.Columns, i, i+1)
		} else {
			continue
		}
		at := len(t.Columns)
		if clause.first {
			at = 0
		} else if clause.after != "" {
			if at = t.find(clause.after) + 1; at == 0 {
				return fmt.Errorf("it had no column %s", sqltext.QuoteName(clause.after))
			}
		}
		t.Columns = slices.Insert(t.Columns, at, c)
	}
	seen := map[string]bool{}
	for _, c := range t.Columns {
		if seen[strings.ToLower(c.Name)] {
			return fmt.Errorf("it already had a column %s", sqltext.QuoteName(c.Name))
		}
		seen[strings.ToLower(c.Name)] = true
	}
	if len(seen) == 0 {
		return errors.New("no column would be left")
	}
	return nil
}

func (a *alteration) keepIndexes(t *table, renamed map[string]string) {
	old, dropped := t.Indexes, 0
	t.Indexes = nil
	for _, x := range old {
		name := strings.ToLower(x.Name)
		if a.droppedIndexes[name] {
			dropped++
			continue
		} else if x.Unique && a.droppedConstraints[name] {
			continue
		}
		if to, ok := a.renamedIndexes[name]; ok {
			x.Name, x.Implied = to, false
		}
		parts := x.Parts
		x.Parts = nil
		for _, p := range parts {
			if to, stays := renamed[strings.ToLower(p.Column)]; stays {
				p.Column = to
			} else if p.Column != "" && !a.adds(p.Column) { // a column dropped and added again keeps its keys
				continue
			}
			x.Parts = append(x.Parts, p)
		}
		if len(x.Parts) > 0 {
			t.Indexes = append(t.Indexes, x)
		}
	}
	// If the server knew an index by another name, any might have gone. No key is safer than a wrong one.
	for i, x := range t.Indexes {
		t.Indexes[i].Unique = x.Unique && (dropped == len(a.droppedIndexes) || x.Name == primary)
	}
}

func (a *alteration) adds(name string) bool {
	return slices.ContainsFunc(a.columns, func(c columnClause) bool { return c.replaces == "" && strings.EqualFold(c.Name, name) })
}

// addIndex adds one, unless it is implied and another will do. It may take the place of an implied one.
func (t *table) addIndex(x index) {
	for i, other := range t.Indexes {
		if x.Implied && x.isPrefixOf(other) {
			return
		} else if other.Implied && other.isPrefixOf(x) {
			t.Indexes = slices.Delete(t.Indexes, i, i+1)
			break
		}
	}
	t.Indexes = append(t.Indexes, x)
}

// isPrefixOf reports whether another index starts with all of x.
func (x index) isPrefixOf(other index) bool {
	return len(x.Parts) <= len(other.Parts) && slices.EqualFunc(x.Parts, other.Parts[:len(x.Parts)], func(p, q part) bool {
		return strings.EqualFold(p.Column, q.Column) && p.Prefix == q.Prefix
	})
}

// finishIndexes names those that have no name, and sorts them as MySQL does, since a later statement starts from that order.
func (t *table) finishIndexes() error {
	taken := map[string]bool{strings.ToLower(primary): true}
	for i := range t.Indexes {
		x := &t.Indexes[i]
		if len(x.Parts) == 0 {
			return errors.New("an index has no columns")
		}
		for j, p := range x.Parts {
			if p.Column == "" {
				continue
			}
			at := t.find(p.Column)
			if at < 0 {
				return fmt.Errorf("it had no column %s", sqltext.QuoteName(p.Column))
			}
			c := &t.Columns[at]
			x.Parts[j].Column = c.Name
			if c.Type != rowcodec.Blob && c.Type != rowcodec.Geometry && p.Prefix >= c.Length {
				x.Parts[j].Prefix = 0
			}
			c.NotNull = c.NotNull || x.Name == primary
		}
		if x.Name == "" {
			base := cmp.Or(x.Parts[0].Column, "functional_index")
			x.Name = base
			for n := 2; taken[strings.ToLower(x.Name)]; n++ {
				x.Name = base + "_" + strconv.Itoa(n)
			}
		}
		taken[strings.ToLower(x.Name)] = true
	}
	slices.SortStableFunc(t.Indexes, func(x, y index) int { return t.rank(x) - t.rank(y) })
	return nil
}

func (t *table) rank(x index) int {
	if x.Name == primary {
		return 0
	} else if !x.Unique {
		return 5
	}
	nullable, partial := 0, 0
	for _, p := range x.Parts {
		if p.Column == "" || !t.Columns[t.find(p.Column)].NotNull {
			nullable = 2
		}
		partial = max(partial, min(p.Prefix, 1))
	}
	return 1 + nullable + partial
}

// key returns the columns that identify a row, going by the log for which may be NULL.
func (t *table) key(logged []rowcodec.Column) []int {
	for _, x := range t.Indexes {
		var key []int
		for _, p := range x.Parts {
			i := t.find(p.Column)
			if i < 0 {
				break
			}
			virtual := t.Columns[i].Generated && !t.Columns[i].Stored
			if x.Name == primary || x.Unique && p.Prefix == 0 && !logged[i].Nullable && !virtual {
				key = append(key, i)
			}
		}
		if len(key) == len(x.Parts) {
			return key
		}
	}
	return nil
}

const foreignInfix = "_ibfk_"

func (a *alteration) alterForeign(t *table, name string) {
	last := 0
	for _, f := range t.Foreign {
		if number, ok := strings.CutPrefix(f.Name, name+foreignInfix); ok {
			n, _ := strconv.Atoi(number)
			last = max(last, n)
		}
	}
	t.Foreign = slices.DeleteFunc(t.Foreign, func(f foreignKey) bool {
		return a.droppedForeign[strings.ToLower(f.Name)] || a.droppedConstraints[strings.ToLower(f.Name)]
	})
	for _, f := range a.foreign {
		if f.Name == "" {
			last++
			f.Name = name + foreignInfix + strconv.Itoa(last)
		}
		t.Foreign = append(t.Foreign, f)
	}
}

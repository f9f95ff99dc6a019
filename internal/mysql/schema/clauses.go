package schema

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
)

// byDefault stands for CHARACTER SET DEFAULT.
const byDefault = "default"

// alteration is the clauses of an ALTER TABLE, sorted by kind as MySQL sorts
// them. A CREATE TABLE is an alteration of a table that has nothing.
type alteration struct {
	reader
	columns []columnClause
	indexes []index
	foreign []foreignKey
	// These go by the old names, in lower case.
	droppedColumns, droppedForeign, droppedConstraints, invisible map[string]bool
	droppedIndexes                                                map[string]bool
	renamedColumns, renamedIndexes                                map[string]string
	// charset is the new default, and converted that of CONVERT TO.
	charset, converted string
}

func newAlteration(r reader) *alteration {
	return &alteration{
		reader: r, droppedColumns: map[string]bool{}, droppedForeign: map[string]bool{}, droppedConstraints: map[string]bool{},
		invisible: map[string]bool{}, droppedIndexes: map[string]bool{}, renamedColumns: map[string]string{}, renamedIndexes: map[string]string{},
	}
}

func (a *alteration) lowerName() string { return strings.ToLower(a.column()) }

func (a *alteration) readCreate() error {
	errSelect := errors.New("it was made by a CREATE TABLE … SELECT in statement format")
	if ahead := a.reader; !ahead.Take("(") || ahead.At("SELECT", "WITH", "(") {
		return errSelect
	}
	if err := a.readElements(); err != nil {
		return err
	}
	query := a.reader
	for a.readOptions(); a.Take(","); {
		a.readOptions()
	}
	for !query.Ended() && !query.At("SELECT", "TABLE", "AS") {
		query.Next()
	}
	if !query.Ended() {
		return errSelect
	}
	return nil
}

// readElements reads a list of columns and keys in parentheses.
func (a *alteration) readElements() error {
	for a.Take("(", ",") {
		if err := a.readElement(); err != nil {
			return err
		}
		a.Seek(",", ")")
	}
	if !a.Take(")") {
		return errors.New("its list of columns does not end")
	}
	return nil
}

func (a *alteration) readElement() error {
	name := ""
	if a.Take("CONSTRAINT") && !a.At("PRIMARY", "UNIQUE", "FOREIGN", "CHECK") {
		name = a.Name()
	}
	switch {
	case a.Take("CHECK"):
	case a.Take("PRIMARY"):
		a.Seek("(")
		a.indexes = append(a.indexes, index{Name: primary, Unique: true, Parts: a.readParts()})
	case a.Take("FOREIGN"):
		x := a.readIndex()
		x.Name, x.Implied = cmp.Or(name, x.Name), true
		a.indexes, a.foreign = append(a.indexes, x), append(a.foreign, foreignKey{name, a.Reference("").Cascades})
	case a.At("UNIQUE", "KEY", "INDEX", "FULLTEXT", "SPATIAL"):
		unique := a.At("UNIQUE")
		a.Next()
		x := a.readIndex()
		x.Name, x.Unique = cmp.Or(x.Name, name), unique
		a.indexes = append(a.indexes, x)
	default:
		return a.readColumn("")
	}
	return nil
}

func (a *alteration) readIndex() (x index) {
	a.Take("KEY", "INDEX")
	if !a.At("USING") {
		x.Name = a.Name()
	}
	a.Seek("(")
	x.Parts = a.readParts()
	return x
}

func (a *alteration) readParts() (parts []part) {
	for open := a.Take("("); open; open = a.Take(",") {
		p := part{Column: a.Name()}
		if inside := a.reader; p.Column != "" && inside.Take("(") {
			p.Prefix, _ = strconv.Atoi(inside.Name())
		}
		parts = append(parts, p)
		a.Seek(",", ")")
	}
	a.Take(")")
	return parts
}

// readOptions reads those of a table or a database, up to a comma.
func (a *alteration) readOptions() {
	for !a.Ended() && !a.At(",") {
		if name, ok := readCharset(&a.reader); ok {
			if name != byDefault || a.charset == "" {
				a.charset = name
			}
		} else if a.Take("COLLATE") {
			if name := rowcodec.CharsetNamed(readWord(&a.reader)); name != byDefault {
				a.charset = name
			}
		} else if a.Take("PARTITION") {
			a.Seek(";") // a list of their names may follow, but no clause
		} else {
			a.Skip()
		}
	}
}

func (a *alteration) readAlter() error {
	for more := true; more; more = a.Take(",") {
		if err := a.readClause(); err != nil {
			return err
		}
		a.Seek(",", "PARTITION", ";")
	}
	return nil
}

func (a *alteration) readClause() error {
	switch {
	case a.Take("ADD"):
		a.Take("COLUMN")
		if a.At("(") {
			return a.readElements()
		} else if !a.At("PARTITION") {
			return a.readElement()
		}
	case a.Take("CHANGE"):
		a.Take("COLUMN")
		return a.readColumn(a.column())
	case a.Take("MODIFY"):
		a.Take("COLUMN")
		ahead := a.reader
		return a.readColumn(ahead.column())
	case a.Take("DROP"):
		a.readDrop()
	case a.Take("RENAME"):
		renamed := a.renamedIndexes
		if a.At("COLUMN") {
			renamed = a.renamedColumns
		}
		if a.Take("COLUMN", "INDEX", "KEY") {
			old := a.lowerName()
			a.Take("TO")
			renamed[old] = a.Name()
		}
	case a.Take("ALTER"):
		a.Take("COLUMN")
		if name := a.lowerName(); a.Take("SET") && a.At("VISIBLE", "INVISIBLE") {
			a.invisible[name] = a.At("INVISIBLE")
		}
	case a.Take("CONVERT"):
		before := a.charset
		a.charset = ""
		a.readOptions()
		a.charset, a.converted = before, a.charset
	case a.Take("ORDER"):
		a.Seek(";")
	default:
		a.readOptions()
	}
	return nil
}

func (a *alteration) readDrop() {
	switch {
	case a.At("PARTITION", "CHECK"):
	case a.Take("PRIMARY"):
		a.droppedIndexes[strings.ToLower(primary)] = true
	case a.Take("INDEX", "KEY"):
		a.droppedIndexes[a.lowerName()] = true
	case a.Take("FOREIGN"):
		a.Take("KEY")
		a.droppedForeign[a.lowerName()] = true
	case a.Take("CONSTRAINT"):
		a.droppedConstraints[a.lowerName()] = true
	default:
		a.Take("COLUMN")
		a.droppedColumns[a.lowerName()] = true
	}
}

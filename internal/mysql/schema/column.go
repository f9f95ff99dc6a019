package schema

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// columnClause is a column as a statement defines it, before it has its table's character set.
type columnClause struct {
	column
	// raw marks the members that are written as bytes.
	raw []bool
	// replaces is the old name in a CHANGE or MODIFY.
	replaces      string
	first         bool
	autoIncrement bool
	after         string
}

// readColumn reads a name, a type and attributes.
func (a *alteration) readColumn(replaces string) error {
	r := &a.reader
	name := r.column()
	serial := r.At("SERIAL")
	declared, err := rowcodec.ReadType(&r.Tokens, r.Session.SQLMode)
	if err != nil {
		return fmt.Errorf("column %s: %w", sqltext.QuoteName(name), err)
	}
	notNull := serial || declared.Type == rowcodec.Timestamp && r.Session.ImplicitTimestamps
	c := columnClause{raw: declared.Raw, replaces: replaces}
	c.column = column{Name: name, Type: declared.Type, Unsigned: declared.Unsigned, Charset: declared.Charset, NotNull: notNull}
	if c.Type == rowcodec.Char || c.Type == rowcodec.VarChar {
		c.Length = declared.Size
	}
	for _, member := range declared.Members {
		c.Members = append(c.Members, []byte(member))
	}
	a.readAttributes(&c, serial)
	a.columns = append(a.columns, c)
	return nil
}

func (a *alteration) readAttributes(c *columnClause, serial bool) {
	unique := serial
	c.autoIncrement = serial
	r := &a.reader
	key, collation := false, ""
	for !r.Ended() && !r.At(",", ")", "PARTITION") {
		if r.At("REFERENCES") { // only MySQL 9 heeds it here
			a.foreign = append(a.foreign, foreignKey{Cascades: r.Reference("").Cascades})
			continue
		} else if name, ok := readCharset(r); ok {
			c.Charset = name
			continue
		}
		word := r.Keyword()
		r.Skip()
		switch word {
		case "UNSIGNED", "ZEROFILL":
			c.Unsigned = c.Type.IsNumber()
		case "ASCII":
			c.Charset = "latin1"
		case "UNICODE":
			c.Charset = "ucs2"
		case "BYTE":
			c.Charset = rowcodec.Binary
		case "COLLATE":
			collation = rowcodec.CharsetNamed(readWord(r))
		case "NOT":
			c.NotNull = r.Take("NULL") || c.NotNull
		case "NULL":
			c.NotNull = false
		case "AUTO_INCREMENT":
			c.NotNull, c.autoIncrement = true, true
		case "SERIAL": // DEFAULT VALUE
			c.NotNull, c.autoIncrement, unique = true, true, true
		case "DEFAULT":
			r.Skip()
		case "CONSTRAINT":
			r.Seek("CHECK")
		case "UNIQUE":
			r.Take("KEY")
			unique = true
		case "KEY":
			key = true
		case "AS":
			c.Generated = true
			c.NotNull = c.NotNull && c.Type != rowcodec.Timestamp
		case "STORED":
			c.Stored = true
		case "VISIBLE", "INVISIBLE":
			c.Invisible = word == "INVISIBLE"
		case "FIRST":
			c.first = true
		case "AFTER":
			c.after = r.Name()
		}
	}
	c.Charset = cmp.Or(c.Charset, collation)
	if key {
		a.indexes = append(a.indexes, index{Name: primary, Unique: true, Parts: []part{{Column: c.Name}}})
	}
	if unique {
		a.indexes = append(a.indexes, index{Unique: true, Parts: []part{{Column: c.Name}}})
	}
}

// resolve returns the column in a table whose default is inherited, and which may be converted.
func (c *columnClause) resolve(inherited, converted string) column {
	out := c.column
	if !c.Type.IsString() && !c.Type.HasMembers() {
		out.Charset = ""
		return out
	}
	if out.Charset = cmp.Or(c.Charset, inherited, rowcodec.UnknownCharset); out.Charset != rowcodec.Binary {
		out.Charset = cmp.Or(converted, out.Charset)
	}
	for i, member := range out.Members {
		if c.raw[i] {
			member = rowcodec.Decode(member, out.Charset)
		} else {
			member = replaceMissing(member, out.Charset)
		}
		if out.Charset != rowcodec.Binary {
			member = bytes.TrimRight(member, " ")
		}
		out.Members[i] = append([]byte{}, member...)
	}
	return out
}

// replaceMissing puts, as MySQL does, a question mark for each character that one of the usual narrow sets lacks.
func replaceMissing(text []byte, charset string) []byte {
	if !slices.Contains([]string{"ascii", "latin1", "utf8mb3", "ucs2"}, charset) {
		return text
	}
	return bytes.Map(func(r rune) rune {
		if _, ok := rowcodec.Encode([]byte(string(r)), charset); !ok {
			return '?'
		}
		return r
	}, text)
}

// readWord reads a name that may also be written as a string.
func readWord(r *reader) string {
	r.Take("=")
	if text, ok := r.Text(); ok {
		return text
	}
	return r.Name()
}

// readCharset reads CHARACTER SET x, if r stands at that.
func readCharset(r *reader) (string, bool) {
	ahead := *r
	if !ahead.Take("CHARSET") && (!ahead.Take("CHARACTER", "CHAR") || !ahead.Take("SET")) {
		return "", false
	}
	*r = ahead
	return rowcodec.CharsetNamed(readWord(r)), true
}

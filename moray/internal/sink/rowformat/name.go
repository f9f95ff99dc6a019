package rowformat

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

// Fill returns a template's text up to the first blank that depends on the row.
func Fill(t config.Template, flow string, table sqltext.Object) string {
	var text strings.Builder
	for _, p := range t.Pieces() {
		fixed, ok := fixedText(p, flow, table)
		if !ok {
			break
		}
		text.WriteString(fixed)
	}
	return text.String()
}

func fixedText(p config.Piece, flow string, table sqltext.Object) (text string, ok bool) {
	text, ok = map[string]string{"": p.Text, config.BlankFlow: flow, config.BlankDB: table.DB, config.BlankTable: table.Table}[p.Blank]
	return text, ok
}

// Quote returns a table's name for a message, in backquotes if a part of it has a dot.
func Quote(table sqltext.Object) string {
	if !strings.ContainsAny(table.DB+table.Table, ".`") {
		return table.String()
	}
	return sqltext.QuoteName(table.DB, table.Table)
}

// Shown returns as much of a table's name as a template has blanks for. Tables for which
// that is the same are meant to share an index or a topic, and any others must not.
func Shown(t config.Template, table sqltext.Object) sqltext.Object {
	if !t.Has(config.BlankDB) {
		table.DB = "*"
	}
	if !t.Has(config.BlankTable) {
		table.Table = "*"
	}
	return table
}

// ErrNoKey is the refusal of a table that has none.
var ErrNoKey = Refusef("it has no key, by which this sink would find a row again; add a primary key on the source, or exclude the table")

// Namer gives each row of one version of a table its name.
type Namer struct {
	table *rowcodec.Table
	// texts has one more than columns, and surrounds them.
	texts   []string
	columns []int
}

// NewNamer fits a template to a table.
func NewNamer(t config.Template, flow string, table *rowcodec.Table) (*Namer, error) {
	n := &Namer{table: table, texts: []string{""}}
	for _, p := range t.Pieces() {
		if fixed, ok := fixedText(p, flow, table.Object()); ok {
			n.texts[len(n.texts)-1] += fixed
			continue
		}
		columns := []int{table.Find(p.Blank)}
		if p.Blank == config.BlankKey {
			if columns = table.Key; len(columns) == 0 {
				return nil, ErrNoKey
			}
		} else if columns[0] < 0 {
			return nil, Refusef("it has no column %s, which the key %s names; correct that, or give the table a rule of its own", p.Blank, t)
		}
		for _, column := range columns {
			n.columns, n.texts = append(n.columns, column), append(n.texts, ":")
		}
		n.texts[len(n.texts)-1] = ""
	}
	return n, nil
}

var separators = strings.NewReplacer(`\`, `\\`, ":", `\:`)

// Append appends a row's name. A binary string is in hex. Where there are
// several columns, a backslash comes before each colon and backslash in them.
func (n *Namer) Append(dst []byte, row rowcodec.Row) (_ []byte, err error) {
	dst = append(dst, n.texts[0]...)
	for i, place := range n.columns {
		c, v, start := &n.table.Columns[place], row[place], len(dst)
		if v.Kind == rowcodec.Absent {
			return nil, Refusef("the log lacks column %s, which is in the row's name; set binlog_row_image=FULL on the source", c.Name)
		} else if v.Kind == rowcodec.Null {
			return nil, Refusef("column %s, which is in the row's name, is NULL; name it by other columns, or change the value with a script", c.Name)
		} else if dst, err = c.AppendText(dst, v); err != nil {
			return nil, Refusef("column %s: %w", c.Name, err)
		} else if hasTwin(c, v, dst[start:]) {
			return nil, Refusef("column %s, which is in the row's name, has 0x%x, and character set %s has other bytes for the same text %q, so two rows could become one; "+
				"convert the column to utf8mb4 on the source, or change the value with a script", c.Name, v.Bytes, c.Charset, dst[start:])
		}
		if text := dst[start:]; IsBinary(c) {
			dst = hex.AppendEncode(dst[:start], bytes.Clone(text))
		} else if len(n.columns) > 1 && bytes.ContainsAny(text, `\:`) {
			dst = append(dst[:start], separators.Replace(string(text))...)
		}
		dst = append(dst, n.texts[i+1]...)
	}
	return dst, nil
}

// hasTwin reports a string that does not convert back from its text. Some character sets have two
// codes for one character, as cp932 has 0x8790 and 0x81e0. Only one of them may stand for the text.
func hasTwin(c *rowcodec.Column, v rowcodec.Value, text []byte) bool {
	if v.Kind != rowcodec.Packed || c.Charset == "" || IsBinary(c) || bytes.Equal(text, v.Bytes) {
		return false
	}
	back, err := c.Pack(text)
	if err != nil || c.Charset != "cp932" || len(back) != len(v.Bytes) {
		return err == nil && !bytes.Equal(back, v.Bytes)
	}
	// Pack writes IBM's kanji in NEC's copy of them, under 0xed and 0xee. MySQL and Windows write IBM's own codes, so those count.
	for i := 0; i < len(back); i++ {
		if lead := back[i]; lead > 0x80 && lead < 0xa0 || lead >= 0xe0 {
			isCopy, same := lead == 0xed || lead == 0xee, bytes.Equal(back[i:i+2], v.Bytes[i:i+2])
			if isCopy == same {
				return true
			}
			i++
		}
	}
	return false
}

// Both returns the names of a change's two rows. old is nil unless that name is left without a row.
func (n *Namer) Both(c *change.Change) (old, now []byte, err error) {
	if c.Blind && slices.ContainsFunc(n.columns, func(i int) bool { return !slices.Contains(n.table.Key, i) }) {
		return nil, nil, Refusef("this source knows only the key of a row as it was, so a name from other columns could not be removed again; make the name of the key's columns")
	} else if c.Before != nil {
		old, err = n.Append([]byte{}, c.Before)
	}
	if c.After != nil && err == nil {
		now, err = n.Append([]byte{}, c.After)
		if bytes.Equal(old, now) {
			old = nil
		}
	}
	return old, now, err
}

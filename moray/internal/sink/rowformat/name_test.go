package rowformat

import (
	"testing"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

func keyNamer(t *testing.T, columns ...rowcodec.Column) *Namer {
	t.Helper()
	table := &rowcodec.Table{DB: "d", Name: "t", Columns: columns}
	for i := range columns {
		table.Key = append(table.Key, i)
	}
	n, err := NewNamer("{"+config.BlankKey+"}", "", table)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func textColumn(charset string) rowcodec.Column {
	return rowcodec.Column{Name: "k", Type: rowcodec.VarChar, Size: 40, Charset: charset}
}

func packed(values ...string) (row rowcodec.Row) {
	for _, v := range values {
		row = append(row, rowcodec.Value{Kind: rowcodec.Packed, Bytes: []byte(v)})
	}
	return row
}

// Of the codes that a character set has for one character, exactly one names a row.
func TestEachCharacterHasOneCodeInAName(t *testing.T) {
	charsets := []string{"cp932", "sjis", "ujis", "eucjpms", "big5", "gbk", "gb2312", "euckr", "latin1", "koi8u", "greek", "ucs2"}
	if testing.Short() {
		charsets = charsets[:1]
	}
	for _, charset := range charsets {
		column := textColumn(charset)
		n, accepted, readable := keyNamer(t, column), map[string]string{}, map[string]string{}
		for code := range 1 << 16 {
			key := string([]byte{byte(code >> 8), byte(code)})
			if code < 1<<8 && charset != "ucs2" {
				key = key[1:]
			} else if rowcodec.MaxCharBytes(charset) == 1 || code < 0x8100 && charset != "ucs2" {
				continue
			}
			text, err := column.AppendText(nil, packed(key)[0])
			if err != nil || len([]rune(string(text))) != 1 {
				continue
			}
			readable[string(text)] = key
			if name, err := n.Append(nil, packed(key)); err == nil {
				if twin, taken := accepted[string(name)]; taken {
					t.Errorf("%s: %x and %x both name the row %q", charset, twin, key, name)
				}
				accepted[string(name)] = key
			}
		}
		for text, key := range readable {
			if accepted[text] == "" {
				t.Errorf("%s: no code of %q, such as %x, names a row", charset, text, key)
			}
		}
	}
}

// These are the codes that MySQL and Windows write.
func TestUsualCP932CodesNameARow(t *testing.T) {
	n := keyNamer(t, textColumn("cp932"))
	for key, want := range map[string]string{"\x81\xe0": "≒", "\xfb\xfc": "髙", "\xfa\xb1": "﨑", "\x87\x54": "Ⅰ", "\xfa\x40": "ⅰ"} {
		if name, err := n.Append(nil, packed(key)); err != nil || string(name) != want {
			t.Errorf("%x gives %q, %v", key, name, err)
		}
	}
}

func TestNamesOfSeveralColumnsStayApart(t *testing.T) {
	n := keyNamer(t, textColumn("utf8mb4"), textColumn("utf8mb4"), textColumn(rowcodec.Binary))
	old, now, err := n.Both(&change.Change{Op: change.Update, Before: packed("a:b", "c", "\xff"), After: packed("a", "b:c", "\xff")})
	if err != nil || string(old) != `a\:b:c:ff` || string(now) != `a:b\:c:ff` {
		t.Fatalf("the names are %s and %s: %v", old, now, err)
	}
}

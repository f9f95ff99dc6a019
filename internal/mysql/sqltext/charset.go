package sqltext

import (
	"github.com/pingcap/tidb/pkg/parser/charset"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
)

// webNames gives the web's name for each MySQL character set that it calls otherwise.
var webNames = map[string]string{
	"cp932": "shift_jis", "ujis": "euc-jp", "eucjpms": "euc-jp", "euckr": "euc-kr", "tis620": "tis-620",
	"koi8r": "koi8-r", "koi8u": "koi8-u", "latin7": "iso-8859-13", "macroman": "macintosh",
}

// ToUTF8 converts a statement from the character set of a collation, so that
// its names read as they do in table maps.
func ToUTF8(sql []byte, collation int) []byte {
	c, err := charset.GetCollationByID(collation)
	if err != nil {
		return sql
	}
	name := c.CharsetName
	if web, ok := webNames[name]; ok {
		name = web
	}
	encoding, err := htmlindex.Get(name)
	if name == "cp850" || name == "cp852" { // those of Windows' consoles
		encoding, err = ianaindex.IANA.Encoding(name)
	}
	if err != nil || name == "utf8" {
		return sql
	}
	text, _ := encoding.NewDecoder().Bytes(sql) // these decoders replace what they cannot read
	return text
}

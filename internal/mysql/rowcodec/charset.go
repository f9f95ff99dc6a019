package rowcodec

import (
	"math/bits"
	"slices"
	"strings"
	"unicode/utf8"

	collations "github.com/pingcap/tidb/pkg/parser/charset"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/korean"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/traditionalchinese"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// charset is one of MySQL's character sets.
type charset struct {
	widest int
	utf8   bool
	// pad fills a CHAR, if a one-byte space does not.
	pad string
	// forms lists the well-formed characters, as a lowest and a highest value
	// for each of their bytes. Without any, each byte is a character.
	forms []string
	// codec is nil if only ASCII has a known meaning.
	codec encoding.Encoding
	// controls is set if the bytes from 0x80 to 0x9f that codec lacks are the code points of those numbers.
	controls bool
	// own has characters that MySQL reads otherwise than codec. differs has, in
	// order, the first and last of each run of the rest of those, which are not read.
	own     map[uint32]rune
	differs []uint32
}

const ascii = "\x00\x7f"

var (
	utf8Forms = []string{ascii, "\xc2\xdf\x80\xbf", "\xe0\xe0\xa0\xbf\x80\xbf", "\xe1\xec\x80\xbf\x80\xbf", "\xed\xed\x80\x9f\x80\xbf", "\xee\xef\x80\xbf\x80\xbf",
		"\xf0\xf0\x90\xbf\x80\xbf\x80\xbf", "\xf1\xf3\x80\xbf\x80\xbf\x80\xbf", "\xf4\xf4\x80\x8f\x80\xbf\x80\xbf"}
	utf16Forms   = []string{"\x00\xd7\x00\xff", "\xe0\xff\x00\xff", "\xd8\xdb\x00\xff\xdc\xdf\x00\xff"}
	utf16LEForms = []string{"\x00\xff\x00\xd7", "\x00\xff\xe0\xff", "\x00\xff\xd8\xdb\x00\xff\xdc\xdf"}
	gbForms      = []string{ascii, "\x81\xfe\x40\x7e", "\x81\xfe\x80\xfe", "\x81\xfe\x30\x39\x81\xfe\x30\x39"}
	sjisForms    = []string{ascii, "\xa1\xdf", "\x81\x9f\x40\x7e", "\x81\x9f\x80\xfc", "\xe0\xfc\x40\x7e", "\xe0\xfc\x80\xfc"}
	ujisForms    = []string{ascii, "\xa1\xfe\xa1\xfe", "\x8e\x8e\xa0\xdf", "\x8f\x8f\xa1\xfe\xa1\xfe"}
	utf16BE      = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
)

var charsets = map[string]*charset{
	Binary:     {widest: 1, pad: "\x00"},
	"utf8mb4":  {widest: 4, utf8: true, forms: utf8Forms, codec: unicode.UTF8},
	"utf8mb3":  {widest: 3, utf8: true, forms: utf8Forms[:6], codec: unicode.UTF8},
	"ucs2":     {widest: 2, pad: "\x00 ", forms: []string{"\x00\xff\x00\xff"}, codec: utf16BE, differs: []uint32{0xd800, 0xdfff}},
	"utf16":    {widest: 4, pad: "\x00 ", forms: utf16Forms, codec: utf16BE},
	"utf16le":  {widest: 4, pad: " \x00", forms: utf16LEForms, codec: unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
	"utf32":    {widest: 4, pad: "\x00\x00\x00 ", forms: []string{"\x00\x00\x00\x10\x00\xff\x00\xff"}, codec: utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM), differs: []uint32{0xd800, 0xdfff}},
	"ascii":    {widest: 1, forms: []string{ascii}},
	"armscii8": {widest: 1},
	"dec8":     {widest: 1},
	"geostd8":  {widest: 1},
	"hp8":      {widest: 1},
	"keybcs2":  {widest: 1},
	"macce":    {widest: 1},
	"swe7":     {widest: 1, differs: []uint32{'@', '@', '[', '^', '`', '`', '{', 0x7f}},
	"latin1":   {widest: 1, codec: charmap.Windows1252, controls: true},
	"latin2":   {widest: 1, codec: charmap.ISO8859_2, controls: true},
	"latin5":   {widest: 1, codec: charmap.ISO8859_9, controls: true},
	"latin7":   {widest: 1, codec: charmap.ISO8859_13, controls: true},
	"greek": {widest: 1, codec: charmap.ISO8859_7, controls: true,
		own:     map[uint32]rune{0xa1: 0x2bd, 0xa2: 0x2bc},
		differs: []uint32{0xa4, 0xa5, 0xaa, 0xaa}},
	"hebrew": {widest: 1, codec: charmap.ISO8859_8, controls: true,
		own: map[uint32]rune{0xaf: 0x203e}},
	"tis620": {widest: 1, codec: charmap.Windows874,
		differs: []uint32{0x80, 0xa0}},
	"cp850": {widest: 1, codec: charmap.CodePage850},
	"cp852": {widest: 1, codec: charmap.CodePage852},
	"cp866": {widest: 1, codec: charmap.CodePage866,
		own: map[uint32]rune{0xfc: 0x207f, 0xfd: 0xb2}},
	"cp1250": {widest: 1, codec: charmap.Windows1250},
	"cp1251": {widest: 1, codec: charmap.Windows1251},
	"cp1256": {widest: 1, codec: charmap.Windows1256,
		differs: []uint32{0x8a, 0x8a, 0x8f, 0x8f, 0x98, 0x98, 0x9a, 0x9a, 0x9f, 0x9f, 0xaa, 0xaa, 0xc0, 0xc0, 0xff, 0xff}},
	"cp1257": {widest: 1, codec: charmap.Windows1257},
	"koi8r":  {widest: 1, codec: charmap.KOI8R},
	"koi8u": {widest: 1, codec: charmap.KOI8U,
		own: map[uint32]rune{0x95: 0x2022, 0xae: 0x255d, 0xbe: 0x256c}},
	"macroman": {widest: 1, codec: charmap.Macintosh},
	"big5": {widest: 2, forms: []string{ascii, "\xa1\xf9\x40\x7e", "\xa1\xf9\xa1\xfe"}, codec: traditionalchinese.Big5,
		own:     map[uint32]rune{0xa145: 0x2022, 0xa14e: 0xff64, 0xa1c2: 0x203e, 0xa1e3: 0x223c, 0xa1f2: 0x2641, 0xa1f3: 0x2609, 0xa241: 0xff0f, 0xa242: 0xff3c, 0xa244: 0xa5, 0xa246: 0xa2, 0xa247: 0xa3},
		differs: []uint32{0xa15a, 0xa15a, 0xa1c3, 0xa1c3, 0xa1c5, 0xa1c5, 0xa1fe, 0xa240, 0xa2cc, 0xa2cc, 0xa2ce, 0xa2ce, 0xa3c0, 0xa3e1, 0xc6a1, 0xc8fe, 0xf9dd, 0xf9fe}},
	"gb2312": {widest: 2, forms: []string{ascii, "\xa1\xf7\xa1\xfe"}, codec: simplifiedchinese.GBK,
		own:     map[uint32]rune{0xa1a4: 0x30fb, 0xa1aa: 0x2015},
		differs: []uint32{0xa2a1, 0xa2aa, 0xa2e3, 0xa2e3, 0xa6e0, 0xa6f5, 0xa8bb, 0xa8c0}},
	"gbk": {widest: 2, forms: gbForms[:3], codec: simplifiedchinese.GBK,
		differs: []uint32{0xa2e3, 0xa2e3, 0xa3a0, 0xa3a0, 0xa8bf, 0xa8bf, 0xa989, 0xa995, 0xfe50, 0xfe9f}},
	"gb18030": {widest: 4, forms: gbForms, codec: simplifiedchinese.GB18030,
		own: map[uint32]rune{0xa3a0: 0xe5e5, 0x8135f437: 0xe7c7}},
	"euckr": {widest: 2, forms: []string{ascii, "\x81\xfe\x41\x5a", "\x81\xfe\x61\x7a", "\x81\xfe\x81\xfe"}, codec: korean.EUCKR},
	"sjis": {widest: 2, forms: sjisForms, codec: japanese.ShiftJIS,
		own:     map[uint32]rune{0x815f: 0x5c, 0x8160: 0x301c, 0x8161: 0x2016, 0x817c: 0x2212, 0x8191: 0xa2, 0x8192: 0xa3, 0x81ca: 0xac},
		differs: []uint32{0x8740, 0x879c, 0xed40, 0xfc4b}},
	"cp932": {widest: 2, forms: sjisForms, codec: japanese.ShiftJIS},
	"ujis": {widest: 3, forms: ujisForms, codec: japanese.EUCJP,
		own:     map[uint32]rune{0xa1c0: 0x5c, 0xa1c1: 0x301c, 0xa1c2: 0x2016, 0xa1dd: 0x2212, 0xa1f1: 0xa2, 0xa1f2: 0xa3, 0xa2cc: 0xac, 0x8fa2b7: 0x7e},
		differs: []uint32{0xada1, 0xadfc, 0xf9a1, 0xfcfe}},
	"eucjpms": {widest: 3, forms: ujisForms, codec: japanese.EUCJP,
		own:     map[uint32]rune{0x8fa2c3: 0xffe4},
		differs: []uint32{0xf9a1, 0xfcfe}},
}

// wide reports whether even ASCII takes several bytes.
func (s *charset) wide() bool { return len(s.pad) > 1 }

func (s *charset) keepsASCII() bool {
	return !s.wide() && (len(s.differs) == 0 || s.differs[0] >= utf8.RuneSelf)
}

// next returns the length of the character with which b starts, or 0 if that is ill-formed.
func (s *charset) next(b []byte) int {
	if s.forms == nil {
		return 1
	}
	for _, form := range s.forms {
		n := 0
		for 2*n < len(form) && n < len(b) && form[2*n] <= b[n] && b[n] <= form[2*n+1] {
			n++
		}
		if 2*n == len(form) {
			return n
		}
	}
	return 0
}

func (s *charset) count(b []byte) (chars int, ok bool) {
	if s.forms == nil || !s.wide() && isASCII(b) {
		return len(b), true
	} else if s.utf8 && s.widest == utf8.UTFMax {
		return utf8.RuneCount(b), utf8.Valid(b)
	}
	for ; len(b) > 0; chars++ {
		n := s.next(b)
		if n == 0 {
			return 0, false
		}
		b = b[n:]
	}
	return chars, true
}

// decoder returns a function that reads one well-formed character.
func (s *charset) decoder() func(char []byte) (rune, bool) {
	var codec *encoding.Decoder
	if s.codec != nil {
		codec = s.codec.NewDecoder()
	}
	var buffer [2 * utf8.UTFMax]byte
	return func(char []byte) (rune, bool) {
		code := uint32(bigEndian(char))
		if r, found := s.own[code]; found {
			return r, true
		} else if i, found := slices.BinarySearch(s.differs, code); found || i%2 == 1 {
			return 0, false
		} else if code < utf8.RuneSelf && len(char) == 1 || codec == nil {
			return rune(code), code < utf8.RuneSelf
		}
		n, _, err := codec.Transform(buffer[:], char, true)
		r, size := utf8.DecodeRune(buffer[:n])
		if r == utf8.RuneError && s.controls && code < 0xa0 {
			return rune(code), true
		}
		return r, err == nil && size == n && (r != utf8.RuneError || s.wide())
	}
}

// encoder returns a function whose result holds until its next call, and decodes to what it was given.
func (s *charset) encoder() func(rune) ([]byte, bool) {
	var codec *encoding.Encoder
	if s.codec != nil {
		codec = s.codec.NewEncoder()
	}
	decode := s.decoder()
	var in, out [2 * utf8.UTFMax]byte
	return func(r rune) ([]byte, bool) {
		for code, own := range s.own {
			if own == r && r >= utf8.RuneSelf {
				return appendBig(out[:0], uint64(code), (bits.Len32(code)+7)/8), true
			}
		}
		char := append(out[:0], byte(r))
		if codec != nil && (r >= 0xa0 || s.wide()) {
			n, _, err := codec.Transform(out[:], utf8.AppendRune(in[:0], r), true)
			char = out[:n]
			if err != nil {
				return nil, false
			}
		}
		back, ok := decode(char)
		return char, ok && back == r && s.next(char) == len(char)
	}
}

// MaxCharBytes returns the most bytes that a character of a character set takes, and 1 for one that is unknown.
func MaxCharBytes(name string) int {
	if s := charsets[name]; s != nil {
		return s.widest
	}
	return 1
}

// CharsetNamed returns the character set of that name, or of the collation of that name.
func CharsetNamed(name string) string {
	name, _, _ = strings.Cut(strings.ToLower(name), "_")
	if name == "utf8" {
		return "utf8mb3"
	}
	return name
}

// CharsetOf returns the character set of a collation's id, or "".
func CharsetOf(collation int) string {
	if collation >= 255 && collation <= 323 { // the parser's list ends before MySQL's
		return "utf8mb4"
	} else if c, err := collations.GetCollationByID(collation); err == nil {
		return CharsetNamed(c.CharsetName)
	}
	return ""
}

// ToUTF8 converts a statement from the character set of a collation, so that
// its names read as they do in table maps.
func ToUTF8(sql []byte, collation int) []byte {
	set := charsets[CharsetOf(collation)]
	if set == nil || set.utf8 || set.codec == nil || set.wide() { // no client may use a wide one
		return sql
	}
	text, _ := set.codec.NewDecoder().Bytes(sql) // these decoders replace what they cannot read
	return text
}

// Decode returns text in UTF-8, or as it is if it is no text of that character set.
func Decode(text []byte, charset string) []byte {
	c := Column{Type: Blob, Size: 4, Charset: charset}
	if decoded, err := c.appendString([]byte{}, text); err == nil {
		return decoded
	}
	return text
}

// Encode is the inverse of Decode, and reports whether the character set has all of the text.
func Encode(text []byte, charset string) ([]byte, bool) {
	c := Column{Type: Blob, Size: 4, Charset: charset}
	if encoded, err := c.packString(text); err == nil {
		return encoded, true
	}
	return text, false
}

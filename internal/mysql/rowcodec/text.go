package rowcodec

import (
	"bytes"
	"cmp"
	"fmt"
	"unicode/utf8"
)

// UnknownCharset is that of a column whose definition did not tell.
const UnknownCharset = "unknown"

var unknownCharset = &charset{widest: 1}

func (c *Column) charset() *charset { return cmp.Or(charsets[c.Charset], unknownCharset) }

// capacity returns the most bytes and characters of a string column.
func (c *Column) capacity() (mostBytes, mostChars int64) {
	if c.Type == Blob {
		return 1<<(8*c.Size) - 1, 1<<(8*c.Size) - 1
	}
	return int64(c.Size), int64(c.Size / c.charset().widest)
}

// padded gives a BINARY(n) the zeros that the log leaves out.
func (c *Column) padded(b []byte) []byte {
	if c.Type != Char || len(b) >= c.Size {
		return b
	}
	return append(b[:len(b):len(b)], make([]byte, c.Size-len(b))...)
}

func isASCII(b []byte) bool {
	var all byte
	for _, x := range b {
		all |= x
	}
	return all < utf8.RuneSelf
}

func (c *Column) appendString(dst, b []byte) ([]byte, error) {
	set := c.charset()
	switch {
	case c.Charset == Binary:
		return append(dst, c.padded(b)...), nil
	case set.utf8 && utf8.Valid(b), set.keepsASCII() && isASCII(b):
		return append(dst, b...), nil
	}
	decode := set.decoder()
	for len(b) > 0 {
		n := set.next(b)
		if n == 0 {
			return dst, refuse(b, "is not valid in character set %s", c.Charset)
		}
		r, ok := decode(b[:n])
		if !ok {
			return dst, fmt.Errorf("the character 0x%x of character set %s has no Unicode form that binweave is sure of", b[:n], c.Charset)
		}
		dst, b = utf8.AppendRune(dst, r), b[n:]
	}
	return dst, nil
}

func (c *Column) packString(text []byte) ([]byte, error) {
	set := c.charset()
	if c.Charset == Binary || set.utf8 || set.keepsASCII() && isASCII(text) {
		return c.fit(text)
	} else if !utf8.Valid(text) {
		return nil, refuse(text, "is not valid UTF-8")
	}
	b, encode := make([]byte, 0, len(text)), set.encoder()
	for _, r := range string(text) {
		char, ok := encode(r)
		if !ok {
			return nil, fmt.Errorf("the character %#U has no form in character set %s that binweave is sure of", r, c.Charset)
		}
		b = append(b, char...)
	}
	return c.fit(b)
}

// fit checks bytes that are in the column's own character set, and trims them as the log does.
func (c *Column) fit(b []byte) ([]byte, error) {
	set := c.charset()
	mostBytes, mostChars := c.capacity()
	chars, ok := set.count(b)
	if !ok {
		return nil, refuse(b, "is not valid in character set %s", c.Charset)
	}
	if c.Type == Char {
		for pad := []byte(cmp.Or(set.pad, " ")); bytes.HasSuffix(b, pad); b = b[:len(b)-len(pad)] {
			if c.Charset != Binary { // zeros are data, so too many of them do not fit
				chars--
			}
		}
	}
	if c.Type != Blob && int64(chars) > mostChars {
		return nil, refuse(b, "has a length of %d, and the column holds %d", chars, mostChars)
	} else if int64(len(b)) > mostBytes {
		return nil, refuse(b, "has %d bytes, and the column holds %d", len(b), mostBytes)
	}
	return b, nil
}

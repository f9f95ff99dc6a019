package sqldb

import (
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
)

// A database rounds or cuts a value to fit its column, and reports no error. Two keys can then become
// one, and the upsert cannot notice, because it sees the keys only after the conversion.

// timeText matches a date, a time of day, or both. Its groups are the date, the whole seconds and their fraction.
var timeText = regexp.MustCompile(`^(\d+-\d\d-\d\d)?[ T]?(-?\d+:\d\d:\d\d)?(?:\.(\d+))?`)

// Holds reports whether a column stores a value of the source's column from without rounding or cutting it.
// It is also true of a value that the column refuses, since the database reports that itself.
func (t *Table) Holds(column int, text string, from *rowcodec.Column) bool {
	d := &t.Details[column]
	switch kind := t.Columns[column].Type; {
	case d.kind == "boolean", d.kind == "decfloat":
		return true
	case kind == rowcodec.SmallInt, kind == rowcodec.Int, kind == rowcodec.BigInt:
		if from.Charset == "" {
			return fitsScale(text, 0)
		}
		number, ok := parseNumber(text)
		return !ok || number.Num().String() == text // '007' and '7' are two texts and one number
	case kind == rowcodec.Decimal:
		return d.precision == 0 || fitsScale(text, d.scale)
	case kind == rowcodec.Double:
		return d.holdsFloat(text)
	case kind == rowcodec.Date, kind == rowcodec.Time, kind == rowcodec.DateTime, kind == rowcodec.Timestamp, d.kind == "interval":
		m := timeText.FindStringSubmatch(text)
		date, clock, fraction := m[1], m[2], strings.TrimRight(m[3], "0")
		if kind == rowcodec.Date {
			return strings.Trim(clock, "0:") == "" && fraction == ""
		}
		return len(fraction) <= d.scale && (kind != rowcodec.Time || date == "")
	case d.precision == 0 || !strings.HasSuffix(text, " "):
		return true
	case d.isPadded(): // a source that pads as the target does gives texts of the full length
		return utf8.RuneCountInString(text) == d.precision
	}
	return utf8.RuneCountInString(text) <= d.precision // spaces beyond the length are cut
}

// Rounds reports whether a column would round a number or a time. Outside a key, how the value is spelt does not count.
func (t *Table) Rounds(column int, text string, from *rowcodec.Column) bool {
	switch t.Columns[column].Type {
	case rowcodec.SmallInt, rowcodec.Int, rowcodec.BigInt:
		return !fitsScale(text, 0)
	case rowcodec.Decimal, rowcodec.Double, rowcodec.Date, rowcodec.Time, rowcodec.DateTime, rowcodec.Timestamp:
		return !t.Holds(column, text, from)
	}
	return t.Details[column].kind == "interval" && !t.Holds(column, text, from)
}

// MayRound reports whether Rounds can be true of any value that the type of the source's column from has.
func (t *Table) MayRound(column int, from *rowcodec.Column) bool {
	d, isInteger := &t.Details[column], from.Type.IsInteger()
	switch kind := t.Columns[column].Type; kind {
	case rowcodec.SmallInt, rowcodec.Int, rowcodec.BigInt:
		return !isInteger
	case rowcodec.Decimal:
		return !isInteger && from.Type != kind || from.Scale > d.scale
	case rowcodec.Double:
		return from.Type != rowcodec.Float && (from.Type != kind || d.floatBits() < 64)
	case rowcodec.Date, rowcodec.Time:
		return from.Type != kind || from.Scale > d.scale
	case rowcodec.DateTime, rowcodec.Timestamp:
		return from.Type != rowcodec.DateTime && from.Type != rowcodec.Timestamp || from.Scale > d.scale
	}
	return d.kind == "interval"
}

func (d *Detail) floatBits() int {
	if d.kind == "real" || d.kind == "float" && d.precision <= 24 || d.kind == "binary_float" {
		return 32
	}
	return 64
}

func (d *Detail) isPadded() bool { return d.kind == "char" || d.kind == "character" }

func parseNumber(text string) (*big.Rat, bool) {
	return new(big.Rat).SetString(strings.TrimSpace(text))
}

// fitsScale takes a negative scale too, with which PostgreSQL and Oracle round to tens, hundreds and so on.
func fitsScale(text string, scale int) bool {
	if scale >= 0 && !strings.ContainsAny(text, ".eE") {
		return true
	}
	number, ok := parseNumber(text)
	shift, _ := parseNumber("1e" + strconv.Itoa(scale))
	return !ok || number.Mul(number, shift).IsInt()
}

// holdsFloat reports whether the nearest floating-point number prints as the same number.
func (d *Detail) holdsFloat(text string) bool {
	bits := d.floatBits()
	number, ok := parseNumber(text)
	nearest, err := strconv.ParseFloat(text, bits)
	if !ok || err != nil {
		return true
	}
	short, _ := parseNumber(strconv.FormatFloat(nearest, 'e', -1, bits))
	widened, _ := parseNumber(strconv.FormatFloat(nearest, 'e', -1, 64)) // as a poll reads MySQL's FLOAT
	return number.Cmp(short) == 0 || number.Cmp(widened) == 0
}

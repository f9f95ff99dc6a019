package randomsql

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"
)

// family is the types among which MySQL converts any value, outside strict mode.
type family uint8

const (
	numbers family = iota
	times
	texts
	binaries
	lists
	documents // JSON, geometries and vectors, which convert to nothing
)

// kind is a column type.
type kind struct {
	family
	sql string
	// value returns a literal.
	value func() string
	// length is that of a string, and unbounded for a TEXT or BLOB.
	length int
}

const unbounded = 1 << 16

func (k kind) isString() bool { return k.family == texts || k.family == binaries }

func (g *Generator) anyKind() kind {
	return g.kindOf(pick(g, numbers, numbers, numbers, times, times, texts, texts, texts, binaries, lists, documents))
}

func (g *Generator) kindOf(f family) kind {
	k := [...]func() kind{g.number, g.time, g.text, g.binary, g.enumOrSet, g.document}[f]()
	k.family = f
	return k
}

func (g *Generator) among(literals ...string) func() string {
	return func() string { return pick(g, literals...) }
}

func (g *Generator) digits(n int) string {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(g.between('0', '9'))
	}
	return string(b)
}

func (g *Generator) number() kind {
	switch g.rand.IntN(8) {
	case 0:
		return kind{sql: pick(g, "FLOAT", "FLOAT(10)"), value: g.among("0", "-0e0", "0.1", "3.402823466e38", "-3.402823466e38", "1.4e-45", "16777217", "1.2345678")}
	case 1:
		return kind{sql: pick(g, "DOUBLE", "REAL", "DOUBLE PRECISION", "FLOAT(40)"),
			value: g.among("0", "-0e0", "0.1e0", "1.7976931348623157e308", "-1.7976931348623157e308", "5e-324", "9007199254740993", "0.30000000000000004e0")}
	case 2, 3:
		size := pick(g, 1, 9, 10, 19, 38, 65)
		scale := g.between(0, min(size, 30))
		return kind{sql: fmt.Sprintf("%s(%d,%d)", pick(g, "DECIMAL", "NUMERIC"), size, scale), value: func() string {
			digits := pick(g, strings.Repeat("9", size), strings.Repeat("0", size), strings.Repeat("0", size-1)+"1", g.digits(size))
			return pick(g, "", "-") + digits[:size-scale] + "." + digits[size-scale:]
		}}
	}
	i := g.rand.IntN(5)
	half := new(big.Int).Lsh(big.NewInt(1), []uint{7, 15, 23, 31, 63}[i])
	sql := []string{"TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT"}[i]
	below := func(n *big.Int) string { return new(big.Int).Sub(n, big.NewInt(1)).String() }
	extremes := []string{"0", "-1", "-" + half.String(), below(half)}
	if g.oneIn(2) {
		sql += pick(g, " UNSIGNED", " UNSIGNED", " ZEROFILL")
		extremes = []string{"0", below(half), half.String(), below(new(big.Int).Add(half, half))}
	}
	return kind{sql: sql, value: func() string { return pick(g, pick(g, extremes...), strconv.Itoa(g.rand.IntN(20))) }}
}

func (g *Generator) time() kind {
	scale := pick(g, "", "(1)", "(2)", "(3)", "(4)", "(5)", "(6)")
	clock := func() string {
		return fmt.Sprintf("%02d:%02d:%02d.%s", g.rand.IntN(24), g.rand.IntN(60), g.rand.IntN(60), g.digits(6))
	}
	day := func() string {
		return fmt.Sprintf("%d-%02d-%02d", g.between(1971, 2037), g.between(1, 12), g.between(1, 28))
	}
	quoted := func(choices ...string) string { return "'" + pick(g, choices...) + "'" }
	switch g.rand.IntN(5) {
	case 0:
		return kind{sql: "DATE", value: func() string {
			return quoted("0000-00-00", "0001-01-01", "9999-12-31", "2021-00-09", "2023-02-31", day(), day())
		}}
	case 1:
		return kind{sql: "TIME" + scale, value: func() string {
			return quoted("00:00:00", "838:59:59", "-838:59:59", "-00:00:00.000001", "-00:00:00.5", clock(), "-"+clock())
		}}
	case 2:
		return kind{sql: "DATETIME" + scale, value: func() string {
			return quoted("0000-00-00 00:00:00", "1000-01-01 00:00:00", "9999-12-31 23:59:59.444444", "2021-00-09 01:02:03", day()+" "+clock())
		}}
	case 3: // some are out of range in some zones, and become zero
		return kind{sql: "TIMESTAMP" + scale, value: func() string {
			return quoted("0000-00-00 00:00:00", "1970-01-01 00:00:01", "2038-01-19 03:14:07.444444", day()+" "+clock(), day()+" "+clock())
		}}
	}
	return kind{sql: "YEAR", value: g.among("0", "1901", "1970", "2000", "2155")}
}

var collations = []string{
	"utf8mb4_general_ci", "utf8mb4_bin", "utf8mb4_unicode_ci", "utf8_general_ci", "utf8_bin", "latin1_swedish_ci", "latin1_german2_ci", "latin1_general_cs",
	"ascii_general_ci", "cp1251_general_ci", "latin2_general_ci", "gbk_chinese_ci", "gb18030_chinese_ci", "big5_chinese_ci", "sjis_japanese_ci",
	"ujis_japanese_ci", "euckr_korean_ci",
}

// charset returns, with a space before it, a clause for a character set of which ASCII is a part.
func (g *Generator) charset() string {
	collation := pick(g, collations...)
	if g.major >= 8 && g.oneIn(4) {
		collation = pick(g, "utf8mb4_0900_ai_ci", "utf8mb4_0900_as_cs", "utf8mb4_0900_bin")
	}
	name, _, _ := strings.Cut(collation, "_")
	return pick(g, " CHARACTER SET ", " CHARSET ") + name + pick(g, "", " COLLATE "+collation)
}

// words are equal to one another under some collations, or in their first characters.
var words = []string{
	"", " ", "a", "A", "a ", "á", "ss", "ß", "abc", "ABC", "abcd", "abce", "it''s", `\\`, `\0`, `a\r\nb`, `"`, "%_", "NULL",
	"€", "Привет", "中文", "表ソ", "한글", "😀", "😁", "\uffff",
}

func (g *Generator) text() kind {
	k := g.sized("CHAR", "VARCHAR", "TEXT")
	k.sql += pick(g, "", "", g.charset(), g.charset(), g.charset(), " COLLATE "+pick(g, collations...), " CHARSET "+pick(g, "ucs2", "utf16", "utf16le", "utf32"))
	k.value = func() string {
		if g.oneIn(6) { // fills the column
			return fmt.Sprintf("REPEAT('%s', %d)", pick(g, words...), min(k.length, pick(g, 256, 256, 20000)))
		}
		return "'" + pick(g, words...) + pick(g, "", "", g.digits(2)) + "'"
	}
	return k
}

func (g *Generator) binary() kind {
	k := g.sized("BINARY", "VARBINARY", "BLOB")
	k.value = func() string {
		some := fmt.Sprintf("x'%016x'", g.rand.Uint64())
		if g.oneIn(6) {
			return fmt.Sprintf("REPEAT(%s, %d)", some, min(k.length, pick(g, 32, 32, 9000)))
		}
		return pick(g, "x''", "x'00'", "x'6100'", "x'6120'", "x'ff'", "x'5c27'", "x'c328'", some, some)
	}
	return k
}

func (g *Generator) sized(fixed, varying, long string) kind {
	switch g.rand.IntN(4) {
	case 0:
		n := pick(g, 1, 4, 20, 64, 255)
		return kind{sql: fmt.Sprintf("%s(%d)", fixed, n), length: n}
	case 1:
		return kind{sql: pick(g, "TINY", "", "MEDIUM", "LONG") + long, length: unbounded}
	}
	n := pick(g, 1, 10, 40, 63, 64, 255, 256, 700)
	return kind{sql: fmt.Sprintf("%s(%d)", varying, n), length: n}
}

func (g *Generator) enumOrSet() kind {
	members, charset := []string{"'a'", "'it''s'", `'b\\c'`, "'2'", "'(x)'"}, pick(g, "", g.charset())
	if g.oneIn(3) {
		members[0], charset = "'é€'", pick(g, " CHARSET utf8mb4", " CHARSET latin1", " CHARSET utf16")
	} else if !strings.Contains(charset, "utf8") {
		members[2] = "'b c'" // in sjis the backslash is another character
	}
	declare := func(word string, n int) string {
		for len(members) < n {
			members = append(members, fmt.Sprintf("'m%d'", len(members)))
		}
		return word + "(" + strings.Join(members[:n], ",") + ")" + charset
	}
	bits := func(n int) func() string {
		return func() string { return strconv.FormatUint(pick(g, 0, 1<<63, 1<<64-1, g.rand.Uint64())>>(64-n), 10) }
	}
	n := pick(g, 1, 5, 8, 9, 17, 33, 64)
	switch g.rand.IntN(3) {
	case 0:
		return kind{sql: fmt.Sprintf("BIT(%d)", n), value: bits(n)}
	case 1:
		return kind{sql: declare("SET", n), value: bits(n)}
	}
	n = pick(g, 1, 5, 5, 5, 255, 256)
	return kind{sql: declare("ENUM", n), value: func() string { return strconv.Itoa(pick(g, 0, 1, n, g.between(1, n))) }}
}

var shapes = [][2]string{
	{"POINT", "(1.5 -1e308)"}, {"LINESTRING", "(0 0,1 1,2 0.1)"}, {"POLYGON", "((0 0,4 0,4 4,0 0))"}, {"MULTIPOINT", "(0 0,1 2)"},
	{"MULTILINESTRING", "((0 0,1 1),(2 2,3 3))"}, {"MULTIPOLYGON", "(((0 0,4 0,4 4,0 0)))"}, {"GEOMETRYCOLLECTION", "(POINT(1 1))"},
}

func (g *Generator) document() kind {
	shape := func(s [2]string) string {
		return fmt.Sprintf("ST_GeomFromText('%s%s', %d)", s[0], s[1], pick(g, 0, 3857))
	}
	switch n := g.rand.IntN(6); {
	case n == 0:
		s := pick(g, shapes...)
		return kind{sql: s[0], value: func() string { return shape(s) }}
	case n == 1:
		return kind{sql: "GEOMETRY", value: func() string { return shape(pick(g, shapes...)) }}
	case n == 2 && g.major >= 9:
		return kind{sql: "VECTOR(3)", value: g.among("TO_VECTOR('[0,0,0]')", "TO_VECTOR('[1.5,-3e38,0.1]')", "TO_VECTOR('[7]')")}
	}
	return kind{sql: "JSON", value: g.among(`'null'`, `'{}'`, `'[]'`, `'""'`, `'{"a": 1, "b": [true, null, 1.0, "😀"], "": {}}'`,
		`'[18446744073709551615, -9223372036854775808, 1e308, 32768]'`, `JSON_OBJECT('a', 1.50, 'd', DATE '2020-02-29', 't', TIME '-01:02:03', 'x', x'00ff')`,
		`JSON_OBJECT('a', 'long enough to be replaced in place', 'p', REPEAT('x', 70000))`)}
}

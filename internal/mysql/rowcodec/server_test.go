package rowcodec

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// oracle is a session on a real server.
type oracle struct {
	*testing.T
	server *mysqltest.Server
	conn   *client.Conn
}

func (o oracle) query(format string, args ...any) (rows [][]string) {
	o.Helper()
	r, err := o.conn.Execute(fmt.Sprintf(format, args...))
	if err != nil {
		o.Fatalf("%.300s: %v", fmt.Sprintf(format, args...), err)
	}
	for i := 0; r.Resultset != nil && i < r.RowNumber(); i++ {
		row := make([]string, r.ColumnNumber())
		for j := range row {
			text, _ := r.GetString(i, j)
			row[j] = strings.Clone(text)
		}
		rows = append(rows, row)
	}
	return rows
}

// logged runs a statement on the table t (id, v), and returns the images of v that it logs.
func (o oracle) logged(c Column, sql string) (values []Value) {
	o.Helper()
	name, from, err := o.server.Position()
	o.must(err)
	o.query("%s", sql)
	data, err := os.ReadFile(filepath.Join(o.server.DataDir, name))
	o.must(err)
	table := &Table{Columns: []Column{{Type: Int}, c}}
	for in := binlog.NewScanner(bytes.NewReader(data[from:]), 1<<16); ; {
		e, err := in.Next()
		if errors.Is(err, io.EOF) {
			return values
		}
		o.must(err)
		if !e.Type().HoldsRows() {
			continue
		}
		r, err := binlog.ParseRows(slices.Clone(e))
		o.must(err)
		for rest := r.Images; len(rest) > 0; {
			for i, present := range [][]byte{r.Before, r.After} {
				if row := make(Row, 2); present != nil {
					rest, err = table.CutRow(row, rest, present, i == 1 && e.Type() == binlog.TypePartialUpdateRows)
					o.must(err)
					values = append(values, row[1])
				}
			}
		}
	}
}

func (o oracle) must(err error) {
	o.Helper()
	if err != nil {
		o.Fatal(err)
	}
}

// fill makes the table t with one row for each SQL value.
func (o oracle) fill(definition, key string, values []string) (Column, []Value) {
	o.Helper()
	o.query("DROP TABLE IF EXISTS t")
	o.query("CREATE TABLE t (id INT PRIMARY KEY, v %s %s)", definition, key)
	spelled := o.query("SELECT COLUMN_TYPE, CHARACTER_SET_NAME FROM information_schema.COLUMNS WHERE TABLE_SCHEMA='d' AND TABLE_NAME='t' AND COLUMN_NAME='v'")[0]
	c, err := Declare(spelled[0], spelled[1])
	o.must(err)
	rows := make([]string, len(values))
	for i, v := range values {
		rows[i] = fmt.Sprintf("(%d,%s)", i, v)
	}
	packed := o.logged(c, "INSERT INTO t VALUES "+strings.Join(rows, ","))
	if len(packed) != len(values) {
		o.Fatalf("%s: %d rows were logged as %d", definition, len(values), len(packed))
	}
	return c, packed
}

// check holds AppendText, Pack and AppendLiteral to what the server does with some values.
func (o oracle) check(definition string, values ...string) {
	o.Helper()
	key, printed := ", KEY (v)", "CONCAT(v)"
	switch kind, _, _ := strings.Cut(definition, "("); {
	case kind == "bit":
		printed = "CONCAT(v+0)"
	case kind == "float" || strings.HasPrefix(definition, "double("):
		printed = "CONCAT(v+0e0)"
	case kind == "geometry" || kind == "vector":
		key, printed = "", "v"
	case strings.Contains(kind, "text") || strings.Contains(kind, "blob"):
		key = ", KEY (v(10))"
	}
	c, packed := o.fill(definition, key, values)
	for i, row := range o.query("SELECT %s FROM t ORDER BY id", printed) {
		text, err := c.AppendText(nil, packed[i])
		// MySQL 8 turns to an exponent past 22 characters, where 5.7 does not.
		respelled := c.Type == Double && len(text) > 22 && sameNumber(text, []byte(row[0]))
		if err != nil || c.Type != Float && string(text) != row[0] && !respelled {
			o.Errorf("%s: %.80s prints as %.80q (%v), and on the server as %.80q", definition, values[i], text, err, row[0])
		}
		for _, text := range [][]byte{text, []byte(row[0])} {
			if b, err := c.Pack(text); err != nil || !bytes.Equal(b, packed[i].Bytes) {
				o.Errorf("%s: %.80q packs as %.40x (%v), and is logged as %.40x", definition, text, b, err, packed[i].Bytes)
			}
		}
		literal, err := c.AppendLiteral(nil, packed[i])
		o.must(err)
		where := fmt.Sprintf("v = %s", literal)
		if c.Type == Vector {
			where = fmt.Sprintf("CAST(v AS BINARY) = %s", literal)
		}
		found := slices.Concat(o.query("SELECT id FROM t WHERE %s ORDER BY id", where)...)
		same := o.query("SELECT a.id FROM t a, t b WHERE b.id = %d AND %s ORDER BY a.id", i, map[bool]string{true: "a.v = b.v", false: "HEX(a.v) = HEX(b.v)"}[c.Type.IsString() || c.Type == Float || c.Type == Double])
		if !c.Type.IsString() && c.Type != Float && c.Type != Double {
			same = nil
			for j := range packed {
				if bytes.Equal(packed[i].Bytes, packed[j].Bytes) {
					same = append(same, []string{strconv.Itoa(j)})
				}
			}
		}
		if !slices.Equal(found, slices.Concat(same...)) {
			o.Errorf("%s: %.80s finds rows %v, not %v", definition, where, found, same)
		}
		if key != "" && i == len(values)-1 {
			if plan := o.query("EXPLAIN FORMAT=TRADITIONAL SELECT id FROM t FORCE INDEX (v) WHERE %s", where)[0]; plan[4] != "ref" && plan[4] != "range" {
				o.Errorf("%s: %.80s is not looked up in the index: %q", definition, where, plan)
			}
		}
	}
}

func TestValuesAgreeWithServer(t *testing.T) {
	for _, version := range []string{mysqltest.V57, mysqltest.V84, mysqltest.V96} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			server := mysqltest.Start(t, mysqltest.Config{Version: version})
			conn, err := server.Connect()
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			o := oracle{t, server, conn}
			o.query("CREATE DATABASE d CHARSET utf8mb4")
			o.query("USE d")
			o.query("SET NAMES utf8mb4, time_zone='+00:00', sql_mode='ALLOW_INVALID_DATES'")
			for name, part := range map[string]func(oracle, *rand.Rand){
				"numbers": checkNumbers, "times": checkTimes, "others": checkOthers, "charsets": checkCharsets, "json": checkJSON, "patches": checkPatches,
				"conversions": checkConversions,
			} {
				t.Run(name, func(t *testing.T) { part(oracle{t, server, conn}, rand.New(rand.NewPCG(1, 7))) })
			}
		})
	}
}

func some(draw func() string, extremes ...string) []string {
	for range 12 {
		extremes = append(extremes, draw())
	}
	return extremes
}

func checkNumbers(o oracle, r *rand.Rand) {
	// Outside strict mode the server clips a value to the end of the range.
	for _, kind := range []string{"tinyint", "smallint", "mediumint", "int", "bigint"} {
		values := some(func() string { return fmt.Sprint(int64(r.Uint64()) >> r.IntN(64)) }, "0", "-1", "-99999999999999999999", "99999999999999999999")
		o.check(kind, values...)
		o.check(kind+" unsigned", values...)
	}
	for _, bits := range []int{1, 7, 8, 9, 33, 64} {
		o.check(fmt.Sprintf("bit(%d)", bits), some(func() string { return fmt.Sprint(r.Uint64() >> (64 - bits)) }, "0", fmt.Sprint(uint64(math.MaxUint64)>>(64-bits)))...)
	}
	floats := some(func() string { return fmt.Sprintf("%.17e", r.NormFloat64()*math.Pow(10, float64(r.IntN(44)-22))) },
		"0", "0.1", "1e14", "1e15", "1234567890123456.7e0", "1e-15", "1e-16", "1.2345678901234567e-15", "16777217", "1.7976931348623157e308", "-1.7976931348623157e308", "5e-324", "1.4e-45")
	o.check("float", floats...)
	o.check("double", floats...)
	o.check("float(7,2)", "0", "1.1", "-99999.99", "0.07")
	digits := func(n int) (text string) {
		for range r.IntN(n + 1) {
			text += fmt.Sprint(r.IntN(10))
		}
		return text
	}
	for _, size := range [][2]int{{1, 0}, {1, 1}, {9, 0}, {10, 2}, {18, 9}, {17, 8}, {30, 30}, {65, 0}, {65, 30}, {23, 7}} {
		o.check(fmt.Sprintf("decimal(%d,%d)", size[0], size[1]), some(func() string {
			return "'" + "-"[r.IntN(2):] + "0" + digits(size[0]-size[1]) + "." + digits(size[1]) + "0'"
		}, "0", "1e70", "-1e70")...)
	}
}

func checkTimes(o oracle, r *rand.Rand) {
	clock := func(hours int) string {
		return fmt.Sprintf("%d:%d:%d.%06d'", r.IntN(hours), r.IntN(60), r.IntN(60), r.IntN(1e6))
	}
	dates := some(func() string {
		return fmt.Sprintf("'%04d-%d-%d %s", r.IntN(1e4), r.IntN(12)+1, r.IntN(28)+1, clock(24))
	},
		"'0000-00-00'", "'2020-00-00'", "'2023-02-31'", "'0001-01-01'", "'9999-12-31 23:59:59'")
	o.check("year", "0", "1901", "2000", "2155")
	o.check("date", dates...)
	for scale := range 7 {
		o.check(fmt.Sprintf("datetime(%d)", scale), dates...)
		o.check(fmt.Sprintf("time(%d)", scale), some(func() string { return "'" + "-"[r.IntN(2):] + clock(838) },
			"0", "'838:59:59'", "'-838:59:59'", "'-00:00:00.000001'", "'-00:00:00.1'", "'-00:00:01.01'")...)
		o.check(fmt.Sprintf("timestamp(%d) null", scale), some(func() string { return fmt.Sprintf("FROM_UNIXTIME(%d.%06d)", 1+r.IntN(2e9), r.IntN(1e6)) },
			"0", "'1970-01-01 00:00:01'", "'2038-01-19 03:14:07'")...)
	}
}

func checkOthers(o oracle, r *rand.Rand) {
	members := func(n int) string {
		list := `'it''s','a\\b','é\n)'`
		for i := 3; i < n; i++ {
			list += fmt.Sprintf(",'m%d'", i)
		}
		return list
	}
	for _, n := range []int{3, 255, 256} {
		o.check("enum("+members(n)+")", "'none'", "1", "2", "3", fmt.Sprint(n))
	}
	for _, n := range []int{3, 9, 24, 33, 64} {
		o.check("set("+members(n)+")", some(func() string { return fmt.Sprint(r.Uint64() >> (64 - n)) }, "0", "7", fmt.Sprint(uint64(1)<<(n-1)), fmt.Sprint(uint64(1)<<(n-1)|1))...)
	}
	for _, kind := range []string{"binary(4)", "binary(255)", "varbinary(4)", "varbinary(300)", "tinyblob", "blob", "mediumblob", "longblob"} {
		o.check(kind, "''", "x'00'", "x'6100'", "'a '", "x'ff00ff00'", "REPEAT('x',255)")
	}
	o.check("geometry", "POINT(1,2)", "ST_GeomFromText('POLYGON((0 0,1 0,1 1,0 0))')",
		"ST_GeomFromText('GEOMETRYCOLLECTION(MULTIPOINT(1 1,2 2),MULTILINESTRING((0 0,1 1)),MULTIPOLYGON(((0 0,1 0,1 1,0 0))))')")
	if o.server.Version == mysqltest.V96 {
		o.check("vector(3)", "TO_VECTOR('[1,2.5,-3]')", "TO_VECTOR('[0]')")
	}
}

// characters lists those of a set: all of one to three bytes, and some longer ones.
func characters(set *charset) (all [][]byte) {
	forms := set.forms
	if forms == nil {
		forms = []string{"\x00\xff"}
	}
	for _, form := range forms {
		total := 1
		for i := 0; i < len(form); i += 2 {
			total *= int(form[i+1]-form[i]) + 1
		}
		for n := 0; n < total; n++ {
			if (set.wide() || set.utf8) && n > 300 || n > 50400 {
				n = min(n+100, total-1)
			}
			char := make([]byte, len(form)/2)
			for i, rest := len(char)-1, n; i >= 0; i-- {
				span := int(form[2*i+1]-form[2*i]) + 1
				char[i], rest = form[2*i]+byte(rest%span), rest/span
			}
			all = append(all, char)
		}
	}
	slices.SortFunc(all, func(a, b []byte) int { return int(bigEndian(a)) - int(bigEndian(b)) })
	return all
}

func checkCharsets(o oracle, r *rand.Rand) {
	known := o.query("SELECT CHARACTER_SET_NAME, MAXLEN FROM information_schema.CHARACTER_SETS")
	if len(known) != len(charsets) {
		o.Errorf("the server has %d character sets, not %d", len(known), len(charsets))
	}
	for _, row := range known {
		c, err := Declare("longtext", row[0])
		o.must(err)
		if strconv.Itoa(c.charset().widest) != row[1] {
			o.Errorf("%s has characters of up to %s bytes", row[0], row[1])
		} else if c.Charset == Binary {
			continue
		}
		var read [][]byte
		var texts, wrong []string
		for _, char := range characters(c.charset()) {
			if text, err := c.AppendText(nil, Value{Packed, char}); err == nil {
				read, texts = append(read, char), append(texts, string(text))
			}
		}
		theirs := []rune(o.query("SELECT CONVERT(_%s x'%x' USING utf8mb4)", c.Charset, slices.Concat(read...))[0][0])
		if len(theirs) != len(read) || len(read) < 100 {
			o.Fatalf("%s: %d characters are %d to the server", c.Charset, len(read), len(theirs))
		}
		var usable []string
		for i, text := range texts {
			if b, err := c.Pack([]byte(text)); text != string(theirs[i]) {
				if i > 0 && texts[i-1] != string(theirs[i-1]) {
					wrong[len(wrong)-1] = fmt.Sprintf("%#x", read[i])
				} else {
					wrong = append(wrong, fmt.Sprintf("%#x", read[i]), fmt.Sprintf("%#x", read[i]))
				}
			} else if err == nil && bytes.Equal(b, read[i]) {
				usable = append(usable, hex.EncodeToString(b))
			}
		}
		if len(wrong) > 0 || len(usable) < len(read)*9/10 {
			o.Errorf("%s: %d of %d characters pack, and these runs differ: {%s}", c.Charset, len(usable), len(read), strings.Join(wrong, ", "))
		}
		values := []string{"''", "' '", "'a  '"}
		for range 3 {
			values = append(values, fmt.Sprintf("_%s x'%s%s'", c.Charset, usable[r.IntN(len(usable))], usable[len(usable)-1-r.IntN(20)]))
		}
		kinds := []string{"char(3)", "char(100)", "varchar(3)", "varchar(100)", "tinytext"}
		o.check(kinds[r.IntN(2)]+" charset "+c.Charset, values...)
		o.check(kinds[2+r.IntN(3)]+" charset "+c.Charset, values...)
	}
}

func randomJSON(r *rand.Rand, depth int, keys []string) string {
	scalars := []string{"NULL", "TRUE", "FALSE", fmt.Sprint(int64(r.Uint64()) >> r.IntN(64)), fmt.Sprint(r.Uint64()), fmt.Sprintf("%.17e", r.NormFloat64()*1e3),
		"1.50", "-0.001", "123456789012345678901234567890", "1e100", `'a"\\/\n\Z😀'`, "'2020-01-02'", "'base64:type15:YQ=='", "DATE'2020-01-02'", "TIME'-31:00:00.5'",
		"TIMESTAMP'2020-01-02 03:04:05.678'", "_binary x'00ff'"}
	if depth == 0 {
		return scalars[r.IntN(len(scalars))]
	}
	var items []string
	object := r.IntN(2) == 0
	for _, i := range r.Perm(6)[:r.IntN(6)] {
		if object {
			items = append(items, keys[i])
		}
		items = append(items, randomJSON(r, r.IntN(depth), keys))
	}
	return map[bool]string{true: "JSON_OBJECT(", false: "JSON_ARRAY("}[object] + strings.Join(items, ",") + ")"
}

func checkJSON(o oracle, r *rand.Rand) {
	values := []string{"'null'", `'"x"'`, "'[1, -32769, 4294967295, 4294967296, 0.5]'", `'{"b": 1, "aa": {}, "a": []}'`,
		`CONCAT('[-1, 70000, true, {"a": "', REPEAT('x', 70000), '"}, [1]]')`, "CONCAT(REPEAT('[',99), REPEAT(']',99))",
		"JSON_ARRAY(CAST(1 AS UNSIGNED), CAST(70000 AS UNSIGNED), 4294967296)"}
	parsed := len(values)
	values = append(values, "CAST(1.50 AS JSON)", "CAST(DATE'2020-01-02' AS JSON)")
	keys := []string{"''", "'b'", "'aa'", "'é'", `'q"\\'`, "'a b'"}
	if o.server.Is57() {
		keys[0] = "'0'" // it has no path for an empty key
	}
	for range 60 {
		values = append(values, randomJSON(r, 3, keys))
	}
	spellable := len(values)
	values = append(values, "JSON_ARRAY(UNHEX(REPEAT('ab',130)), x'00ff')", "JSON_ARRAY(TIME'-838:00:00.5')")
	c, packed := o.fill("json", "", values)
	for i, row := range o.query("SELECT v FROM t ORDER BY id") {
		// The server leaves the line breaks in base64 bare, which is not JSON.
		want := strings.ReplaceAll(row[0], "\n", `\n`)
		if text, err := c.AppendText(nil, packed[i]); err != nil || string(text) != want {
			o.Errorf("%.300s prints as %.300s (%v)", want, text, err)
		}
		b, err := PackJSON([]byte(row[0]), func(paths []string) (types []string, _ error) {
			for _, path := range paths {
				types = append(types, o.query("SELECT JSON_TYPE(JSON_EXTRACT(v, _utf8mb4 x'%x')) FROM t WHERE id = %d", path, i)[0][0])
			}
			return types, nil
		})
		o.must(err)
		if text, _ := c.AppendText(nil, Value{Packed, b}); string(text) != want || i < parsed && !bytes.Equal(b, packed[i].Bytes) {
			o.Errorf("%.300s packs as %.100x, and is logged as %.100x", want, b, packed[i].Bytes)
		}
		for _, v := range []Value{packed[i], {Packed, b}} {
			if i >= spellable {
				break
			}
			literal, err := c.AppendLiteral(nil, v)
			o.must(err)
			if len(o.query("SELECT 1 FROM t WHERE id = %d AND v = %s", i, literal)) != 1 {
				o.Errorf("%.300s is not found by %.300s", want, literal)
			}
		}
	}
}

func checkPatches(o oracle, _ *rand.Rand) {
	if o.server.Is57() {
		return // it logs whole documents
	}
	o.query("SET binlog_row_value_options = PARTIAL_JSON")
	c, _ := o.fill("json", "", []string{`JSON_OBJECT('a', JSON_ARRAY(1,2,3), 'b c', JSON_OBJECT('d', 1.50), 'é', NOW(), 'pad', REPEAT('x', 2000))`})
	for _, edit := range []string{
		`JSON_SET(v, '$.a[1]', 7, '$."b c".d', 2.25)`, `JSON_SET(v, '$.a[9]', 'end', '$.new', DATE'2020-01-02')`, `JSON_REPLACE(v, '$.a[last-1]', REPEAT('y', 300))`,
		`JSON_SET(v, '$."b c"[0].e', 1)`, `JSON_SET(v, '$.new[0]', 5)`, `JSON_SET(v, '$.a[last-20]', 0)`, `JSON_REMOVE(v, '$.a[0]', '$."é"', '$.a[last]')`,
	} {
		images := o.logged(c, "UPDATE t SET v = "+edit)
		if images[1].Kind != Patch {
			o.Errorf("%s was not logged as a patch", edit)
			continue
		}
		b, err := ApplyPatch(images[0].Bytes, images[1].Bytes)
		literal, _ := c.AppendLiteral(nil, Value{Packed, b})
		if err != nil || len(o.query("SELECT 1 FROM t WHERE v = %s", literal)) != 1 {
			o.Errorf("%s gives %s (%v)", edit, c.show(Value{Packed, b}), err)
		}
	}
}

// checkConversions converts each value to each column. What Convert gives must be what the server
// stores for it, and what it refuses must be something that the server refuses or changes.
func checkConversions(o oracle, _ *rand.Rand) {
	for _, family := range []struct{ kinds, values []string }{
		{
			[]string{"tinyint", "tinyint unsigned", "int", "bigint", "bigint unsigned", "decimal(5,2)", "decimal(30,4)", "double", "varchar(40)"},
			[]string{"0", "-1", "127", "255", "1.25", "-999.99", "2147483648", "-9223372036854775808", "18446744073709551615"},
		},
		{[]string{"float", "double"}, []string{"0.5", "0.1", "16777217", "1e300"}},
		{[]string{"bit(3)", "bit(12)", "smallint"}, []string{"0", "7", "4095"}},
		{
			[]string{"date", "datetime", "datetime(3)", "datetime(6)", "timestamp(2) null"},
			[]string{"'0000-00-00'", "'1969-12-31'", "'2024-02-29 23:59:59'", "'2024-02-29 00:00:00.12'", "'9999-12-31 00:00:00.000001'"},
		},
		{[]string{"time", "time(1)", "time(6)"}, []string{"'-838:59:59'", "'-00:00:00.5'", "'01:02:03.000004'"}},
		{
			[]string{"char(3)", "varchar(2)", "varchar(300)", "tinytext", "char(4) charset latin1", "varchar(4) charset utf8", "text charset gbk", "char(3) charset utf16"},
			[]string{"''", "'abc'", "'é'", "'中文'", "'😀'", "REPEAT('x',256)"},
		},
		{[]string{"binary(2)", "binary(3)", "varbinary(2)", "blob"}, []string{"''", "x'6100'", "x'ff00ff'"}},
		{[]string{"enum('a','b')", "enum('c','b','a')", "enum('a','b','c')", "varchar(3)"}, []string{"'a'", "'b'", "'c'"}},
		{[]string{"set('a','b')", "set('a','b','c')", "set('x','a','b','c','1','2','3','4','5')", "varchar(9)"}, []string{"''", "'a,b'", "'b,c'"}},
		{[]string{"json", "longtext"}, []string{`'{"a": [1, 2.5, "é"]}'`, "'null'"}},
	} {
		var columns []Column
		var stored [][]Value
		for i, kind := range family.kinds {
			c, values := o.fill(kind, "", family.values)
			columns, stored = append(columns, c), append(stored, values)
			o.query("DROP TABLE IF EXISTS k%d", i)
			o.query("RENAME TABLE t TO k%d", i)
		}
		for j, to := range columns {
			var values []string
			for i := range columns {
				for n := range family.values {
					values = append(values, fmt.Sprintf("(SELECT v FROM k%d WHERE id = %d)", i, n))
				}
			}
			_, theirs := o.fill(family.kinds[j], "", values)
			for at, want := range theirs {
				i, n := at/len(family.values), at%len(family.values)
				from, v := &columns[i], stored[i][n]
				what := fmt.Sprintf("%s of %s to %s", from.show(v), family.kinds[i], family.kinds[j])
				got, err := to.Convert(v, from)
				switch {
				case err == nil && !bytes.Equal(got.Bytes, want.Bytes):
					o.Errorf("%s gives %s, and on the server %s", what, to.show(got), to.show(want))
				case err != nil && to.show(want) == from.show(v):
					o.Errorf("%s is refused (%v), and the server takes it", what, err)
				case to.Takes(from) && !bytes.Equal(v.Bytes, want.Bytes):
					o.Errorf("%s is taken as it stands, and the server makes it %s", what, to.show(want))
				}
			}
		}
	}
}

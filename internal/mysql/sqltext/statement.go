// Package sqltext says what a statement logged in a binlog Query event touches.
//
//   - Read never fails or panics. What it does not recognise is Other.
//   - Small statements go to the TiDB parser. Large ones, inserts and the valid
//     MySQL that it rejects go to a token reader, which stops once it knows the
//     objects and copies nothing but their names.
//   - Names keep the letter case and the bytes that they were logged with. The
//     text must be in a character set where an ASCII byte is always an ASCII
//     character, which ToUTF8 sees to.
//   - Only the text is read, so a write through a view, a trigger or a stored
//     function does not name the tables behind it.
//
// A Reader serves one goroutine.
package sqltext

import (
	"bytes"
	"strconv"
	"unicode/utf8"

	"github.com/pingcap/tidb/pkg/parser"
)

// Kind says what a statement does to its objects.
type Kind uint8

const (
	// Other touches no schema object: accounts, FLUSH, tablespaces, BEGIN.
	Other Kind = iota
	// Schema is DDL that changes its objects, including TRUNCATE and REPAIR.
	Schema
	// Rows is statement-format DML, including SELECT db.f() and LOAD DATA.
	Rows
	// Harmless names objects but is no write: CREATE DATABASE IF NOT EXISTS,
	// ANALYZE, OPTIMIZE, GRANT, REVOKE, and creating or dropping a temporary table.
	Harmless
	// Fence is an ALTER SCHEMA whose only option is READ ONLY.
	Fence
)

func (k Kind) String() string {
	if k > Fence {
		return "kind " + strconv.Itoa(int(k))
	}
	return [...]string{"other", "schema", "rows", "harmless", "fence"}[k]
}

// Statement is what Read found out.
type Statement struct {
	Kind Kind
	// Objects are those written or, for Harmless, named: each once, in order of
	// mention. Those only read, such as the source of LIKE or SELECT, are left out.
	Objects []Object
	// SetsReadOnly reports an ALTER SCHEMA with a READ ONLY option, whatever its
	// value. The Kind is Fence, or Schema if there are other options too.
	SetsReadOnly bool
	// DropsDatabase and DropsTrigger tell two statements from the others that
	// name only a database: one reaches all its tables, and one some table.
	DropsDatabase, DropsTrigger bool
}

// The bits of a Query event's sql_mode that change how text splits into tokens.
const (
	modeANSIQuotes         = 1 << 2
	modeNoBackslashEscapes = 1 << 20
)

// maxParsed bounds the text that is copied and built into a syntax tree.
const maxParsed = 64 << 10

// Reader reads statements, reusing one parser.
type Reader struct{ parser *parser.Parser }

// NewReader returns a Reader. It makes its parser when it first needs one.
func NewReader() *Reader { return &Reader{} }

// Read classifies sql, given the default database and the sql_mode of its event.
// The result does not refer to sql.
func (r *Reader) Read(sql []byte, defaultDB string, sqlMode uint64) Statement {
	var s Statement
	ok := suitsParser(sql, sqlMode)
	if ok {
		s, ok = r.parse(sql, defaultDB, sqlMode)
	}
	if !ok {
		s = readTokens(sql, defaultDB, sqlMode)
	}
	if l := newLexer(sql, sqlMode); l.take("DROP") {
		s.DropsDatabase, s.DropsTrigger = l.at("DATABASE", "SCHEMA"), l.at("TRIGGER")
	}
	return s
}

// Verb returns a statement's first keyword.
func Verb(sql []byte) string {
	if l := newLexer(sql, 0); l.class == word {
		return string(l.token)
	}
	return "statement"
}

func suitsParser(sql []byte, sqlMode uint64) bool {
	if len(sql) > maxParsed {
		return false
	}
	l := newLexer(sql, sqlMode)
	if !l.at("CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "ANALYZE", "OPTIMIZE", "GRANT", "REVOKE", "UPDATE", "DELETE", "WITH") {
		return false
	}
	// Unlike MySQL, TiDB runs /*T! comments and unescapes "quoted" names.
	escapedName := sqlMode&modeANSIQuotes != 0 && bytes.IndexByte(sql, '\\') >= 0
	return !escapedName && !bytes.Contains(sql, []byte("/*T!")) && utf8.Valid(sql)
}

// statement puts unqualified objects in db and drops repeats.
func statement(kind Kind, db string, objects ...Object) Statement {
	s := Statement{Kind: kind}
	seen := map[Object]bool{}
	for _, o := range objects {
		if o.DB == "" {
			o.DB = db
		}
		if o.DB != "" && !seen[o] {
			seen[o] = true
			s.Objects = append(s.Objects, o)
		}
	}
	return s
}

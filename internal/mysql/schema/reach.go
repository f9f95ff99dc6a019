package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/mysql"
	_ "github.com/pingcap/tidb/pkg/parser/test_driver" // the parser's only stand-alone type for literals

	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// maxConfined bounds the text that is built into a syntax tree.
const maxConfined = 4 << 20

// builtIn has functions that every MySQL has, so that no stored one is meant: those of
// pt-table-checksum and pt-heartbeat, and the commonest. Aggregates and casts are no calls to the parser.
var builtIn = strings.Fields(`abs ceil char_length coalesce concat concat_ws conv convert crc32 curdate current_date current_timestamp
	date date_add date_format date_sub floor from_unixtime greatest hex if ifnull isnull least left length lower lpad md5 mod now nullif
	rand repeat replace right round rpad sha1 sha2 substr substring trim unhex unix_timestamp upper utc_timestamp uuid`)

// Confined returns nil if a statement that writes rows can have written only
// its Objects. Otherwise it says what may have led further: a view, a trigger or a stored function.
func (c *Catalog) Confined(s *Statement) error {
	if len(s.SQL) > maxConfined || len(s.Objects) == 0 || s.Objects[0].Table == "" {
		return errors.New("it is a call, or too long to be read")
	}
	p := parser.New()
	p.SetSQLMode(mysql.SQLMode(s.Session.SQLMode) & (mysql.ModeANSIQuotes | mysql.ModeNoBackslashEscapes))
	tree, err := p.ParseOneStmt(s.SQL, "", "")
	if err != nil {
		return errors.New("its text cannot be followed")
	}
	r := &reachVisitor{catalog: c, db: s.DB}
	for _, o := range s.Objects {
		r.table(o, true)
	}
	tree.Accept(r)
	return r.doubt
}

// reachVisitor visits a statement, and keeps the first doubt.
type reachVisitor struct {
	catalog *Catalog
	db      string
	doubt   error
}

func (r *reachVisitor) Enter(n ast.Node) (ast.Node, bool) {
	switch n := n.(type) {
	case *ast.TableName:
		r.table(sqltext.Object{DB: cmp.Or(n.Schema.O, r.db), Table: n.Name.O}, false)
	case *ast.FuncCallExpr:
		if r.doubt == nil && (n.Schema.O != "" || !slices.Contains(builtIn, n.FnName.L)) {
			r.doubt = fmt.Errorf("%s may be a stored function", n.FnName.O)
		}
	}
	return n, r.doubt != nil
}

func (r *reachVisitor) Leave(n ast.Node) (ast.Node, bool) { return n, true }

func (r *reachVisitor) table(o sqltext.Object, written bool) {
	c := r.catalog
	o = o.Fold(c.opts.FoldsCase)
	now := c.now.table(o)
	t := now
	if !t.known() || t.Doubtful {
		t = c.given.givenTable(o)
	}
	switch {
	case r.doubt != nil:
	case c.IsView(o):
		r.doubt = fmt.Errorf("%s is a view", o)
	case t == nil:
		r.doubt = fmt.Errorf("%s is unknown (if it is a table, its CREATE TABLE and any triggers in the flow's source.schema file fix that)", o)
	case written && len(now.Triggers)+len(t.Triggers) > 0:
		r.doubt = fmt.Errorf("%s has a trigger", o)
	}
}

// CreatesFromQuery reports a CREATE TABLE … SELECT in statement format. In row format the query is not logged.
func CreatesFromQuery(s *Statement) bool {
	o := readOutline(s)
	for r := o.rest; o.Verb == "CREATE" && o.Noun == "TABLE" && !r.Ended(); r.Next() {
		if r.At("SELECT") {
			return true
		}
	}
	return false
}

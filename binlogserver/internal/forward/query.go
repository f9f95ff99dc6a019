package forward

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/opcode"
	"github.com/pingcap/tidb/pkg/parser/test_driver"

	"github.com/binweave/binweave/binlogserver/internal/statement"
	"github.com/binweave/binweave/binlogserver/internal/wire"
)

const (
	informationSchema = "information_schema"
	// OwnDB is the server's own database. The nodes' copies of it hold the
	// sequence events, which the global log leaves out, and are never shown.
	OwnDB = "binweave"
)

// ErrOwnDB refuses a statement on OwnDB.
var ErrOwnDB = statement.Unsupported("this statement on the binweave database; its one table takes " +
	"SELECT columns FROM binweave.owners [WHERE …] [ORDER BY …] [LIMIT …]")

// systemDBs hold accounts, replication passwords and other sessions' statements.
var systemDBs = []string{"mysql", "sys", "performance_schema", informationSchema}

// Query is a statement that was found to read and do nothing else.
type Query struct {
	// Reads names a table whose rows the query reads, if there is one.
	Reads string

	text    statement.Text
	db      string // the session's database
	needsDB bool   // the query means something else without it
	about   []object
	list    listKind
	views   []view
	tree    statement.Statement
	err     error
}

// object is a table, or a database if table is empty.
type object struct{ db, table string }

type listKind int

const (
	listDatabases listKind = iota + 1
	listTables
)

// view is a SELECT from a table of information_schema that describes
// databases or tables, and so differs from node to node.
type view struct {
	from  *ast.SelectStmt
	alias string
	keys
	// only is what the WHERE clause confines it to; either part may be empty.
	only object
}

// keys names the columns that say which database and table a row is about.
type keys struct{ dbColumn, tableColumn string }

// schemaTables lists what any user may read of information_schema. The rest
// shows values (COLUMN_STATISTICS), statements (PROCESSLIST) or accounts.
var schemaTables = map[string]keys{
	"character_sets": {}, "collations": {}, "collation_character_set_applicability": {},
	"engines": {}, "keywords": {}, "plugins": {}, "st_spatial_reference_systems": {},

	"schemata":            {"schema_name", ""},
	"schemata_extensions": {"schema_name", ""},
	"check_constraints":   {"constraint_schema", ""},
	"events":              {"event_schema", ""},
	"parameters":          {"specific_schema", ""},
	"routines":            {"routine_schema", ""},

	"columns":                 {"table_schema", "table_name"},
	"columns_extensions":      {"table_schema", "table_name"},
	"key_column_usage":        {"table_schema", "table_name"},
	"partitions":              {"table_schema", "table_name"},
	"referential_constraints": {"constraint_schema", "table_name"},
	"st_geometry_columns":     {"table_schema", "table_name"},
	"statistics":              {"table_schema", "table_name"},
	"table_constraints":       {"table_schema", "table_name"},
	"tables":                  {"table_schema", "table_name"},
	"tables_extensions":       {"table_schema", "table_name"},
	"triggers":                {"event_object_schema", "event_object_table"},
	"views":                   {"table_schema", "table_name"},
}

// pureFunctions are built into every MySQL from 5.7 on, as MD5 and SHA1 are not,
// so no stored function can stand in for one that is spelt as checkCalls demands.
// None writes, locks, waits or reads a file. The parser calls CHAR char_func.
var pureFunctions = strings.Fields(`
	abs ceil ceiling conv crc32 floor greatest least mod pow power round sign sqrt truncate
	coalesce if ifnull isnull nullif
	ascii bin char_func char_length character_length charset collation concat concat_ws convert elt field
	find_in_set format from_base64 hex instr lcase left length locate lower lpad ltrim mid octet_length
	position quote replace reverse right rpad rtrim sha2 strcmp substr substring substring_index
	to_base64 trim ucase unhex upper
	adddate convert_tz curdate current_date current_time current_timestamp curtime date date_add date_format
	date_sub datediff day extract from_unixtime hour minute month now second str_to_date subdate time
	time_to_sec timediff timestamp timestampdiff unix_timestamp utc_timestamp year
	json_contains json_extract json_length json_type json_unquote st_astext st_aswkb st_srid
	database schema`)

var aggregates = strings.Fields("avg bit_and bit_or bit_xor count group_concat max min sum")

// touchingFunctions are built in only when their parenthesis follows at once.
var touchingFunctions = strings.Fields(`adddate bit_and bit_or bit_xor cast count curdate curtime date_add date_sub
	extract group_concat max mid min now position subdate substr substring sum trim`)

// ownFunctions are answered by the server itself, and never by a node.
var ownFunctions = strings.Fields(`connection_id current_user gtid_subset gtid_subtract session_user sysdate system_user
	user uuid version wait_for_executed_gtid_set`)

// Classify checks a statement against the list of what may be forwarded. The
// session's database is db.
func Classify(text statement.Text, tree statement.Statement, db string) (*Query, error) {
	q := &Query{text: text, tree: tree, db: db}
	switch n := tree.(type) {
	case statement.ShowProgram:
		q.about = []object{{db: q.resolve(n.DB)}}
	case *ast.ShowStmt:
		q.show(n)
	case *ast.ExplainStmt:
		describe, ok := n.Stmt.(*ast.ShowStmt)
		if !ok {
			return nil, statement.Unsupported("EXPLAIN; send it to a node")
		}
		q.show(describe)
	case *ast.SelectStmt, *ast.SetOprStmt:
		n.(ast.Node).Accept(inspector{q})
	default:
		return nil, text.Unknown()
	}
	q.checkCalls()
	return q, q.err
}

// checkCalls refuses the spellings in which the parser sees a built-in
// function and a node may see a stored one.
func (q *Query) checkCalls() {
	for name, touches := range q.text.Calls() {
		lower := strings.ToLower(name)
		if name[0] == '`' || lower == "char_func" || !touches && slices.Contains(touchingFunctions, lower) ||
			strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII }) {
			q.fail(statement.Unsupported("the function %.64s, which may be a stored one; write a built-in function with no quotes and no space before its parenthesis", name))
		}
	}
}

func (q *Query) show(n *ast.ShowStmt) {
	switch n.Tp {
	case ast.ShowDatabases:
		q.list = listDatabases
	case ast.ShowTables, ast.ShowTableStatus:
		q.list, q.about = listTables, []object{{db: q.resolve(n.DBName)}}
	case ast.ShowCreateDatabase, ast.ShowTriggers, ast.ShowEvents:
		q.about = []object{{db: q.resolve(n.DBName)}}
	case ast.ShowColumns, ast.ShowIndex, ast.ShowCreateTable, ast.ShowCreateView:
		q.about = []object{{q.resolve(cmp.Or(n.DBName, n.Table.Schema.O)), n.Table.Name.O}}
	case ast.ShowCharset, ast.ShowCollation, ast.ShowEngines, ast.ShowPlugins:
	default:
		q.fail(statement.Unsupported("'%s'; send it to a node", q.text.Name()))
	}
	if n.Where != nil {
		n.Where.Accept(inspector{q})
	}
	if n.Pattern != nil {
		n.Pattern.Pattern.Accept(inspector{q})
	}
}

// resolve returns the database that a name, possibly empty, stands for.
func (q *Query) resolve(db string) string {
	if db == "" {
		if db, q.needsDB = q.db, true; db == "" {
			q.fail(mysql.NewDefaultError(mysql.ER_NO_DB_ERROR))
		}
	}
	if strings.EqualFold(db, informationSchema) {
		return informationSchema
	}
	if db == OwnDB {
		q.fail(ErrOwnDB)
	}
	return db
}

func (q *Query) fail(err error) {
	if q.err == nil {
		q.err = err
	}
}

// inspector refuses every part of a syntax tree that it does not know.
type inspector struct{ *Query }

func (q inspector) Leave(n ast.Node) (ast.Node, bool) { return n, q.err == nil }

func (q inspector) Enter(node ast.Node) (ast.Node, bool) {
	switch n := node.(type) {
	case *ast.SelectStmt:
		if n.SelectIntoOpt != nil || n.LockInfo != nil && n.LockInfo.LockType != ast.SelectLockNone {
			q.fail(wire.Errorf(mysql.ER_OPTION_PREVENTS_STATEMENT, "binweave is read-only, so it cannot execute a SELECT that locks or writes; send it to a node"))
		}
		if n.From != nil {
			q.findView(n, n.From.TableRefs)
		}
	case *ast.TableName:
		o := object{q.resolve(n.Schema.O), n.Name.O}
		if _, ok := schemaTables[n.Name.L]; ok && o.db == informationSchema {
			break
		}
		if slices.Contains(systemDBs, strings.ToLower(o.db)) {
			q.fail(wire.Errorf(mysql.ER_TABLEACCESS_DENIED_ERROR,
				"SELECT command denied for table '%.64s.%.64s': binweave does not pass on the nodes' system tables; send it to a node", o.db, o.table))
		}
		q.about, q.Reads = append(q.about, o), o.db+"."+o.table
	case *ast.FuncCallExpr:
		if n.Schema.L == "" && slices.Contains(ownFunctions, n.FnName.L) {
			q.fail(statement.Unsupported("%s together with a table or an expression that only a node can answer; select it by itself", n.FnName.O))
		} else if n.Schema.L != "" || !slices.Contains(pureFunctions, n.FnName.L) {
			q.fail(statement.Unsupported("the function %.64s; send the statement to a node", n.FnName.O))
		}
		q.needsDB = q.needsDB || isCurrentDB(n) && q.db != ""
	case *ast.AggregateFuncExpr:
		if !slices.Contains(aggregates, strings.ToLower(n.F)) {
			q.fail(statement.Unsupported("the function %.64s; send the statement to a node", n.F))
		}
	case *ast.VariableExpr:
		q.fail(statement.Unsupported("variables in a statement that a node has to answer; select %.64s by itself", n.Name))
	case *ast.SetOprStmt, *ast.SetOprSelectList, *ast.FieldList, *ast.SelectField, *ast.WildCardField,
		*ast.TableRefsClause, *ast.Join, *ast.TableSource, *ast.OnCondition,
		*ast.GroupByClause, *ast.HavingClause, *ast.OrderByClause, *ast.ByItem, *ast.PositionExpr, *ast.Limit,
		*ast.ColumnName, *ast.ColumnNameExpr, *test_driver.ValueExpr, *test_driver.ParamMarkerExpr,
		*ast.ParenthesesExpr, *ast.RowExpr, *ast.UnaryOperationExpr, *ast.BinaryOperationExpr,
		*ast.BetweenExpr, *ast.CaseExpr, *ast.WhenClause, *ast.IsNullExpr, *ast.IsTruthExpr,
		*ast.PatternInExpr, *ast.PatternLikeOrIlikeExpr, *ast.PatternRegexpExpr,
		*ast.SubqueryExpr, *ast.ExistsSubqueryExpr, *ast.CompareSubqueryExpr,
		*ast.FuncCastExpr, *ast.SetCollationExpr, *ast.TimeUnitExpr, *ast.TrimDirectionExpr:
	default:
		q.fail(statement.Unsupported("forwarding a statement with a %s; send it to a node", strings.TrimPrefix(fmt.Sprintf("%T", n), "*ast.")))
	}
	return node, q.err != nil
}

func isCurrentDB(n *ast.FuncCallExpr) bool { return n.FnName.L == "database" || n.FnName.L == "schema" }

// findView notes the first table of a FROM clause that differs between nodes.
func (q *Query) findView(from *ast.SelectStmt, source ast.ResultSetNode) bool {
	switch n := source.(type) {
	case *ast.Join:
		return q.findView(from, n.Left) || q.findView(from, n.Right)
	case *ast.TableSource:
		table, ok := n.Source.(*ast.TableName)
		if !ok || schemaTables[table.Name.L].dbColumn == "" || q.resolve(table.Schema.O) != informationSchema {
			return false
		}
		v := view{from: from, alias: cmp.Or(n.AsName.O, table.Name.O), keys: schemaTables[table.Name.L]}
		q.confine(&v, from.Where)
		q.views = append(q.views, v)
		return true
	}
	return false
}

// confine looks among the conditions joined by AND for a key that equals a constant.
func (q *Query) confine(v *view, condition ast.ExprNode) {
	switch n := condition.(type) {
	case *ast.ParenthesesExpr:
		q.confine(v, n.Expr)
	case *ast.PatternInExpr:
		if !n.Not && len(n.List) == 1 {
			q.equate(v, n.Expr, n.List[0])
		}
	case *ast.BinaryOperationExpr:
		switch n.Op {
		case opcode.LogicAnd:
			q.confine(v, n.L)
			q.confine(v, n.R)
		case opcode.EQ:
			q.equate(v, n.L, n.R)
			q.equate(v, n.R, n.L)
		}
	}
}

func (q *Query) equate(v *view, left, right ast.ExprNode) {
	column, ok := left.(*ast.ColumnNameExpr)
	if !ok || column.Name.Table.L != "" && !strings.EqualFold(column.Name.Table.O, v.alias) {
		return
	}
	var name string
	switch n := right.(type) {
	case *test_driver.ValueExpr:
		name, _ = n.GetValue().(string)
	case *ast.FuncCallExpr:
		if isCurrentDB(n) {
			name = q.db
		}
	}
	switch {
	case name == "":
	case column.Name.Name.L == v.dbColumn:
		v.only.db = name
	case column.Name.Name.L == v.tableColumn:
		v.only.table = name
	}
}

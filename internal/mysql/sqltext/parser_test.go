package sqltext

import (
	"bytes"
	"unicode/utf8"

	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/mysql"
	_ "github.com/pingcap/tidb/pkg/parser/test_driver" // the parser's only stand-alone type for literals
)

// parse asks the TiDB parser, against which Read is tested, and reports whether it had an answer.
func parse(sql []byte, db string, sqlMode uint64) (s Statement, ok bool) {
	// Unlike MySQL, TiDB runs /*T! comments and unescapes "quoted" names.
	if sqlMode&ModeANSIQuotes != 0 && bytes.IndexByte(sql, '\\') >= 0 || bytes.Contains(sql, []byte("/*T!")) || !utf8.Valid(sql) {
		return s, false
	}
	// The literal type panics on valid input, such as a decimal of 100 digits.
	defer func() {
		if recover() != nil {
			ok = false
		}
	}()
	p := parser.New()
	var mode mysql.SQLMode
	if sqlMode&ModeANSIQuotes != 0 {
		mode |= mysql.ModeANSIQuotes
	}
	if sqlMode&modeNoBackslashEscapes != 0 {
		mode |= mysql.ModeNoBackslashEscapes
	}
	p.SetSQLMode(mode)
	nodes, _, err := p.ParseSQL(string(sql))
	if err != nil || len(nodes) != 1 {
		return Statement{}, false
	}
	return fromTree(nodes[0], db)
}

func fromTree(node ast.StmtNode, db string) (Statement, bool) {
	kind := Schema
	var objects []Object
	switch n := node.(type) {
	case *ast.CreateDatabaseStmt:
		kind, objects = harmlessIf(n.IfNotExists), []Object{{DB: n.Name.O}}
	case *ast.AlterDatabaseStmt:
		objects = []Object{{DB: n.Name.O}}
	case *ast.DropDatabaseStmt:
		objects = []Object{{DB: n.Name.O}}
	case *ast.CreateTableStmt:
		kind, objects = harmlessIf(n.TemporaryKeyword != ast.TemporaryNone), tables(n.Table)
	case *ast.DropTableStmt:
		kind, objects = harmlessIf(n.TemporaryKeyword != ast.TemporaryNone), tables(n.Tables...)
	case *ast.AlterTableStmt:
		objects = tables(n.Table)
		for _, spec := range n.Specs {
			if spec.NewTable != nil {
				objects = append(objects, tables(spec.NewTable)...)
			}
		}
	case *ast.RenameTableStmt:
		for _, pair := range n.TableToTables {
			objects = append(objects, tables(pair.OldTable, pair.NewTable)...)
		}
	case *ast.TruncateTableStmt:
		objects = tables(n.Table)
	case *ast.CreateIndexStmt:
		objects = tables(n.Table)
	case *ast.DropIndexStmt:
		objects = tables(n.Table)
	case *ast.CreateViewStmt:
		objects = tables(n.ViewName)
	case *ast.AnalyzeTableStmt:
		kind, objects = Harmless, tables(n.TableNames...)
	case *ast.OptimizeTableStmt:
		kind, objects = Harmless, tables(n.Tables...)
	case *ast.GrantStmt:
		return privilege(n.ObjectType, n.Level, db), true
	case *ast.RevokeStmt:
		return privilege(n.ObjectType, n.Level, db), true
	case *ast.UpdateStmt:
		for _, set := range n.List {
			objects = append(objects, Object{set.Column.Schema.O, set.Column.Table.O})
		}
		return written(db, appendJoin(nil, n.TableRefs.TableRefs), objects), true
	case *ast.DeleteStmt:
		if n.Tables != nil {
			objects = tables(n.Tables.Tables...)
		}
		return written(db, appendJoin(nil, n.TableRefs.TableRefs), objects), true
	default:
		return Statement{}, false
	}
	return statement(kind, db, objects...), true
}

func harmlessIf(harmless bool) Kind {
	if harmless {
		return Harmless
	}
	return Schema
}

func tables(names ...*ast.TableName) []Object {
	objects := make([]Object, len(names))
	for i, n := range names {
		objects[i] = Object{n.Schema.O, n.Name.O}
	}
	return objects
}

func privilege(on ast.ObjectTypeType, level *ast.GrantLevel, db string) Statement {
	switch {
	case level.Level == ast.GrantLevelGlobal:
		return Statement{}
	case on == ast.ObjectTypeFunction || on == ast.ObjectTypeProcedure:
		return statement(Harmless, db, Object{DB: level.DBName})
	}
	return statement(Harmless, db, Object{level.DBName, level.TableName})
}

func appendJoin(join []joined, node ast.ResultSetNode) []joined {
	switch n := node.(type) {
	case *ast.Join:
		return appendJoin(appendJoin(join, n.Left), n.Right)
	case *ast.TableSource:
		if name, ok := n.Source.(*ast.TableName); ok {
			return append(join, joined{tables(name)[0], n.AsName.O})
		}
		return appendJoin(join, n.Source)
	}
	return join
}

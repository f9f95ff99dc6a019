package sandbox

import (
	"reflect"
	"slices"
	"strconv"

	"github.com/yuin/gopher-lua/ast"
)

// rewrite prepares a syntax tree for the compiler.
func rewrite(v reflect.Value) {
	switch v.Kind() {
	case reflect.Interface:
		if chain, ok := v.Interface().(*ast.StringConcatOpExpr); ok {
			v.Set(reflect.ValueOf(asCall(chain)))
		}
		rewrite(v.Elem())
		if assignment, ok := v.Interface().(*ast.AssignStmt); ok {
			v.Set(reflect.ValueOf(throughLocals(assignment)))
		}
	case reflect.Pointer:
		rewrite(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			rewrite(v.Index(i))
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Field(i); field.CanSet() {
				rewrite(field)
			}
		}
	}
}

func at[T ast.PositionHolder](place ast.PositionHolder, node T) T {
	node.SetLine(place.Line())
	node.SetLastLine(place.LastLine())
	return node
}

func asCall(chain *ast.StringConcatOpExpr) *ast.FuncCallExpr {
	call := at(chain, &ast.FuncCallExpr{Func: at(chain, &ast.IdentExpr{Value: concatName}), AdjustRet: true})
	for {
		call.Args = append(call.Args, chain.Lhs)
		switch last := chain.Rhs.(type) {
		case *ast.StringConcatOpExpr:
			chain = last
			continue
		case *ast.FuncCallExpr:
			last.AdjustRet = true
		case *ast.Comma3Expr:
			last.AdjustRet = true
		}
		call.Args = append(call.Args, chain.Rhs)
		return call
	}
}

// throughLocals has all values computed before any variable is set. The compiler
// computes them in the variables themselves, which breaks a, b = b, a and s = (f(s)).
func throughLocals(s *ast.AssignStmt) ast.Stmt {
	values := at(s, &ast.LocalAssignStmt{Exprs: s.Rhs})
	var fields, variables []ast.Stmt
	for i, target := range s.Lhs {
		values.Names = append(values.Names, "(value "+strconv.Itoa(i)+")")
		set := at(s, &ast.AssignStmt{Lhs: []ast.Expr{target}, Rhs: []ast.Expr{at(s, &ast.IdentExpr{Value: values.Names[i]})}})
		if _, ok := target.(*ast.IdentExpr); ok {
			variables = append(variables, set)
		} else {
			fields = append(fields, set)
		}
	}
	if len(s.Lhs) == 1 && variables == nil {
		return s
	}
	return at(s, &ast.DoBlockStmt{Stmts: slices.Concat([]ast.Stmt{values}, fields, variables)})
}

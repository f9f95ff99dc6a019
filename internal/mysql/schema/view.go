package schema

import "github.com/binweave/binweave/internal/mysql/sqltext"

// scope is what is known of one level of parentheses in a query.
type scope struct {
	// selects tells the FROM of a query from that of EXTRACT or TRIM.
	selects bool
	// inFrom is set where a comma leads to a table, and wantsTable where the next name is one.
	inFrom, wantsTable bool
}

// renameInQuery renames what a view reads. It takes all aliases and common table
// expressions to hold for the whole query, which is wrong only if one hides a table.
func (e *edits) renameInQuery(r reader, rename func(sqltext.Object) sqltext.Object, db string) {
	var tables, qualifiers []sqltext.Mention
	aliases, common := map[string]bool{}, map[string]bool{}
	scopes := []scope{{}}
	for !r.Ended() {
		in := &scopes[len(scopes)-1]
		wanted := in.wantsTable
		in.wantsTable = false
		switch {
		case r.Take("("):
			scopes = append(scopes, scope{inFrom: wanted, wantsTable: wanted})
		case r.Take(")"):
			scopes = scopes[:max(len(scopes)-1, 1)]
		case r.Take("SELECT"):
			*in = scope{selects: true}
		case r.Take("FROM"):
			in.inFrom, in.wantsTable = in.selects, in.selects
		case r.Take("TABLE"):
			in.wantsTable = true
		case r.Take(",", "JOIN", "STRAIGHT_JOIN"):
			in.wantsTable = in.inFrom
		case r.Take("FOR"): // USE INDEX FOR JOIN, or FOR ORDER BY
			r.Take("JOIN", "ORDER", "GROUP")
		case r.Take("WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "UNION", "WITH", "VALUES"):
			in.inFrom = false
		case r.Take("LATERAL", "DUAL", "AS"):
		case !r.AtName():
			r.Next()
		default:
			m := r.Table(r.DB)
			switch {
			case r.Take("."): // db.table.column
				e.rename(m, rename(m.Object), db)
			case r.At("(") && m.Qualified(): // db.function()
				m.Table = ""
				e.rename(m, rename(m.Object), db)
			case wanted && !r.At("("):
				tables = append(tables, m)
				if ahead := r; ahead.Take("AS") || ahead.AtName() {
					aliases[ahead.Name()] = true
				}
			case m.Qualified(): // table.column
				qualifiers = append(qualifiers, m)
			case definesQuery(r):
				common[m.Table] = true
			}
		}
	}
	renamed := map[string]string{}
	for _, m := range tables {
		if m.Qualified() || !common[m.Table] {
			to := rename(m.Object)
			e.rename(m, to, db)
			renamed[m.Table] = to.Table
		}
	}
	for _, m := range qualifiers {
		if to, ok := renamed[m.DB]; ok && to != m.DB && !aliases[m.DB] {
			e.put(m.DBSpan, sqltext.QuoteName(to))
		}
	}
}

// definesQuery reports whether r stands after the name of a common table expression.
func definesQuery(r reader) bool {
	if r.Take("(") {
		for r.AtName() || r.At(",") {
			r.Next()
		}
		r.Take(")")
	}
	return r.Take("AS") && r.At("(")
}

package sqltext

import (
	"cmp"
	"slices"
	"strings"
)

// Account names a user or a role. Host is in lower case, as MySQL stores it.
type Account struct{ User, Host string }

// String quotes the account in a way that holds under every sql_mode.
func (a Account) String() string { return QuoteName(a.User) + "@" + QuoteName(a.Host) }

// AccountClause is one entry in a statement's list of accounts.
type AccountClause struct {
	Account
	// Auth is the SQL that follows the name: IDENTIFIED …, RETAIN CURRENT PASSWORD and the like. It may hold a hash.
	Auth string
	// Plugin and Hash are those of the first factor, if Auth sets that. Hash is a literal as written, or empty.
	Plugin, Hash string
	// Relative is set if the effect of Auth depends on the credentials that the account had.
	Relative bool
	// NewName is set in a RENAME USER.
	NewName Account
}

// Credential returns the IDENTIFIED clause of the first factor. Its explicit
// empty hash keeps an ALTER USER from marking the password as expired.
func (c AccountClause) Credential() string {
	return "IDENTIFIED WITH " + QuoteName(c.Plugin) + " AS " + cmp.Or(c.Hash, "''")
}

// HasBadHash reports a hash that its plugin would refuse. MySQL 8.0 logs the
// plain password in its place if CREATE USER IF NOT EXISTS has found the account.
func (c AccountClause) HasBadHash() bool {
	prefix := map[string]string{"caching_sha2_password": "'$A$", "sha256_password": "'$5$", "mysql_native_password": "'*"}[c.Plugin]
	const shortestHash = 41
	return prefix != "" && strings.HasPrefix(c.Hash, "'") && c.Hash != "''" && (!strings.HasPrefix(c.Hash, prefix) || len(c.Hash) < shortestHash+2)
}

// Privileges is what a GRANT or a REVOKE is about.
type Privileges struct {
	// List is the SQL of the privileges or the roles, and On that of their object, if they have one.
	List, On string
	// Object is the table or the routine that On names. It is zero for any other level.
	Object Object
	// All is set if List has ALL, and Create if it has ALL or CREATE.
	Routine, Columns, All, Create bool
}

// String returns the SQL between the verb and the accounts.
func (p Privileges) String() string {
	if p.On == "" {
		return p.List
	}
	return p.List + " ON " + p.On
}

// AccountStatement is a statement about accounts, in parts. The SQL of the parts has no comments.
type AccountStatement struct {
	// Verb is CREATE, ALTER, DROP, RENAME, GRANT or REVOKE. SET PASSWORD and SET DEFAULT ROLE count as ALTER.
	Verb string
	// Noun is USER or ROLE, and empty for GRANT and REVOKE.
	Noun string
	// Conditional is set for IF EXISTS and IF NOT EXISTS.
	Conditional bool
	Accounts    []AccountClause
	Privileges  Privileges
	// DefaultRoles is the SQL after DEFAULT ROLE: a list, ALL or NONE.
	DefaultRoles string
	// Roles lists those that it grants, revokes or makes the default.
	Roles []Account
	// Grantor lists the account and the roles of GRANT … AS.
	Grantor []Account
	// Options is the rest of the statement, which applies to all its accounts.
	Options string
}

type accountReader struct {
	Tokens
	s       AccountStatement
	db      string
	invoker Account
	failed  bool
}

// ReadAccountStatement reads a logged statement that ran in the database db, and
// returns nil unless that is about accounts. invoker is what CURRENT_USER stood for.
func ReadAccountStatement(sql []byte, db string, sqlMode uint64, invoker Account) *AccountStatement {
	r := accountReader{Tokens: NewTokens(sql, sqlMode), db: db, invoker: invoker}
	if !r.At("CREATE", "ALTER", "DROP", "RENAME", "GRANT", "REVOKE", "SET") {
		return nil
	}
	r.s.Verb = r.Keyword()
	r.Next()
	switch {
	case r.s.Verb == "SET":
		r.readSet()
	case r.s.Verb == "GRANT" || r.s.Verb == "REVOKE":
		r.readGrant()
	case r.At("USER", "ROLE"):
		r.s.Noun = r.Keyword()
		r.Next()
		r.readCondition()
		r.readClauses()
		if r.Take("DEFAULT") && r.Take("ROLE") {
			r.readDefaultRoles()
		}
		r.s.Options = r.rest()
	}
	if r.failed || len(r.s.Accounts) == 0 {
		return nil
	}
	s := r.s
	return &s
}

// since returns the SQL from an earlier place up to the current token, with one space for any gap.
func (r *accountReader) since(from Tokens) string {
	var b strings.Builder
	stop, _ := r.Span()
	for last := 0; !from.Done(); from.Next() {
		start, end := from.Span()
		if start >= stop {
			break
		}
		if b.Len() > 0 && start > last {
			b.WriteByte(' ')
		}
		b.Write(from.token)
		last = end
	}
	return b.String()
}

func (r *accountReader) rest() string {
	from := r.Tokens
	r.Seek(";")
	return r.since(from)
}

func (r *accountReader) oneToken() string {
	defer r.Next()
	return string(r.token)
}

func (r *accountReader) nameOrText() string {
	if text, ok := r.Text(); ok {
		return text
	}
	r.failed = r.failed || !r.AtName()
	return r.Name()
}

func (r *accountReader) account() Account {
	if r.Take("CURRENT_USER") {
		r.TakeAll("(", ")")
		return r.invoker
	}
	a := Account{User: r.nameOrText(), Host: "%"}
	if r.Take("@") {
		a.Host = r.nameOrText()
	} else if r.class == symbol && r.token[0] == '@' {
		a.Host = r.oneToken()[1:]
	}
	a.Host = strings.ToLower(a.Host)
	return a
}

func (r *accountReader) accounts() (all []Account) {
	for more := true; more; more = r.Take(",") {
		all = append(all, r.account())
	}
	return all
}

func (r *accountReader) readCondition() {
	if r.s.Conditional = r.At("IF"); r.s.Conditional {
		r.TakeAll("IF", "NOT", "EXISTS")
	}
}

func (r *accountReader) readClauses() {
	for more := true; more; more = r.Take(",") {
		c := AccountClause{Account: r.account()}
		if r.s.Verb == "RENAME" && r.Take("TO") {
			c.NewName = r.account()
		}
		r.readAuth(&c)
		r.s.Accounts = append(r.s.Accounts, c)
	}
}

const nativePlugin = "mysql_native_password"

func (r *accountReader) readAuth(c *AccountClause) {
	from := r.Tokens
	defer func() { c.Auth = r.since(from) }()
	for {
		switch {
		case r.Take("IDENTIFIED"):
			plugin, hash := r.readCredential()
			if !c.Relative {
				c.Plugin, c.Hash = plugin, hash
			}
		case r.Take("RETAIN", "INITIAL", "AND"):
			c.Relative = true
			r.Take("CURRENT", "AUTHENTICATION")
			r.Take("PASSWORD")
		case r.Take("DISCARD", "ADD", "MODIFY", "DROP"): // OLD PASSWORD, or a numbered FACTOR
			c.Relative = c.Relative || !r.At("OLD")
			r.Next()
			r.Next()
		default:
			return
		}
	}
}

// readCredential reads what follows IDENTIFIED. BY PASSWORD is 5.7's, under log_builtin_as_identified_by_password.
func (r *accountReader) readCredential() (plugin, hash string) {
	if r.Take("WITH") {
		plugin = strings.ToLower(r.nameOrText())
		if r.Take("AS") {
			hash = r.oneToken()
		}
	}
	if r.Take("BY") {
		if r.Take("PASSWORD") {
			return nativePlugin, r.oneToken()
		}
		r.failed = true // MySQL logs hashes
	}
	return plugin, hash
}

func (r *accountReader) readDefaultRoles() {
	from := r.Tokens
	if !r.Take("ALL", "NONE") {
		r.s.Roles = r.accounts()
	}
	r.s.DefaultRoles = r.since(from)
}

func (r *accountReader) readSet() {
	r.s.Verb, r.s.Noun = "ALTER", "USER"
	if r.Take("DEFAULT") && r.Take("ROLE") {
		r.readDefaultRoles()
		r.Take("TO")
		r.readClauses()
	} else if r.Take("PASSWORD") && r.Take("FOR") { // as 5.7 logs it under log_builtin_as_identified_by_password
		c := AccountClause{Account: r.account(), Plugin: nativePlugin}
		r.Take("=")
		c.Hash = r.oneToken()
		c.Auth = c.Credential()
		r.s.Accounts = append(r.s.Accounts, c)
	}
}

func (r *accountReader) readGrant() {
	r.readCondition()
	p, list := &r.s.Privileges, r.Tokens
	p.All = r.At("ALL")
	for !r.Ended() && !r.At("ON", "TO", "FROM") {
		p.Columns = p.Columns || r.At("(")
		isCreate := r.At("CREATE")
		r.Skip()
		p.Create = p.Create || p.All || isCreate && r.At(",", "ON")
	}
	p.List = r.since(list)
	if r.Take("ON") {
		r.readLevel(list.At("PROXY"))
	} else if !p.All {
		roles := accountReader{Tokens: list}
		r.s.Roles = roles.accounts()
	}
	r.failed = r.failed || !r.Take("TO", "FROM")
	r.readClauses()
	options := *r
	r.s.Options = r.rest()
	if options.Seek("AS") && options.Take("AS") {
		r.s.Grantor = append(r.s.Grantor, options.account())
		if options.Take("WITH") && options.Take("ROLE") && !options.At("DEFAULT", "NONE", "ALL") {
			r.s.Grantor = append(r.s.Grantor, options.accounts()...)
		}
	}
}

func (r *accountReader) readLevel(isProxy bool) {
	p, from := &r.s.Privileges, r.Tokens
	if isProxy {
		p.On = r.account().String()
		return
	}
	if ahead := r.Tokens; ahead.Take("PROCEDURE", "FUNCTION", "LIBRARY") && !ahead.At(".", "TO", "FROM") {
		p.Routine, r.Tokens = true, ahead
	}
	r.Take("TABLE")
	if m := r.Table(r.db); m.Table != "" {
		p.Object = m.Object
	}
	r.Seek("TO", "FROM")
	p.On = r.since(from)
}

// Names lists each account that the statement changes or needs.
func (s *AccountStatement) Names() []Account {
	all := slices.Clone(s.Roles)
	for _, c := range s.Accounts {
		all = append(all, c.Account)
		if s.Verb == "RENAME" {
			all = append(all, c.NewName)
		}
	}
	return all
}

// Words joins the parts of a statement that are not empty.
func Words(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " ")
}

// GrantOnMissingTable returns statements that grant privileges on a table whether or not that exists: MySQL
// checks for it unless CREATE is among them. keepCreate says that the account holds CREATE on that table.
func GrantOnMissingTable(p Privileges, grantee Account, auth, options string, keepCreate bool) []string {
	all := []string{Words("GRANT CREATE,", p.String(), "TO", grantee.String(), auth, options)}
	if !keepCreate {
		all = append(all, Words("REVOKE CREATE ON", p.On, "FROM", grantee.String()))
	}
	return all
}

// WithAccountCondition adds IF NOT EXISTS or IF EXISTS to a CREATE, ALTER or DROP of users
// or roles. It reports false for any other statement, and for one that has it or needs its invoker.
func WithAccountCondition(sql []byte, sqlMode uint64) (string, bool) {
	r, condition := NewTokens(sql, sqlMode), " IF EXISTS"
	if r.At("CREATE") {
		condition = " IF NOT EXISTS"
	}
	if !r.Take("CREATE", "ALTER", "DROP") || !r.At("USER", "ROLE") {
		return "", false
	}
	_, at := r.Span()
	r.Next()
	if r.At("IF") || r.Seek("CURRENT_USER") {
		return "", false
	}
	return string(sql[:at]) + condition + " " + strings.TrimPrefix(string(sql[at:]), " "), true
}

package merge

import (
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/storage"
)

// revokeIfExistsSince is the first version of MySQL that knows REVOKE IF EXISTS.
const revokeIfExistsSince = 80030

// accountWriter turns an account statement into statements that have its effect, and succeed whichever accounts and grants a server has.
type accountWriter struct {
	*accountChange
	known map[string]knownAccount
	// crosses is set if the statement crosses another, and contested lists the accounts that such another may have created.
	crosses   bool
	contested []sqltext.Account

	statements []string
	// needsObject is set if a statement fails without the table, column or routine of the privileges.
	needsObject bool
}

func (w *accountWriter) add(words ...string) {
	w.statements = append(w.statements, sqltext.Words(words...))
}

func (w *accountWriter) write() {
	if w.Verb != "REVOKE" || w.version < revokeIfExistsSince {
		for _, role := range slices.Concat(w.Roles, w.Grantor) {
			w.add("CREATE ROLE IF NOT EXISTS", role.String())
		}
	}
	for _, c := range w.Accounts {
		switch w.Verb {
		case "CREATE":
			w.create(c)
		case "ALTER":
			w.alter(c)
		case "DROP":
			w.add("DROP", w.Noun, "IF EXISTS", c.String())
		case "RENAME":
			w.ensure(c)
			w.add("DROP USER IF EXISTS", c.NewName.String())
			w.add("RENAME USER", c.String(), "TO", c.NewName.String())
		case "GRANT":
			w.ensure(c)
			w.grant(c)
		case "REVOKE":
			w.revoke(c)
		}
	}
}

// ensure creates an account on a server that lacks it: with the password that the statement
// sets, or else locked, and with a hash that no password has, as MySQL's own accounts are.
func (w *accountWriter) ensure(c sqltext.AccountClause) {
	auth := "IDENTIFIED WITH caching_sha2_password AS '$A$005$THISISACOMBINATIONOFINVALIDSALTANDPASSWORDTHATMUSTNEVERBRBEUSED' ACCOUNT LOCK"
	if c.Plugin != "" {
		auth = c.Credential()
	} else if w.version == 0 {
		auth = "IDENTIFIED WITH mysql_native_password AS '*THISISNOTAVALIDPASSWORDTHATCANBEUSEDHERE' ACCOUNT LOCK"
	}
	w.add("CREATE USER IF NOT EXISTS", c.String(), auth)
}

func (w *accountWriter) create(c sqltext.AccountClause) {
	contested := slices.Contains(w.contested, c.Account)
	if w.Noun == "ROLE" {
		w.add("CREATE ROLE IF NOT EXISTS", c.String())
		if contested {
			w.add("ALTER USER IF EXISTS", c.String(), "IDENTIFIED WITH caching_sha2_password AS '' PASSWORD EXPIRE ACCOUNT LOCK")
		}
		return
	}
	if w.Conditional && !contested {
		w.add("CREATE USER IF NOT EXISTS", c.String(), c.Auth, w.defaultRoleClause(), w.Options)
		return
	}
	w.add("CREATE USER IF NOT EXISTS", c.String(), c.Auth, w.Options)
	// A server that had the account gets the statement's password and options.
	auth := ""
	if c.Plugin != "" && !c.Relative {
		auth = c.Credential()
	}
	w.add("ALTER USER IF EXISTS", c.String(), auth, w.Options)
	if options := sqltext.NewTokens([]byte(w.Options), w.query.SQLMode()); !options.Seek("ACCOUNT") {
		w.add("ALTER USER IF EXISTS", c.String(), "ACCOUNT UNLOCK")
	}
	w.setDefaultRoles(c)
}

func (w *accountWriter) defaultRoleClause() string {
	if w.DefaultRoles == "" {
		return ""
	}
	return "DEFAULT ROLE " + w.DefaultRoles
}

func (w *accountWriter) alter(c sqltext.AccountClause) {
	if !w.Conditional || w.DefaultRoles != "" {
		w.ensure(c)
	}
	if c.Auth+w.Options != "" {
		w.add("ALTER USER IF EXISTS", c.String(), c.Auth, w.Options)
	}
	w.setDefaultRoles(c)
}

func (w *accountWriter) setDefaultRoles(c sqltext.AccountClause) {
	if len(w.Roles) > 0 { // only a granted role can be a default
		w.add("GRANT", w.DefaultRoles, "TO", c.String())
	}
	if w.DefaultRoles != "" {
		w.add("SET DEFAULT ROLE", w.DefaultRoles, "TO", c.String())
	}
}

// isOnWholeTable reports whether the privileges are on a table, and on none of its columns.
func (w *accountWriter) isOnWholeTable() bool {
	p := w.Privileges
	return p.Object.Table != "" && !p.Routine && !p.Columns
}

func (w *accountWriter) grant(c sqltext.AccountClause) {
	p, known := w.Privileges, w.known[w.key(c.Account)]
	switch {
	case w.isOnWholeTable() && p.Create:
	case w.isOnWholeTable() && known.Whole: // the table's owner may have dropped it already
		w.statements = append(w.statements, sqltext.GrantOnMissingTable(p, c.Account, c.Auth, w.Options, slices.Contains(known.MayCreate, p.Object))...)
		return
	case p.Object.Table != "":
		w.needsObject = true
	}
	w.add("GRANT", p.String(), "TO", c.String(), c.Auth, w.Options)
}

func (w *accountWriter) revoke(c sqltext.AccountClause) {
	p, known := w.Privileges, w.known[w.key(c.Account)]
	if w.version >= revokeIfExistsSince {
		w.add("REVOKE IF EXISTS", p.String(), "FROM", c.String(), "IGNORE UNKNOWN USER")
		return
	}
	// Older servers refuse to revoke what was not granted.
	w.ensure(c)
	what := p.String()
	switch {
	case p.All && p.On == "", p.On == "*.*":
	case w.isOnWholeTable() && !p.Create: // grants outlast their table, and only GRANT CREATE does without it
		w.add("GRANT CREATE ON", p.On, "TO", c.String())
		if !slices.Contains(known.MayCreate, p.Object) {
			what = "CREATE, " + what
		}
	case p.Columns && known.Whole && !w.crosses: // every node has the grant, and perhaps not the column
	case strings.EqualFold(p.List, "USAGE"):
		return
	default:
		w.needsObject = p.Routine || p.Columns
		w.add("GRANT", what, "TO", c.String())
	}
	w.add("REVOKE", what, "FROM", c.String())
}

// reissue appends the statements that take the place of an input's account statement.
// They precede its empty transaction, so a server that has the original's GTID has its effect.
func (m *Merger) reissue(in *Input, t *candidate, r *reissue) {
	a := t.account
	for _, account := range a.local {
		m.opts.Logger.Info("an account statement stays on its node, since channels log in with that user name",
			zap.String("channel", in.name), zap.Stringer("gtid", t.Opening.GTID), zap.String("account", a.key(account)))
	}
	if r == nil || len(r.statements) == 0 {
		return
	}
	comment := ""
	if !r.onOrigin {
		comment = binlog.NotFor(in.front.Node.UUID)
	}
	var g binlog.GTIDEvent
	committed, _ := t.Opening.FirstCommit()
	for i, sql := range r.statements {
		g = m.openOwn()
		g.Stamp(committed) // so that a cut by time takes them with the original
		m.scratch = binlog.AppendReissued(m.scratch[:0], a.event, a.query, m.opts.ServerID, t.Opening.CommitTime+int64(i), sql+comment)
		m.emitScratch(&g, storage.Origin{})
	}
	m.cluster.reissued(t, r, g.GTID, m.log.Count())
}

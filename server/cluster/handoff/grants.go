package handoff

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/seqevent"
)

// grant is one privilege of an account or a role, or one role that it has, or its leave to log in.
type grant struct {
	// account is as 'user'@'host'.
	account string
	// privilege is the role if level is levelRole or levelDefaultRole.
	privilege string
	level     string
	// db is a pattern at levelDatabase, and object is a table or a routine.
	db, object, column string
	// builtIn marks one of MySQL's own accounts, or the channel's.
	builtIn bool
}

// The levels of a grant besides TABLE, PROCEDURE and FUNCTION.
const (
	levelGlobal      = "GLOBAL"
	levelDatabase    = "DATABASE"
	levelTable       = "TABLE"
	levelRole        = "ROLE"
	levelDefaultRole = "DEFAULT ROLE"
	levelUnlocked    = "UNLOCKED"
)

func accountSQL(user, host string) string {
	return "CONCAT('''', " + user + ", '''@''', " + host + ", '''')"
}

func readGrants(s *conn.Session) (all []grant, _ error) {
	queries := []string{
		"SELECT grantee, privilege_type, 'GLOBAL', '', '', '' FROM information_schema.user_privileges",
		"SELECT grantee, privilege_type, 'DATABASE', table_schema, '', '' FROM information_schema.schema_privileges",
		"SELECT grantee, privilege_type, 'TABLE', table_schema, table_name, '' FROM information_schema.table_privileges",
		"SELECT grantee, privilege_type, 'TABLE', table_schema, table_name, column_name FROM information_schema.column_privileges",
		"SELECT " + accountSQL("user", "host") + ", 'EXECUTE', routine_type, db, routine_name, '' FROM mysql.procs_priv WHERE FIND_IN_SET('Execute', proc_priv)",
		"SELECT " + accountSQL("user", "host") + ", '', 'UNLOCKED', '', '', '' FROM mysql.user WHERE account_locked = 'N'",
	}
	if s.Version >= 80000 {
		queries = append(queries,
			"SELECT "+accountSQL("to_user", "to_host")+", "+accountSQL("from_user", "from_host")+", 'ROLE', '', '', '' FROM mysql.role_edges",
			"SELECT "+accountSQL("user", "host")+", "+accountSQL("default_role_user", "default_role_host")+", 'DEFAULT ROLE', '', '', '' FROM mysql.default_roles")
	}
	own, err := s.Value("SELECT CONCAT('''', REPLACE(CURRENT_USER(), '@', '''@'''), '''')")
	for _, query := range queries {
		if err != nil {
			break
		}
		err = s.Stream(query, func(c [][]byte) error {
			account := string(c[0])
			all = append(all, grant{account, string(c[1]), string(c[2]), string(c[3]), string(c[4]), string(c[5]), account == own || strings.HasPrefix(account, "'mysql.")})
			return nil
		})
	}
	return all, err
}

var patternParts = regexp.MustCompile(`(?s)\\.|.`)

// reaches reports whether a privilege applies in a database.
func (g grant) reaches(db string) bool {
	if g.level != levelDatabase || !strings.ContainsAny(g.db, `%_\`) {
		return g.level == levelGlobal || g.db == db
	}
	pattern := patternParts.ReplaceAllStringFunc(g.db, func(part string) string {
		switch part {
		case "%":
			return ".*"
		case "_":
			return "."
		}
		return regexp.QuoteMeta(strings.TrimPrefix(part, `\`))
	})
	matched, _ := regexp.MatchString("(?s)^"+pattern+"$", db) // all else is quoted
	return matched
}

// covers reports whether a grant gives what another of the same account does, whose db is no pattern.
func (g grant) covers(needed grant) bool {
	switch {
	case g.privilege != needed.privilege:
		return false
	case g.isRole() || needed.isRole() || needed.level == levelUnlocked:
		return g.level == needed.level
	case g.object == "":
		return g.reaches(needed.db)
	}
	return g.level == needed.level && g.db == needed.db && g.object == needed.object && (g.column == "" || strings.EqualFold(g.column, needed.column))
}

func (g grant) isRole() bool { return g.level == levelRole || g.level == levelDefaultRole }

// Of global privileges only those count that an application needs, and only in an account that can write.
// An account that only reads everything, as for backups, goes on working where it is.
var (
	writePrivileges = []string{"INSERT", "UPDATE", "DELETE"}
	dataPrivileges  = append([]string{"SELECT", "EXECUTE"}, writePrivileges...)
)

// neededGrants picks those that bear on a unit, each narrowed to it. isPart reports a table that moves with the unit.
func neededGrants(all []grant, unit seqevent.Unit, isPart func(table string) bool) (needed []grant) {
	writesAll, involved := map[string]bool{}, map[string]bool{}
	for _, g := range all {
		writesAll[g.account] = writesAll[g.account] || g.level == levelGlobal && slices.Contains(writePrivileges, g.privilege)
	}
	for _, g := range all {
		switch {
		case g.builtIn || g.isRole() || !g.reaches(unit.DB):
			continue
		case g.level == levelGlobal && (!writesAll[g.account] || !slices.Contains(dataPrivileges, g.privilege)):
			continue
		case g.object == "" && unit.Table == "":
			g.level, g.db = levelDatabase, unit.DB
		case g.object == "" && g.privilege != "EXECUTE" && slices.Contains(dataPrivileges, g.privilege):
			g.level, g.db, g.object = levelTable, unit.DB, unit.Table
		case g.level == levelTable && isPart(g.object), g.level != levelTable && unit.Table == "":
		default:
			continue
		}
		needed, involved[g.account] = append(needed, g), true
	}
	for count := 0; count < len(needed); { // a role may have roles
		count = len(needed)
		for _, g := range all {
			if g.isRole() && !g.builtIn && involved[g.privilege] && !slices.Contains(needed, g) {
				needed, involved[g.account] = append(needed, g), true
			}
		}
	}
	for _, g := range all {
		if g.level == levelUnlocked && involved[g.account] {
			needed = append(needed, g)
		}
	}
	return needed
}

// missingGrants returns, by account, the statements that add what held lacks.
func missingGrants(needed, held []grant) map[string][]string {
	byAccount := map[string][]grant{}
	for _, g := range held {
		byAccount[g.account] = append(byAccount[g.account], g)
	}
	// privileges is by account, and then by a statement in which a question mark stands for them.
	privileges := map[string]map[string][]string{}
	for _, g := range needed {
		if slices.ContainsFunc(byAccount[g.account], func(has grant) bool { return has.covers(g) }) {
			continue
		}
		form, privilege := "GRANT ? ON "+g.level+" "+sqltext.QuoteName(g.db, g.object), g.privilege
		switch {
		case g.level == levelUnlocked:
			form = "ALTER USER ?" + g.account + " ACCOUNT UNLOCK"
		case g.level == levelRole:
			form = "GRANT ?"
		case g.level == levelDefaultRole:
			form = "SET DEFAULT ROLE ?"
		case g.level == levelDatabase:
			form = "GRANT ? ON " + sqltext.QuoteName(g.db) + ".*"
		case g.column != "":
			privilege += " (" + sqltext.QuoteName(g.column) + ")"
		}
		if g.level != levelUnlocked {
			form += " TO " + g.account
		}
		if privileges[g.account] == nil {
			privileges[g.account] = map[string][]string{}
		}
		if !slices.Contains(privileges[g.account][form], privilege) {
			privileges[g.account][form] = append(privileges[g.account][form], privilege)
		}
	}
	statements := map[string][]string{}
	for account, forms := range privileges {
		for _, form := range sortedKeys(forms) {
			statements[account] = append(statements[account], strings.Replace(form, "?", strings.Join(forms[form], ", "), 1))
		}
	}
	return statements
}

// grants lists the accounts that can use a unit on its old owner, and could not on the new one.
func (j *job) grants(to *conn.Session, b batch) (blockers []Blocker, _ error) {
	known := b.where(func(mv *move) bool { return mv.oldOwner() != "" })
	for _, group := range known.byNode((*move).oldOwner) {
		from, err := j.session(group[0].oldOwner())
		if err != nil {
			return nil, err
		}
		theirs, err := readGrants(from)
		if err != nil {
			return nil, err
		}
		held, err := readGrants(to)
		if err != nil {
			return nil, err
		}
		var needed []grant
		for _, mv := range group {
			needed = append(needed, neededGrants(theirs, mv.Unit, func(table string) bool { return j.movesWith(seqevent.Unit{DB: mv.DB, Table: table}, mv.Unit) })...)
		}
		missing := missingGrants(needed, held)
		for _, account := range sortedKeys(missing) {
			remedy := "run there"
			if !slices.ContainsFunc(held, func(g grant) bool { return g.account == account }) {
				remedy = "create the account there, and run"
			}
			blockers = append(blockers, block(kindGrant, to.Name, fmt.Errorf("%s lacks a grant that %s has on %s; move without it by --ignore-grants, or %s: %s;",
				to, account, from, remedy, strings.Join(missing[account], "; ")))...)
		}
	}
	return blockers, nil
}

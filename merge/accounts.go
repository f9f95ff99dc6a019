package merge

import (
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/seqevent"
)

// Accounts have no owner, so any member may change any of them. A member's account statement is
// merged as an empty transaction, and reissued under binweave's own GTIDs as statements that
// succeed whichever accounts a server has. reissue.go has those forms.
//
// A node runs its own statement at once, ahead of its place in the log. That is the log's order
// too, unless the statement crosses another: the node had yet to apply an earlier one about the
// same account. Only then does the node itself run the reissued statements, so that the last in
// the log wins everywhere. Run each time, they would undo a script's later lines while it runs.
//
// A statement whose result depends on what it finds cannot run twice. It halts if it crosses another.

const (
	// unrepeatable is the role of an account in a statement that cannot run twice.
	unrepeatable role = "unrepeatable"
	// removed is the role of a name under which there is no object any more.
	removed role = "removed"
)

// knownAccount is what the log tells of an account that exists.
type knownAccount struct {
	// Whole is set if the log has made the account, and so has all its grants.
	Whole bool `json:"whole,omitempty"`
	// MayCreate lists the tables on which the log has granted it CREATE.
	MayCreate []seqevent.Unit `json:"may_create,omitempty"`
}

// accountChange is an account statement, without the accounts that it leaves alone or must not carry.
type accountChange struct {
	*sqltext.AccountStatement
	// event is a copy of its query event, and version that of its node, or 0 before MySQL 8.0.14.
	event   binlog.Event
	query   binlog.Query
	version int
	// local lists the accounts that it was not carried for, since channels log in with their user names.
	local []sqltext.Account
}

// parseAccountChange returns nil for an event that is no account statement. isLocal reports a user name that channels log in with.
func parseAccountChange(e binlog.Event, version int, foldsCase bool, isLocal func(user string) bool) *accountChange {
	q, err := binlog.ParseQuery(e)
	if err != nil {
		return nil
	}
	user, host := q.Invoker()
	s := sqltext.ReadAccountStatement(q.SQL, string(q.DB), q.SQLMode(), sqltext.Account{User: user, Host: strings.ToLower(host)})
	if s == nil {
		return nil
	}
	a := &accountChange{AccountStatement: s, event: slices.Clone(e), version: version}
	a.query, _ = binlog.ParseQuery(a.event) // as above
	object := &s.Privileges.Object
	*object = seqevent.Unit{DB: a.utf8(object.DB), Table: a.utf8(object.Table)}.Fold(foldsCase)
	s.Conditional = s.Conditional || e.Failed()
	s.Grantor = slices.DeleteFunc(s.Grantor, func(g sqltext.Account) bool { return isLocal(a.utf8(g.User)) })
	s.Accounts = slices.DeleteFunc(s.Accounts, func(c sqltext.AccountClause) bool {
		if isLocal(a.utf8(c.User)) || s.Verb == "RENAME" && isLocal(a.utf8(c.NewName.User)) {
			a.local = append(a.local, c.Account)
			return true
		}
		return s.Conditional && c.HasBadHash()
	})
	return a
}

func (a *accountChange) utf8(text string) string {
	return string(rowcodec.ToUTF8([]byte(text), a.query.ClientCollation()))
}

// key names an account in cluster.accounts.
func (a *accountChange) key(account sqltext.Account) string { return a.utf8(account.String()) }

// objects names accounts in cluster.recent.
func (a *accountChange) objects(accounts ...sqltext.Account) (all []seqevent.Unit) {
	for _, account := range accounts {
		all = append(all, seqevent.Unit{DB: "mysql", Table: a.key(account)})
	}
	return all
}

func (a *accountChange) isRepeatable() bool {
	return a.Verb != "RENAME" && !slices.ContainsFunc(a.Accounts, func(c sqltext.AccountClause) bool { return c.Relative })
}

// reissue is what takes the place of an account statement.
type reissue struct {
	statements []string
	// onOrigin is set if the statement's own node runs them too.
	onOrigin bool
}

// judgeAccounts decides on a member's account statement. Its messages name accounts, and never quote the statement.
func (c *cluster) judgeAccounts(t *candidate) (v verdict) {
	a := t.account
	v.empty = true
	if len(a.Accounts) == 0 {
		return v
	}
	names, accept := a.objects(a.Names()...), fmt.Sprintf("run `binweave resolve %s --accept`", t.channel)
	if a.event.Failed() && slices.Contains([]string{"ALTER", "GRANT", "RENAME"}, a.Verb) {
		v.cause = fmt.Sprintf("changes %s, but failed half-way on its node, and the binlog does not say where", accountList(names))
		v.remedy = accept + ", which merges it as an empty transaction; then drop those accounts with DROP USER IF EXISTS, and create them again"
		return v
	}
	crossed := c.latestUnknown(t.channel, changed, names...)
	if !t.raced(crossed, &v) {
		crossed = nil
	}
	w := accountWriter{accountChange: a, known: c.accounts.all, crosses: crossed != nil}
	for _, clause := range a.Accounts {
		if a.Verb == "CREATE" && t.raced(c.latestUnknown(t.channel, created, a.objects(clause.Account)...), &v) {
			w.contested = append(w.contested, clause.Account)
		}
	}
	w.write()
	v.reissue = &reissue{statements: w.statements, onOrigin: (crossed != nil || a.event.Failed()) && a.isRepeatable()}

	if crossed != nil && a.isRepeatable() {
		if crossed = c.latestUnknown(t.channel, unrepeatable, names...); !t.raced(crossed, &v) {
			crossed = nil
		}
	}
	if crossed != nil {
		v.cause = fmt.Sprintf("changes %s, but its node had not applied transaction %s, which also changes %s; one of the two renames an account, "+
			"retains a password or changes a factor, so the nodes would end with different accounts", accountList(names), crossed.GTID, crossed.Object.Table)
		v.remedy = accept + "; once the nodes have caught up, drop the accounts that `binweave check` lists, and these, with DROP USER IF EXISTS, and create those that you need again"
	}
	if w.needsObject {
		c.judgeGrantedObject(t, &v)
	}
	return v
}

// judgeGrantedObject keeps out of the log a GRANT that would fail on a server without its table, column or routine.
func (c *cluster) judgeGrantedObject(t *candidate, v *verdict) {
	p := t.account.Privileges
	object, lostBy := p.Object, removed
	if p.Routine {
		object = function(object.DB, object.Table)
	} else if p.Columns {
		lostBy = changed
	}
	const what = "changes privileges on %s, "
	if u := c.latestUnknown(t.channel, lostBy, object, seqevent.Unit{DB: object.DB}); t.raced(u, v) {
		v.cause = fmt.Sprintf(what+"but its node had not applied transaction %s, in which channel %s changed or dropped that, so other servers may refuse it", p.Object, u.GTID, u.Channel)
	} else if c.skipped.has(unitKey(object)) {
		v.cause = fmt.Sprintf(what+"whose CREATE was quarantined, so that only one node has it", p.Object)
	} else {
		return
	}
	v.reissue = nil
	v.remedy = fmt.Sprintf("run `binweave resolve %s --accept`, which merges it as an empty transaction; then run it again or, if its object is gone, undo it on its node with sql_log_bin=0", t.channel)
}

func accountList(objects []seqevent.Unit) string {
	var names []string
	for _, o := range objects {
		names = append(names, o.Table)
	}
	return strings.Join(names, ", ")
}

// reissued notes that the last statement of a reissue has got a GTID and a number in the log.
func (c *cluster) reissued(t *candidate, r *reissue, g binlog.GTID, number int64) {
	a, u := t.account, use{Channel: t.channel, GTID: g, Number: number}
	if r.onOrigin {
		u.Channel = "" // its own node has yet to apply it, like any other
	}
	note := func(r role, accounts ...sqltext.Account) {
		u.Role = r
		c.note(u, nil, a.objects(accounts...))
	}
	note(changed, a.Names()...)
	if !a.isRepeatable() {
		note(unrepeatable, a.Names()...)
	}
	for _, clause := range a.Accounts {
		key := a.key(clause.Account)
		known, exists := c.accounts.all[key]
		switch {
		case a.Verb == "DROP":
			c.accounts.remove(key)
		case a.Verb == "RENAME":
			c.accounts.remove(key)
			c.accounts.put(a.key(clause.NewName), known)
		case exists || !a.Conditional || a.Verb == "CREATE":
			// A server that lacked the account has it now, with this statement's password or with none.
			if !exists && (a.Verb == "CREATE" || clause.Plugin == "") {
				note(created, clause.Account)
			}
			c.accounts.put(key, known.after(a))
		}
	}
}

// after returns what is known of an account once a statement has changed it.
func (k knownAccount) after(a *accountChange) knownAccount {
	p := a.Privileges
	switch {
	case a.Verb == "CREATE":
		k.Whole = k.Whole || !a.Conditional
	case p.All && p.On == "":
		k.MayCreate = nil
	case p.Create && p.Object.Table != "" && !p.Routine:
		k.MayCreate = slices.DeleteFunc(slices.Clone(k.MayCreate), func(table seqevent.Unit) bool { return table == p.Object })
		if a.Verb == "GRANT" {
			k.MayCreate = append(k.MayCreate, p.Object)
		}
	}
	return k
}

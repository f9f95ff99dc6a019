package sqldb

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

// What a write can set off on a target: triggers, PostgreSQL's rules, and the actions of foreign keys.

// The queries for triggers give the word "trigger" or "rule", the name, the events as words, and when it is enabled.
// That is PostgreSQL's letter: O in an ordinary session, R under Dialect.Bypass, and A in both.
const (
	postgresTable = `format('%I.%I', CAST(? AS text), CAST(? AS text))::regclass::oid`
	// postgresHooks is the triggers and rules of all tables.
	postgresHooks = `(SELECT tgrelid, 'trigger', tgname::text,
  concat(CASE WHEN tgtype & 4 > 0 THEN 'insert ' END, CASE WHEN tgtype & 8 > 0 THEN 'delete ' END, CASE WHEN tgtype & 16 > 0 THEN 'update' END), tgenabled::text
  FROM pg_trigger WHERE NOT tgisinternal
  UNION ALL SELECT ev_class, 'rule', rulename::text, CASE ev_type WHEN '2' THEN 'update' WHEN '3' THEN 'insert' WHEN '4' THEN 'delete' END, ev_enabled::text
  FROM pg_rewrite) AS hook(rel, kind, name, events, enabled)`
	postgresTriggers = `WITH RECURSIVE part(id) AS (SELECT ` + postgresTable + ` UNION SELECT inhrelid FROM pg_inherits JOIN part ON inhparent = id)
SELECT kind, name, events, enabled FROM part JOIN ` + postgresHooks + ` ON rel = id`
	mysqlTriggers = `SELECT 'trigger', trigger_name, event_manipulation, 'O' FROM information_schema.triggers WHERE event_object_schema = ? AND event_object_table = ?`
	db2Triggers   = `SELECT 'trigger', TRIGNAME, CASE TRIGEVENT WHEN 'I' THEN 'INSERT' WHEN 'U' THEN 'UPDATE' WHEN 'D' THEN 'DELETE' ELSE 'INSERT UPDATE DELETE' END, 'O'
FROM SYSCAT.TRIGGERS WHERE TABSCHEMA = ? AND TABNAME = ?`
	oracleTriggers = `SELECT 'trigger', TRIGGER_NAME, TRIGGERING_EVENT, 'O' FROM ALL_TRIGGERS WHERE TABLE_OWNER = ? AND TABLE_NAME = ? AND STATUS = 'ENABLED'`

	// postgresCascades gives a row for each table or partition that a delete or an update of the key can change, with any trigger or rule that it has for that.
	postgresCascades = `WITH RECURSIVE reached(id, op, child) AS (SELECT ` + postgresTable + `, CAST(? AS text), false
  UNION SELECT k.conrelid, CASE WHEN op = 'delete' AND k.confdeltype = 'c' THEN 'delete' ELSE 'update' END, true
  FROM reached JOIN pg_trigger f ON f.tgrelid = id JOIN pg_constraint k ON k.oid = f.tgconstraint AND k.confrelid = id
  WHERE CASE op WHEN 'delete' THEN k.confdeltype ELSE k.confupdtype END IN ('c', 'n', 'd')),
part(id, op) AS (SELECT id, op FROM reached WHERE child UNION SELECT inhrelid, op FROM pg_inherits JOIN part ON inhparent = id)
SELECT kind || ' ' || name FROM part LEFT JOIN ` + postgresHooks + ` ON rel = id AND enabled IN ('O', 'A') AND strpos(events, op) > 0`
)

// Triggers names, for each operation, one trigger or rule that it fires, such as "trigger audit", or "".
type Triggers struct {
	// Ordinary fire unless Dialect.Bypass is on, and Bypassed fire if it is. In PostgreSQL a trigger can be both.
	Ordinary, Bypassed [change.Delete + 1]string
}

// Triggers returns those of a table. An insert is an upsert, and so fires those of an update too.
// MySQL shows triggers only to an account for which SeesTriggers is true.
func (s *Session) Triggers(ctx context.Context, t *Table) (found Triggers, _ error) {
	rows, err := s.Rows(ctx, s.triggers, t.DB, t.Name)
	if err != nil {
		return found, fmt.Errorf("reading the triggers of %s: %w", &t.Table, err)
	}
	for _, row := range rows {
		name, events, enabled := row[0]+" "+row[1], strings.ToLower(row[2]), row[3]
		for op := change.Insert; op <= change.Delete; op++ {
			fires := strings.Contains(events, op.String()) || op == change.Insert && strings.Contains(events, "update")
			if fires && (enabled == "O" || enabled == "A") && !s.Replica {
				found.Ordinary[op] = name
			}
			if fires && (enabled == "R" || enabled == "A") {
				found.Bypassed[op] = name
			}
		}
	}
	return found, nil
}

// Cascade is what PostgreSQL's foreign keys do on a delete, or an update of the key.
type Cascade struct {
	// Acts is set if they change other rows, and Trigger names a trigger or rule that those rows then fire.
	Acts    bool
	Trigger string
}

// Cascade returns the zero value for other databases. MySQL's cascades fire no trigger.
func (s *Session) Cascade(ctx context.Context, t *Table, op change.Op) (c Cascade, err error) {
	if s.Name != config.DialectPostgres || s.Replica {
		return c, nil
	}
	rows, err := s.Rows(ctx, postgresCascades, t.DB, t.Name, op.String())
	for _, row := range rows {
		c.Acts, c.Trigger = true, max(c.Trigger, row[0])
	}
	return c, err
}

var triggerGrant = regexp.MustCompile(`^GRANT (?:.*, )?(?:TRIGGER|ALL PRIVILEGES)(?:, .*)? ON (\S+) TO `)

// SeesTriggers reports whether Triggers is known to give all of a table's.
func (s *Session) SeesTriggers(ctx context.Context, t *Table) (sees bool, _ error) {
	if s.Name != config.DialectMySQL {
		return true, nil
	}
	grants, err := s.Rows(ctx, "SHOW GRANTS")
	for _, grant := range grants {
		if m := triggerGrant.FindStringSubmatch(grant[0]); m != nil {
			on := strings.ReplaceAll(m[1], `\_`, "_")
			sees = sees || on == "*.*" || on == s.Quote(t.DB)+".*" || on == s.Quote(t.DB, t.Name)
		}
	}
	return sees, err
}

// Bypass returns the statement that turns a transaction's foreign keys off or on again, or "" if there is none.
// In PostgreSQL it does the same to ordinary triggers and rules, and needs a superuser or the right to set session_replication_role.
func (d *Dialect) Bypass(on bool) string {
	switch {
	case d.Name == config.DialectMySQL:
		return fmt.Sprint("SET foreign_key_checks = ", !on)
	case d.Name == config.DialectPostgres && on:
		return "SET LOCAL session_replication_role = replica"
	case d.Name == config.DialectPostgres:
		return "SET LOCAL session_replication_role = origin"
	}
	return ""
}

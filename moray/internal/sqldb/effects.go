package sqldb

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"strings"

	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

// What a write can set off on a target: triggers, and the actions of foreign keys.

// The queries give a trigger's name and its events as words, for the triggers that fire in this session.
const (
	postgresEvents   = `concat_ws(' ', CASE WHEN t.tgtype & 4 > 0 THEN 'INSERT' END, CASE WHEN t.tgtype & 8 > 0 THEN 'DELETE' END, CASE WHEN t.tgtype & 16 > 0 THEN 'UPDATE' END)`
	postgresTable    = `format('%I.%I', CAST(? AS text), CAST(? AS text))::regclass::oid`
	postgresTriggers = `WITH RECURSIVE part(id) AS (SELECT ` + postgresTable + ` UNION SELECT inhrelid FROM pg_inherits JOIN part ON inhparent = id)
SELECT t.tgname::text, ` + postgresEvents + ` FROM pg_trigger t JOIN part ON t.tgrelid = id WHERE t.tgenabled = 'O' AND NOT t.tgisinternal`
	mysqlTriggers = `SELECT trigger_name, event_manipulation FROM information_schema.triggers WHERE event_object_schema = ? AND event_object_table = ?`
	db2Triggers   = `SELECT TRIGNAME, CASE TRIGEVENT WHEN 'I' THEN 'INSERT' WHEN 'U' THEN 'UPDATE' WHEN 'D' THEN 'DELETE' ELSE 'INSERT UPDATE DELETE' END
FROM SYSCAT.TRIGGERS WHERE TABSCHEMA = ? AND TABNAME = ?`
	oracleTriggers = `SELECT TRIGGER_NAME, TRIGGERING_EVENT FROM ALL_TRIGGERS WHERE TABLE_OWNER = ? AND TABLE_NAME = ? AND STATUS = 'ENABLED'`

	// postgresCascades gives a row for each table that a delete ('d') or an update of the key can change, with any trigger that it has for that.
	postgresCascades = `WITH RECURSIVE reached(id, op, child) AS (SELECT ` + postgresTable + `, CAST(? AS text), false
  UNION SELECT k.conrelid, CASE WHEN op = 'd' AND k.confdeltype = 'c' THEN 'd' ELSE 'u' END, true
  FROM reached JOIN pg_trigger f ON f.tgrelid = id JOIN pg_constraint k ON k.oid = f.tgconstraint AND k.confrelid = id
  WHERE CASE op WHEN 'd' THEN k.confdeltype ELSE k.confupdtype END IN ('c', 'n', 'd'))
SELECT COALESCE(t.tgname::text, ''), '' FROM reached
LEFT JOIN pg_trigger t ON t.tgrelid = id AND t.tgenabled = 'O' AND NOT t.tgisinternal AND t.tgtype & CASE op WHEN 'd' THEN 8 ELSE 16 END > 0 WHERE child`
)

// Triggers names, for each operation, one trigger that it fires, or "".
type Triggers [change.Delete + 1]string

// Triggers returns those of a table. MySQL shows them only to an account for which SeesTriggers is true.
func (s *Session) Triggers(ctx context.Context, t *Table) (found Triggers, err error) {
	if s.Replica {
		return found, nil
	}
	err = s.eachPair(ctx, s.triggers, []any{t.DB, t.Name}, func(name, events string) {
		for op := change.Insert; op <= change.Delete; op++ {
			if strings.Contains(strings.ToLower(events), op.String()) {
				found[op] = name
			}
		}
	})
	if err != nil {
		return found, fmt.Errorf("reading the triggers of %s: %w", &t.Table, err)
	}
	return found, nil
}

// Cascade is what PostgreSQL's foreign keys do on a delete, or an update of the key.
type Cascade struct {
	// Acts is set if they change other rows, and Trigger names one that those rows then fire.
	Acts    bool
	Trigger string
}

// Cascade returns the zero value for other databases. MySQL's cascades fire no trigger.
func (s *Session) Cascade(ctx context.Context, t *Table, op change.Op) (c Cascade, err error) {
	if s.Name != config.DialectPostgres || s.Replica {
		return c, nil
	}
	err = s.eachPair(ctx, postgresCascades, []any{t.DB, t.Name, op.String()[:1]}, func(trigger, _ string) {
		c.Acts, c.Trigger = true, max(c.Trigger, trigger)
	})
	return c, err
}

var triggerGrant = regexp.MustCompile("^GRANT (?:.*, )?(?:TRIGGER|ALL PRIVILEGES)(?:, .*)? ON (\\S+) TO ")

// SeesTriggers reports whether Triggers is known to give all of a table's.
func (s *Session) SeesTriggers(ctx context.Context, t *Table) (sees bool, _ error) {
	if s.Name != config.DialectMySQL {
		return true, nil
	}
	rows, err := s.QueryContext(ctx, "SHOW GRANTS")
	if err != nil {
		return false, err
	}
	defer rows.Close()
	for rows.Next() {
		var grant string
		if err := rows.Scan(&grant); err != nil {
			return false, err
		}
		if m := triggerGrant.FindStringSubmatch(grant); m != nil {
			on := strings.ReplaceAll(m[1], `\_`, "_")
			sees = sees || on == "*.*" || on == s.Quote(t.DB)+".*" || on == s.Quote(t.DB, t.Name)
		}
	}
	return sees, rows.Err()
}

// Bypass returns the statement that turns a transaction's foreign keys off or on again, or "" if there is none.
// In PostgreSQL it does the same to triggers, and needs a superuser or the right to set session_replication_role.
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

func (s *Session) eachPair(ctx context.Context, query string, args []any, visit func(a, b string)) error {
	rows, err := s.QueryContext(ctx, s.Bind(query), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var a, b sql.NullString
		if err := rows.Scan(&a, &b); err != nil {
			return err
		}
		visit(a.String, b.String)
	}
	return rows.Err()
}

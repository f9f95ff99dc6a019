package forward

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver/internal/statement"
	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// A query on information_schema runs on each node that answers for something it
// may cover, with a condition added that keeps only what that node answers for.

// share is what one node answers for: whole databases less some tables, and
// single tables of other databases.
type share struct {
	channel         string
	databases       []object
	excluded, extra []object
}

func (s *Session) runView(ctx context.Context, q *Query, out wire.Sink) error {
	v := q.views[0]
	outermost := v.from == q.tree
	if !outermost && slices.ContainsFunc(q.views, func(w view) bool { return w.only != v.only }) {
		v.only = object{}
	}
	if v.only.db != "" && v.only.db != OwnDB && (v.only.table != "" || v.tableColumn == "" && outermost) {
		return s.runOnOne(ctx, q, v.only, out)
	}
	shares, err := s.divide(ctx, v.only.db, v.tableColumn != "" || !outermost)
	switch {
	case err != nil:
		return err
	case !outermost && (len(shares) > 1 || v.only.db == "" || v.only.db == OwnDB):
		return needsOneNode("a subquery or UNION")
	case !outermost:
		return s.ask(ctx, shares[0].channel, q, q.text.SQL(), out)
	case len(shares) == 1:
		return s.ask(ctx, shares[0].channel, q, rewrite(q.text, "", v.condition(shares[0])), out)
	}

	m, err := planMerge(v.from)
	if err != nil {
		return err
	}
	for _, sh := range shares {
		if err := s.ask(ctx, sh.channel, q, rewrite(q.text, m.extraColumns, v.condition(sh)), s.keep(&m.Table)); err != nil {
			return err
		}
		m.width = cmp.Or(m.width, len(m.Head))
		if m.width != len(m.Head) {
			return needsOneNode("* when the nodes' versions give different columns")
		}
	}
	return m.finish().SendTo(out)
}

func needsOneNode(what string) error {
	return statement.Unsupported("%s over the information_schema of several nodes; add a condition such as TABLE_SCHEMA = 'db' AND TABLE_NAME = 't'", what)
}

// runOnOne runs a query about one object on the node that answers for it.
func (s *Session) runOnOne(ctx context.Context, q *Query, o object, out wire.Sink) error {
	var lacking string
	err := s.first([]object{o}, func(channel string) error {
		found, err := s.catalog(ctx, channel, o, o.table != "")
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(found, func(f object) bool { return f.table != "" || o.table == "" }) {
			lacking = channel
			return mysql.NewError(mysql.ER_NO_SUCH_TABLE, "")
		}
		return s.ask(ctx, channel, q, q.text.SQL(), out)
	})
	if lacking != "" && wire.Code(err) == mysql.ER_NO_SUCH_TABLE {
		return s.ask(ctx, lacking, q, q.text.SQL(), out) // for the columns
	}
	return err
}

// catalog lists a node's databases and, if asked, tables, as far as only allows.
func (s *Session) catalog(ctx context.Context, channel string, only object, tables bool) ([]object, error) {
	// In hexadecimal, names are safe from the client's character_set_results.
	sql := "SELECT HEX(schema_name), '' FROM information_schema.schemata WHERE schema_name" + equals(only.db)
	if tables {
		sql += " UNION ALL SELECT HEX(table_schema), HEX(table_name) FROM information_schema.tables" +
			" WHERE table_schema" + equals(only.db) + " AND table_name" + equals(only.table)
	}
	var answer wire.Table
	if err := s.on(ctx, channel, func(l *link) error { return l.query(sql, s.keep(&answer)) }); err != nil {
		return nil, err
	}
	var objects []object
	for _, row := range answer.Rows {
		db, dbErr := hex.DecodeString(string(row[0]))
		table, tableErr := hex.DecodeString(string(row[1]))
		if err := errors.Join(dbErr, tableErr); err != nil {
			return nil, fmt.Errorf("the list of tables of channel %s: %w", channel, err)
		}
		if string(db) != OwnDB {
			objects = append(objects, object{string(db), string(table)})
		}
	}
	return objects, nil
}

func equals(name string) string {
	if name == "" {
		return " IS NOT NULL"
	}
	return " = " + statement.Literal(name)
}

// divide gives each database and table, of one database or of all, to one
// node. It returns at least one share, if only an empty one.
func (s *Session) divide(ctx context.Context, db string, tables bool) ([]*share, error) {
	members := s.Nodes.Members()
	if len(members) == 0 {
		return nil, ErrNoNode
	}
	shares := make([]*share, len(members))
	catalogs := make([][]object, len(members))
	answerer := map[object]*share{}
	for i, channel := range members {
		var err error
		if catalogs[i], err = s.catalog(ctx, channel, object{db: db}, tables); err != nil {
			return nil, err
		}
		shares[i] = &share{channel: channel}
		for _, o := range catalogs[i] {
			if owner, err := s.owner(o, members); err != nil {
				return nil, err
			} else if answerer[o] == nil && cmp.Or(owner, channel) == channel {
				answerer[o] = shares[i]
			}
		}
	}
	for i, sh := range shares {
		for _, o := range catalogs[i] {
			switch answers, home := answerer[o] == sh, answerer[object{db: o.db}] == sh; {
			case o.table == "" && answers:
				sh.databases = append(sh.databases, o)
			case home && !answers:
				sh.excluded = append(sh.excluded, o)
			case answers && !home:
				sh.extra = append(sh.extra, o)
			}
		}
	}
	first := shares[0]
	shares = slices.DeleteFunc(shares, func(sh *share) bool { return len(sh.databases)+len(sh.extra) == 0 })
	if len(shares) == 0 {
		return []*share{first}, nil
	}
	return shares, nil
}

// condition keeps the rows of a view that belong to a share.
func (v view) condition(sh *share) string {
	column := func(name string) string {
		return fmt.Sprintf("CAST(%s.%s AS BINARY)", sqltext.QuoteName(v.alias), name)
	}
	among := func(objects []object) string {
		if len(objects) == 0 {
			return "FALSE"
		}
		var list []string
		for _, o := range objects {
			list = append(list, fmt.Sprintf("X'%x00%x'", o.db, o.table))
		}
		table := "''"
		if objects[0].table != "" {
			table = column(v.tableColumn)
		}
		return fmt.Sprintf("CONCAT(%s, X'00', %s) IN (%s)", column(v.dbColumn), table, strings.Join(list, ","))
	}
	return fmt.Sprintf("(%s AND NOT (%s) OR %s)", among(sh.databases), among(sh.excluded), among(sh.extra))
}

// rewrite adds columns and a condition to the outermost SELECT.
func rewrite(text statement.Text, columns, condition string) string {
	sql := text.SQL()
	from, where, end := text.Clause("FROM"), text.Clause("WHERE"), text.Clause("GROUP", "HAVING", "ORDER", "LIMIT")
	if where < end {
		condition = fmt.Sprintf("(%s) AND %s", sql[where+len("WHERE"):end], condition)
	}
	return fmt.Sprintf("%s%s %s WHERE %s %s", sql[:from], columns, sql[from:min(where, end)], condition, sql[end:])
}

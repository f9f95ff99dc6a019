// Package forward has the nodes answer a client's questions about schemas.
//
//   - Only a Query is sent, and Classify makes one only of a parsed statement
//     whose every part is on a list. Node sessions are read-only besides.
//   - What has an owner is described by its owner, and never by a stale copy
//     because the owner is out of reach. The rest comes from the first node that has it.
//   - A list covers all nodes or fails, and never shows the binweave database.
//   - A query that is given up is ended on its node too.
package forward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver/internal/memory"
	"github.com/binweave/binweave/binlogserver/internal/statement"
	"github.com/binweave/binweave/binlogserver/internal/wire"
)

// schemaTimeout bounds a query that reads no table, so that a silent node gives an error.
const schemaTimeout = time.Minute

// Nodes describes the MySQL servers that can be asked. Many goroutines call it at once.
type Nodes interface {
	// Members lists the channels whose nodes have a share in the schemas, in a
	// stable order, whether or not they can be dialled. A list of databases or
	// tables fails while one of them cannot.
	Members() []string
	// Address says where Dial would connect. When it changes, sessions that were
	// opened before are given up.
	Address(channel string) string
	// Owner returns the channel that owns a table, by the table's own lock or
	// else its database's; for a unit that has no owner, the last one. An empty
	// table asks about the database.
	Owner(db, table string) (channel string, ok bool)
	// Dial opens a new session on a channel's node, which the server closes.
	// The context governs the dial alone.
	Dial(ctx context.Context, channel string) (*client.Conn, error)
}

// ErrNoNode means that there is no node to ask.
var ErrNoNode = errors.New("no channel has a node that can be asked for schemas; start a channel that connects to its node, or ask a node directly")

// Session holds one client's sessions on the nodes. One goroutine uses it.
type Session struct {
	Nodes  Nodes
	Limits *Limits
	// Settings is the list of a SET statement that the nodes are to follow.
	Settings string
	open     map[string]*link
	// reading is set during a query on rows, which may take any time.
	reading bool
	// packets and joins are the running query's leases.
	packets, joins memory.Lease
	// keeps is set while the session counts among those that keep their connections.
	keeps bool
}

// Close ends the node sessions. The next query opens new ones.
func (s *Session) Close() {
	for channel := range s.open {
		s.drop(channel)
	}
	if s.keeps {
		s.keeps = false
		<-s.Limits.keeping
	}
}

// Run sends the query's result to out.
func (s *Session) Run(ctx context.Context, q *Query, out wire.Sink) error {
	s.reading = q.Reads != ""
	if !s.reading {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, schemaTimeout, fmt.Errorf("no answer within %s", schemaTimeout))
		defer cancel()
	}
	if err := s.begin(ctx); err != nil {
		return err
	}
	defer s.end()
	switch {
	case q.list != 0:
		return s.runList(ctx, q, out)
	case len(q.views) > 0 && q.Reads == "":
		return s.runView(ctx, q, out)
	}
	return s.first(q.about, func(channel string) error { return s.ask(ctx, channel, q, q.text.SQL(), out) })
}

// Columns returns the columns that a query with parameters will have.
func (s *Session) Columns(ctx context.Context, q *Query) (columns []wire.Column, err error) {
	ctx, cancel := context.WithTimeout(ctx, schemaTimeout)
	defer cancel()
	if err := s.begin(ctx); err != nil {
		return nil, err
	}
	defer s.end()
	err = s.first(q.about, func(channel string) error {
		return s.onDB(ctx, channel, q, func(l *link) error {
			columns, err = l.Describe(q.text.SQL())
			return err
		})
	})
	return columns, err
}

// CheckDB returns error 1049 if it is certain that no node has the database.
func (s *Session) CheckDB(ctx context.Context, db string) error {
	if db == OwnDB || strings.EqualFold(db, informationSchema) {
		return nil
	}
	if s.begin(ctx) != nil {
		return nil
	}
	defer s.end()
	err := s.each(s.Nodes.Members(), func(channel string) error {
		return s.on(ctx, channel, func(l *link) error { return l.Use(db) })
	})
	if wire.Code(err) == mysql.ER_BAD_DB_ERROR {
		return err
	}
	return nil
}

// owner returns the object's owner, or "" if it has none.
func (s *Session) owner(o object, members []string) (string, error) {
	channel, owned := s.Nodes.Owner(o.db, o.table)
	if !owned {
		return "", nil
	}
	if !slices.Contains(members, channel) {
		return "", fmt.Errorf("%s belongs to channel %s, which was removed or reads files, and other nodes' copies may be stale; "+
			"give its node a channel with a host, or hand it off by force", strings.TrimSuffix(o.db+"."+o.table, "."), channel)
	}
	return channel, nil
}

// first calls try for the owner of the objects, or if they have none, for each
// node until one has them.
func (s *Session) first(objects []object, try func(channel string) error) error {
	members := s.Nodes.Members()
	var owners []string
	for _, o := range objects {
		if channel, err := s.owner(o, members); err != nil {
			return err
		} else if channel != "" && !slices.Contains(owners, channel) {
			owners = append(owners, channel)
		}
	}
	switch len(owners) {
	case 0:
		return s.each(members, try)
	case 1:
		return s.each(owners, try)
	}
	return statement.Unsupported("one statement on tables of several owners (%s)", strings.Join(owners, ", "))
}

// each calls try until a node neither lacks what is asked for nor is out of reach.
func (s *Session) each(channels []string, try func(channel string) error) error {
	// The answer is the first node's that could not be asked, or else the most specific of the others.
	var unreachable error
	missing := ErrNoNode
	for _, channel := range channels {
		switch err := try(channel); {
		case errors.Is(err, errUnreachable), isDenied(err):
			if unreachable == nil {
				unreachable = err
			}
		case wire.Code(err) == mysql.ER_NO_SUCH_TABLE, wire.Code(err) == mysql.ER_SP_DOES_NOT_EXIST:
			missing = err
		case wire.Code(err) != mysql.ER_BAD_DB_ERROR:
			return err
		case errors.Is(missing, ErrNoNode), wire.Code(missing) == mysql.ER_BAD_DB_ERROR:
			missing = err
		}
	}
	if unreachable != nil {
		return unreachable
	}
	return missing
}

func isDenied(err error) bool {
	return wire.Code(err) == mysql.ER_DBACCESS_DENIED_ERROR || wire.Code(err) == mysql.ER_TABLEACCESS_DENIED_ERROR
}

// ask runs sql, which is q or made from it, on one node.
func (s *Session) ask(ctx context.Context, channel string, q *Query, sql string, out wire.Sink) error {
	return s.onDB(ctx, channel, q, func(l *link) error { return l.query(sql, out) })
}

// runList joins the nodes' answers to SHOW DATABASES or SHOW TABLES, whose rows start with a name.
func (s *Session) runList(ctx context.Context, q *Query, out wire.Sink) error {
	members := s.Nodes.Members()
	var all wire.Table
	absent := ErrNoNode
	seen := map[object]bool{{db: OwnDB}: true}
	for _, channel := range members {
		var answer wire.Table
		if err := s.ask(ctx, channel, q, q.text.SQL(), s.keep(&answer)); wire.Code(err) == mysql.ER_BAD_DB_ERROR {
			absent = err
			continue
		} else if err != nil {
			return err
		}
		if all.Head == nil {
			all.Head = answer.Head
		}
		for _, row := range answer.Rows {
			o := object{db: string(row[0])}
			if q.list == listTables {
				o = object{q.about[0].db, string(row[0])}
			}
			if owner, err := s.owner(o, members); err != nil {
				return err
			} else if !seen[o] && cmp.Or(owner, channel) == channel {
				seen[o] = true
				all.Rows = append(all.Rows, row)
			}
		}
	}
	if all.Head == nil {
		return absent
	}
	slices.SortFunc(all.Rows, func(a, b wire.Row) int { return slices.Compare(a[0], b[0]) })
	return all.SendTo(out)
}

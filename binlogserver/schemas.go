package binlogserver

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/zap"

	"github.com/binweave/binweave/binlogserver/internal/forward"
	"github.com/binweave/binweave/binlogserver/internal/statement"
	"github.com/binweave/binweave/binlogserver/internal/wire"
)

// stallLimit is how long a client may hold up a forwarded result. Meanwhile the
// node keeps the query's metadata locks, which a handoff has to wait for.
const stallLimit = 3 * time.Second

// refuseSnapshot is the answer to a copy of the nodes' rows that would be
// paired with a position of the global log, which lags the nodes.
func refuseSnapshot(cause string) error {
	return wire.Errorf(mysql.ER_OPTION_PREVENTS_STATEMENT,
		"A snapshot through binweave would not match its position: %s. Copy the rows from the nodes, and have the tool "+
			"copy none here (Debezium: snapshot.mode=no_data, snapshot.locking.mode=none).", cause)
}

// showPosition is called before the session is told where the log ends.
// Incidental says that the statement is mostly run for something else.
//
// A person at the mysql shell looks at rows and at the status in any order, so
// there only a plain request counts, and only against the rows that follow.
func (c *session) showPosition(incidental bool) error {
	shell := c.attributes["program_name"] == "mysql"
	if c.rowsRead != "" && !shell {
		return refuseSnapshot("this connection has read " + c.rowsRead + ", and now asks for the log's position")
	}
	if !incidental || !shell {
		c.snapshot = "asked for the log's position"
	}
	return nil
}

func (c *session) use(ctx context.Context, db string) error {
	if db == "" {
		return mysql.NewDefaultError(mysql.ER_NO_DB_ERROR)
	}
	if len(db) > 64*4 {
		return wire.Errorf(mysql.ER_WRONG_DB_NAME, "Incorrect database name '%.100s'", db)
	}
	if err := c.nodes.CheckDB(ctx, db); err != nil {
		return err
	}
	c.db = strings.Clone(db) // or else it keeps all of the statement in memory
	return nil
}

func (c *session) forward(ctx context.Context, text statement.Text, parsed statement.Statement, out wire.Sink) error {
	q, err := c.authorize(text, parsed)
	if err != nil {
		return err
	}
	c.rowsRead = fmt.Sprintf("%.130s", cmp.Or(q.Reads, c.rowsRead))
	drop := time.AfterFunc(stallLimit, func() {
		c.log.Warn("dropped a client that stopped reading a forwarded result", zap.Duration("after", stallLimit))
		c.kill()
	})
	drop.Stop()
	return c.nodes.Run(ctx, q, timedSink{out, drop})
}

// timedSink runs a timer while its sink is busy.
type timedSink struct {
	out   wire.Sink
	timer *time.Timer
}

func (s timedSink) Columns(columns []wire.Column) {
	s.timer.Reset(stallLimit)
	defer s.timer.Stop()
	s.out.Columns(columns)
}

func (s timedSink) Row(row wire.Row) error {
	s.timer.Reset(stallLimit)
	defer s.timer.Stop()
	return s.out.Row(row)
}

// authorize decides whether the nodes may be sent a statement for this session.
func (c *session) authorize(text statement.Text, parsed statement.Statement) (*forward.Query, error) {
	q, err := forward.Classify(text, parsed, c.db)
	switch {
	case err != nil:
		return nil, err
	case q.Reads == "":
	case c.snapshot != "":
		return nil, refuseSnapshot("this connection has " + c.snapshot + ", and now reads " + q.Reads)
	case !c.user.ReadData:
		return nil, wire.Errorf(mysql.ER_TABLEACCESS_DENIED_ERROR,
			"SELECT command denied to user '%s'@'%s' for table '%.130s'; reading rows through binweave takes read_data in the user's configuration",
			c.user.Name, c.host, q.Reads)
	}
	return q, nil
}

package statement

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-mysql-org/go-mysql/mysql"
	tidb "github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	_ "github.com/pingcap/tidb/pkg/parser/test_driver" // the parser's only stand-alone type for literals

	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// Statement is one of the types below, a Change, or a statement of the TiDB
// parser: SELECT, SET, SHOW, USE or DESCRIBE.
type Statement any

type (
	// Command is BINWEAVE 'verb' ['args'].
	Command struct{ Verb, Args string }
	// ShowLogs is SHOW BINARY LOGS.
	ShowLogs struct{}
	// ShowLogStatus is SHOW BINARY LOG STATUS.
	ShowLogStatus struct{}
	// ShowEvents is SHOW BINLOG EVENTS.
	ShowEvents struct {
		File              string
		From, Skip, Limit int64
	}
	// ShowReplicas is SHOW REPLICAS, or if Old, SHOW SLAVE HOSTS.
	ShowReplicas struct{ Old bool }
	// ShowChannels is SHOW REPLICA STATUS, or if Old, SHOW SLAVE STATUS.
	ShowChannels struct {
		Old     bool
		Channel *string
	}
	// ShowProgram is SHOW CREATE of a procedure, function, trigger or event.
	ShowProgram struct{ DB string }
	// Control is START, STOP or RESET REPLICA; Verb is in upper case.
	Control struct {
		Verb    string
		All     bool
		Channel *string
	}
	// Purge is PURGE BINARY LOGS, either TO a file or Before a time.
	Purge struct {
		To     string
		Before ast.ExprNode
	}
	// FlushLogs is FLUSH [BINARY] LOGS.
	FlushLogs struct{}
	// Kill is KILL [CONNECTION], or KILL QUERY.
	Kill struct {
		Query bool
		ID    ast.ExprNode
	}
	// Lock is a statement that takes locks for a backup.
	Lock struct{}
	// Begin opens a transaction.
	Begin struct{ Snapshot bool }
	// End is COMMIT or ROLLBACK.
	End struct{}
	// Nothing is a statement that has nothing to do in a session without writes
	// or locks: UNLOCK, or one about a savepoint.
	Nothing struct{}
)

// Parse says what the statement is.
func (t Text) Parse() (Statement, error) {
	p := parser{Text: t}
	s := p.statement()
	if p.err == nil && p.next < len(t.tokens) {
		p.expected("the end")
	}
	return s, p.err
}

// parser keeps its first error, after which it is at the end.
type parser struct {
	Text
	next int
	err  error
}

func (p *parser) statement() Statement {
	switch {
	case p.take("BINWEAVE"):
		c := Command{Verb: p.text()}
		if !p.done() {
			c.Args = p.text()
		}
		return c
	case p.take("SHOW"):
		return p.show()
	case p.take("CHANGE MASTER TO", "CHANGE REPLICATION SOURCE TO"):
		return p.change()
	case p.take("START REPLICA", "START SLAVE", "STOP REPLICA", "STOP SLAVE", "RESET REPLICA", "RESET SLAVE"):
		return p.control()
	case p.take("PURGE BINARY LOGS", "PURGE MASTER LOGS"):
		if p.take("BEFORE") {
			return Purge{Before: p.expression()}
		}
		p.need("TO")
		return Purge{To: p.text()}
	case p.take("FLUSH"):
		p.take("LOCAL", "NO_WRITE_TO_BINLOG")
		if p.take("BINARY LOGS", "LOGS") {
			return FlushLogs{}
		} else if p.take("TABLES", "TABLE") {
			return p.ignoreRest(Lock{})
		}
	case p.take("KILL QUERY"):
		return Kill{Query: true, ID: p.expression()}
	case p.take("KILL CONNECTION", "KILL"):
		return Kill{ID: p.expression()}
	case p.take("LOCK"):
		return p.ignoreRest(Lock{})
	case p.take("UNLOCK", "SAVEPOINT", "RELEASE SAVEPOINT", "ROLLBACK TO", "ROLLBACK WORK TO"):
		return p.ignoreRest(Nothing{})
	case p.take("BEGIN WORK", "BEGIN", "START TRANSACTION"):
		var b Begin
		for !p.done() {
			if p.take("WITH CONSISTENT SNAPSHOT") {
				b.Snapshot = true
			} else if !p.take("READ ONLY", "READ WRITE", ",") {
				p.expected("WITH CONSISTENT SNAPSHOT or READ ONLY")
			}
		}
		return b
	case p.take("COMMIT WORK", "COMMIT", "ROLLBACK WORK", "ROLLBACK"):
		return End{}
	case p.take("SELECT", "WITH", "(", "SET", "USE", "DESCRIBE", "DESC", "EXPLAIN"):
		return p.general(p.sql)
	case p.take("INSERT", "UPDATE", "DELETE", "REPLACE", "LOAD", "CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "GRANT", "REVOKE"):
		p.fail(wire.Errorf(mysql.ER_OPTION_PREVENTS_STATEMENT, "binweave is read-only, so it cannot execute '%s'; send it to a node", p.Name()))
	case p.take("RESET MASTER", "RESET BINARY LOGS"):
		p.fail(Unsupported("'%s', since readers rely on every position; PURGE BINARY LOGS frees the disk", p.Name()))
	}
	p.fail(p.Unknown())
	return nil
}

// Unknown returns the error for a statement that binweave does not know.
func (t Text) Unknown() error {
	return syntaxError("binweave does not understand the statement that begins '%s'", t.Name())
}

// Unsupported returns the error for something that MySQL does and binweave does not.
func Unsupported(format string, args ...any) error {
	return wire.Errorf(mysql.ER_NOT_SUPPORTED_YET, "binweave does not support "+format, args...)
}

func (p *parser) show() Statement {
	switch {
	case p.take("BINARY LOGS", "MASTER LOGS"):
		return ShowLogs{}
	case p.take("BINARY LOG STATUS", "MASTER STATUS"):
		return ShowLogStatus{}
	case p.take("REPLICAS"):
		return ShowReplicas{}
	case p.take("SLAVE HOSTS"):
		return ShowReplicas{Old: true}
	case p.take("REPLICA STATUS"):
		return ShowChannels{Channel: p.channel()}
	case p.take("SLAVE STATUS"):
		return ShowChannels{Old: true, Channel: p.channel()}
	case p.take("CREATE PROCEDURE", "CREATE FUNCTION", "CREATE TRIGGER", "CREATE EVENT"):
		if first := p.name(); p.take(".") {
			p.name()
			return ShowProgram{DB: first}
		}
		return ShowProgram{}
	case p.take("BINLOG EVENTS"):
		s := ShowEvents{Limit: math.MaxInt64}
		if p.take("IN") {
			s.File = p.text()
		}
		if p.take("FROM") {
			s.From = p.integer()
		}
		if p.take("LIMIT") {
			s.Limit = p.integer()
			if p.take(",") {
				s.Skip, s.Limit = s.Limit, p.integer()
			} else if p.take("OFFSET") {
				s.Skip = p.integer()
			}
		}
		return s
	}
	return p.general(p.sql)
}

func (p *parser) control() Statement {
	c := Control{Verb: strings.ToUpper(p.of(p.tokens[0]))}
	if c.Verb == "RESET" {
		c.All = p.take("ALL")
	} else if !p.take("IO_THREAD , SQL_THREAD", "SQL_THREAD , IO_THREAD") && p.take("IO_THREAD", "SQL_THREAD", "RELAY_THREAD") {
		p.fail(Unsupported("a single replication thread: a channel starts and stops as a whole"))
	}
	if p.take("UNTIL", "USER", "PASSWORD", "DEFAULT_AUTH", "PLUGIN_DIR") {
		p.fail(Unsupported("%s in %s REPLICA", strings.ToUpper(p.of(p.tokens[p.next-1])), c.Verb))
	}
	c.Channel = p.channel()
	return c
}

func (p *parser) channel() *string {
	if !p.take("FOR CHANNEL") {
		return nil
	}
	return new(p.text())
}

// expression parses all that is left.
func (p *parser) expression() ast.ExprNode {
	if p.done() {
		p.expected("a value")
		return nil
	}
	if s, ok := p.general("DO " + p.sql[p.peek().start:]).(*ast.DoStmt); ok && len(s.Exprs) == 1 {
		return s.Exprs[0]
	}
	p.fail(p.Unknown())
	return nil
}

var parsers = sync.Pool{New: func() any { return tidb.New() }}

// general hands sql to the TiDB parser, whose errors quote it and so are dropped.
func (p *parser) general(sql string) (s Statement) {
	p.next = len(p.tokens)
	defer func() {
		// The literal type panics on valid input, such as a decimal of 100 digits.
		if recover() != nil || s == nil {
			p.fail(p.Unknown())
		}
	}()
	general := parsers.Get().(*tidb.Parser)
	node, err := general.ParseOneStmt(sql, "", "")
	parsers.Put(general)
	if tidb.ErrUnknownCharacterSet.Equal(err) {
		p.fail(wire.Errorf(mysql.ER_UNKNOWN_CHARACTER_SET, "Unknown character set in '%s …'; use utf8mb4", p.Name()))
	}
	if err != nil {
		return nil
	}
	return node
}

// ignoreRest accepts the rest unread.
func (p *parser) ignoreRest(s Statement) Statement {
	p.next = len(p.tokens)
	return s
}

func (p *parser) done() bool { return p.err != nil || p.next == len(p.tokens) }

func (p *parser) peek() token {
	if p.done() {
		return token{start: len(p.sql), end: len(p.sql)}
	}
	return p.tokens[p.next]
}

// take passes the first of the phrases that comes next.
func (p *parser) take(phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool {
		start := p.next
		for want := range strings.SplitSeq(phrase, " ") {
			if !strings.EqualFold(p.of(p.peek()), want) {
				p.next = start
				return false
			}
			p.next++
		}
		return true
	})
}

func (p *parser) need(phrase string) {
	if !p.take(phrase) {
		p.expected(phrase)
	}
}

func (p *parser) text() string {
	l := sqltext.ClientTokens(p.of(p.peek()), 0)
	value, ok := l.Text()
	if !ok {
		p.expected("a string in quotes")
		return ""
	}
	p.next++
	return value
}

func (p *parser) name() string {
	l := sqltext.ClientTokens(p.of(p.peek()), 0)
	if !l.AtName() {
		p.expected("a name")
		return ""
	}
	p.next++
	return l.Name()
}

// integer reads a whole number, and takes one beyond 63 bits as the largest.
func (p *parser) integer() int64 {
	n, err := strconv.ParseUint(p.of(p.peek()), 10, 64)
	if err != nil {
		p.expected("a whole number")
		return 0
	}
	p.next++
	return int64(min(n, math.MaxInt64))
}

func (p *parser) expected(what string) {
	p.fail(syntaxError("expected %s at character %d of '%s …'", what, p.peek().start+1, p.Name()))
}

func (p *parser) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}

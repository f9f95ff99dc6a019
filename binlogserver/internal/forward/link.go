package forward

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver/internal/memory"
	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/mysql/conn"
)

const (
	dialTimeout = 5 * time.Second
	killTimeout = 2 * time.Second
)

// errUnreachable marks a node that failed before any of its answer was passed on.
var errUnreachable = errors.New("cannot reach the node")

// link is a session on a node.
type link struct {
	*conn.Session
	address  string
	settings string
	ready    bool
	// answering is set once the sink has been given anything of the current answer.
	answering bool
	// rejected is why the sink or the lease took no more of it.
	rejected error
	// packets is leased for the columns of the answer, and its current row.
	packets *memory.Lease
}

// on runs work on a node. A kept session that has died meanwhile is replaced once.
func (s *Session) on(ctx context.Context, channel string, work func(*link) error) error {
	address := s.Nodes.Address(channel)
	if l := s.open[channel]; l != nil && l.address != address {
		s.drop(channel)
	}
	l, kept := s.open[channel]
	if !kept {
		dialing, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		c, err := s.Nodes.Dial(dialing, channel)
		if err != nil {
			// The node's own code, such as 1045, would mislead the client.
			return fmt.Errorf("%w of channel %s: %s", errUnreachable, channel, err.Error())
		}
		if s.open == nil {
			s.open = map[string]*link{}
		}
		l = &link{Session: conn.Adopt(c), address: address, packets: &s.packets}
		s.open[channel] = l
	}

	id, ended := l.ConnectionID(), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(ended)
		l.Abort()
		if s.Nodes.Address(channel) == address {
			s.kill(context.WithoutCancel(ctx), channel, id)
		}
	})
	l.answering = false
	err := l.configure(s.settings())
	if err == nil {
		err = work(l)
	}
	interrupted := !stop()
	if interrupted {
		<-ended
	}
	if refusal, ok := errors.AsType[*mysql.MyError](err); ok && !l.Broken && !interrupted && !endsSession(refusal.Code) {
		if isDenied(refusal) {
			return wire.Errorf(refusal.Code, "%s; channel %s uses this account, so grant it SELECT and SHOW VIEW on its node", refusal.Message, channel)
		}
		return refusal
	}
	if err != nil || interrupted {
		s.drop(channel)
	}
	switch {
	case err == nil:
		return nil
	case interrupted:
		return fmt.Errorf("channel %s: %w", channel, context.Cause(ctx))
	case l.rejected != nil:
		return l.rejected
	case l.answering:
		return fmt.Errorf("the answer from channel %s broke off: %s", channel, err.Error())
	case kept:
		return s.on(ctx, channel, work)
	}
	return fmt.Errorf("%w of channel %s: %s", errUnreachable, channel, err.Error())
}

// onDB is on, in the session's database if q depends on that.
func (s *Session) onDB(ctx context.Context, channel string, q *Query, work func(*link) error) error {
	return s.on(ctx, channel, func(l *link) error {
		if q.needsDB {
			if err := l.Use(q.db); err != nil {
				return err
			}
		}
		return work(l)
	})
}

// kill ends a query on a node, which notices a closed connection only when it
// next sends. A failure is of no use to the client, who has an error already.
func (s *Session) kill(ctx context.Context, channel string, id uint32) {
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	c, err := s.Nodes.Dial(ctx, channel)
	if err != nil {
		return
	}
	killer := conn.Adopt(c)
	defer context.AfterFunc(ctx, killer.Abort)()
	defer killer.Close()
	_ = killer.Exec(fmt.Sprint("KILL QUERY ", id))
}

func endsSession(code uint16) bool {
	const erClientInteractionTimeout = 4031
	return code == mysql.ER_SERVER_SHUTDOWN || code == erClientInteractionTimeout
}

func (s *Session) drop(channel string) {
	s.open[channel].Close()
	delete(s.open, channel)
}

// settings has the node itself end a schema query in time, even if it is
// out of reach by then.
func (s *Session) settings() string {
	if s.reading {
		return s.Settings
	}
	return strings.TrimPrefix(fmt.Sprintf("%s, max_execution_time = %d", s.Settings, schemaTimeout.Milliseconds()), ", ")
}

// configure makes the node read statements as the parser here has, and refuse writes.
func (l *link) configure(settings string) error {
	if l.ready && settings == l.settings {
		return nil
	}
	statements := append(conn.Settings{LockWait: schemaTimeout}.SQL(),
		"ROLLBACK", // init_connect may have begun a transaction
		// These are the values that the server reports to its clients.
		"SET time_zone = DEFAULT, group_concat_max_len = 1024",
		"SET SESSION TRANSACTION READ ONLY",
	)
	if settings != "" {
		statements = append(statements, "SET "+settings)
	}
	err := l.Exec(statements...)
	l.ready, l.settings = err == nil, settings
	return err
}

// query passes an answer on as it arrives.
func (l *link) query(sql string, out wire.Sink) error {
	defer l.packets.ShrinkTo(l.packets.Size())
	return l.StreamPackets(sql, &answer{link: l, out: out})
}

// answer is the conn.PacketSink that leases memory for a node's packets, and hands their rows to out.
type answer struct {
	link  *link
	out   wire.Sink
	width int
	// forColumns is the size of the lease while it covers no row.
	forColumns int
}

func (a *answer) Reserve(n int) error {
	a.link.rejected = a.link.packets.Grow(costPerPacketByte * n)
	return a.link.rejected
}

func (a *answer) Columns(columns []wire.Column) {
	a.link.answering, a.width, a.forColumns = true, len(columns), a.link.packets.Size()
	a.out.Columns(columns)
}

func (a *answer) Row(packet []byte) error {
	defer a.link.packets.ShrinkTo(a.forColumns)
	row, err := wire.ParseRow(packet, a.width)
	if err != nil {
		return err
	}
	a.link.rejected = a.out.Row(row)
	return a.link.rejected
}

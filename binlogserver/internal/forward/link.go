package forward

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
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
	*client.Conn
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
		conn, err := s.Nodes.Dial(dialing, channel)
		if err != nil {
			// The node's own code, such as 1045, would mislead the client.
			return fmt.Errorf("%w of channel %s: %s", errUnreachable, channel, err.Error())
		}
		if s.open == nil {
			s.open = map[string]*link{}
		}
		l = &link{Conn: conn, address: address, packets: &s.packets}
		s.open[channel] = l
	}

	socket, id, ended := l.Conn.Conn.Conn, l.GetConnectionID(), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(ended)
		socket.Close()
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
	if refusal, ok := errors.AsType[*mysql.MyError](err); ok && !interrupted && !endsSession(refusal.Code) {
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

// kill ends a query on a node, which notices a closed connection only when it
// next sends. A failure is of no use to the client, who has an error already.
func (s *Session) kill(ctx context.Context, channel string, id uint32) {
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	conn, err := s.Nodes.Dial(ctx, channel)
	if err != nil {
		return
	}
	socket := conn.Conn.Conn
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	_, _ = conn.Execute(fmt.Sprint("KILL QUERY ", id))
	_ = conn.Quit()
}

func endsSession(code uint16) bool {
	const erClientInteractionTimeout = 4031
	return code == mysql.ER_SERVER_SHUTDOWN || code == erClientInteractionTimeout
}

func (s *Session) drop(channel string) {
	if l := s.open[channel]; l.Quit() != nil {
		l.Close()
	}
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
	l.ready = false
	for _, sql := range statements {
		if _, err := l.Execute(sql); err != nil {
			return err
		}
	}
	l.ready, l.settings = true, settings
	return nil
}

func (l *link) use(q *Query) error {
	if !q.needsDB {
		return nil
	}
	// UseDB would trust its memory of a database that may have been dropped.
	l.ResetSequence()
	if err := l.WritePacket(append([]byte{0, 0, 0, 0, mysql.COM_INIT_DB}, q.db...)); err != nil {
		return err
	}
	_, err := l.ReadOKPacket()
	return err
}

// query passes an answer on as it arrives. The client's own streaming call
// would convert each value, and so change how numbers are written.
func (l *link) query(sql string, out wire.Sink) error {
	defer l.packets.ShrinkTo(l.packets.Size())
	agreed := l.CapabilityString()
	command := []byte{0, 0, 0, 0, mysql.COM_QUERY}
	if strings.Contains(agreed, mysql.CapNames[mysql.CLIENT_QUERY_ATTRIBUTES]) {
		command = append(command, 0, 1) // none, in one set
	}
	l.ResetSequence()
	if err := l.WritePacket(append(command, sql...)); err != nil {
		return err
	}
	packet, err := l.read()
	if err != nil {
		return err
	}
	count, _, _ := mysql.LengthEncodedInt(packet)
	if count == 0 {
		return errors.New("the node sent no result set")
	}
	var columns []wire.Column
	for range count {
		if packet, err = l.read(); err != nil {
			return err
		}
		column, err := mysql.FieldData(packet).Parse()
		if err != nil {
			return err
		}
		columns = append(columns, column)
	}
	if !strings.Contains(agreed, mysql.CapNames[mysql.CLIENT_DEPRECATE_EOF]) {
		if _, err := l.read(); err != nil {
			return err
		}
	}
	l.answering = true
	out.Columns(columns)
	for forColumns := l.packets.Size(); ; l.packets.ShrinkTo(forColumns) {
		if packet, err = l.read(); err != nil || packet[0] == mysql.EOF_HEADER && len(packet) < mysql.MaxPayloadLen {
			return err
		}
		row, err := wire.ParseRow(packet, len(columns))
		if err == nil {
			err = out.Row(row)
			l.rejected = err
		}
		if err != nil {
			return errors.New(err.Error()) // no refusal by the node, and the session is out of step
		}
	}
}

func (l *link) read() ([]byte, error) {
	into := leasedPacket{lease: l.packets}
	err := l.ReadPacketTo(&into)
	packet := into.data
	switch {
	case into.refused != nil:
		l.rejected = into.refused
		return nil, err
	case err != nil:
		return nil, err
	case len(packet) == 0:
		return nil, mysql.ErrMalformPacket
	case packet[0] == mysql.ERR_HEADER:
		return nil, l.HandleErrorPacket(packet)
	}
	return packet, nil
}

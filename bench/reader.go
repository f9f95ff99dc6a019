package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// reader is a client of a dump that does as little as it can, the same for mysqld and binweave.
type reader struct {
	conn  *client.Conn
	in    *bufio.Reader
	asked time.Time
	bytes int64
}

// dump asks by GTID, as a replica does, for all that is not in have.
func dump(port, id int, have string, buffer int) (*reader, error) {
	set, err := mysql.ParseMysqlGTIDSet(have)
	if err != nil {
		return nil, err
	}
	conn, err := login(port)
	if err != nil {
		return nil, err
	}
	r := &reader{conn: conn, in: bufio.NewReaderSize(conn.Conn.Conn, buffer)}
	request := le.AppendUint32([]byte{0, 0, 0, 0, mysql.COM_BINLOG_DUMP_GTID, 0, 0}, uint32(1e6+id))
	request = le.AppendUint64(le.AppendUint32(request, 0), 4)
	request = append(le.AppendUint32(request, uint32(len(set.Encode()))), set.Encode()...)
	if _, err = conn.Execute("SET @source_binlog_checksum = 'CRC32'"); err == nil {
		conn.ResetSequence()
		r.asked, err = time.Now(), conn.WritePacket(request)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return r, nil
}

// next skips to the next event of a kind, and returns its first bytes, which are valid until the next call.
func (r *reader) next(kind replication.EventType) (event, error) {
	const framing, enough = 5, 128
	for {
		start, err := r.in.Peek(framing + replication.EventHeaderSize)
		if err != nil {
			return nil, err
		} else if start[4] != mysql.OK_HEADER {
			text, _ := r.in.Peek(r.in.Buffered())
			return nil, fmt.Errorf("the dump ended: %q", text)
		}
		size := 4 + int(le.Uint32(start)&0xffffff)
		r.bytes += int64(size - framing)
		if event(start[framing:]).kind() != kind {
			_, _ = r.in.Discard(size) // the next Peek reports any error
			continue
		} else if size > enough {
			return nil, errors.New("the event is longer than its kind can be")
		}
		packet, err := r.in.Peek(size)
		if err != nil {
			return nil, io.ErrUnexpectedEOF
		}
		_, _ = r.in.Discard(size)
		return packet[framing:], nil
	}
}

// each passes on the GTID events of so many transactions of one node, which must come without a gap or a repeat, and closes the reader.
func (r *reader) each(transactions int64, visit func(event)) error {
	defer r.conn.Close()
	if err := r.conn.SetReadDeadline(time.Now().Add(10 * time.Minute)); err != nil {
		return err
	}
	for last := int64(0); transactions > 0; transactions-- {
		e, err := r.next(replication.GTID_EVENT)
		if err != nil {
			return err
		}
		if last != 0 && e.number() != last+1 {
			return fmt.Errorf("transaction %d follows %d", e.number(), last)
		}
		last = e.number()
		visit(e)
	}
	return nil
}

// committed is when a GTID event's transaction was, on the node that wrote it.
func (e event) committed() time.Time {
	const replicated = 1 << 55 // another time follows
	micros := le.Uint64(e[committedField:])
	if micros&replicated != 0 {
		micros = le.Uint64(e[committedField+7:])
	}
	return time.UnixMicro(int64(micros % replicated))
}

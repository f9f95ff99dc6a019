// Package wire speaks the server's side of MySQL's packet protocol.
//
// go-mysql's server package does not serve here: it offers neither compression
// nor multi-statements, makes a system call per packet, reads packets of any
// size before login, and sends an empty string as NULL.
//
//   - Writes are batched until Flush, in a buffer that an idle connection does
//     not hold. The first write error is kept, and Flush returns it.
//   - A read takes no more memory than its limit and one compressed frame of about
//     that size. After LeaseFrom, it leases both from a budget.
//   - Malformed bytes give an error, never a panic.
//
// One goroutine uses a Conn. Close and SetWriteTimeout may be called from any.
package wire

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver/internal/memory"
	"github.com/binweave/binweave/internal/mysql/binlog"
)

const (
	maxPayload = mysql.MaxPayloadLen
	headerSize = 4
	skipTime   = time.Second
	// A command is copied once, into a string.
	costPerCommandByte = 2
	commandAllowance   = 32 << 10
)

// Errors after which a connection cannot go on.
var (
	ErrMalformed = mysql.NewError(mysql.ER_MALFORMED_PACKET, "Malformed communication packet.")
	ErrTooLarge  = mysql.NewDefaultError(mysql.ER_NET_PACKET_TOO_LARGE)
	// errNoMemory is not error 1041, after which a replica would not connect again.
	errNoMemory = mysql.NewError(mysql.ER_UNKNOWN_ERROR, "The commands of all sessions take all of the memory that binweave has for them; connect again")
	errSequence = mysql.NewDefaultError(mysql.ER_NET_PACKETS_OUT_OF_ORDER)
)

var le = binary.LittleEndian

// checkRead fails if a parser has read past the end of its payload.
func checkRead(in binlog.Fields) error {
	if in.Short {
		return ErrMalformed
	}
	return nil
}

// Conn is a connection to a client.
type Conn struct {
	socket *socket
	stream net.Conn // the socket, or TLS over it
	in     *bufio.Reader
	seq    byte
	frames *frames // nil without compression

	// commandLease covers the last payload read, and frameLease the frame that is being read.
	commandLease, frameLease memory.Lease

	batch    []byte // nil while nothing is pending
	pending  int
	writeErr error
	// Of the payload being written: the bytes that its current packet still
	// takes, those that follow that packet, and whether that packet is full.
	room, rest int
	full       bool
}

// NewConn takes over a connection that has just been accepted.
func NewConn(c net.Conn, writeTimeout time.Duration) *Conn {
	s := &socket{Conn: c}
	s.writeTimeout.Store(int64(writeTimeout))
	return &Conn{socket: s, stream: s, in: bufio.NewReaderSize(s, 1024)}
}

// LeaseFrom makes later reads lease their memory from a budget.
func (c *Conn) LeaseFrom(budget *memory.Budget) {
	c.commandLease, c.frameLease = budget.Lease(commandAllowance), budget.Lease(commandAllowance)
}

// Release gives back all memory. It is the last call on a Conn.
func (c *Conn) Release() {
	c.commandLease.ShrinkTo(0)
	c.frameLease.ShrinkTo(0)
	c.releaseBatch()
}

func (c *Conn) releaseBatch() {
	if c.batch != nil {
		memory.PutBuffer(c.batch)
		c.batch, c.pending = nil, 0
	}
}

// Close ends the connection at once, and any read or write in progress.
func (c *Conn) Close() { c.socket.Close() }

// SetWriteTimeout says how long the client may take no byte.
func (c *Conn) SetWriteTimeout(d time.Duration) { c.socket.writeTimeout.Store(int64(d)) }

// SetReadDeadline limits reads. The zero time lifts the limit.
func (c *Conn) SetReadDeadline(t time.Time) {
	_ = c.socket.SetReadDeadline(t) // fails only once closed, as the read then will
}

// StartTLS makes the TLS handshake that the client has asked for.
func (c *Conn) StartTLS(config *tls.Config) error {
	secure := tls.Server(readAhead{c.socket, c.in}, config)
	if err := secure.Handshake(); err != nil {
		return err
	}
	c.stream, c.in = secure, bufio.NewReaderSize(secure, 1024)
	return nil
}

// TLS returns the state of TLS, or nil on a plain connection.
func (c *Conn) TLS() *tls.ConnectionState {
	if secure, ok := c.stream.(*tls.Conn); ok {
		return new(secure.ConnectionState())
	}
	return nil
}

// ReadCommand reads the packet that begins an exchange.
func (c *Conn) ReadCommand(limit int) ([]byte, error) {
	c.seq = 0
	return c.Read(limit)
}

// Read returns the next payload, joined from as many packets as it takes. Its memory is leased until the next call.
func (c *Conn) Read(limit int) ([]byte, error) {
	c.commandLease.ShrinkTo(0)
	if c.frames == nil {
		return c.readPayload(c.in, limit)
	}
	c.frames.limit = limit + frameSlack
	payload, err := c.readPayload(c.frames, limit)
	if c.frames.refused {
		c.SetReadDeadline(time.Now().Add(skipTime))
		c.frames.skip()
	}
	// Only the frames' numbers count, and the reply goes on from them.
	c.seq = c.frames.seq
	return payload, err
}

func (c *Conn) readPayload(in io.Reader, limit int) (payload []byte, _ error) {
	for {
		var header [headerSize]byte
		if _, err := io.ReadFull(in, header[:]); err != nil {
			return nil, err
		}
		if c.frames == nil && header[3] != c.seq {
			return nil, errSequence
		}
		c.seq++
		size, start := uint24(header[:]), len(payload)
		if start+size > limit {
			c.skip(in, size)
			return nil, ErrTooLarge
		}
		if c.commandLease.Grow(costPerCommandByte*size) != nil {
			c.skip(in, size)
			return nil, errNoMemory
		}
		payload = slices.Grow(payload, size)[:start+size]
		if _, err := io.ReadFull(in, payload[start:]); err != nil {
			return nil, err
		}
		if size < maxPayload {
			return payload, nil
		}
	}
}

// skip drops the rest of a payload, if it comes soon. A client reads no error
// until it has sent all, and closing before that would reset the connection.
func (c *Conn) skip(in io.Reader, size int) {
	c.SetReadDeadline(time.Now().Add(skipTime))
	var header [headerSize]byte
	for ; ; size = uint24(header[:]) {
		if _, err := io.CopyN(io.Discard, in, int64(size)); err != nil || size < maxPayload {
			return
		}
		if _, err := io.ReadFull(in, header[:]); err != nil {
			return
		}
		c.seq++
	}
}

// Watch calls gone if the client closes the connection before stop is called.
// Nothing else may read meanwhile. With discard, what the client sends is
// dropped; without, it is kept for the next read and ends the watch.
func (c *Conn) Watch(discard bool, gone func()) (stop func()) {
	c.SetReadDeadline(time.Time{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		_, err := c.in.Peek(1)
		for err == nil && discard {
			_, err = c.in.Discard(c.in.Size())
		}
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			gone()
		}
	})
	return func() {
		c.SetReadDeadline(time.Unix(1, 0))
		watcher.Wait()
	}
}

// Write queues one payload.
func (c *Conn) Write(payload []byte) {
	c.Begin(len(payload))
	c.Append(payload)
}

// WriteEvent queues a binlog event of a dump.
func (c *Conn) WriteEvent(event []byte) {
	size := 1 + len(event)
	if c.batch == nil || headerSize+size > len(c.batch)-c.pending {
		c.BeginEvent(len(event))
		c.Append(event)
		return
	}
	to := c.batch[c.pending : c.pending+headerSize+size]
	le.PutUint32(to, uint32(size)|uint32(c.seq)<<24)
	to[headerSize] = mysql.OK_HEADER
	copy(to[headerSize+1:], event)
	c.seq++
	c.pending += len(to)
}

// BeginEvent starts a binlog event of the given size, whose bytes Append takes.
func (c *Conn) BeginEvent(size int) {
	c.Begin(1 + size)
	c.Append([]byte{mysql.OK_HEADER})
}

// Begin starts a payload of the given size, whose bytes Append takes.
func (c *Conn) Begin(size int) {
	c.room = min(size, maxPayload)
	c.rest, c.full = size-c.room, c.room == maxPayload
	c.queue([]byte{byte(c.room), byte(c.room >> 8), byte(c.room >> 16), c.seq})
	c.seq++
}

// Append queues the next part of the payload that Begin announced.
func (c *Conn) Append(part []byte) {
	for c.full && len(part) >= c.room {
		n := c.room
		c.queue(part[:n])
		part = part[n:]
		c.Begin(c.rest) // a full packet is followed by another, if only an empty one
	}
	c.queue(part)
	c.room -= len(part)
}

func (c *Conn) queue(b []byte) {
	for len(b) > 0 {
		if c.batch == nil {
			c.batch = memory.GetBuffer()
		}
		n := copy(c.batch[c.pending:], b)
		b = b[n:]
		c.pending += n
		if c.pending == len(c.batch) {
			c.send()
		}
	}
}

func (c *Conn) send() {
	data := c.batch[:c.pending]
	c.pending = 0
	switch {
	case c.writeErr != nil || len(data) == 0:
	case c.frames != nil:
		c.writeErr = c.frames.write(c.stream, data)
	default:
		_, c.writeErr = c.stream.Write(data)
	}
}

// Err returns the first write error.
func (c *Conn) Err() error { return c.writeErr }

// Flush sends all that is queued. It is called between payloads.
func (c *Conn) Flush() error {
	if c.batch != nil {
		c.send()
		c.releaseBatch()
		if c.frames != nil {
			c.seq = c.frames.seq
		}
	}
	return c.writeErr
}

// socket times a write out only when it makes no progress. It lies below TLS,
// which cannot go on after a timeout.
type socket struct {
	net.Conn
	writeTimeout atomic.Int64
}

func (s *socket) Write(b []byte) (written int, err error) {
	for {
		if err := s.SetWriteDeadline(time.Now().Add(time.Duration(s.writeTimeout.Load()))); err != nil {
			return written, err
		}
		n, err := s.Conn.Write(b[written:])
		written += n
		if n == 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
	}
}

// readAhead hands TLS the bytes that came in with the request for it.
type readAhead struct {
	net.Conn
	in io.Reader
}

func (r readAhead) Read(b []byte) (int, error) { return r.in.Read(b) }

func uint24(b []byte) int { return int(mysql.FixedLengthInt(b[:3])) }

// Package remote joins two Morays: a sink at the sender, and a source at the receiver.
//
//   - The link is TLS 1.3, in which each end proves who it is and any changed byte ends the connection.
//   - It keeps no progress. The receiver hands the sender's claim to its own sink,
//     and what that sink holds and has done back, so a break is like a crash of one process.
//   - The sender waits for no answer between transactions.
//
// A frame is a kind, a length as a varint, and a payload: transactions as package wire
// writes them, or else JSON. What the sender sends is one zstd stream.
package remote

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
)

// protocol is the name and version that the handshake agrees on.
const protocol = "moray/1"

const (
	heartbeatEvery = 2 * time.Second
	// idleTimeout is how long the other end may be silent.
	idleTimeout = 15 * time.Second
	maxFrame    = 1 << 31
	window      = 4 << 20
)

// The kinds of frame.
const (
	frameHeartbeat = 'b'
	frameClaim     = 'c'
	frameHeld      = 'h'
	frameTxns      = 't'
	frameProgress  = 'p'
	frameOrigin    = 'o'
	frameBegan     = 'a'
	frameFault     = 'f'
)

// fault is the receiver's error, with all that a flow asks of one.
type fault struct {
	Text      string      `json:"text"`
	Halts     bool        `json:"halts,omitempty"`
	Deposed   bool        `json:"deposed,omitempty"`
	Lost      bool        `json:"lost,omitempty"`
	Skippable bool        `json:"skippable,omitempty"`
	ID        binlog.GTID `json:"id,omitzero"`
	Table     string      `json:"table,omitempty"`
}

func faultOf(err error) fault {
	f := fault{Text: err.Error(), Deposed: errors.Is(err, change.ErrDeposed), Lost: errors.Is(err, change.ErrLost), Skippable: errors.Is(err, change.ErrSkippable)}
	if halt, ok := errors.AsType[*change.HaltError](err); ok {
		f.Halts, f.ID, f.Table, f.Text = true, halt.ID, halt.Table, halt.Err.Error()
	}
	return f
}

func (f fault) Error() string { return "the receiver: " + f.Text }

func (f fault) Is(target error) bool {
	return f.Deposed && target == change.ErrDeposed || f.Lost && target == change.ErrLost || f.Skippable && target == change.ErrSkippable
}

func (f fault) asError() error {
	if f.Halts {
		return &change.HaltError{ID: f.ID, Table: f.Table, Err: f}
	}
	return f
}

// link is a connection. One goroutine reads, and any may write.
type link struct {
	conn net.Conn
	in   *bufio.Reader

	mu  sync.Mutex
	out interface {
		io.Writer
		Flush() error
	}
}

// idleTimeoutConn reads a connection whose other end must not be silent.
type idleTimeoutConn struct{ net.Conn }

func (c idleTimeoutConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(idleTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// Without goroutines of their own, the encoder and the decoder need no closing and hold nothing back.
func newLink(conn net.Conn, sends bool) (l *link, err error) {
	l = &link{conn: conn}
	if sends {
		l.in = bufio.NewReader(idleTimeoutConn{conn})
		l.out, err = zstd.NewWriter(conn, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window))
		return l, err
	}
	stream, err := zstd.NewReader(idleTimeoutConn{conn}, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
	l.in, l.out = bufio.NewReader(stream), bufio.NewWriter(conn)
	return l, err
}

func (l *link) write(kind byte, payload []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = l.out.Write(binary.AppendUvarint([]byte{kind}, uint64(len(payload)))) // a writer keeps its first error
	if _, err := l.out.Write(payload); err != nil {
		return err
	}
	return l.out.Flush()
}

func (l *link) writeJSON(kind byte, value any) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return l.write(kind, payload)
}

// sendHeartbeats lets the other end know that this one is there, until ctx ends.
func (l *link) sendHeartbeats(ctx context.Context) {
	for err := error(nil); err == nil && pause.For(ctx, heartbeatEvery); {
		err = l.write(frameHeartbeat, nil)
	}
}

var (
	errOutOfTurn = errors.New("the other end does not keep to the protocol")
	errChanged   = errors.New("bytes were changed on the way")
)

// read returns the next frame that is no heartbeat.
func (l *link) read() (kind byte, payload []byte, err error) {
	for kind = frameHeartbeat; kind == frameHeartbeat && err == nil; {
		var size uint64
		if kind, err = l.in.ReadByte(); err == nil {
			size, err = binary.ReadUvarint(l.in)
		}
		if err == nil && size > maxFrame {
			err = errOutOfTurn
		} else if err == nil {
			// A large frame's buffer grows with the bytes that arrive, not with the length that it claims.
			frame := bytes.NewBuffer(make([]byte, 0, min(size, window)+bytes.MinRead))
			_, err = io.CopyN(frame, l.in, int64(size))
			payload = frame.Bytes()
		}
	}
	if isCorruptRecord(err) {
		return 0, nil, changed(err)
	}
	return kind, payload, explain(err)
}

// The numbers of some alerts, from RFC 8446.
const alertUnexpectedMessage, alertBadRecordMAC, alertRecordOverflow, alertProtocolVersion = 10, 20, 22, 70

// isAlert reports whether either end's TLS has raised one of some alerts. Outside QUIC an alert's
// type is not exported, so it is compared with the text that the package has for each number.
func isAlert(err error, alerts ...tls.AlertError) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && slices.ContainsFunc(alerts, func(a tls.AlertError) bool { return op.Err.Error() == a.Error() })
}

// isCorruptRecord reports what TLS makes, after the handshake, of a record whose body, length, type or version was changed.
func isCorruptRecord(err error) bool {
	_, badHeader := errors.AsType[tls.RecordHeaderError](err)
	return badHeader || isAlert(err, alertUnexpectedMessage, alertBadRecordMAC, alertRecordOverflow, alertProtocolVersion)
}

func changed(err error) error {
	return fmt.Errorf("%w (%w); nothing of them is applied", errChanged, err)
}

// explain puts what TLS says of a link into an operator's words. The end that refuses
// a missing certificate or another protocol gets an error without a type, so those are known by their text.
func explain(err error) error {
	switch text := fmt.Sprint(err); {
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the other end has closed the link")
	case isAlert(err, alertBadRecordMAC):
		return changed(err)
	case strings.Contains(text, "certificate"):
		return fmt.Errorf("the two ends do not accept each other (%w); give both the same password, or certificates of the same ca", err)
	case strings.Contains(text, "application protocol"):
		return fmt.Errorf("the other end does not speak %s (%w); run the same release on both", protocol, err)
	}
	return err
}

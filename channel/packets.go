package channel

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

var errSilent = errors.New("the node sent nothing, not even a heartbeat")

// packets strips the protocol's framing from a dump, in the caller's buffer,
// which leaves a plain stream of events. go-mysql's own reader allocates for each.
//
//	length u24 | sequence u8 | status u8 | event
//
// A packet of the greatest length is continued by one that has no status. In
// a semi-sync dump the status is followed by a mark and a byte that may ask for
// an acknowledgement, after which the sequence starts again at 1.
type packets struct {
	socket     net.Conn
	timeout    time.Duration
	beforeRead func() error
	beforeAck  func() (binlog.Position, error)

	header    [4]byte
	inHeader  int  // bytes of header read
	left      int  // bytes of the packet still to come
	continued bool // the packet continues the last
	continues bool // the next packet continues this one
	opened    bool // the packet's status has been read
	marks     int  // bytes of the semi-sync header still to come
	asking    bool // the event being read asks for an acknowledgement
	asked     bool // one that is read whole does
	sequence  byte
	final     []byte // an error or EOF packet, as it arrives
	err       error
}

func (p *packets) Read(buf []byte) (int, error) {
	for p.err == nil {
		if err := p.acknowledge(); err != nil {
			return 0, err
		}
		if p.beforeRead != nil {
			if err := p.beforeRead(); err != nil {
				return 0, err
			}
		}
		_ = p.socket.SetReadDeadline(time.Now().Add(p.timeout)) // on a closed socket, Read fails too
		n, err := p.socket.Read(buf)
		n = p.strip(buf[:n])
		if errors.Is(err, os.ErrDeadlineExceeded) && p.err == nil {
			p.err = fmt.Errorf("%w, for %s; check the network and the node", errSilent, p.timeout)
		} else if err != nil && p.err == nil {
			// Not wrapped: io.EOF is to mean that a dump ended in good order.
			p.err = fmt.Errorf("lost the connection to the node (%s); check the network and the node", err.Error())
		}
		if n > 0 {
			return n, nil
		}
	}
	return 0, p.err
}

// strip moves the event bytes in buf to its front, and returns how many there are.
func (p *packets) strip(buf []byte) (n int) {
	for in := buf; len(in) > 0 && p.err == nil; {
		if p.left == 0 {
			k := copy(p.header[p.inHeader:], in)
			if in, p.inHeader = in[k:], p.inHeader+k; p.inHeader == len(p.header) {
				p.open()
				p.close()
			}
			continue
		}
		if !p.opened && !p.continued {
			p.opened = true
			if in[0] != mysql.OK_HEADER {
				p.final = []byte{in[0]}
			} else if p.beforeAck != nil {
				p.marks = semiSyncBytes
			}
			in, p.left = in[1:], p.left-1
		}
		for ; p.marks > 0 && len(in) > 0 && p.left > 0; in, p.left, p.marks = in[1:], p.left-1, p.marks-1 {
			p.asking = in[0] == semiSyncAsks
			if p.marks == semiSyncBytes && in[0] != semiSyncMark {
				p.err = errors.New("the node sends no semi-sync dump, though it had the plugin")
				return n
			}
		}
		k := min(len(in), p.left)
		p.left -= k
		if p.final == nil {
			n += copy(buf[n:], in[:k])
		} else {
			p.final = append(p.final, in[:k]...)
			if p.left == 0 {
				p.err = finalError(p.final)
			}
		}
		in = in[k:]
		p.close()
	}
	return n
}

// close notes the end of an event that asks for an acknowledgement.
func (p *packets) close() {
	if p.asking && p.left == 0 && !p.continues {
		p.asking, p.asked, p.sequence = false, true, 1
	}
}

func (p *packets) open() {
	if p.header[3] != p.sequence {
		p.err = errors.New("the dump's packets are out of order; check the network")
	}
	p.left = int(p.header[0]) | int(p.header[1])<<8 | int(p.header[2])<<16
	p.continued, p.continues = p.continues, p.left == mysql.MaxPayloadLen
	p.inHeader, p.opened = 0, false
	p.sequence++
}

// finalError reads the packet that ends a dump: ff | code u16 | # | state[5] | text, or EOF.
func finalError(b []byte) error {
	switch {
	case b[0] == mysql.EOF_HEADER:
		return io.EOF
	case b[0] != mysql.ERR_HEADER || len(b) < 9:
		return errors.New("the node sent a packet that is no part of a dump")
	default:
		return &mysql.MyError{Code: uint16(b[1]) | uint16(b[2])<<8, State: string(b[4:9]), Message: string(b[9:])}
	}
}

package remote

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/panics"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/wire"
)

// maxHandshakes bounds the connections that have not yet proved who they are.
const maxHandshakes = 64

// Listener admits a flow's senders, one at a time. A new one ends the last, whose link may have died unnoticed.
type Listener struct {
	listener net.Listener
	settings *tls.Config
	flow     string
	refused  func(error)
	stop     context.CancelFunc
	work     sync.WaitGroup
	admitted chan *Session

	mu   sync.Mutex
	last *Session
}

// Listen tells refused of each connection that it turns away.
func Listen(ctx context.Context, flow string, cfg config.Link, refused func(error)) (*Listener, error) {
	settings, err := secure(cfg, "")
	if err != nil {
		return nil, &change.HaltError{Err: err}
	}
	l := &Listener{settings: settings, flow: flow, refused: refused, admitted: make(chan *Session)}
	if l.listener, err = net.Listen("tcp", cfg.Addresses[0]); err != nil {
		return nil, err
	}
	ctx, l.stop = context.WithCancel(ctx)
	l.work.Go(func() {
		for room := make(chan struct{}, maxHandshakes); ; {
			room <- struct{}{}
			conn, err := l.listener.Accept()
			if err == nil {
				l.work.Go(func() { l.handshake(ctx, conn); <-room })
			} else {
				<-room
				if !pause.For(ctx, 100*time.Millisecond) { // as when the process is out of files
					return
				}
			}
		}
	})
	return l, nil
}

// Close ends the session too.
func (l *Listener) Close() {
	l.stop()
	_ = l.listener.Close()
	l.work.Wait()
}

func (l *Listener) handshake(ctx context.Context, raw net.Conn) {
	s := &Session{peer: raw.RemoteAddr().String()}
	s.ctx, s.stop = context.WithCancelCause(ctx)
	context.AfterFunc(s.ctx, func() { _ = raw.Close() })
	claimed, err := s.handshake(tls.Server(raw, l.settings), l.flow)
	if !claimed {
		if !change.IsHalt(err) { // End has seen to that
			s.stop(nil)
		}
		if err != nil && ctx.Err() == nil {
			host, _, _ := net.SplitHostPort(s.peer) // its port would make each attempt news
			l.refused(fmt.Errorf("a connection from %s is refused: %w", host, err))
		}
		return
	}
	if !l.replaceLast(s) {
		s.End(change.ErrDeposed)
		return
	}
	l.work.Go(func() { s.link.sendHeartbeats(s.ctx) })
	select {
	case l.admitted <- s:
	case <-s.ctx.Done():
	}
}

// replaceLast leaves a sender at work alone for one whose claim the sink would refuse.
func (l *Listener) replaceLast(s *Session) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := l.last; last != nil {
		if last.begun.Load() && last.ctx.Err() == nil && !s.Claim.Seize && s.Claim.Token != last.Claim.Token {
			return false
		}
		last.stop(errors.New("a sender has connected anew"))
	}
	l.last = s
	return true
}

// Accept waits for a sender.
func (l *Listener) Accept(ctx context.Context) (*Session, error) {
	select {
	case s := <-l.admitted:
		return s, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Session is one connection of a sender, and a change.Source.
type Session struct {
	// Claim is the sender's, for the receiver's sink.
	Claim change.Claim
	peer  string
	link  *link
	ctx   context.Context
	stop  context.CancelCauseFunc
	begun atomic.Bool
	held  change.Held
	skip  *binlog.GTIDSet
	// spoiled is what Spoiled returns.
	spoiled atomic.Pointer[error]
}

// handshake returns no error for one who has proved who it is and then left, as Check does.
func (s *Session) handshake(conn *tls.Conn, flow string) (claimed bool, err error) {
	ctx, cancel := context.WithTimeout(s.ctx, dialTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		return false, explain(err)
	} else if s.link, err = newLink(conn, false); err != nil {
		return false, err
	}
	_ = s.link.write(frameHeartbeat, nil) // reading fails as well then
	if kind, payload, err := s.link.read(); errors.Is(err, errChanged) {
		return false, err
	} else if err != nil {
		return false, nil
	} else if kind != frameClaim || json.Unmarshal(payload, &s.Claim) != nil {
		return false, errOutOfTurn
	} else if s.Claim.Flow != flow {
		// Two senders would share the target's progress.
		err := change.Haltf(binlog.GTID{}, "", "the sending flow is named %.64s and the receiving one %s; give both the same name, and each pair a port of its own", s.Claim.Flow, flow)
		s.End(err)
		return false, err
	}
	return true, nil
}

// Context ends with the session.
func (s *Session) Context() context.Context { return s.ctx }

// Begin tells the sender what the open sink has. It returns that sink, made to tell the sender its progress.
func (s *Session) Begin(sink change.Sink, start change.Start) (change.Sink, error) {
	s.held, s.skip = start.Held, start.Skip
	s.begun.Store(true)
	return reporting{sink, s.link}, s.link.writeJSON(frameHeld, s.held)
}

type reporting struct {
	change.Sink
	link *link
}

func (r reporting) Done(ctx context.Context, n int64) (change.Progress, error) {
	p, err := r.Sink.Done(ctx, n)
	if err == nil {
		_ = r.link.writeJSON(frameProgress, p) // what has come whole is still applied
	}
	return p, err
}

// Run implements change.Source.
func (s *Session) Run(ctx context.Context, _ []byte, out change.Outlet) error {
	// Closing the connection would keep the fault from the sender.
	frames, failed := make(chan func() error), make(chan error, 1)
	go func() {
		err := fmt.Errorf("the link from %s: %w", s.peer, panics.Catch(func() error { return s.receive(ctx, frames, out) }))
		if errors.Is(err, errChanged) {
			s.spoiled.Store(&err)
		}
		failed <- err
	}()
	for {
		select {
		case handle := <-frames:
			if err := handle(); err != nil {
				return err
			}
		case err := <-failed:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Corrupted returns an error if bytes were changed on the way. The sender learns that at once,
// and may have replaced the session before Run has come so far.
func (s *Session) Corrupted() error {
	if err := s.spoiled.Load(); err != nil {
		return *err
	}
	return nil
}

// receive turns each frame into what is to be done with it. It ends with the session at the latest.
func (s *Session) receive(ctx context.Context, frames chan<- func() error, out change.Outlet) error {
	for decoder := new(wire.Decoder); ; {
		kind, payload, err := s.link.read()
		var origin change.Origin
		var handle func() error
		switch {
		case err != nil:
			return err
		case kind == frameOrigin && json.Unmarshal(payload, &origin) == nil:
			handle = func() error { return s.answer(origin) }
		case kind == frameTxns:
			txns, err := decoder.Decode(payload)
			if err != nil {
				return err
			}
			handle = func() error { return out.Send(s.withoutSkipped(txns)...) }
		default:
			return errOutOfTurn
		}
		select {
		case frames <- handle:
		case <-ctx.Done(): // a link that is closed with bytes unread may lose its last frame
			if _, err := io.Copy(io.Discard, s.link.conn); err != nil {
				return explain(err)
			}
			return ctx.Err()
		}
	}
}

func (s *Session) answer(origin change.Origin) error {
	began, err := s.held.Began(origin)
	if err != nil {
		return err
	}
	return s.link.writeJSON(frameBegan, began)
}

func (s *Session) withoutSkipped(txns []*change.Txn) []*change.Txn {
	for i, t := range txns {
		// A source that sends rows as they are uses a number again, for other rows. A snapshot's rows are skipped one by one.
		if s.skip.Contains(t.ID) && (len(t.Changes) == 0 || !t.Changes[0].Blind && !t.Copy) {
			txns[i] = &change.Txn{ID: t.ID, Time: t.Time, More: t.More}
		}
	}
	return txns
}

// State implements change.Source.
func (s *Session) State() change.SourceState {
	return change.SourceState{Connected: s.ctx.Err() == nil, CaughtUp: true}
}

// Show implements change.Source. The position is the sender's.
func (s *Session) Show([]byte) string { return "" }

// End tells the sender why the session is over, and gives that a moment to arrive.
func (s *Session) End(cause error) {
	const linger = 2 * time.Second
	time.AfterFunc(linger, func() { s.stop(cause) })
	if s.link.writeJSON(frameFault, faultOf(cause)) != nil {
		s.stop(cause)
	}
}

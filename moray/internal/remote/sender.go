package remote

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/panics"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/wire"
)

const (
	dialTimeout = 10 * time.Second
	frameSize   = 256 << 10
	// answerLife is how long the receiver's word on a transaction's origin stands for
	// others of the same server and series, each of which would cost a round trip.
	answerLife = time.Second
)

// Sender is a change.Sink.
type Sender struct {
	cfg     config.Link
	address string
	link    *link
	// ctx ends with the link, and its cause says why.
	ctx  context.Context
	stop context.CancelCauseFunc
	work sync.WaitGroup

	encoder wire.Encoder
	frame   []byte

	answers chan bool
	origins map[change.Origin]answer

	// mu guards progress. Those who wait for it are woken when ctx ends too.
	mu       pause.Cond
	progress change.Progress
}

// answer is the highest number of a series that the target is known to have, and the lowest that it lacks.
type answer struct {
	has, lacks int64
	at         time.Time
}

// NewSender returns a sink that is not yet open.
func NewSender(cfg config.Link) *Sender {
	return &Sender{cfg: cfg, stop: func(error) {}, answers: make(chan bool, 1), origins: map[change.Origin]answer{}}
}

// dial connects to the first receiver that accepts.
func dial(ctx context.Context, cfg config.Link) (_ net.Conn, address string, failures error) {
	for _, address := range cfg.Addresses {
		settings, err := secure(cfg, address)
		if err != nil {
			return nil, "", &change.HaltError{Err: err}
		}
		conn, err := (&tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: settings}).DialContext(ctx, "tcp", address)
		if err == nil {
			return conn, address, nil
		}
		failures = errors.Join(failures, fmt.Errorf("the link to %s: %w", address, explain(err)))
	}
	return nil, "", failures
}

// Check shakes hands with a receiver, which leaves its present sender alone.
func Check(ctx context.Context, cfg config.Link) error {
	conn, _, err := dial(ctx, cfg)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = idleTimeoutConn{conn}.Read(make([]byte, 1)) // its first beat, or its refusal of the certificate
	return explain(err)
}

// Open implements change.Sink.
func (s *Sender) Open(ctx context.Context, c change.Claim) (change.Held, error) {
	s.ctx, s.stop = context.WithCancelCause(ctx)
	conn, address, err := dial(s.ctx, s.cfg)
	if err != nil {
		return change.Held{}, err
	}
	s.address = address
	context.AfterFunc(s.ctx, func() {
		_ = conn.(*tls.Conn).NetConn().Close()
		s.mu.Update(func() {})
	})
	if s.link, err = newLink(conn, true); err != nil {
		return change.Held{}, err
	}
	// If this fails, reading says why.
	_ = s.link.writeJSON(frameClaim, c)
	s.work.Go(func() { s.link.sendHeartbeats(s.ctx) })
	held := change.Held{Began: s.began}
	kind, payload, err := s.read()
	if err == nil && (kind != frameHeld || json.Unmarshal(payload, &held) != nil || held.All == nil || held.Any == nil) {
		err = errOutOfTurn
	}
	if err == nil {
		s.work.Go(func() { s.stop(panics.Catch(s.listen)) })
	}
	return held, err
}

// read returns a fault as an error.
func (s *Sender) read() (byte, []byte, error) {
	kind, payload, err := s.link.read()
	if err != nil {
		return 0, nil, fmt.Errorf("the link to %s: %w", s.address, err)
	} else if f := (fault{}); kind == frameFault && json.Unmarshal(payload, &f) == nil {
		return 0, nil, f.asError()
	}
	return kind, payload, nil
}

// listen never returns nil.
func (s *Sender) listen() error {
	for {
		var p change.Progress
		switch kind, payload, err := s.read(); {
		case err != nil:
			return err
		case kind == frameBegan && len(s.answers) == 0:
			s.answers <- string(payload) == "true"
		case kind == frameProgress && json.Unmarshal(payload, &p) == nil:
			s.mu.Update(func() { s.progress = p })
		default:
			return errOutOfTurn
		}
	}
}

// cause waits for what the reader makes of a link that cannot be written.
func (s *Sender) cause(err error) error {
	if err == nil {
		return nil
	}
	<-s.ctx.Done()
	return context.Cause(s.ctx)
}

// began spares round trips: a target that has a transaction has the earlier ones of its series, and one that lacks it lacks the later ones.
func (s *Sender) began(origin change.Origin) (began bool, err error) {
	kind, n := origin, origin.GTID.Number
	kind.GTID.Number = binlog.MaxGTIDNumber // which a target has only if the whole series is its own
	known := s.origins[kind]
	if time.Since(known.at) >= answerLife {
		if began, err = s.ask(kind); err != nil {
			return false, err
		}
		known = answer{has: -1, lacks: binlog.MaxGTIDNumber, at: time.Now()}
		if began {
			known.has = binlog.MaxGTIDNumber
		}
	}
	if known.has < n && n < known.lacks {
		if began, err = s.ask(origin); err != nil {
			return false, err
		} else if began {
			known.has = n
		} else {
			known.lacks = n
		}
	}
	s.origins[kind] = known
	return n <= known.has, nil
}

func (s *Sender) ask(origin change.Origin) (bool, error) {
	if err := s.link.writeJSON(frameOrigin, origin); err != nil {
		return false, s.cause(err)
	}
	select {
	case began := <-s.answers:
		return began, nil
	case <-s.ctx.Done():
		return false, context.Cause(s.ctx)
	}
}

// Write implements change.Sink.
func (s *Sender) Write(ctx context.Context, txns []*change.Txn) error {
	defer context.AfterFunc(ctx, func() { s.stop(context.Cause(ctx)) })()
	for i, t := range txns {
		if s.frame = s.encoder.Append(s.frame, t); len(s.frame) < frameSize && i < len(txns)-1 {
			continue
		}
		err := s.link.write(frameTxns, s.frame)
		if s.frame = s.frame[:0]; cap(s.frame) > 16*frameSize {
			s.frame = nil
		}
		if err != nil {
			return s.cause(err)
		}
	}
	return nil
}

// Done implements change.Sink.
func (s *Sender) Done(ctx context.Context, n int64) (p change.Progress, err error) {
	err = s.mu.WaitUntil(ctx, func() (bool, error) {
		p = s.progress
		if p.Count > n {
			return true, nil
		}
		return false, context.Cause(s.ctx)
	})
	return p, err
}

// Close implements change.Sink. Whole transactions that are on their way may still be applied, until the next Open.
func (s *Sender) Close() {
	s.stop(nil)
	s.work.Wait()
}

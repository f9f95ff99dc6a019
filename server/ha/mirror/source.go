// Package mirror carries a global log from one server to another.
//
// A mirror asks its source, again and again, for all that it lacks. Each request
// also says what it has synced, which is what an elected leader waits for. The
// answer is a line of JSON, the answerHeader, and then a shipment of package storage.
package mirror

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/status"
	"github.com/binweave/binweave/storage"
)

const (
	fetchCommand = "mirror"
	// heartbeat is the longest that a request waits for the log to change.
	heartbeat = time.Second
	// forgetAfter is how long a silent mirror is shown, and its files are spared.
	forgetAfter = time.Minute
)

type request struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	// Electable is set if it takes part in the source's elections.
	Electable bool `json:"electable,omitempty"`
	// MetadataDigest is that of the metadata that the mirror has.
	MetadataDigest string       `json:"papers"`
	Want           storage.Want `json:"want"`
	// Wait lets the answer wait for the log to change.
	Wait bool `json:"wait,omitempty"`
}

type answerHeader struct {
	// Metadata is left out if the mirror has it, or is of another log.
	Metadata json.RawMessage `json:"papers,omitempty"`
	Upstream Upstream        `json:"upstream,omitzero"`
}

func digest(metadata []byte) string { return fmt.Sprintf("%.12x", sha256.Sum256(metadata)) }

// Source answers mirrors. It is safe for concurrent use.
type Source struct {
	// Upstream, which must be set before Handle, returns how the log reaches this server.
	Upstream func() Upstream

	log *storage.Log
	// metadata returns, as compact JSON, what a mirror needs besides the log to take over.
	metadata func() ([]byte, error)
	alarms   *alarm.Board

	mu      sync.Mutex
	mirrors map[string]*follower
	// quorum is nil unless this server has been elected.
	quorum *Quorum
}

// follower is what is known of one mirror.
type follower struct {
	request
	heard time.Time
	// busy counts its requests that are being answered.
	busy int
	// shipped is the least commit that the answer of that time has brought it.
	shipped   int64
	shippedAt time.Time
}

// NewSource returns the source of a log.
func NewSource(log *storage.Log, metadata func() ([]byte, error), alarms *alarm.Board) *Source {
	return &Source{log: log, metadata: metadata, alarms: alarms, mirrors: map[string]*follower{}}
}

// Handle adds the command by which mirrors ask. It needs an admin, since the metadata holds the channels' passwords.
func (s *Source) Handle(m control.Mux) { m.HandleRaw(fetchCommand, true, s.answer) }

var buffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 256<<10) }}

func (s *Source) answer(ctx context.Context, args []byte, emit func([]byte) error) error {
	var req request
	if err := json.Unmarshal(args, &req); err != nil {
		return errors.New("cannot read the mirror's request; run the same binweave on both")
	}
	f, err := s.recordRequest(req)
	if err != nil {
		return err
	}
	if f != nil {
		defer s.update(func() { f.busy, f.heard = f.busy-1, time.Now() })
		if req.Wait {
			waiting, cancel := context.WithTimeout(ctx, heartbeat)
			defer cancel()
			s.log.AwaitChange(waiting, req.Want)
		}
		s.update(func() { f.shipped, f.shippedAt = s.log.Commits(), time.Now() })
	}
	out := buffers.Get().(*bufio.Writer)
	defer buffers.Put(out)
	out.Reset(writerFunc(emit))
	// The metadata is read after the shipment is planned, and so is no older than its commit.
	opened := false
	err = s.log.Ship(writerFunc(func(p []byte) error {
		if !opened {
			opened = true
			if err := s.writeHeader(out, req.MetadataDigest, f == nil); err != nil {
				return err
			}
		}
		_, err := out.Write(p)
		return err
	}), req.Want)
	if err != nil {
		return err
	}
	return out.Flush()
}

func (s *Source) writeHeader(out *bufio.Writer, has string, diverged bool) error {
	metadata, err := s.metadata()
	if err != nil {
		return err
	}
	n := answerHeader{Upstream: s.Upstream()}
	if digest(metadata) != has && !diverged {
		n.Metadata = metadata
	}
	return json.NewEncoder(out).Encode(n)
}

type writerFunc func([]byte) error

func (w writerFunc) Write(p []byte) (int, error) { return len(p), w(p) }

func (s *Source) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// recordRequest notes where a mirror stands. It returns nil for one whose log has diverged.
func (s *Source) recordRequest(req request) (*follower, error) {
	err := s.log.Check(req.Want)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case errors.Is(err, storage.ErrDiverged) && req.Electable && s.quorum == nil:
		// Only the leader's word may make it undo a commit.
		return nil, errors.New("that server is not the active one")
	case errors.Is(err, storage.ErrDiverged):
		return nil, nil
	case err != nil:
		return nil, err
	}
	s.forgetSilent()
	f := s.mirrors[req.Name]
	if f == nil {
		f = &follower{}
		s.mirrors[req.Name] = f
	}
	f.request, f.heard, f.busy = req, time.Now(), f.busy+1
	if req.Electable && s.quorum != nil {
		s.quorum.acknowledge(f)
	}
	return f, nil
}

func (s *Source) forgetSilent() {
	maps.DeleteFunc(s.mirrors, func(_ string, f *follower) bool { return f.busy == 0 && time.Since(f.heard) > forgetAfter })
}

// Status is a mirror as its source sees it.
type Status struct {
	Address string `json:"address"`
	// File and Position are the end of what it has.
	File     string `json:"file"`
	Position int64  `json:"position"`
	// InSync is set if it has all that was served, and may be elected.
	InSync        bool    `json:"in_sync"`
	SilentSeconds float64 `json:"silent_seconds"`
}

// Mirrors lists those that have asked within the last minute. It is never nil.
func (s *Source) Mirrors() []Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forgetSilent()
	all := []Status{}
	for name, f := range s.mirrors {
		m := Status{Address: f.Address, Position: f.Want.Binlog, InSync: s.quorum != nil && s.quorum.lists(name)}
		if f.Want.File > 0 {
			m.File = binlog.FileName(storage.BaseName, f.Want.File)
		}
		if f.busy == 0 {
			m.SilentSeconds = status.Seconds(time.Since(f.heard))
		}
		all = append(all, m)
	}
	slices.SortFunc(all, func(a, b Status) int { return cmp.Compare(a.Address, b.Address) })
	return all
}

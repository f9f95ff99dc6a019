package mysqlsource

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/google/uuid"

	"github.com/binweave/binweave/channel"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/panics"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/relay"
)

const (
	// sendSize is the most that is handed over at once, and the size of a large transaction's parts.
	sendSize = 1 << 20
	// positionEvery is how often the stream says where it is.
	positionEvery = 100 * time.Millisecond
)

// stream is one reading of the binlog.
type stream struct {
	*Source
	out   change.Outlet
	queue *relay.Queue
	// catchUp is set if the stream is only to reach a snapshot's view.
	catchUp *catchUp

	// tables is by the shape of a table map, and holds until the next DDL.
	tables map[string]*mappedTable
	txn    txnState
	// values is what the next rows are cut from.
	values []rowcodec.Value

	unsent     []*change.Txn
	unsentSize int
	// moved is set if at has passed something since positioned.
	moved      bool
	positioned time.Time
}

func (s *Source) newStream(out change.Outlet) *stream {
	if s.at.Cursor == nil {
		s.at.Cursor = record.NewCursor()
	}
	if s.at.Marks == nil {
		s.at.Marks = map[uint32]change.Origin{}
	}
	return &stream{Source: s, out: out, tables: map[string]*mappedTable{}}
}

// run reads until it fails. The relay only spools what is too large for memory, and starts empty.
func (s *stream) run(ctx context.Context) (err error) {
	dir := filepath.Join(s.opts.Dir, "spool")
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	spools, err := relay.Open(relay.Options{Dir: dir, Logger: s.opts.Logger})
	if err != nil {
		return err
	}
	defer spools.Close()
	cfg, appended := s.opts.Flow.Source.MySQL, make(chan struct{}, 1)
	cfg.Start, s.at.Cursor.Offset = s.at.Start, 0
	end := s.at.Cursor.Clone()
	if s.queue, err = spools.Queue(cfg.Name, 0, appended, end.Replay); err != nil {
		return err
	}
	link := channel.New(channel.Options{
		// A server ends the dump of any other client that has the same id or UUID.
		Config: cfg, ServerID: 1<<30 + rand.Uint32N(1<<30), ServerUUID: uuid.New(),
		Cursor: end, Queue: s.queue, Cluster: &channel.Cluster{}, Logger: s.opts.Logger, RefuseFilters: !s.opts.Flow.Source.AllowBinlogFilters,
		Merged:  func() *binlog.GTIDSet { return &binlog.GTIDSet{} },
		Cursors: func() ([]*record.Cursor, error) { return nil, nil },
	})
	s.setChannel(link)
	defer s.setChannel(nil)

	g, ctx := panics.WithContext(ctx)
	halted := make(chan error, 1)
	g.Go(func() error { return spools.Run(ctx) })
	g.Go(func() error {
		if err := link.Run(ctx); err != nil {
			halted <- &change.HaltError{Err: err}
		}
		return nil
	})
	g.Go(func() error {
		err := s.read(ctx, appended, halted)
		if change.IsHalt(err) {
			if err := s.send(true); err != nil { // what came before is still applied
				return err
			}
		}
		return err
	})
	return g.Wait()
}

func (s *Source) setChannel(link *channel.Channel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.channel = link
}

// read takes the channel's records. It never returns nil.
func (s *stream) read(ctx context.Context, appended <-chan struct{}, halted <-chan error) error {
	records := record.NewReader(s.queue)
	take := s.take
	if s.catchUp != nil {
		take = s.catchUp.take
	}
	var halt error
	for {
		r, err := records.Next()
		if r != nil && err == nil {
			err = take(ctx, r)
		}
		switch {
		case err != nil:
			return err
		case r != nil && s.unsentSize < sendSize:
			continue
		case r == nil && halt != nil:
			return halt
		}
		if err := s.send(time.Since(s.positioned) >= positionEvery); err != nil {
			return err
		}
		if err := s.queue.Trim(s.at.Cursor.Offset); err != nil {
			return err
		}
		if r != nil {
			continue
		}
		var due <-chan time.Time
		if s.moved {
			due = time.After(positionEvery)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case halt = <-halted:
		case <-appended:
		case <-due:
		}
	}
}

func (s *stream) take(ctx context.Context, r *record.Record) error {
	if s.at.Newer == nil { // by the first record the stream's start is fixed
		now, _, err := s.readWatermark(ctx)
		if err != nil {
			return err
		}
		s.at.Newer = &now
	}
	if r.Kind == record.Transaction {
		if err := s.transaction(ctx, r); err != nil {
			return err
		}
		if spool := r.Detail.Spool; spool.ID != 0 {
			if err := s.queue.DropSpool(spool); err != nil {
				return err
			}
		}
	}
	s.at.Cursor.Apply(r)
	s.at.Schema = s.history.Version()
	s.moved = s.moved || r.Kind != record.Transaction || !s.txn.onlyMorayState()
	if r.Kind != record.Start {
		return nil
	}
	// GTIDs that the channel makes up depend on where it began, so that is kept before any is used.
	if err := s.send(true); err != nil {
		return err
	}
	return s.out.Settle()
}

func (s *stream) add(t *change.Txn) {
	s.unsent, s.unsentSize = append(s.unsent, t), s.unsentSize+t.Size
}

// send hands over what is read, and with it the position if that is wanted and new.
func (s *stream) send(positioned bool) error {
	if positioned && s.moved && !s.txn.partlySent {
		s.add(&change.Txn{Position: statefile.Encode(positionVersion, &s.at)})
		s.moved, s.positioned = false, time.Now()
	}
	txns := s.unsent
	s.unsent, s.unsentSize = nil, 0
	if len(txns) == 0 {
		return nil
	}
	return s.out.Send(txns...)
}

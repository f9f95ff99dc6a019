package relay

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

const (
	// window is how far a writer runs ahead of a reader that is making progress.
	// Running further would only send bytes through the disk that are read a
	// moment later.
	window = 4 * pageSize
	// stallTimeout is how long a reader must stand still before its writer stops waiting.
	stallTimeout = 250 * time.Millisecond
	// busyStallTimeout is the same for a reader that is only busy with other queues.
	busyStallTimeout = 10 * time.Second
)

type page = [pageSize]byte

var pagePool = sync.Pool{New: func() any { return new(page) }}

// Queue is one channel's stream of bytes. Offsets count from the channel's
// first byte ever, and trimmed ≤ read ≤ written.
type Queue struct {
	relay *Relay
	keys  keys
	// appended tells the reader of new bytes; consumed tells the writer of room.
	appended chan<- struct{}
	consumed chan struct{}

	mu                     sync.Mutex
	trimmed, read, written int64
	// Pages from number first on are in memory; earlier untrimmed ones are in Pebble alone.
	first int64
	pages []*page
	// Pebble holds the bytes from page firstStored up to offset stored.
	firstStored, stored int64
	stalled             bool             // the reader has stood still for longer than stallTimeout
	readerBusy          bool             // the reader is only busy with other queues
	seen                int64            // written, at the last persistOld
	spooled             int64            // bytes in live spools
	spools              map[uint64]int64 // the same, by id
	lastSpool           uint64
	garbage             int64 // bytes deleted since the last compaction
	// synced and syncedSpools are written and spools, as of the last flush by Sync.
	synced       int64
	syncedSpools map[uint64]int64
}

// Full reports whether the writer is held up by the quota.
func (q *Queue) Full() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.full()
}

func (q *Queue) full() bool {
	unread := q.written - q.read
	return unread > 0 && unread+q.spooled > max(q.relay.quota, window)
}

// Wait blocks until the writer should append more.
func (q *Queue) Wait(ctx context.Context) error {
	for still := time.Duration(0); ; {
		q.mu.Lock()
		full, ahead := q.full(), q.written-q.read > window && !q.stalled
		q.mu.Unlock()
		if !full && !ahead {
			return ctx.Err()
		}
		var timeout <-chan time.Time
		if !full {
			timeout = time.After(stallTimeout)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-q.consumed:
			still = 0
		case <-timeout:
			still += stallTimeout
			q.mu.Lock()
			q.stalled = !q.readerBusy || still >= busyStallTimeout
			q.mu.Unlock()
		}
	}
}

// SetReaderBusy says whether the reader will come to this queue without waiting for
// anything. Such a queue stays off the disk for longer, since that slows the reader down.
func (q *Queue) SetReaderBusy(readerBusy bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if readerBusy && !q.readerBusy {
		q.stalled = false
	} else if !readerBusy && q.readerBusy {
		signal(q.consumed) // Sync need not wait for the reader
	}
	q.readerBusy = readerBusy
}

// Written returns the offset at which the queue ends.
func (q *Queue) Written() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.written
}

// Append adds p to the queue. It never waits for the reader.
func (q *Queue) Append(p []byte) error {
	defer signal(q.appended)
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(p) > 0 {
		i := int(q.written/pageSize - q.first)
		if i == len(q.pages) {
			q.pages = append(q.pages, pagePool.Get().(*page))
		}
		n := copy(q.pages[i][q.written%pageSize:], p)
		p, q.written = p[n:], q.written+int64(n)
	}
	if spare := int64(len(q.pages)) - window/pageSize; q.stalled && spare > 0 {
		if err := q.store((q.first + spare) * pageSize); err != nil {
			return err
		}
		q.forget(q.first + spare)
	}
	return nil
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// store writes the bytes up to offset end to Pebble.
func (q *Queue) store(end int64) error {
	if end <= q.stored || end <= q.trimmed {
		return nil
	}
	for n := max(q.stored/pageSize, q.first); n*pageSize < end; n++ {
		size := min(end-n*pageSize, pageSize)
		if err := q.relay.set(q.keys.queuePage(n), q.pages[n-q.first][:size]); err != nil {
			return err
		}
		q.stored = n*pageSize + size
	}
	return nil
}

// forget frees the memory of the pages before number end.
func (q *Queue) forget(end int64) {
	if n := end - q.first; n > 0 {
		for _, p := range q.pages[:n] {
			pagePool.Put(p)
		}
		q.pages, q.first = slices.Delete(q.pages, 0, int(n)), end
	}
}

// Read copies the next bytes into p. It returns 0 at once if there are none.
func (q *Queue) Read(p []byte) (n int, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p = p[:min(int64(len(p)), q.written-q.read)]
	if len(p) == 0 {
		return 0, nil
	}
	if number := q.read / pageSize; number >= q.first {
		n = copy(p, q.pages[number-q.first][q.read%pageSize:])
	} else {
		n, err = q.relay.read(q.keys.queuePage(number), q.read%pageSize, p)
	}
	q.read += int64(n)
	q.stalled = false
	signal(q.consumed)
	return n, err
}

// Trim gives up the bytes before offset, which the reader has made durable elsewhere.
func (q *Queue) Trim(offset int64) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.trimmed = offset
	signal(q.consumed)
	end := offset / pageSize
	q.forget(end)
	for ; q.firstStored < end && q.firstStored*pageSize < q.stored; q.firstStored++ {
		if err := q.relay.db.Delete(q.keys.queuePage(q.firstStored), pebble.NoSync); err != nil {
			return err
		}
		q.garbage += pageSize
	}
	q.firstStored = end
	return nil
}

// Size returns the bytes that the queue and its spools hold.
func (q *Queue) Size() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.written - q.trimmed + q.spooled
}

// persistOld stores the queue if it holds bytes that it held at the last call,
// and reports whether anything waits that a flush should cover.
func (q *Queue) persistOld() (bool, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	old := q.trimmed < q.seen && q.relay.quota > 0 && (!q.readerBusy || q.stalled)
	q.seen = q.written
	if !old {
		return q.spooled > 0, nil
	}
	return true, q.store(q.written)
}

func (q *Queue) persistAll() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.relay.quota == 0 {
		return nil
	}
	return q.store(q.written)
}

// wantsCompaction reports, once, that much has been deleted and more than remains.
func (q *Queue) wantsCompaction() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.garbage < max(compactAfter, q.written-q.trimmed+q.spooled) {
		return false
	}
	q.garbage = 0
	return true
}

// discard makes sure that a pass of Run, already under way, stores nothing more.
func (q *Queue) discard() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.trimmed = q.written
}

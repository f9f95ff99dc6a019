package relay

import (
	"io"

	"github.com/cockroachdb/pebble/v2"
)

// Spool names bytes kept beside a queue: a transaction too large for memory,
// or a prepared XA transaction. The zero value names none.
type Spool struct {
	ID   uint64 `json:"id"`
	Size int64  `json:"size"`
}

func (s Spool) pages() int64 { return (s.Size + pageSize - 1) / pageSize }

// SpoolWriter fills one spool.
type SpoolWriter struct {
	queue  *Queue
	stored Spool
	page   *page
	used   int
}

// NewSpool starts a spool.
func (q *Queue) NewSpool() *SpoolWriter {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lastSpool++
	return &SpoolWriter{queue: q, stored: Spool{ID: q.lastSpool}, page: pagePool.Get().(*page)}
}

// Append adds p to the spool.
func (w *SpoolWriter) Append(p []byte) error {
	for len(p) > 0 {
		n := copy(w.page[w.used:], p)
		p, w.used = p[n:], w.used+n
		if w.used == pageSize {
			if err := w.storePage(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *SpoolWriter) storePage() error {
	q := w.queue
	if err := q.relay.set(q.keys.spoolPage(w.stored.ID, w.stored.pages()), w.page[:w.used]); err != nil {
		return err
	}
	q.mu.Lock()
	q.spooled += int64(w.used)
	q.spools[w.stored.ID] += int64(w.used)
	q.mu.Unlock()
	w.stored.Size, w.used = w.stored.Size+int64(w.used), 0
	return nil
}

// Finish ends the writing and names the result.
func (w *SpoolWriter) Finish() (s Spool, err error) {
	if w.used > 0 {
		err = w.storePage()
	}
	pagePool.Put(w.page)
	w.page = nil
	return w.stored, err
}

// HasSpool reports whether a spool has survived whole, and was not dropped.
func (q *Queue) HasSpool(s Spool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return s.ID != 0 && q.spools[s.ID] == s.Size
}

// findSpool asks Pebble the same. Pages reach the disk in order and are deleted
// in reverse, so the last one tells.
func (q *Queue) findSpool(s Spool) (bool, error) {
	if s.Size == 0 {
		return false, nil
	}
	_, length, err := q.relay.peek(q.keys.spoolPage(s.ID, s.pages()-1), 0, nil)
	return length == (s.Size-1)%pageSize+1, err
}

// OpenSpool reads a spool from its start.
func (q *Queue) OpenSpool(s Spool) io.Reader { return &spoolReader{queue: q, spool: s} }

type spoolReader struct {
	queue  *Queue
	spool  Spool
	offset int64
}

func (r *spoolReader) Read(p []byte) (int, error) {
	if r.offset == r.spool.Size {
		return 0, io.EOF
	}
	q := r.queue
	n, err := q.relay.read(q.keys.spoolPage(r.spool.ID, r.offset/pageSize), r.offset%pageSize, p)
	r.offset += int64(n)
	return n, err
}

// DropSpool deletes a spool, if it is there.
func (q *Queue) DropSpool(s Spool) error {
	for n := s.pages() - 1; n >= 0; n-- {
		if err := q.relay.db.Delete(q.keys.spoolPage(s.ID, n), pebble.NoSync); err != nil {
			return err
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.spooled -= q.spools[s.ID]
	q.garbage += q.spools[s.ID]
	delete(q.spools, s.ID)
	signal(q.consumed)
	return nil
}

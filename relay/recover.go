package relay

import (
	"errors"
	"io"
	"strings"

	"github.com/cockroachdb/pebble/v2"
)

// Replay reads what a queue still holds. It returns the offset at which the
// last complete record ends, and every spool that is still referred to.
type Replay func(io.Reader) (end int64, spools []Spool, err error)

// Queue opens a channel's queue, whose bytes before offset are merged. What
// replay does not account for is deleted. Each Append sends on appended, if
// that has room.
func (r *Relay) Queue(channel string, offset int64, appended chan<- struct{}, replay Replay) (*Queue, error) {
	r.retire(channel)
	q := &Queue{relay: r, keys: keysOf(channel), appended: appended, consumed: make(chan struct{}, 1), spools: map[uint64]int64{}}
	end, spools, err := replay(r.Stored(channel, offset))
	if err != nil {
		return nil, err
	}
	q.trimmed, q.read, q.written = offset, offset, end
	q.first, q.firstStored = end/pageSize, offset/pageSize
	if end > offset {
		q.stored = end
	}
	if err := errors.Join(q.loadLastPage(), q.deleteStale(spools)); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queues[channel] = q
	return q, nil
}

// Stored reads what the disk holds of a channel's queue, from an offset up to the first gap.
func (r *Relay) Stored(channel string, offset int64) io.Reader {
	return &storedReader{relay: r, keys: keysOf(channel), offset: offset}
}

// Channels lists the channels of which the disk holds any page.
func (r *Relay) Channels() (names []string, _ error) {
	pages, err := r.db.NewIter(nil)
	if err != nil {
		return nil, r.unreadable(err)
	}
	for more := pages.First(); more; {
		name, _, isPage := strings.Cut(string(pages.Key()), "\x00")
		if !isPage {
			more = pages.Next()
			continue
		}
		names = append(names, name)
		_, end := keysOf(name).bounds()
		more = pages.SeekGE(end)
	}
	if err := pages.Close(); err != nil {
		return nil, r.unreadable(err)
	}
	return names, nil
}

// storedReader reads stored pages up to the first gap.
type storedReader struct {
	relay  *Relay
	keys   keys
	offset int64
}

func (s *storedReader) Read(p []byte) (int, error) {
	n, length, err := s.relay.peek(s.keys.queuePage(s.offset/pageSize), s.offset%pageSize, p)
	if err == nil && s.offset%pageSize >= length {
		err = io.EOF
	}
	s.offset += int64(n)
	return n, err
}

// loadLastPage brings the page that appends go to into memory, and cuts its
// stored copy off where the queue now ends.
func (q *Queue) loadLastPage() error {
	size := q.written % pageSize
	if size == 0 {
		return nil
	}
	last := new(page)
	q.pages = []*page{last}
	if q.written == q.trimmed {
		return nil
	}
	key := q.keys.queuePage(q.first)
	if _, err := q.relay.read(key, 0, last[:size]); err != nil {
		return err
	}
	return q.relay.set(key, last[:size])
}

// deleteStale deletes the pages that are no longer part of the queue or of a live
// spool. That must be durable before anything is appended: after another crash
// they could pass for the new bytes at the same offsets.
func (q *Queue) deleteStale(live []Spool) error {
	for _, s := range live {
		q.lastSpool = max(q.lastSpool, s.ID)
		if whole, err := q.findSpool(s); err != nil {
			return err
		} else if whole {
			q.spooled += s.Size - q.spools[s.ID]
			q.spools[s.ID] = s.Size
		}
	}
	db := q.relay.db
	from, to := q.keys.bounds()
	pages, err := db.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	if err != nil {
		return err
	}
	found := false
	for pages.First(); pages.Valid() && err == nil; pages.Next() {
		found = true
		kind, number := q.keys.split(pages.Key())
		_, keep := q.spools[number]
		if kind == kindQueue {
			keep = int64(number) >= q.firstStored && int64(number)*pageSize < q.stored
		}
		if !keep {
			err = db.Delete(pages.Key(), pebble.NoSync)
			q.garbage += pageSize
		}
	}
	if err = errors.Join(err, pages.Close()); err != nil || !found {
		return err
	}
	return q.relay.flush()
}

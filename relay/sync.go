package relay

import (
	"context"
	"maps"
	"time"
)

// commitWait is how long Sync gives a busy reader to make the bytes
// durable elsewhere, which is cheaper than a flush.
const commitWait = 25 * time.Millisecond

// Sync returns once all that was appended, and every live spool, would outlast
// a power cut: trimmed by the reader, or flushed. Only the writer may call it.
func (q *Queue) Sync(ctx context.Context) error {
	timeout := time.NewTimer(commitWait)
	defer timeout.Stop()
	for waiting := true; waiting; {
		q.mu.Lock()
		queued := max(q.trimmed, q.synced) < q.written
		spooled := false
		for id, size := range q.spools {
			spooled = spooled || q.syncedSpools[id] != size
		}
		waiting = queued && q.readerBusy
		q.mu.Unlock()
		if !queued && !spooled {
			return nil
		}
		if waiting {
			select {
			case <-q.consumed:
			case <-timeout.C:
				waiting = false
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return q.flush()
}

func (q *Queue) flush() error {
	q.mu.Lock()
	end, spools := q.written, maps.Clone(q.spools)
	if end > max(q.stored, q.trimmed) {
		q.garbage += q.stored % pageSize // the last page is written anew
	}
	err := q.store(end)
	q.mu.Unlock()
	if err == nil {
		err = q.relay.flush()
	}
	if err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.synced, q.syncedSpools = end, spools
	return nil
}

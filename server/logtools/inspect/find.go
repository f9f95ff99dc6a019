package inspect

import (
	"iter"

	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/storage"
)

// Describe reads one transaction.
func Describe(log *storage.Log, entry storage.Entry) (Transaction, error) {
	r := NewEventReader(log, false)
	defer r.Close()
	return r.describe(entry)
}

// From reads the transactions from about a place to the end of the log.
func From(log *storage.Log, start storage.Seek) iter.Seq2[Transaction, error] {
	return func(yield func(Transaction, error) bool) {
		r := NewEventReader(log, false)
		defer r.Close()
		for entry, err := range log.Entries(start) {
			var t Transaction
			if err == nil {
				t, err = r.describe(entry)
			}
			if !yield(t, err) || err != nil {
				return
			}
		}
	}
}

// EarlyLocks finds the locks that lie before their unlocks in a log's history, as a wrong
// unlocks_before_start leaves them. An unlock that is absent may lie before a channel's start.
type EarlyLocks struct {
	merged  map[unlockID]bool
	waiting map[unlockID]merge.Merged
}

type unlockID struct {
	seq uint64
	db  string
}

// NewEarlyLocks returns one for the start of a history.
func NewEarlyLocks() EarlyLocks { return EarlyLocks{map[unlockID]bool{}, map[unlockID]merge.Merged{}} }

// Add takes the history's next event. If that is an unlock whose lock came first, it returns the lock.
func (l EarlyLocks) Add(e merge.Merged) (lock merge.Merged, found bool) {
	if named := (unlockID{e.After, e.DB}); e.Action == seqevent.Lock && e.After != 0 && !l.merged[named] {
		l.waiting[named] = e
	} else if this := (unlockID{e.Seq, e.DB}); e.Action == seqevent.Unlock && !l.merged[this] {
		l.merged[this] = true
		lock, found = l.waiting[this]
	}
	return lock, found
}

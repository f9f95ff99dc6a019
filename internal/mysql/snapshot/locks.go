package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/pause"
)

// A view holds two kinds of lock. The one on a volatile table stops writes for as long as the view lasts.
// A query stops DDL on its table until its client has taken the rows, and waiting DDL stops everything else.
// Neither has a bound of its own, so the view ends as soon as a statement has waited too long for one.

// A waiter may be noticed two checks late, and the view ended one late. With maxWait that stays under two seconds.
const maxWait, checkEvery = time.Second, 200 * time.Millisecond

var errLockReleased = errors.New("the snapshot has let go of it")

// locks is those that a view holds on one node.
type locks struct {
	// locker holds the lock on the volatile tables, and is nil if none are to be locked.
	locker   *conn.Session
	lockerMu sync.Mutex

	mu       sync.Mutex
	volatile []string
	// reading has the table of each session that is in a query.
	reading map[*conn.Session]read
}

type read struct {
	table *object
	since time.Time
}

// lockVolatile locks those of the tables in opts.Lock that keep no earlier state.
func (nv *nodeView) lockVolatile() error {
	var names, clauses []string
	for _, o := range nv.schema.objects {
		if o.volatile() && slices.Contains(nv.opts.Lock, sqltext.Object{DB: o.db, Table: o.name}) {
			names, clauses = append(names, o.String()), append(clauses, o.sqlName()+" READ")
		}
	}
	if names == nil {
		return nil
	}
	nv.locks.setVolatile(names) // those that are locked first hold writers up while the statement waits for the rest
	return nv.locks.exec("LOCK TABLES " + strings.Join(clauses, ", "))
}

func (nv *nodeView) unlockVolatile() error {
	defer nv.locks.setVolatile(nil)
	return nv.locks.exec("UNLOCK TABLES")
}

func (l *locks) setVolatile(names []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.volatile = names
}

// exec runs a statement in the locker's session, which several requests may want at once.
func (l *locks) exec(statement string) error {
	if l.locker == nil {
		return nil
	}
	l.lockerMu.Lock()
	defer l.lockerMu.Unlock()
	return l.locker.Exec(statement)
}

// noteRead returns the function to call once the session has released the table.
func (l *locks) noteRead(s *conn.Session, table *object) (done func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reading == nil {
		l.reading = map[*conn.Session]read{}
	}
	l.reading[s] = read{table, time.Now()}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.reading, s)
	}
}

// held returns the volatile tables that are locked, and the tables whose queries are not brief.
func (l *locks) held() (volatile []string, reading []*object) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.reading {
		if time.Since(r.since) > checkEvery {
			reading = append(reading, r.table)
		}
	}
	return l.volatile, reading
}

// watchWaiters returns errLockReleased when the view must end, and otherwise runs until ctx does.
func (nv *nodeView) watchWaiters(ctx context.Context) error {
	var watcher *conn.Session
	var waiters threadAges
	for pause.For(ctx, checkEvery) {
		volatile, reading := nv.locks.held()
		if len(volatile)+len(reading) == 0 {
			waiters = nil
			continue
		}
		if watcher == nil {
			s, err := nv.connect()
			if err != nil {
				return err
			}
			defer s.Close()
			watcher = s
		}
		threads, err := watcher.Rows("SHOW FULL PROCESSLIST")
		if err != nil {
			return err
		}
		thread, waited := waiters.oldest(threads, func(thread conn.Row) bool { return blockedBy(thread, volatile, reading) != "" })
		if waited >= maxWait {
			return fmt.Errorf("thread %s on %s waits for %s, so %w; if that keeps happening to a table without a key or outside InnoDB, "+
				"give it a key and convert it, or stop its writes for the copy", thread["Id"], nv, blockedBy(thread, volatile, reading), errLockReleased)
		}
	}
	return nil
}

// blockedBy names the tables of the view that a thread may be waiting for. DDL names its table or its database.
// A write to a volatile table may come by way of a trigger, a view or a replica's applier.
func blockedBy(thread conn.Row, volatile []string, reading []*object) string {
	if state := thread["State"]; state != "Waiting for table metadata lock" && state != "Waiting for table level lock" && state != "Waiting for table flush" {
		return ""
	}
	statement := strings.ToLower(thread["Info"])
	for _, o := range reading {
		named := strings.Contains(statement, strings.ToLower(o.name)) || strings.Contains(statement, strings.ToLower(o.db))
		if named || o.volatile() || thread["State"] == "Waiting for table flush" {
			return o.String()
		}
	}
	return strings.Join(volatile[:min(len(volatile), 3)], " or ")
}

package snapshot

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/mysql/conn"
)

// A view's instant is a consistent snapshot in each of the nodes' sessions, all at one known point of the binlogs.
//
// FLUSH TABLES WITH READ LOCK gives one, but it makes every new statement on a table wait for the statements
// that have the table open, and goes on doing so after the FLUSH has given up. Behind a long SELECT that
// is an outage. So the first choice is no lock at all: if nothing commits while the sessions start, they
// all see the same. Only a server that never stops committing gets the FLUSH, at a moment when no
// statement that could be a long one has a table open.

const (
	// quietWait is how long a moment without commits is looked for.
	quietWait = 300 * time.Millisecond
	// For idleWait the FLUSH waits until no table is open. From then until flushWait it accepts
	// statements of a growing age, which is a tenth of the further time that it has waited.
	idleWait, flushWait = 500 * time.Millisecond, 3 * time.Second
)

var errLongStatement = errors.New("a long statement is running")

func takeInstant(nodes []*nodeView) error {
	taken, err := takeWithoutLock(nodes)
	if err == nil && !taken {
		err = takeUnderLock(nodes)
	}
	if err != nil {
		return err
	}
	return inEachSession(nodes, "SAVEPOINT chunk")
}

// atOnce does something on all nodes at the same time.
func atOnce(nodes []*nodeView, do func(*nodeView) error) error {
	var g errgroup.Group
	for _, nv := range nodes {
		g.Go(func() error { return do(nv) })
	}
	return g.Wait()
}

func inEachSession(nodes []*nodeView, statement string) error {
	var g errgroup.Group
	for _, nv := range nodes {
		for _, s := range nv.sessions {
			g.Go(func() error { return s.Exec(statement) })
		}
	}
	return g.Wait()
}

// begin starts the snapshots, and reads where they stand if nothing commits meanwhile.
func begin(nodes []*nodeView) error {
	if err := inEachSession(nodes, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"); err != nil {
		return err
	}
	return atOnce(nodes, func(nv *nodeView) (err error) {
		if nv.executed, err = nv.Executed(); err != nil || nv.atInstant == nil {
			return err
		}
		return nv.atInstant()
	})
}

func takeWithoutLock(nodes []*nodeView) (bool, error) {
	if err := atOnce(nodes, (*nodeView).lockVolatile); err != nil {
		return false, err
	}
	for start := time.Now(); time.Since(start) < quietWait; time.Sleep(time.Millisecond) {
		err := atOnce(nodes, (*nodeView).markLog)
		if err == nil {
			err = begin(nodes)
		}
		if err == nil {
			err = atOnce(nodes, (*nodeView).mustBeAtMark)
		}
		if !errors.Is(err, errCommitting) {
			return err == nil, err
		}
	}
	if err := inEachSession(nodes, "ROLLBACK"); err != nil {
		return false, err
	}
	return false, atOnce(nodes, (*nodeView).unlockVolatile)
}

var errCommitting = errors.New("a transaction is committing")

// markLog notes the end of the binlog and the GTID set. All before that mark is visible unless it fails.
func (nv *nodeView) markLog() error {
	status, err := nv.BinlogStatus()
	if err != nil {
		return err
	}
	nv.mark = fmt.Sprint(status)
	return nv.mustNotBeCommitting()
}

// mustBeAtMark fails if anything beyond the mark may be visible.
func (nv *nodeView) mustBeAtMark() error {
	if err := nv.mustNotBeCommitting(); err != nil {
		return err
	}
	status, err := nv.BinlogStatus()
	if err == nil && fmt.Sprint(status) != nv.mark {
		return errCommitting
	}
	return err
}

// mustNotBeCommitting looks for a transaction that has its GTID, or counts as anonymous. That is so from
// before it is written to the binlog until after its rows are visible and gtid_executed has it.
func (nv *nodeView) mustNotBeCommitting() error {
	row, err := nv.Row("SELECT @@GLOBAL.gtid_owned AS owned, @@GLOBAL.gtid_mode AS mode")
	if err != nil {
		return err
	} else if row["owned"] != "" {
		return errCommitting
	} else if row["mode"] == "ON" {
		return nil
	}
	anonymous, err := nv.Row("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'")
	if err == nil && anonymous["Value"] != "0" {
		return errCommitting
	}
	return err
}

// takeUnderLock leaves it to the closing of the sessions to end the lock if it fails.
func takeUnderLock(nodes []*nodeView) error {
	if err := awaitSafeFlush(nodes); err != nil {
		return err
	}
	if err := atOnce(nodes, func(nv *nodeView) error { return nv.Exec("FLUSH TABLES WITH READ LOCK") }); err != nil {
		return err
	}
	if err := atOnce(nodes, (*nodeView).lockVolatile); err != nil {
		return err
	}
	if err := begin(nodes); err != nil {
		return err
	}
	return atOnce(nodes, func(nv *nodeView) error { return nv.Exec("UNLOCK TABLES") })
}

// awaitSafeFlush returns at a moment when a FLUSH would not have to wait long on any node.
func awaitSafeFlush(nodes []*nodeView) error {
	activities := map[*nodeView]*activity{}
	for _, nv := range nodes {
		activities[nv] = &activity{}
	}
	for start := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		waited := time.Since(start)
		err := atOnce(nodes, func(nv *nodeView) error { return activities[nv].mustBeSafeToFlush(nv.Session, (waited-idleWait)/10) })
		if !errors.Is(err, errLongStatement) || waited > flushWait {
			return err
		}
	}
}

var usesTables = regexp.MustCompile(`(?i)\b(?:FROM|INSERT|REPLACE|UPDATE|TABLE|INDEX|CALL)\s`)

// activity is what repeated probes of a server have shown.
type activity struct {
	statements threadAges
	// held has the tables that the same number of sessions has had open at every probe, as under LOCK TABLES or HANDLER.
	held map[string]string
}

// mustBeSafeToFlush passes if no table is open, or if all that have one open are statements of less than some age.
func (a *activity) mustBeSafeToFlush(s *conn.Session, maxAge time.Duration) error {
	threads, err := s.Rows("SHOW FULL PROCESSLIST")
	if err != nil {
		return err
	}
	tables, err := s.Rows("SHOW OPEN TABLES WHERE In_use > 0")
	if err != nil || len(tables) == 0 {
		a.held = map[string]string{}
		return err
	}
	held, name := map[string]string{}, ""
	for _, t := range tables {
		name = t["Database"] + "." + t["Table"]
		if a.held == nil || a.held[name] == t["In_use"] {
			held[name] = t["In_use"]
		}
	}
	a.held = held
	thread, age := a.statements.oldest(threads, func(thread conn.Row) bool { return usesTables.MatchString(thread["Info"]) })
	if thread != nil && age > maxAge {
		return fmt.Errorf("%w on %s, in thread %s, for %s s so far", errLongStatement, s, thread["Id"], thread["Time"])
	}
	for name = range held {
		break
	}
	if len(held) > 0 || maxAge < 0 {
		return fmt.Errorf("%w on %s, or a session has locked table %s", errLongStatement, s, name)
	}
	return nil
}

// threadAges times statements more finely than the process list does, by the first probe that showed each.
type threadAges map[[2]string]time.Time

// oldest takes a new process list, and returns the thread with the oldest statement among those that count.
func (ages *threadAges) oldest(threads []conn.Row, counts func(conn.Row) bool) (oldest conn.Row, age time.Duration) {
	now, seen := time.Now(), threadAges{}
	for _, thread := range threads {
		if !counts(thread) {
			continue
		}
		key := [2]string{thread["Id"], thread["Info"]}
		since, known := (*ages)[key]
		if !known {
			since = now
		}
		seen[key] = since
		if oldest == nil || now.Sub(since) > age {
			oldest, age = thread, now.Sub(since)
		}
	}
	*ages = seen
	return oldest, age
}

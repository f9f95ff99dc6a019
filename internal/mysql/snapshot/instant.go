package snapshot

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/mysql/conn"
)

// An instant is a consistent snapshot in each of the parts' sessions, all at one known point of the binlogs.
//
// FLUSH TABLES WITH READ LOCK gives one, but it makes every new statement on a table wait for the statements
// that have the table open, and goes on doing so after the FLUSH has given up. Behind a long SELECT that
// is an outage. So the first choice is no lock at all: if nothing commits while the sessions start, they
// all see the same. Only a server that never stops committing gets the FLUSH, at a moment when no
// statement that could be a long one has a table open.

const (
	// quietWait is how long a moment without commits is looked for.
	quietWait = 300 * time.Millisecond
	// For idleWait the FLUSH waits until no table is open. From then until calmWait it accepts
	// statements of a growing age, which is a tenth of the further time that it has waited.
	idleWait, calmWait = 500 * time.Millisecond, 3 * time.Second
)

var errLongStatement = errors.New("a long statement is running")

func takeInstant(parts []*part) error {
	taken, err := takeWithoutLock(parts)
	if err == nil && !taken {
		err = takeUnderLock(parts)
	}
	if err != nil {
		return err
	}
	return inEachSession(parts, "SAVEPOINT chunk")
}

// atOnce does something on all parts at the same time.
func atOnce(parts []*part, do func(*part) error) error {
	var g errgroup.Group
	for _, p := range parts {
		g.Go(func() error { return do(p) })
	}
	return g.Wait()
}

func inEachSession(parts []*part, statement string) error {
	var g errgroup.Group
	for _, p := range parts {
		for _, s := range p.sessions() {
			g.Go(func() error { return s.Exec(statement) })
		}
	}
	return g.Wait()
}

// begin starts the snapshots, and reads where they stand if nothing commits meanwhile.
func begin(parts []*part) error {
	if err := inEachSession(parts, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"); err != nil {
		return err
	}
	return atOnce(parts, func(p *part) (err error) {
		if p.executed, err = p.Executed(); err != nil || p.atInstant == nil {
			return err
		}
		return p.atInstant()
	})
}

func takeWithoutLock(parts []*part) (bool, error) {
	if err := atOnce(parts, (*part).lockVolatile); err != nil {
		return false, err
	}
	for start := time.Now(); time.Since(start) < quietWait; time.Sleep(time.Millisecond) {
		err := atOnce(parts, (*part).markLog)
		if err == nil {
			err = begin(parts)
		}
		if err == nil {
			err = atOnce(parts, (*part).mustStandAtMark)
		}
		if !errors.Is(err, errCommitting) {
			return err == nil, err
		}
	}
	if err := inEachSession(parts, "ROLLBACK"); err != nil {
		return false, err
	}
	return false, atOnce(parts, (*part).unlockVolatile)
}

var errCommitting = errors.New("a transaction is committing")

// markLog notes the end of the binlog and the GTID set. All before that mark is visible unless it fails.
func (p *part) markLog() error {
	status, err := p.BinlogStatus()
	if err != nil {
		return err
	}
	p.mark = fmt.Sprint(status)
	return p.mustNotBeCommitting()
}

// mustStandAtMark fails if anything beyond the mark may be visible.
func (p *part) mustStandAtMark() error {
	if err := p.mustNotBeCommitting(); err != nil {
		return err
	}
	status, err := p.BinlogStatus()
	if err == nil && fmt.Sprint(status) != p.mark {
		return errCommitting
	}
	return err
}

// mustNotBeCommitting looks for a transaction that has its GTID, or counts as anonymous. That is so from
// before it is written to the binlog until after its rows are visible and gtid_executed has it.
func (p *part) mustNotBeCommitting() error {
	row, err := p.Row("SELECT @@GLOBAL.gtid_owned AS owned, @@GLOBAL.gtid_mode AS mode")
	if err != nil {
		return err
	} else if row["owned"] != "" {
		return errCommitting
	} else if row["mode"] == "ON" {
		return nil
	}
	anonymous, err := p.Row("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'")
	if err == nil && anonymous["Value"] != "0" {
		return errCommitting
	}
	return err
}

// takeUnderLock leaves it to the closing of the sessions to end the lock if it fails.
func takeUnderLock(parts []*part) error {
	if err := awaitCalm(parts); err != nil {
		return err
	}
	if err := atOnce(parts, func(p *part) error { return p.Exec("FLUSH TABLES WITH READ LOCK") }); err != nil {
		return err
	}
	if err := atOnce(parts, (*part).lockVolatile); err != nil {
		return err
	}
	if err := begin(parts); err != nil {
		return err
	}
	return atOnce(parts, func(p *part) error { return p.Exec("UNLOCK TABLES") })
}

// awaitCalm returns at a moment when a FLUSH would not have to wait long on any part.
func awaitCalm(parts []*part) error {
	activities := map[*part]*activity{}
	for _, p := range parts {
		activities[p] = &activity{}
	}
	for start := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		waited := time.Since(start)
		err := atOnce(parts, func(p *part) error { return activities[p].mustBeCalm(p.Session, (waited-idleWait)/10) })
		if !errors.Is(err, errLongStatement) || waited > calmWait {
			return err
		}
	}
}

var usesTables = regexp.MustCompile(`(?i)\b(?:FROM|INSERT|REPLACE|UPDATE|TABLE|INDEX|CALL)\s`)

// activity is what repeated looks at a server have shown.
type activity struct {
	statements threadAges
	// held has the tables that the same number of sessions has had open at every look, as under LOCK TABLES or HANDLER.
	held map[string]string
}

// mustBeCalm passes if no table is open, or if all that have one open are statements of less than some age.
func (a *activity) mustBeCalm(s *conn.Session, maxAge time.Duration) error {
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

// threadAges times statements more finely than the process list does, by the first look that showed each.
type threadAges map[[2]string]time.Time

// oldest takes a new look at some of the threads.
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

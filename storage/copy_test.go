package storage

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/binweave/binweave/internal/testkit/faultfs"
)

// ship brings a copy up to date, through a link that breaks after so many bytes unless that is negative.
func ship(from *Log, to *Copier, breakAfter int) error {
	var link bytes.Buffer
	if err := from.Ship(&link, to.Want()); err != nil {
		return err
	}
	if breakAfter >= 0 {
		link.Truncate(breakAfter % link.Len())
	}
	return to.Receive(&link)
}

// peer is one server of a log.
type peer struct {
	disk   *faultfs.FS
	log    *Log
	copier *Copier
	inSync bool
}

// peers plays the elections' part: only one that is in sync may lead, and a commit waits for those.
type peers struct {
	t      *rapid.T
	all    []*peer
	leader *peer
	// served is the most that any has shown of each file.
	served map[string][]byte
}

var errDeposed = errors.New("deposed")

func (c *peers) pick(what string, ok func(*peer) bool) *peer {
	fit := slices.DeleteFunc(slices.Clone(c.all), func(p *peer) bool { return !ok(p) })
	return fit[rapid.IntRange(0, len(fit)-1).Draw(c.t, what)]
}

// checkPositions checks that no reader of any server sees a position change.
func (c *peers) checkPositions() {
	for _, p := range c.all {
		for _, f := range p.log.Files() {
			b, err := readFile(p.log, f.Name)
			check(c.t, err)
			if known := c.served[f.Name]; bytes.HasPrefix(b, known) {
				c.served[f.Name] = b
			} else if !bytes.HasPrefix(known, b) {
				c.t.Fatalf("%s differs from what was served", f.Name)
			}
		}
	}
}

// restart ends a server's role: by itself, or by a crash.
func (c *peers) restart(p *peer) {
	p.disk.Heal()
	if rapid.Bool().Draw(c.t, "crashes") {
		p.disk = crash(c.t, p.disk, p.log)
		p.log = mustOpen(c.t, options(p.disk, 16<<10))
	} else {
		check(c.t, p.log.Reopen())
	}
	p.copier = NewCopier(p.log)
}

// copy lets a mirror try once, perhaps over a bad link or on a bad disk.
func (c *peers) copy(p *peer) {
	breakAfter := -1
	switch rapid.IntRange(0, 5).Draw(c.t, "trouble") {
	case 4:
		breakAfter = rapid.IntRange(0, 1<<20).Draw(c.t, "break")
	case 5:
		p.disk.FailOnce(rapid.IntRange(0, 40).Draw(c.t, "failing operation"))
	}
	err := ship(c.leader.log, p.copier, breakAfter)
	p.disk.Heal()
	if p.copier.Failed() != nil || errors.Is(err, faultfs.ErrInjected) {
		c.restart(p)
	} else if breakAfter < 0 {
		check(c.t, err)
	}
	c.checkPositions()
}

func (c *peers) confirm(commit int64) error {
	for _, p := range c.all {
		for p != c.leader && p.inSync && p.log.Commits() < commit {
			switch rapid.IntRange(0, 9).Draw(c.t, "while waiting") {
			case 8:
				p.inSync = false
			case 9:
				return errDeposed
			default:
				c.copy(p)
			}
		}
	}
	return nil
}

func (c *peers) elect() {
	if c.leader != nil {
		c.restart(c.leader)
	}
	c.leader = c.pick("leader", func(p *peer) bool { return p.inSync })
	for _, p := range c.all {
		p.inSync = p == c.leader
	}
	check(c.t, c.leader.log.Reopen())
	c.leader.log.Lead("a server", c.confirm)
	check(c.t, c.leader.log.Commit())
}

func (c *peers) commit() {
	l := c.leader.log
	for range rapid.IntRange(0, 4).Draw(c.t, "transactions") {
		write(l, rapid.SampledFrom([]int{0, 100, 3000, 9000}).Draw(c.t, "size"))
	}
	key := fmt.Sprint("key", rapid.IntRange(0, 3).Draw(c.t, "key"))
	l.Put(key, nil)
	if rapid.Bool().Draw(c.t, "kept") {
		l.Put(key, l.Count())
	}
	// A large entry is synced, not quoted.
	l.AddHistory(append(numbered(int(l.Count())), make([]byte, rapid.SampledFrom([]int{0, 0, 0, 0, quoteLimit}).Draw(c.t, "entry"))...))
	if err := l.Commit(); errors.Is(err, errDeposed) {
		c.elect()
	} else {
		check(c.t, err)
	}
}

func TestCopiesAgreeThroughFailovers(t *testing.T) {
	checkSlow(t, func(t *rapid.T) {
		c := &peers{t: t, served: map[string][]byte{}}
		for range 3 {
			p := &peer{disk: faultfs.New(), inSync: true}
			p.log = mustOpen(t, options(p.disk, 16<<10))
			p.copier, c.all = NewCopier(p.log), append(c.all, p)
		}
		c.elect()
		isMirror := func(p *peer) bool { return p != c.leader }
		for range rapid.IntRange(1, 25).Draw(t, "steps") {
			switch p := c.pick("mirror", isMirror); rapid.IntRange(0, 7).Draw(t, "step") {
			case 0, 1, 2:
				c.commit()
			case 3, 4, 5:
				c.copy(p)
				want := p.copier.Want()
				p.inSync = want.Commit == c.leader.log.Commits() && c.leader.log.Check(want) == nil
			case 6:
				c.restart(p)
			case 7:
				c.elect()
			}
			c.checkPositions()
		}

		for name, b := range c.served {
			final, err := readFile(c.leader.log, name)
			if err != nil || !bytes.HasPrefix(final, b) {
				t.Fatalf("the leader lacks what was served of %s: %v", name, err)
			}
		}
		for _, p := range c.all {
			for try := 0; isMirror(p) && try < 3; try++ { // to undo, to drop what is staged, and to copy
				check(t, ship(c.leader.log, p.copier, -1))
			}
			wantSameLog(t, p.log, c.leader.log)
		}
	})
}

func wantSameLog(t tester, got, want *Log) {
	t.Helper()
	equal(t, "transactions", scan(t, got), scan(t, want))
	equal(t, "files", got.Files(), want.Files())
	for _, f := range want.Files() {
		ours, errOurs := readFile(got, f.Name)
		theirs, errTheirs := readFile(want, f.Name)
		check(t, errors.Join(errOurs, errTheirs))
		equal(t, f.Name, ours, theirs)
	}
	ours, errOurs := historyOf(got)
	theirs, errTheirs := historyOf(want)
	check(t, errors.Join(errOurs, errTheirs))
	equal(t, "history", ours, theirs)
	sharedState := func(l *Log) state {
		s := maps.Clone(l.journal.state)
		maps.DeleteFunc(s, func(key string, _ []byte) bool { return !shared(key) })
		return s
	}
	equal(t, "state", sharedState(got), sharedState(want))
}

// leading returns a log of so many files, each with one transaction, and an empty last one.
func leading(t *testing.T, files int) (*Log, *faultfs.FS) {
	disk := faultfs.New()
	l := mustOpen(t, options(disk, 1<<20))
	l.Lead("a server", nil)
	extend(t, l, files)
	return l, disk
}

func extend(t *testing.T, l *Log, files int) {
	for range files {
		write(l, 5000)
		l.Rotate()
	}
	check(t, l.Commit())
}

func emptyCopy(t *testing.T) (*Log, *Copier) {
	l := mustOpen(t, options(faultfs.New(), 1<<20))
	return l, NewCopier(l)
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want an error with %q", err, words)
	}
}

func TestCopyStartsAtTheSourcesOldestFile(t *testing.T) {
	source, _ := leading(t, 4)
	check(t, source.Purge(fileName(3)))
	l, copier := emptyCopy(t)
	check(t, ship(source, copier, -1))
	wantSameLog(t, l, source)
	equal(t, "purged", l.Purged().String(), source.Purged().String())

	// Each purges for itself.
	check(t, l.Purge(fileName(5)))
	extend(t, source, 1)
	check(t, ship(source, copier, -1))
	equal(t, "files", []int{len(l.Files()), len(source.Files())}, []int{2, 4})
	scan(t, l)

	extend(t, source, 3)
	check(t, source.Purge(fileName(8)))
	wantError(t, ship(source, copier, -1), "has purged global-bin.000006")
}

func TestCopyGoesOnWhereALinkBroke(t *testing.T) {
	source, _ := leading(t, 30)
	l, copier := emptyCopy(t)
	heard := 0
	copier.Ahead = func(file int) error { heard = file; return nil }
	for tries := 0; l.Commits() == 0; tries++ {
		var link bytes.Buffer
		check(t, source.Ship(&link, copier.Want()))
		link.Truncate(min(link.Len(), 40_000))
		if err := copier.Receive(&link); tries > 10 {
			t.Fatalf("170 KB have not passed in pieces of 40: %v", err)
		}
		equal(t, "the source's file", heard, 31)
	}
	wantSameLog(t, l, source)
}

func TestDamageIsNotCopied(t *testing.T) {
	for path, words := range map[string]string{
		"data/binlog/global-bin.000002":        "damaged at global-bin.000002:",
		"data/index/global-bin.000002.origins": "damaged at global-bin.000002.origins:0",
	} {
		source, disk := leading(t, 3)
		b, err := disk.ReadFile(path)
		check(t, err)
		b[len(b)/2]++
		check(t, disk.WriteFile(path, b))
		l, copier := emptyCopy(t)
		wantError(t, ship(source, copier, -1), words)
		equal(t, "files", len(l.Files()), 0)
	}
}

func TestWhatWasServedIsNeverUndone(t *testing.T) {
	former, disk := leading(t, 1)
	promoted, copier := emptyCopy(t)
	check(t, ship(former, copier, -1))
	former.Lead("a server", func(int64) error { return nil })
	write(former, 1)
	check(t, former.Commit())
	served := scan(t, former)

	check(t, promoted.Reopen())
	promoted.ForceLead("another", nil, 0)
	extend(t, promoted, 1)
	var void []string
	for _, f := range promoted.Files() {
		if f.Void {
			void = append(void, f.Name)
		}
	}
	equal(t, "void files", void, []string{fileName(3)})

	// After a crash, it no longer knows that its last commit was served.
	stranger, _ := leading(t, 1)
	for _, source := range []*Log{promoted, stranger} {
		former = mustOpen(t, options(disk.Crash(0, 1), 1<<20))
		if err := ship(source, NewCopier(former), -1); !errors.Is(err, ErrDiverged) {
			t.Fatalf("got %v", err)
		}
		check(t, former.Reopen())
		former.Lead("a server", nil)
		check(t, former.Commit())
		equal(t, "transactions", scan(t, former), served)
	}
}

func TestUnconfirmedCommitStaysHidden(t *testing.T) {
	l, disk := leading(t, 1)
	before := scan(t, l)
	l.Lead("a server", func(int64) error { return errDeposed })
	write(l, 1)
	l.Rotate()
	if err := l.Commit(); !errors.Is(err, ErrUnconfirmed) {
		t.Fatalf("got %v", err)
	}
	equal(t, "transactions", scan(t, l), before)
	unwritable, err := OpenUnwritable(options(disk.Crash(0, 1), 1<<20))
	check(t, err)
	equal(t, "transactions on a disk that takes no writes", scan(t, unwritable), before)
	for range 2 {
		disk = disk.Crash(0, 1)
		l = mustOpen(t, options(disk, 1<<20))
		equal(t, "transactions after a crash", scan(t, l), before)
		l.Lead("a server", func(int64) error { return errDeposed })
		wantError(t, l.Commit(), "not confirmed")
	}
	check(t, l.Reopen())
	l.Lead("a server", nil)
	check(t, l.Commit())
	equal(t, "transactions once it is elected", len(scan(t, l)), len(before)+1)
}

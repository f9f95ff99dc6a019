package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// The levels of a finding.
const (
	// Damage is in what was committed or acknowledged, or keeps a server from starting.
	Damage = "damage"
	// Harmless is what loses nothing, such as what a crash leaves, and what could not be checked.
	Harmless = "harmless"
)

// Finding is one thing that is not as a clean stop leaves it.
type Finding struct {
	Level   string `json:"level"`
	Path    string `json:"file"`
	Offset  int64  `json:"offset"`
	Problem string `json:"problem"`
	Remedy  string `json:"remedy"`
}

// Checker is told what Check meets. All its fields must be set.
type Checker struct {
	Found func(Finding)
	// Ignorable is given each intact event of that type, with its transaction.
	Ignorable func(start binlog.Position, g *binlog.GTIDEvent, e binlog.Event)
	// File is called after each binlog file that was read. intact is set if all its events were.
	File     func(name string, transactions int64, intact bool)
	Progress func(done, total int64)
}

const (
	remedyFile = "restore the file from a copy or a mirror; if there is none, purge the log past it, and seed again the readers that still need it"
	remedyAll  = "restore binlog/ and index/ together from a copy, or promote a mirror"
	remedyNone = "none: the next start removes it, and no reader has seen it"
)

// checker is one run of Check.
type checker struct {
	Checker
	ctx  context.Context
	log  *Log
	view view
	// executed and latest sum up the log so far, if exact and timed are set.
	executed     *binlog.GTIDSet
	latest       int64
	exact, timed bool

	done, total int64
	events      *binlog.Scanner
}

// Check reads all that a log has committed, changes nothing, and goes on after
// damage. No server may have the log open. It returns the log, open for
// reading, unless the journal is damaged, and an error only if it cannot judge.
func Check(ctx context.Context, opts Options, to Checker) (*Log, error) {
	c := &checker{Checker: to, ctx: ctx, executed: &binlog.GTIDSet{}, events: binlog.NewScanner(nil, verifyBlock)}
	opts.Archive = nil
	log, err := OpenReadOnly(opts)
	if errors.Is(err, ErrCorrupt) || errors.Is(err, fs.ErrNotExist) {
		c.log = newLog(opts)
		return nil, c.withoutJournal(err)
	} else if err != nil {
		return nil, err
	}
	c.log, c.view = log, log.current()
	c.executed, c.exact = c.view.purged.Clone(), true
	c.journalTail()
	files := c.view.files()
	for _, f := range files {
		if !f.Evicted {
			c.total += f.Size
		}
	}
	for i, f := range files {
		if want := fileName(c.view.oldest() + i); f.Name != want {
			c.damage(log.indexPath(journalName), 0, remedyAll, "it lists %s where %s should be", f.Name, want)
		} else {
			c.file(f, i == len(files)-1)
		}
	}
	if _, committed := log.Head(); c.exact && !equalSets(c.executed, committed) {
		c.damage(log.indexPath(journalName), 0, remedyAll, "its GTID set is not that of the files: %s", difference(committed, c.executed))
	}
	c.indexFrames(historyName, c.view.head.History, remedyAll)
	c.strays()
	return log, ctx.Err()
}

func (c *checker) damage(path string, offset int64, remedy, format string, args ...any) {
	c.Found(Finding{Damage, path, offset, fmt.Sprintf(format, args...), remedy})
}

func (c *checker) note(path string, offset int64, remedy, format string, args ...any) {
	c.Found(Finding{Harmless, path, offset, fmt.Sprintf(format, args...), remedy})
}

func (c *checker) unreadable(path, remedy string, err error) {
	if errors.Is(err, fs.ErrNotExist) {
		c.damage(path, 0, remedy, "it is missing")
	} else if errors.Is(err, fs.ErrPermission) {
		c.damage(path, 0, "run the check as the user that runs the server", "it may not be read")
	} else {
		c.damage(path, 0, remedy, "it cannot be read: %v", err)
	}
}

// withoutJournal checks the binlog files by themselves, to show what can be saved.
func (c *checker) withoutJournal(cause error) error {
	names, _ := c.log.opts.FS.List(c.log.opts.Dir) // no folder is no files
	names = slices.DeleteFunc(names, func(name string) bool { return fileNumber(name) == 0 })
	slices.SortFunc(names, func(a, b string) int { return fileNumber(a) - fileNumber(b) })
	path := c.log.indexPath(journalName)
	switch all, err := readWhole(c.log.opts.FS, path); {
	case errors.Is(err, fs.ErrNotExist) && len(names) == 0:
		return cause
	case err != nil:
		c.unreadable(path, remedyAll, err)
	case !bytes.HasPrefix(all, []byte(journalMagic)) || int64(len(all)) < firstFrame:
		c.damage(path, 0, remedyAll, "it does not begin as a journal does")
	default:
		_, end := lastIntactFrame(all)
		c.damage(path, end, remedyAll, "a commit record is bad, so the log's end is unknown and its index goes unchecked")
	}
	var files []File
	for _, name := range names {
		if info, err := c.log.opts.FS.Stat(c.log.binlogPath(fileNumber(name))); err == nil {
			files, c.total = append(files, File{Name: name, Size: info.Size()}), c.total+info.Size()
		}
	}
	for i, f := range files {
		c.exact = false
		(&fileCheck{checker: c, File: f, number: fileNumber(f.Name), newest: i == len(files)-1}).run()
	}
	return c.ctx.Err()
}

func (c *checker) journalTail() {
	path := c.log.indexPath(journalName)
	all, err := readWhole(c.log.opts.FS, path)
	if err != nil {
		c.unreadable(path, remedyAll, err)
	} else if _, end := lastIntactFrame(all); len(bytes.Trim(all[end:], "\x00")) > 0 {
		c.note(path, end, remedyNone, "it ends in an unfinished commit record")
	}
}

// strays names the files that are not, or no longer, part of the log.
func (c *checker) strays() {
	disk := c.log.opts.FS
	for _, dir := range []string{c.log.opts.Dir, c.log.opts.IndexDir} {
		names, _ := disk.List(dir) // its files were missed one by one
		slices.Sort(names)
		for _, name := range names {
			if path := disk.PathJoin(dir, name); partNumber(name) > c.view.head.Number {
				c.note(path, 0, remedyTail, "it was begun after the last commit")
			} else if c.view.isStray(name) {
				c.note(path, 0, "none: the next start removes it", "a purge or an eviction has left it behind")
			}
		}
	}
}

const remedyTail = remedyNone + "; but if index/ was restored from an older copy than binlog/, get the matching one first"

func equalSets(a, b *binlog.GTIDSet) bool { return a.ContainsSet(b) && b.ContainsSet(a) }

func difference(got, want *binlog.GTIDSet) string {
	return fmt.Sprintf("it lacks %q, and has %q too many", want.Minus(got), got.Minus(want))
}

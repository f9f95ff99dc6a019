package storage

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"pgregory.net/rapid"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/faultfs"
)

// commit is all that the log must show if it stands at one commit.
type commit struct {
	txns     []txn
	executed string
	saved    string
}

// history is what a test has done to a log, across crashes.
type history struct {
	commits []commit // the first is the empty log
	acked   int      // the last of them that Commit reported
	// Files before purged are gone; those before purging may be.
	purged, purging int
}

// work does random work until the disk fails.
func (h *history) work(t *rapid.T, l *Log) error {
	txns := slices.Clone(h.commits[h.acked].txns)
	for range rapid.IntRange(1, 8).Draw(t, "batches") {
		for range rapid.IntRange(0, 4).Draw(t, "steps") {
			switch rapid.SampledFrom([]string{"write", "write", "write", "write", "rotate", "baseline"}).Draw(t, "step") {
			case "write":
				txns = append(txns, write(l, rapid.SampledFrom([]int{0, 100, 3000, 9000}).Draw(t, "size")))
			case "rotate":
				l.Rotate()
			case "baseline":
				set := &binlog.GTIDSet{}
				set.AddRange(binlog.Series{UUID: binlog.UUID{9, byte(len(h.commits))}}, 1, 5)
				l.AddBaseline(set)
			}
		}
		// Large values make commit records that span blocks, and so can be torn.
		saved := strings.Repeat("s", rapid.SampledFrom([]int{1, 3000, 9000}).Draw(t, "saved"))
		l.Put("state", saved)
		l.Put("commit", len(h.commits))
		l.AddHistory(numbered(len(h.commits)))
		h.commits = append(h.commits, commit{slices.Clone(txns), l.Appended().String(), saved})
		if rapid.IntRange(0, 5).Draw(t, "journal full") == 5 {
			l.journal.limit = 0
		}
		if err := l.Commit(); err != nil {
			return err
		}
		h.acked = len(h.commits) - 1
		if rapid.IntRange(0, 5).Draw(t, "purge") == 5 {
			before := rapid.SampledFrom(l.Files()).Draw(t, "before").Name
			h.purging = fileNumber(before)
			if err := l.Purge(before); err != nil {
				return err
			}
			h.purged = h.purging
		}
	}
	return nil
}

// verify checks that l stands exactly at one commit, no earlier than the last
// acknowledged, and returns which.
func (h *history) verify(t *rapid.T, l *Log) int {
	numbers, err := Saved[int](l, "commit")
	check(t, err)
	at := numbers[""]
	if at < h.acked {
		t.Fatalf("commit %d was acknowledged, but the log is back at %d", h.acked, at)
	}
	want := h.commits[at]
	state, err := Saved[string](l, "state")
	check(t, err)
	equal(t, "saved state", state[""], want.saved)
	_, executed := l.Head()
	equal(t, "executed", executed.String(), want.executed)
	equal(t, "count", l.Count(), int64(len(want.txns)))
	values, err := historyOf(l)
	check(t, err)
	equal(t, "length of the history", len(values), at)
	for i, v := range values {
		equal(t, "history", v, i+1)
	}
	oldest := l.current().oldest()
	if at > 0 && oldest != max(h.purged, 1) && oldest != h.purging {
		t.Fatalf("the oldest file is %d after a purge to %d and an attempt to %d", oldest, h.purged, h.purging)
	}
	var kept []txn
	for _, x := range want.txns {
		if fileNumber(x.Start.File) >= oldest {
			kept = append(kept, x)
		}
	}
	equal(t, "transactions", scan(t, l), kept)
	return at
}

// crash ends a life of the process, with or without the machine's.
func crash(t *rapid.T, disk *faultfs.FS, l *Log) *faultfs.FS {
	if l != nil {
		if rapid.IntRange(0, 3).Draw(t, "closes") < 3 {
			disk.FailFrom(0)
		}
		_ = l.Close()
	}
	if keep := rapid.SampledFrom([]int{0, 50, 80, 100, -1}).Draw(t, "unsynced percent kept"); keep >= 0 {
		return disk.Crash(keep, rapid.Uint64().Draw(t, "seed"))
	}
	disk.Heal()
	return disk
}

func TestCrashKeepsWhatWasAcknowledged(t *testing.T) {
	for range unlessShort(5, 1) {
		rapid.Check(t, crashProperty)
	}
}

func crashProperty(t *rapid.T) {
	disk, h := faultfs.New(), &history{commits: []commit{{}}}
	check(t, makeDir(disk, "data"))
	// The fault is placed by a hash, since rapid's own draws favour small numbers.
	arm := func(within uint64) {
		n := int(rapid.Uint64().Draw(t, "failing operation") * 0x9e3779b97f4a7c15 >> 32 % within)
		if rapid.Bool().Draw(t, "fails for good") {
			disk.FailFrom(n)
		} else {
			disk.FailOnce(n)
		}
	}
	injected := func(err error) {
		if err != nil && (!errors.Is(err, faultfs.ErrInjected) || errors.Is(err, ErrCorrupt)) {
			t.Fatalf("want the disk's own error, got: %v", err)
		}
	}
	for lives := rapid.IntRange(1, 4).Draw(t, "lives"); ; lives-- {
		for range rapid.IntRange(0, 2).Draw(t, "crashes during recovery") {
			arm(40)
			l, err := Open(options(disk, 16<<10))
			injected(err)
			disk = crash(t, disk, l)
		}
		if len(h.commits) > 1 {
			before, err := OpenReadOnly(options(disk, 16<<10))
			check(t, err)
			h.verify(t, before)
		}
		l := mustOpen(t, options(disk, 16<<10))
		h.acked = h.verify(t, l) // readers may have seen it now
		h.commits, h.purged, h.purging = h.commits[:h.acked+1], l.current().oldest(), 0
		names, err := disk.List("data/binlog")
		check(t, err)
		equal(t, "files on disk", len(names), max(len(l.Files()), 1))
		if lives == 0 {
			return
		}
		arm(120)
		injected(h.work(t, l))
		disk = crash(t, disk, l)
	}
}

func TestCrashKeepsNewFolders(t *testing.T) {
	disk := faultfs.New()
	opts := Options{FS: disk, Dir: "a/b/c/binlog/", IndexDir: "a/b/c/index", MaxFileSize: 1 << 20}
	l := mustOpen(t, opts)
	want := []txn{write(l, 10)}
	check(t, l.Commit())
	opts.FS = disk.Crash(0, 0)
	equal(t, "transactions", scan(t, mustOpen(t, opts)), want)
}

// The record of a new file quotes whole frames of its index.
func TestCommitRecordTornAtAnyByteIsDropped(t *testing.T) {
	disk := faultfs.New()
	l := mustOpen(t, options(disk, 1<<20))
	want := []txn{write(l, 10)}
	check(t, l.Commit())
	start := l.journal.size
	l.Rotate()
	write(l, 10)
	check(t, l.Commit())
	for size := start; size < l.journal.size; size += int64(stride()) {
		torn := disk.Crash(100, 0)
		check(t, torn.Truncate("data/index/journal", size))
		equal(t, "transactions", scan(t, mustOpen(t, options(torn, 1<<20))), want)
	}
}

func TestFailedSyncIsNeverRetried(t *testing.T) {
	for _, victim := range []string{"global-bin.000001", "journal", ".marks", ".origins"} {
		t.Run(victim, func(t *testing.T) {
			disk := faultfs.New()
			l := mustOpen(t, options(disk, 1<<20))
			want := []txn{write(l, 10)}
			check(t, l.Commit())
			var failed bool
			disk.FailIf(func(op errorfs.Op) bool {
				if failed && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
					t.Errorf("%s was written or synced after the failure", op.Path)
				}
				fails := !failed && op.Kind == errorfs.OpFileSyncData && strings.HasSuffix(strings.TrimSuffix(op.Path, ".new"), victim)
				failed = failed || fails
				return fails
			})
			for range 3 {
				write(l, 600<<10)
				l.Rotate()
				if err := l.Commit(); !errors.Is(err, faultfs.ErrInjected) {
					t.Fatalf("Commit: %v", err)
				}
			}
			equal(t, "published", scan(t, l), want)
			check(t, l.Close())
		})
	}
}

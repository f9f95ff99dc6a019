package storage

import (
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/binweave/binweave/internal/testkit/faultfs"
)

func TestCrashKeepsFoldersThatOthersMade(t *testing.T) {
	disk := faultfs.New()
	check(t, disk.MkdirAll("a/b/data", 0o750))
	opts := Options{FS: disk, Dir: "a/b/data/binlog", IndexDir: "a/b/data/index", MaxFileSize: 1 << 20}
	l := mustOpen(t, opts)
	want := []txn{write(l, 10)}
	check(t, l.Commit())
	opts.FS = disk.Crash(0, 0)
	equal(t, "transactions", scan(t, mustOpen(t, opts)), want)
}

// After a failed sync the commit record can still be read, and another sync does not cover it.
func TestFullDiskServesOnlyWhatIsDurable(t *testing.T) {
	for seed := range uint64(10) {
		disk := faultfs.Seeded(seed)
		l := mustOpen(t, options(disk, 1<<20))
		write(l, 10)
		check(t, l.Commit())
		disk.Inject(func(op errorfs.Op) faultfs.Fault {
			if op.Kind == errorfs.OpFileSyncData && strings.Contains(op.Path, journalName) {
				return faultfs.SyncForgets
			}
			return faultfs.None
		})
		write(l, 10)
		if l.Commit() == nil {
			t.Fatal("the commit has not failed")
		}
		check(t, l.Close())

		disk.Inject(func(errorfs.Op) faultfs.Fault { return faultfs.Full })
		l, err := OpenUnwritable(options(disk, 1<<20))
		check(t, err)
		equal(t, "transactions after a power cut", scan(t, mustOpen(t, options(disk.Crash(0, 0), 1<<20))), scan(t, l))
	}
}

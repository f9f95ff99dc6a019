package storage

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/faultfs"
)

// twoFiles commits to a closed and an open file. All is on the disk, and the
// journal has commit records after its snapshot.
func twoFiles(t *testing.T) (*faultfs.FS, *Log) {
	disk := faultfs.New()
	l := mustOpen(t, options(disk, 1<<20))
	for i := range 4 {
		if i == 2 {
			l.Rotate()
		}
		if i == 3 {
			l.restartJournal()
		}
		write(l, 10)
		l.AddHistory(numbered(i))
		check(t, l.Commit())
	}
	return disk, l
}

// useAll opens a log and reads all of its index.
func useAll(disk FS) error {
	l, err := Open(options(disk, 1<<20))
	if err != nil {
		return err
	}
	defer l.Close()
	_, errEntries := collect(l.Entries(FromStart()))
	_, errHistory := historyOf(l)
	_, errFile := readFile(l, fileName(1))
	return errors.Join(errEntries, errHistory, errFile)
}

func TestDamageIsReportedAndNeverCut(t *testing.T) {
	disk, l := twoFiles(t)
	check(t, l.Close())
	check(t, useAll(disk.Crash(0, 0)))
	for _, path := range []string{
		"binlog/global-bin.000001", "binlog/global-bin.000002", "index/journal", "index/history",
		"index/global-bin.000001.marks", "index/global-bin.000001.origins",
		"index/global-bin.000002.marks", "index/global-bin.000002.origins",
	} {
		t.Run(path, func(t *testing.T) {
			path := "data/" + path
			good, err := disk.ReadFile(path)
			check(t, err)
			try := func(what string, bad []byte) {
				damaged := disk.Crash(0, 0)
				if bad == nil {
					check(t, damaged.Remove(path))
				} else {
					check(t, damaged.WriteFile(path, bad))
				}
				if err := useAll(damaged); !errors.Is(err, ErrCorrupt) {
					t.Fatalf("%s: got %v", what, err)
				}
				// With the file restored nothing is missing.
				check(t, damaged.WriteFile(path, good))
				equal(t, what+", then restored", len(scan(t, mustOpen(t, options(damaged, 1<<20)))), 4)
			}
			try("missing", nil)
			for i := 0; i < len(good); i += stride() {
				try(fmt.Sprint("cut at ", i), good[:i])
				// Readers check the events of a closed file, and a version has its own message.
				if strings.HasSuffix(path, "binlog/global-bin.000001") || strings.HasSuffix(path, "journal") && i/4 == 2 {
					continue
				}
				bad := slices.Clone(good)
				bad[i] ^= 0x80
				try(fmt.Sprint("flipped at ", i), bad)
			}
		})
	}
}

func TestDamagedLastCommitRecordIsNotTakenForTorn(t *testing.T) {
	disk, l := twoFiles(t)
	good, err := disk.ReadFile("data/index/journal")
	check(t, err)
	for i := firstFrame; i < l.journal.size; i += int64(stride()) {
		damaged, bad := disk.Crash(100, 0), slices.Clone(good)
		bad[i] ^= 1
		check(t, damaged.WriteFile("data/index/journal", bad))
		if _, err := Open(options(damaged, 1<<20)); !errors.Is(err, ErrCorrupt) {
			t.Fatalf("flipped at %d: got %v", i, err)
		}
	}
}

func TestReplayDoesNotHideAShortIndex(t *testing.T) {
	disk, _ := twoFiles(t)
	for _, path := range []string{"data/index/history", "data/index/global-bin.000002.origins"} {
		damaged := disk.Crash(0, 0)
		check(t, damaged.Truncate(path, 1))
		if _, err := Open(options(damaged, 1<<20)); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	disk, l := twoFiles(t)
	check(t, l.Close())
	journal, err := disk.ReadFile("data/index/journal")
	check(t, err)
	journal[len(journalMagic)]++
	check(t, disk.WriteFile("data/index/journal", journal))
	for _, open := range []func(Options) (*Log, error){Open, OpenReadOnly} {
		if _, err := open(options(disk, 1<<20)); err == nil || !strings.Contains(err.Error(), "format version 2") {
			t.Errorf("got %v", err)
		}
	}
	after, err := disk.ReadFile("data/index/journal")
	check(t, err)
	equal(t, "journal", after, journal)
}

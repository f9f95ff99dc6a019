package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"pgregory.net/rapid"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/faultfs"
)

// fsck runs Check on a disk that takes no writes.
func fsck(disk *faultfs.FS) (damage, notes []Finding, _ error) {
	wrote := false
	disk.FailIf(func(op errorfs.Op) bool {
		wrote = wrote || op.Kind.ReadOrWrite() == errorfs.OpIsWrite && op.Kind != errorfs.OpFileClose
		return wrote
	})
	defer disk.Heal()
	_, err := Check(context.Background(), options(disk, 0), Checker{
		Found: func(f Finding) {
			if f.Level == Damage {
				damage = append(damage, f)
			} else {
				notes = append(notes, f)
			}
		},
		Ignorable: func(binlog.Position, *binlog.GTIDEvent, binlog.Event) {},
		File:      func(string, int64, bool) {}, Progress: func(int64, int64) {},
	})
	if wrote {
		panic("Check wrote")
	}
	return damage, notes, err
}

func TestCheckCallsNoCrashDamage(t *testing.T) {
	leftovers := 0
	rapid.Check(t, func(t *rapid.T) {
		disk, h := faultfs.New(), &history{commits: []commit{{}}}
		for range 4 {
			disk.FailFrom(rapid.IntRange(0, 120).Draw(t, "operations"))
			l, err := Open(options(disk, 10_000))
			if err == nil {
				at, _ := Saved[int](l, "commit")
				h.acked = at[""]
				_ = h.work(t, l) // it ends where the disk does
			}
			disk = disk.Crash(rapid.SampledFrom([]int{0, 50, 100}).Draw(t, "kept"), 1)
			damage, notes, err := fsck(disk)
			if len(damage) > 0 || err != nil && (h.acked > 0 || !errors.Is(err, fs.ErrNotExist)) {
				t.Fatalf("%v: %+v", err, damage)
			}
			leftovers += len(notes)
		}
	})
	if leftovers < 50 {
		t.Fatalf("the crashes left only %d things behind", leftovers)
	}
}

func TestCheckFindsAnyFlipOrTruncation(t *testing.T) {
	checkSlow(t, func(t *rapid.T) {
		disk, h := faultfs.New(), &history{commits: []commit{{}}}
		for range rapid.IntRange(1, 3).Draw(t, "starts") {
			l := mustOpen(t, options(disk, 20_000))
			check(t, h.work(t, l))
			check(t, l.Close())
		}
		if damage, notes, err := fsck(disk); err != nil || len(damage)+len(notes) > 0 {
			t.Fatalf("after a clean stop: %v %+v %+v", err, damage, notes)
		}
		for _, dir := range []string{"data/binlog", "data/index"} {
			names, err := disk.List(dir)
			check(t, err)
			slices.Sort(names)
			for _, name := range names {
				spoil(t, disk, dir+"/"+name)
			}
		}
	})
}

func spoil(t *rapid.T, disk *faultfs.FS, path string) {
	good, err := disk.ReadFile(path)
	check(t, err)
	if len(good) == 0 {
		return
	}
	at := rapid.IntRange(0, len(good)-1).Draw(t, "offset")
	if rapid.Bool().Draw(t, "from the end") {
		at = len(good) - 1 - at
	}
	flipped := slices.Clone(good)
	flipped[at] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
	cases := [][]byte{flipped, good[:at]}
	if cut := lastFrame(good); cut > 0 { // which leaves only sound frames
		cases = append(cases, good[:cut])
	}
	for _, bad := range cases {
		check(t, disk.WriteFile(path, bad))
		damage, _, err := fsck(disk)
		if err != nil && strings.Contains(err.Error(), "format version") || len(damage) == 0 && len(bad) < len(good) && onlyIdleMarks(t, disk, path, good, len(bad)) {
			continue
		} else if err != nil || len(damage) == 0 || slices.ContainsFunc(damage, func(f Finding) bool { return f.Path != path || f.Offset > int64(max(at, len(bad))) }) {
			t.Fatalf("%s, of %d bytes, was spoilt at %d and left with %d: %v %+v", path, len(good), at, len(bad), err, damage)
		}
	}
	check(t, disk.WriteFile(path, good))
}

// onlyIdleMarks reports whether a cut takes only whole marks that nothing needs:
// those of a restart before or after all of a file's transactions.
func onlyIdleMarks(t *rapid.T, disk *faultfs.FS, path string, good []byte, cut int) bool {
	name, isMarks := strings.CutSuffix(path, marksSuffix)
	if !isMarks || cut == 0 {
		return false
	}
	origins, err := disk.ReadFile(name + originsSuffix)
	check(t, err)
	kept, _ := intactFrame(good[lastFrame(good[:cut]):], unsalted)
	for rest := good[cut:]; len(rest) > 0; {
		payload, whole := intactFrame(rest, unsalted)
		if m, _ := parseMark(index{}, payload); !whole || !slices.Equal(payload, kept) && m.origins != int64(len(origins)) {
			return false
		}
		rest = rest[frameHeaderSize+len(payload):]
	}
	return true
}

// lastFrame returns where an index's last frame starts, and 0 for any other file.
func lastFrame(b []byte) (start int) {
	for at := 0; ; {
		payload, ok := intactFrame(b[at:], unsalted)
		if !ok {
			return start
		}
		start, at = at, at+frameHeaderSize+len(payload)
	}
}

// checkedLog is three files of large transactions, so that each has several marks.
func checkedLog(t *testing.T) (disk *faultfs.FS, l *Log, txns []txn) {
	disk = faultfs.New()
	l = mustOpen(t, options(disk, 3<<19))
	for range 15 {
		txns = append(txns, write(l, 300_000))
	}
	check(t, l.Commit())
	return disk, l, txns
}

func places(t *testing.T, disk *faultfs.FS) (damage, notes []string) {
	found, noted, err := fsck(disk)
	check(t, err)
	for _, f := range found {
		damage = append(damage, fmt.Sprintf("%s:%d", strings.TrimPrefix(f.Path, "data/binlog/"), f.Offset))
	}
	for _, f := range noted {
		notes = append(notes, f.Problem)
	}
	return damage, notes
}

func TestCheckGoesOnAfterDamage(t *testing.T) {
	disk, l, txns := checkedLog(t)
	check(t, l.Close())
	var want []string
	for _, i := range []int{0, 2, 3, 14} {
		at := txns[i].Start
		b, err := disk.ReadFile("data/binlog/" + at.File)
		check(t, err)
		clear(b[at.Offset : at.Offset+500])
		check(t, disk.WriteFile("data/binlog/"+at.File, b))
		if i != 3 { // the search from the one before skips it
			want = append(want, at.String())
		}
	}
	got, _ := places(t, disk)
	equal(t, "damage", got, want)

	check(t, disk.Remove("data/index/journal"))
	got, _ = places(t, disk)
	equal(t, "damage without a journal", got, append([]string{"data/index/journal:0"}, want...))
}

func TestCheckFindsWhatChecksumsCannot(t *testing.T) {
	for want, spoil := range map[string]func(*Log){
		"twice":                  func(l *Log) { l.w.head.Count -= 3; l.w.head.Base -= 3; write(l, 1) },
		"PREVIOUS_GTIDS":         func(l *Log) { l.w.executed.Add(binlog.GTID{Number: 1}); l.Rotate() },
		"not that of the files":  func(l *Log) { l.w.executed.Add(binlog.GTID{Number: 1}) },
		"GTID set of the mark":   func(l *Log) { l.w.executed.Add(binlog.GTID{Number: 1}); l.w.mark() },
		"commit time":            func(l *Log) { l.w.head.Latest++; l.w.mark() },
		"logical clock":          func(l *Log) { l.w.head.Count++; write(l, 1) },
		"more transactions than": func(l *Log) { l.w.noteOrigin(Origin{}, 1) },
		"should follow this one": func(l *Log) { l.w.lastMark = 1 << 40; l.opts.MaxFileSize = 1 << 30; write(l, 1<<20); write(l, 1) },
		"has no end": func(l *Log) {
			l.Begin(&binlog.GTIDEvent{GTID: binlog.GTID{Number: 1}}, 0, Origin{})
			write(l, 1)
		},
	} {
		disk, l, _ := checkedLog(t)
		spoil(l)
		check(t, l.Commit())
		check(t, l.Close())
		if damage, _, _ := fsck(disk); len(damage) == 0 || !strings.Contains(damage[0].Problem, want) {
			t.Errorf("want %q, got %+v", want, damage)
		}
	}
}

func TestCheckNotesArchivedFilesAndAnUnfinishedTail(t *testing.T) {
	disk, l, txns := checkedLog(t)
	evicted := txns[5].Start.File
	check(t, errors.Join(l.SetArchived(evicted, "logs/two"), l.Evict(evicted)))
	l.opts.MaxFileSize = 1 << 30
	write(l, writeBufferSize)
	damage, notes := places(t, disk)
	if text := strings.Join(notes, "\n"); len(damage) > 0 || len(notes) != 2 || !strings.Contains(text, "only in the archive, as logs/two") || !strings.Contains(text, "follow the last commit") {
		t.Fatalf("damage %q, notes %q", damage, notes)
	}
}

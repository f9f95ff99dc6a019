package storage

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/faultfs"
)

func onDisk(t testing.TB, maxFileSize int64) Options {
	dir := t.TempDir()
	return Options{Dir: filepath.Join(dir, "binlog"), IndexDir: filepath.Join(dir, "index"), MaxFileSize: maxFileSize}
}

func TestNothingShowsBeforeCommit(t *testing.T) {
	opts := onDisk(t, 4<<20)
	l := mustOpen(t, opts)
	want := []txn{write(l, 10)}
	equal(t, "transactions", scan(t, l), nil)
	_, changed := l.Tail()
	check(t, l.Commit())
	<-changed

	end, changed := l.Tail()
	check(t, l.Commit())
	write(l, 2*writeBufferSize) // reaches the file at once
	l.Rotate()
	select {
	case <-changed:
		t.Fatal("the tail moved")
	default:
	}
	equal(t, "transactions", scan(t, l), want)
	check(t, l.Close())

	l = mustOpen(t, opts)
	defer l.Close()
	equal(t, "transactions", scan(t, l), want)
	info, err := os.Stat(filepath.Join(opts.Dir, end.File))
	check(t, err)
	equal(t, "length on disk", info.Size(), end.Offset)
}

func TestRotationKeepsToTheLimit(t *testing.T) {
	const limit = 2000
	l := mustOpen(t, options(faultfs.New(), limit))
	var want []txn
	for size := 0; size < limit+200; size += 7 {
		want = append(want, write(l, size), write(l, 0))
	}
	check(t, l.Commit())
	equal(t, "transactions", scan(t, l), want) // which checks each file's size
	for i, x := range want[1:] {
		if before := want[i].Start; before.File != x.Start.File {
			if used := l.Files()[fileNumber(before.File)-1].Size; used+int64(x.Size) < limit-2*closingRoom {
				t.Fatalf("%s was closed at %d bytes for %d more", before.File, used, x.Size)
			}
		}
	}
}

func TestBaselineEntersPreviousGTIDs(t *testing.T) {
	l := mustOpen(t, options(faultfs.New(), 1<<20))
	const a, b = "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:1-9", "bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb:t:4"
	add := func(text string, files int, purged string) {
		t.Helper()
		set, err := binlog.ParseGTIDSet(text)
		check(t, err)
		l.AddBaseline(set)
		write(l, 1)
		check(t, l.Commit())
		scan(t, l)
		equal(t, "files", len(l.Files()), files)
		equal(t, "purged", l.Purged().String(), purged)
	}
	add(a, 1, a) // the first file is still unseen
	add(a+","+testSeries[0].String()+":1", 1, a)
	add(b, 2, a+","+b)
}

func TestSeeksAgreeWithAScan(t *testing.T) {
	opts := onDisk(t, 5<<20)
	l := mustOpen(t, opts)
	const largest = 600 << 10
	count := unlessShort(400, 150)
	for i := range count {
		write(l, []int{0, 50, 20 << 10, 140 << 10}[i%4])
		if i%97 == 0 {
			write(l, largest)
		}
		if i%50 == 49 {
			check(t, l.Commit())
		}
		if i == count/100*50-1 { // just after a commit
			check(t, l.Close())
			l = mustOpen(t, opts)
		}
	}
	defer l.Close()
	txns := scan(t, l)
	entries, err := collect(l.Entries(FromStart()))
	check(t, err)
	near := func(what string, from, target int) {
		t.Helper()
		var distance int64
		for i := max(from, 0); i < target; i++ {
			distance += entries[i].Length
		}
		if from < 0 || from > target || distance > markInterval+largest {
			t.Fatalf("%s of transaction %d starts at %d, %d bytes before", what, target, from, distance)
		}
	}
	list := func(what string, seek Seek, target int) {
		t.Helper()
		got, err := collect(l.Entries(seek))
		check(t, err)
		equal(t, what, got, entries[len(entries)-len(got):])
		near(what, len(entries)-len(got), target)
	}
	have := &binlog.GTIDSet{}
	_, all := l.Head()
	for i, x := range txns {
		hole := &binlog.GTIDSet{}
		hole.Add(x.GTID)
		for _, set := range []*binlog.GTIDSet{have, all.Minus(hole)} {
			at, err := l.Landmark(NearLacking(set))
			check(t, err)
			near("NearLacking", slices.IndexFunc(txns, func(x txn) bool { return x.Start == at.Position }), i)
		}
		have.Add(x.GTID)
		list("NearGTID", NearGTID(x.GTID), i)
		list("NearPosition", NearPosition(binlog.Position{File: x.Start.File, Offset: x.Start.Offset + int64(i%2)}), i)
		list("NearTime", NearTime(x.Time), slices.IndexFunc(txns, func(y txn) bool { return y.Time >= x.Time }))
	}
}

func TestSavedStateSurvivesJournalRestarts(t *testing.T) {
	opts := onDisk(t, 1<<20)
	l := mustOpen(t, opts)
	large := strings.Repeat("x", 1<<20)
	l.Put("owner/shop", "east")
	l.Put("owner/gone", "west")
	var numbers []int
	for i := range 14 {
		l.Put("large", large)
		l.AddHistory(numbered(i))
		numbers = append(numbers, i)
		check(t, l.Commit())
	}
	info, err := os.Stat(filepath.Join(opts.IndexDir, journalName))
	check(t, err)
	if info.Size() > journalLimit+3<<20 {
		t.Errorf("the journal has grown to %d bytes", info.Size())
	}
	l.Put("owner/gone", nil)
	check(t, l.Commit())
	l.Put("owner/shop", "uncommitted")
	l.AddHistory(numbered(-1))
	verify := func(l *Log) {
		t.Helper()
		owners, err := Saved[string](l, "owner/")
		check(t, err)
		equal(t, "owners", owners, map[string]string{"shop": "east"})
		values, err := historyOf(l)
		check(t, err)
		equal(t, "history", values, numbers)
		check(t, l.Close())
	}
	reader, err := OpenReadOnly(opts)
	check(t, err)
	write(reader, 1)
	if reader.Commit() == nil {
		t.Error("a read-only log took a commit")
	}
	verify(reader)
	verify(l)
	verify(mustOpen(t, opts))
}

func TestPurge(t *testing.T) {
	opts := onDisk(t, 1<<20)
	l := mustOpen(t, opts)
	defer l.Close()
	txns := []txn{write(l, 10)}
	check(t, l.Commit())
	early, err := l.OpenFile(fileName(1))
	check(t, err)
	defer early.Close()
	for range 3 {
		l.Rotate()
		txns = append(txns, write(l, 10))
	}
	check(t, l.Commit())
	first, err := readFile(l, fileName(1))
	check(t, err)

	check(t, os.Remove(filepath.Join(opts.Dir, fileName(2)))) // as an operator short of space might
	check(t, l.Purge(fileName(3)))
	equal(t, "transactions", scan(t, l), txns[2:])
	left, err := filepath.Glob(filepath.Join(opts.Dir, "../*/*.00000[12]*"))
	check(t, err)
	equal(t, "files left", left, nil)
	got, err := io.ReadAll(io.NewSectionReader(early, 0, 1<<20))
	check(t, err)
	equal(t, "what an open reader gets", got, first)

	for _, name := range []string{fileName(2), fileName(5), "", "global-bin.3", "../index/journal", "other.000003"} {
		_, err := l.OpenFile(name)
		if purge := l.Purge(name); !errors.Is(err, ErrNoFile) || !errors.Is(purge, ErrNoFile) {
			t.Errorf("%q: OpenFile gave %v, Purge %v", name, err, purge)
		}
	}
}

func TestSeekOvertakenByAPurge(t *testing.T) {
	_, l := twoFiles(t)
	got, err := collect(l.Entries(func(Landmark) bool {
		check(t, l.Purge(fileName(2)))
		return false
	}))
	check(t, err)
	equal(t, "entries", len(got), 2)
}

func TestReadersFollowCommits(t *testing.T) {
	disk := faultfs.New()
	l := mustOpen(t, options(disk, 8<<10))
	write(l, 0)
	check(t, l.Commit())
	const files = 40
	var readers errgroup.Group
	copies := make([][files][]byte, 3)
	for i := range copies {
		readers.Go(func() error {
			for n := range files {
				r, err := l.OpenFile(fileName(n + 1))
				if err != nil {
					return err
				}
				for b := &copies[i][n]; ; {
					_, changed := l.Tail()
					size, closed := r.Size()
					more, err := io.ReadAll(io.NewSectionReader(r, int64(len(*b)), size-int64(len(*b))))
					*b = append(*b, more...)
					if err != nil {
						return err
					}
					if _, err := collect(l.Entries(NearTime(1 << 62))); err != nil {
						return err
					}
					if closed {
						break
					}
					if len(more) > 0 && binlog.Event(more[len(more)-31:]).Type() != binlog.TypeXID {
						return errors.New("a reader saw part of a transaction")
					}
					<-changed
				}
				r.Close()
			}
			return nil
		})
	}
	for len(l.Files()) <= files {
		write(l, 700)
		check(t, l.Commit())
	}
	check(t, readers.Wait())
	for n := range files {
		want, err := disk.ReadFile(l.binlogPath(n + 1))
		check(t, err)
		for i := range copies {
			if !bytes.Equal(copies[i][n], want) {
				t.Fatalf("reader %d has another %s", i, fileName(n+1))
			}
		}
	}
}

// appender returns a function that appends a transaction the size of a one-row insert.
func appender(l *Log) (func(), int64) {
	var size int64
	g := binlog.GTIDEvent{GTID: binlog.GTID{Series: testSeries[0]}}
	g.Stamp(1.7e15)
	var events []binlog.Event
	for _, n := range []int{52, 35, 40, 8} {
		events = append(events, binlog.AppendEvent(nil, g.Header, binlog.TypeRowsQuery, 0, 0, make([]byte, n)))
		size += int64(len(events[len(events)-1]))
	}
	from := Origin{"east", binlog.Position{File: "binlog.000001"}, size}
	return func() {
		g.GTID.Number++
		from.Start.Offset += size
		l.Begin(&g, size, from)
		for _, e := range events {
			l.Append(e)
		}
	}, size + 79
}

func TestAppendsDoNotAllocate(t *testing.T) {
	l := mustOpen(t, onDisk(t, 1<<30))
	defer l.Close()
	next, _ := appender(l)
	const batch = 10000
	allocations := testing.AllocsPerRun(3, func() {
		for range batch {
			next()
		}
		check(t, l.Commit())
	})
	if allocations > 50 { // the commit's own
		t.Errorf("%v allocations for %d transactions", allocations, batch)
	}
}

func BenchmarkAppend(b *testing.B) {
	l := mustOpen(b, onDisk(b, 512<<20))
	defer l.Close()
	next, size := appender(l)
	b.SetBytes(size)
	b.ReportAllocs()
	for i := 1; b.Loop(); i++ {
		next()
		if i%10000 == 0 {
			check(b, l.Commit())
		}
	}
}

package retention

import (
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/storage"
)

// The properties are seeded; -rapid.seed=0 draws new cases.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "5000") // rapid does fewer under -short
	m.Run()
}

var now = time.Unix(1.7e9, 0)

func hours(t *rapid.T, what string, most int) time.Duration {
	return time.Duration(rapid.IntRange(0, most).Draw(t, what)) * time.Hour
}

// drawFiles returns a log whose clock has now and then been set back.
func drawFiles(t *rapid.T, archives bool) []storage.File {
	files := make([]storage.File, rapid.IntRange(1, 12).Draw(t, "files"))
	evicted := rapid.IntRange(0, len(files)-1).Draw(t, "evicted")
	for i, age := len(files)-1, time.Duration(0); i >= 0; i-- {
		age += hours(t, "older", 5) - time.Hour
		files[i] = storage.File{Size: rapid.Int64Range(1, 9).Draw(t, "size"), Modified: now.Add(-age), Evicted: archives && i < evicted}
		if files[i].Evicted || archives && i < len(files)-1 && rapid.IntRange(0, 9).Draw(t, "archived") < 8 {
			files[i].Archived = "key"
		}
	}
	return files
}

func TestPolicy(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := policy{archives: rapid.Bool().Draw(t, "archives"), forgetAge: hours(t, "forget", 20), Retention: config.Retention{
			MaxAge: hours(t, "age", 12), GraceAge: hours(t, "grace", 6),
			MaxSize: rapid.Int64Range(0, 40).Draw(t, "limit"), GraceSize: rapid.Int64Range(0, 15).Draw(t, "more"),
		}}
		files := drawFiles(t, p.archives)
		needed := rapid.IntRange(0, len(files)).Draw(t, "needed")

		// mayGo is the manual's rule for one file, once those before it have gone.
		mayGo := func(i int, forGood bool, needed int) bool {
			f, age, size := files[i], now.Sub(files[i].Modified), int64(0)
			for _, later := range files[i:] {
				size += later.Size
			}
			if i >= needed {
				age, size = age-p.GraceAge, size-p.GraceSize
			}
			switch {
			case i == len(files)-1 || p.archives && f.Archived == "" || !p.archives && !forGood:
				return false
			case p.archives && forGood:
				return p.forgetAge > 0 && age > p.forgetAge && age > p.MaxAge
			}
			return f.Evicted || p.MaxAge > 0 && age > p.MaxAge || p.MaxSize > 0 && size > p.MaxSize
		}
		count := func(forGood bool, needed int) (n int) {
			for mayGo(n, forGood, needed) {
				n++
			}
			return n
		}
		do, free := p.plan(files, needed, now), p.plan(files, len(files), now)
		purge, evict := count(true, needed), count(false, needed)
		// Where the clock went back, a young file that is not needed may hold older ones that are.
		inOrder := slices.IsSortedFunc(files, func(a, b storage.File) int { return a.Modified.Compare(b.Modified) })
		if do.purge > purge || do.evict > evict || inOrder && (do.purge != purge || do.evict != evict) {
			t.Fatalf("got %+v, want to purge %d and evict %d", do, purge, evict)
		}
		if free.purge != count(true, len(files)) || free.evict != count(false, len(files)) || free.held != 0 {
			t.Fatalf("without a reader: %+v", free)
		}
		if do.purge < count(true, 0) || do.evict < count(false, 0) {
			t.Fatalf("%+v keeps files past the grace", do)
		}
		if do.held != max(free.purge-do.purge, free.evict-do.evict) || do.held > 0 && needed >= len(files)-1 {
			t.Fatalf("%+v miscounts what is held; without a reader: %+v", do, free)
		}
		if do.overdue > 0 && !slices.ContainsFunc(files[:len(files)-1], func(f storage.File) bool { return f.Archived == "" }) {
			t.Fatalf("%+v, though all is archived", do)
		}
	})
}

func TestReadersCountForAWhileAfterTheyLeave(t *testing.T) {
	name := func(n int) string { return binlog.FileName(storage.BaseName, n) }
	files := []storage.File{{Name: name(999_999)}, {Name: name(1_000_000)}, {Name: name(1_000_001)}}
	all := readers{}
	for i, step := range []struct {
		present []Reader
		needed  int
		who     string
	}{
		{nil, 3, ""},
		{[]Reader{{"a", name(1_000_001)}, {"b", name(1_000_000)}}, 1, "b"},
		{[]Reader{{"a", name(1_000_001)}}, 1, "b"},
		{[]Reader{{"a", name(1_000_001)}, {"lost", name(999_997)}}, 2, "a"},
		{[]Reader{{"in a purged file", name(999_998)}}, 0, "in a purged file"},
		{nil, 0, "in a purged file"},
		{[]Reader{{"new mirror", ""}}, 0, "new mirror"},
	} {
		all.see(step.present, now.Add(time.Duration(i)*time.Minute), 2*time.Minute)
		if needed, who := all.slowest(files); needed != step.needed || who != step.who {
			t.Errorf("minute %d: got %d for %q, want %d for %q", i, needed, who, step.needed, step.who)
		}
	}
}

func TestCheckArchived(t *testing.T) {
	files := []storage.File{{Name: "1", Archived: "key", Evicted: true}, {Name: "2"}, {Name: "3", Archived: "key"}, {Name: "4"}, {Name: "5"}, {Name: "6"}, {Name: "7"}}
	for before, want := range map[string]string{"absent": "", "1": "", "2": "", "3": ": 2;", "4": ": 2;", "6": ": 2, 4, 5;", "7": ": 4 files, 2 to 6;"} {
		if err := CheckArchived(files, before); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("before %s: got %v, want %q", before, err, want)
		}
	}
}

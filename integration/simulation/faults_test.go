package simulation

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/binweave/binweave/internal/testkit/faultfs"
)

// kind is one way for the machine to fail.
type kind struct {
	name string
	// on lists the operations that it can strike, if not all.
	on []errorfs.OpKind
	// effect is what becomes of that operation and, if it lasts, of those after it.
	effect faultfs.Fault
	lasts  bool
	// leaves is set if the process ends, and returns the disk that the next one finds.
	leaves func(disk *faultfs.FS, seed uint64) *faultfs.FS
	// orderly lets the process use the disk until it has ended.
	orderly bool
}

var (
	writes = []errorfs.OpKind{errorfs.OpFileWrite, errorfs.OpFileWriteAt}
	syncs  = []errorfs.OpKind{errorfs.OpFileSync, errorfs.OpFileSyncData, errorfs.OpFileSyncTo}
	reads  = []errorfs.OpKind{errorfs.OpFileRead, errorfs.OpFileReadAt}

	kinds = []*kind{
		{name: "power cut, all unsynced data lost", effect: faultfs.Refuse, leaves: func(d *faultfs.FS, seed uint64) *faultfs.FS { return d.Crash(0, seed) }},
		{name: "power cut, some pages lost", effect: faultfs.ShortWrite, leaves: func(d *faultfs.FS, seed uint64) *faultfs.FS { return d.Crash(int(30+seed%70), seed) }},
		{name: "power cut, pages torn", effect: faultfs.TornWrite, leaves: (*faultfs.FS).Tear},
		{name: "kill", effect: faultfs.ShortWrite, leaves: sameDisk},
		{name: "orderly restart", leaves: sameDisk, orderly: true},
		{name: "short write", on: writes, effect: faultfs.ShortWrite},
		{name: "torn write", on: writes, effect: faultfs.TornWrite},
		{name: "I/O error, once", effect: faultfs.Refuse},
		{name: "read error, once", on: reads, effect: faultfs.Refuse},
		{name: "I/O errors for a while", effect: faultfs.Refuse, lasts: true},
		{name: "full disk for a while", on: []errorfs.OpKind{errorfs.OpCreate}, effect: faultfs.Full, lasts: true},
		{name: "failed sync, pages marked clean", on: syncs, effect: faultfs.SyncForgets},
		{name: "failed sync, pages dropped", on: syncs, effect: faultfs.SyncDrops},
	}
)

func sameDisk(disk *faultfs.FS, _ uint64) *faultfs.FS { return disk }

// fault is one planned failure. Once armed, it lets skip of the operations pass that it could strike.
type fault struct {
	*kind
	// step is when it is armed, unless it is the next of another: then it is when that strikes, and meets the recovery.
	step   int
	path   string
	skip   int
	length time.Duration
	seed   uint64
	next   *fault
}

func planFaults(random *rand.Rand, steps int) (first []*fault) {
	var last *fault
	for range 3 + random.IntN(6) {
		f := &fault{
			kind: pick(random, kinds...), step: random.IntN(steps), seed: random.Uint64(),
			path:   pick(random, "", "", "", "", "binlog", "index", "journal", "relay", "relay/0", "MANIFEST"),
			length: pick(random, time.Millisecond, 300*time.Millisecond, 1500*time.Millisecond),
		}
		within := pick(random, 2, 8, 32, 128)
		if f.on != nil {
			within /= 4
		}
		if f.path != "" {
			within /= 4
		}
		f.skip = random.IntN(within + 1)
		if last != nil && random.IntN(2) == 0 {
			last.next = f
		} else {
			first = append(first, f)
		}
		last = f
	}
	return first
}

// injector decides the fate of every operation on the disk.
type injector struct {
	notes *notes

	mu     sync.Mutex
	random *rand.Rand
	armed  []*fault
	// lasting holds until a time, also across restarts.
	lasting faultfs.Fault
	until   time.Time
	// fatal is what has ended the present process, and stop tells that.
	fatal      *fault
	stop       func()
	recovering bool
}

func (s *injector) with(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *injector) rule(op errorfs.Op) faultfs.Fault {
	var yields bool
	s.with(func() { yields = s.random.IntN(8) == 0 })
	if yields {
		runtime.Gosched() // as a real disk would make it
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fatal != nil && !s.fatal.orderly {
		return faultfs.Refuse
	}
	for i, f := range s.armed {
		if f.on != nil && !slices.Contains(f.on, op.Kind) || !strings.Contains(op.Path, f.path) {
			continue
		}
		f.skip--
		if f.skip < 0 {
			s.armed = slices.Delete(s.armed, i, i+1)
			return s.inject(f, op)
		}
	}
	if time.Now().Before(s.until) {
		return s.lasting
	}
	return faultfs.None
}

func (s *injector) inject(f *fault, op errorfs.Op) faultfs.Fault {
	s.notes.count(f.name)
	s.notes.logf("%s, at operation %d on %s", f.name, op.Kind, op.Path)
	if s.recovering {
		s.notes.count(inRecovery)
	}
	if strings.HasSuffix(op.Path, ".sst") || strings.HasSuffix(op.Path, ".blob") {
		s.notes.count(inTables)
	}
	if f.next != nil {
		s.armed = append(s.armed, f.next)
	}
	if f.lasts {
		s.lasting, s.until = f.effect, time.Now().Add(f.length)
	}
	if f.leaves != nil {
		s.fatal = f
		s.stop()
	}
	return f.effect
}

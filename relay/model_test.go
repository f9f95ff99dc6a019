package relay

import (
	"bytes"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"pgregory.net/rapid"

	"github.com/binweave/binweave/internal/testkit/faultfs"
)

// tester is what *testing.T and *rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(string, ...any)
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func open(t tester, disk vfs.FS, quota int64) *Relay {
	t.Helper()
	r, err := Open(Options{FS: disk, Dir: "relay", Quota: quota})
	check(t, err)
	return r
}

// reopen opens a queue with all that survived of it, and returns that.
func reopen(t tester, r *Relay, channel string, spools ...Spool) (q *Queue, survived []byte) {
	t.Helper()
	q, err := r.Queue(channel, 0, nil, func(in io.Reader) (_ int64, _ []Spool, err error) {
		survived, err = io.ReadAll(in)
		return int64(len(survived)), spools, err
	})
	check(t, err)
	return q, survived
}

// noise never repeats, so that no stale page can equal a new one.
type noise struct{ *rand.ChaCha8 }

func newNoise() noise { return noise{rand.NewChaCha8([32]byte{})} }

func (n noise) next(size int) []byte {
	b := make([]byte, size)
	_, _ = n.Read(b)
	return b
}

func (q *Queue) stall() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stalled = true
}

func spool(t tester, q *Queue, data []byte) Spool {
	t.Helper()
	w := q.NewSpool()
	check(t, w.Append(data[:len(data)/3]))
	check(t, w.Append(data[len(data)/3:]))
	s, err := w.Finish()
	check(t, err)
	return s
}

type modelSpool struct {
	data []byte
	at   int // the queue's length when it was finished
}

// model is one queue, as a slice of all its bytes ever.
type model struct {
	noise
	disk  *faultfs.FS
	relay *Relay
	queue *Queue

	bytes                  []byte
	trimmed, read, durable int
	spools                 map[Spool]modelSpool
}

var sizes = rapid.OneOf(
	rapid.SampledFrom([]int{pageSize, 1, pageSize - 1, pageSize + 1, window + 2*pageSize}),
	rapid.IntRange(1, 3*pageSize),
)

func (m *model) liveSpools() []Spool {
	return slices.SortedFunc(maps.Keys(m.spools), func(a, b Spool) int { return int(a.ID) - int(b.ID) })
}

func (m *model) append(t *rapid.T) {
	p := m.next(sizes.Draw(t, "size"))
	m.bytes = append(m.bytes, p...)
	check(t, m.queue.Append(p))
	if m.queue.stalled && len(m.queue.pages) > window/pageSize {
		t.Fatalf("a stalled queue keeps %d pages in memory", len(m.queue.pages))
	}
}

func (m *model) readUpTo(t *rapid.T, size int) {
	for p := make([]byte, size); len(p) > 0; {
		n, err := m.queue.Read(p)
		check(t, err)
		if n == 0 && m.read == len(m.bytes) {
			return
		}
		if n == 0 || !bytes.HasPrefix(m.bytes[m.read:], p[:n]) {
			t.Fatalf("read %d wrong bytes at %d of %d", n, m.read, len(m.bytes))
		}
		m.read, p = m.read+n, p[n:]
	}
}

// restart opens the queue again, as a channel whose last record is incomplete may.
func (m *model) restart(t *rapid.T) {
	m.relay = open(t, m.disk, 1<<30)
	var survived []byte
	var err error
	m.queue, err = m.relay.Queue("east", int64(m.trimmed), nil, func(in io.Reader) (int64, []Spool, error) {
		survived, err = io.ReadAll(in)
		end := m.trimmed + len(survived)
		if !bytes.HasPrefix(m.bytes[m.trimmed:], survived) || end < m.durable {
			t.Fatalf("the bytes %d to %d survived, and are no prefix or end before %d", m.trimmed, end, m.durable)
		}
		if rapid.Bool().Draw(t, "incomplete") {
			end = max(end-sizes.Draw(t, "cut"), m.trimmed)
		}
		m.bytes, m.read, m.durable = m.bytes[:end], m.trimmed, end
		return int64(end), m.liveSpools(), err
	})
	check(t, err)
	for s, made := range m.spools {
		if m.queue.HasSpool(s) {
			m.spools[s] = modelSpool{made.data, 0}
			continue
		}
		if len(survived) > 0 && m.trimmed+len(survived) > made.at {
			t.Fatalf("spool %v is lost, but bytes appended after it are not", s)
		}
		check(t, m.queue.DropSpool(s)) // which must not count against the others
		delete(m.spools, s)
	}
}

func (m *model) verify(t *rapid.T) {
	size := int64(len(m.bytes) - m.trimmed)
	for s, made := range m.spools {
		got, err := io.ReadAll(m.queue.OpenSpool(s))
		if err != nil || !bytes.Equal(got, made.data) {
			t.Fatalf("spool %v differs: %v", s, err)
		}
		size += s.Size
	}
	if got := m.queue.Size(); got != size {
		t.Fatalf("Size is %d, want %d", got, size)
	}
}

func TestQueueAgainstASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{noise: newNoise(), disk: faultfs.New(), spools: map[Spool]modelSpool{}}
		m.restart(t)
		defer func() { check(t, m.relay.Close()) }()
		t.Repeat(map[string]func(*rapid.T){
			"append": m.append,
			"stall and append": func(t *rapid.T) {
				m.queue.stall()
				m.append(t)
			},
			"read": func(t *rapid.T) { m.readUpTo(t, sizes.Draw(t, "size")) },
			"trim": func(t *rapid.T) {
				m.trimmed = max(m.read-rapid.IntRange(0, pageSize).Draw(t, "short"), m.trimmed)
				check(t, m.queue.Trim(int64(m.trimmed)))
			},
			"tick": func(t *rapid.T) { check(t, m.relay.maintain(t.Context())) },
			"two ticks": func(t *rapid.T) {
				check(t, m.relay.maintain(t.Context()))
				check(t, m.relay.maintain(t.Context()))
				m.durable = len(m.bytes)
			},
			"spool": func(t *rapid.T) {
				if live := m.liveSpools(); len(live) > 1 {
					check(t, m.queue.DropSpool(live[0]))
					delete(m.spools, live[0])
				}
				data := m.next(sizes.Draw(t, "size"))
				m.spools[spool(t, m.queue, data)] = modelSpool{data, len(m.bytes)}
				m.verify(t)
			},
			"restart": func(t *rapid.T) {
				if keep := rapid.SampledFrom([]int{0, 50, 100, -1}).Draw(t, "unsynced percent kept"); keep < 0 {
					m.durable = len(m.bytes)
				} else {
					if rapid.Bool().Draw(t, "memtable was full") {
						check(t, m.relay.db.Flush())
					}
					m.disk = m.disk.Crash(keep, 0)
				}
				check(t, m.relay.Close())
				m.restart(t)
				m.verify(t)
			},
		})
		m.readUpTo(t, len(m.bytes)+1)
		m.verify(t)
	})
}

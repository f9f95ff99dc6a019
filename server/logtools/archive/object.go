package archive

import (
	"fmt"
	"io"
	"sync"

	"github.com/binweave/binweave/storage"
)

const (
	// window is how much of an object is remembered. A dump goes back a little
	// at every block, and to the start of each event that is larger than one.
	window = 2 << 20
	step   = 256 << 10
	// maxOpenFiles bounds the memory of those windows.
	maxOpenFiles = 32
)

// object reads through one request for as long as its reader goes forward.
type object struct {
	store *Store
	key   string
	size  int64

	mu sync.Mutex
	// ring holds the bytes from start to end, each at its offset modulo the length. body, if open, stands at end.
	ring       []byte
	start, end int64
	body       io.ReadCloser
	// counted is set while it is among the store's openFiles.
	counted bool
}

// Open implements storage.Archive.
func (s *Store) Open(key, suffix string) (storage.Part, error) {
	body, size, err := s.get(key+suffix, 0)
	if err != nil {
		return nil, err
	}
	if size < 0 {
		body.Close()
		return nil, s.explain(key, fmt.Errorf("it sent %s without a length", key+suffix))
	}
	o := &object{store: s, key: key + suffix, size: size, body: body}
	o.counted = suffix == "" // an index is small, and open only briefly
	if o.counted && s.openFiles.Add(1) > maxOpenFiles {
		o.Close()
		return nil, fmt.Errorf("%d readers are in archived files, which is the limit; try again", maxOpenFiles)
	}
	o.ring = make([]byte, min(o.size, window))
	return o, nil
}

func (o *object) Size() (int64, error) { return o.size, nil }

func (o *object) ReadAt(p []byte, offset int64) (n int, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for n < len(p) && err == nil {
		switch at := offset + int64(n); {
		case at >= o.size:
			err = io.EOF
		case at < o.start || at > o.end+window:
			o.closeBody()
			o.start, o.end = at, at
		case at < o.end:
			n += copy(p[n:], o.slice(at, o.end))
		default:
			err = o.fill()
		}
	}
	return n, err
}

// slice returns the place of the bytes between two offsets, as far as that is in one piece.
func (o *object) slice(from, to int64) []byte {
	rest := o.ring[from%int64(len(o.ring)):]
	return rest[:min(to-from, int64(len(rest)))]
}

// fill reads on. A store drops the request of a reader that pauses, so only a new one's failure counts.
func (o *object) fill() error {
	isNew := o.body == nil
	if isNew {
		body, rest, err := o.store.get(o.key, o.end)
		if err != nil {
			return err
		}
		o.body = body
		if rest != o.size-o.end {
			o.closeBody()
			return o.store.explain(o.key, fmt.Errorf("it offers %d bytes of %s from offset %d, and had %d in all", rest, o.key, o.end, o.size))
		}
	}
	into := o.slice(o.end, min(o.end+step, o.size))
	o.start = max(o.start, o.end+int64(len(into)-len(o.ring)))
	n, err := io.ReadAtLeast(o.body, into, 1)
	o.end += int64(n)
	if err != nil {
		o.closeBody()
		if isNew {
			return o.store.explain(o.key, err)
		}
	}
	return nil
}

func (o *object) closeBody() {
	if o.body != nil {
		o.body.Close()
		o.body = nil
	}
}

func (o *object) Close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closeBody()
	if o.counted {
		o.counted = false
		o.store.openFiles.Add(-1)
	}
	return nil
}

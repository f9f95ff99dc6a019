package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/internal/varint"
)

// The journal holds the commit records. Its version covers all that storage
// writes, and the state that others save through it.
//
//	"binweave" | version u32 | snapshot frame | one frame per commit … | empty frame | zeros
//
// A frame is a list of changes: an operation, a key and a value each. The empty
// one is written once the frame before it is synced, and the next overwrites it.
// It shows that a bad last commit record was damaged later, not torn.
const (
	journalName   = "journal"
	journalMagic  = "binweave"
	formatVersion = 1
	firstFrame    = int64(len(journalMagic) + 4)
	// journalLimit bounds what Open has to replay, past the snapshot's own size.
	journalLimit = 4 << 20
)

const (
	opPut = iota + 1
	opDelete
	// opExtend repeats bytes appended to an index file, which can then go
	// unsynced. The key is its name; the value, an offset and the bytes.
	opExtend
)

// record is a frame under construction.
type record []byte

func (r *record) add(op int, key string, value []byte) {
	if len(*r) == 0 {
		*r = openFrame(*r)
	}
	*r = varint.AppendBytes(varint.AppendBytes(varint.Append(*r, op), key), value)
}

// extension is one opExtend.
type extension struct {
	name   string
	offset int64
	data   []byte
}

// state is the sum of all commit records.
type state map[string][]byte

// apply carries out a frame's changes, and passes its extensions to extend.
func (s state) apply(payload []byte, extend func(extension)) bool {
	in := varint.Reader{Rest: payload}
	for len(in.Rest) > 0 {
		switch op, key, value := in.Uint(), in.Bytes(), in.Bytes(); op {
		case opPut:
			s[string(key)] = append(s[string(key)][:0], value...)
		case opDelete:
			delete(s, string(key))
		case opExtend:
			if extend != nil {
				v := varint.Reader{Rest: value}
				offset := v.Int()
				extend(extension{string(key), offset, v.Rest})
			}
		default:
			return false
		}
	}
	return !in.Short
}

func readWhole(fs vfs.FS, path string) ([]byte, error) {
	file, err := fs.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// A server may be appending, so keep to the length at one moment.
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	all := make([]byte, info.Size())
	_, err = io.ReadFull(file, all)
	return all, err
}

// readJournal replays the journal at path. Only its last frame can be torn,
// since each is synced before the next is written.
func readJournal(fs vfs.FS, path string) (state, []extension, error) {
	all, err := readWhole(fs, path)
	if err != nil {
		return nil, nil, err
	}
	rest, ok := bytes.CutPrefix(all, []byte(journalMagic))
	if !ok || len(rest) < 4 {
		return nil, nil, fmt.Errorf("%w: %s is not a journal", ErrCorrupt, path)
	}
	if version := le.Uint32(rest); version != formatVersion {
		return nil, nil, fmt.Errorf("%s has format version %d, and this binweave reads version %d; use the newer binweave that wrote it", path, version, formatVersion)
	}

	s := state{}
	var extensions []extension
	for at := firstFrame; at == firstFrame || at < int64(len(all)); {
		payload, ok := intactFrame(all[at:], at)
		if !ok && at > firstFrame && !holdsFrame(all, at+1) {
			break
		}
		if !ok || !s.apply(payload, func(e extension) { extensions = append(extensions, e) }) {
			return nil, nil, fmt.Errorf("%w: bad commit record at %s:%d; restore the data directory from a copy", ErrCorrupt, path, at)
		}
		at += int64(frameHeaderSize + len(payload))
	}
	return s, extensions, nil
}

// holdsFrame tells damage, which has intact frames after it, from a torn tail.
func holdsFrame(all []byte, from int64) bool {
	end := int64(len(bytes.TrimRight(all, "\x00"))) // no frame starts in the padding
	for at := from; at < end; at++ {
		if _, ok := intactFrame(all[at:], at); ok {
			return true
		}
	}
	return false
}

// lastIntactFrame returns the place of the last in a journal's run of intact frames.
func lastIntactFrame(all []byte) (start, end int64) {
	for start, end = firstFrame, firstFrame; end < int64(len(all)); {
		payload, ok := intactFrame(all[end:], end)
		if !ok {
			break
		}
		start, end = end, end+int64(frameHeaderSize+len(payload))
	}
	return start, end
}

// journal appends commit records. Its methods are safe for concurrent use.
type journal struct {
	fs  vfs.FS
	dir string

	mu          sync.Mutex
	state       state
	file        vfs.File
	size, limit int64
	padded      int64
	failed      error
	// number is the head's. Once a copy has asked, recent holds the latest commits' changes.
	number     int64
	copied     bool
	recent     []changes
	recentSize int
}

// makeDurable makes the journal durable as it reads now, and needs no room for that.
// Its last writer may have died before a sync, or after one that failed and
// that no other makes up for: a record with no frame after it is written again.
func (j *journal) makeDurable() error {
	path := j.fs.PathJoin(j.dir, journalName)
	all, err := readWhole(j.fs, path)
	if err != nil {
		return err
	}
	last, end := lastIntactFrame(all)
	// The snapshot was synced before it got its name.
	if last > firstFrame && end-last > frameHeaderSize {
		file, err := j.fs.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		_, err = file.WriteAt(all[last:end], last)
		if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return statefile.SyncDirs(j.fs, j.dir)
}

// commit makes r durable.
func (j *journal) commit(r record) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.commitLocked(r)
}

func (j *journal) commitLocked(r record) error {
	if j.failed != nil {
		return j.failed
	}
	if j.failed = j.write(r); j.failed == nil {
		j.state.apply(r[frameHeaderSize:], nil)
	}
	return j.failed
}

// padding follows small records, since a sync that need not record a new length takes half as long.
var padding [64 << 10]byte

func (j *journal) write(r record) error {
	sealFrame(r, j.size)
	if _, err := j.file.WriteAt(r, j.size); err != nil {
		return err
	}
	if end := j.size + int64(len(r)); end+frameHeaderSize > j.padded && len(r) < len(padding)/8 {
		if _, err := j.file.WriteAt(padding[:], end); err != nil {
			return err
		}
		j.padded = end + int64(len(padding))
	}
	if err := j.file.SyncData(); err != nil {
		return err
	}
	j.size += int64(len(r))
	empty := openFrame(nil)
	sealFrame(empty, j.size)
	_, err := j.file.WriteAt(empty, j.size)
	return err
}

func (j *journal) full() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.size > j.limit
}

// restart replaces the journal by a snapshot of its state. The index files
// must be synced first, since their extensions are dropped.
func (j *journal) restart() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.failed == nil {
		j.failed = j.writeSnapshot()
	}
	return j.failed
}

func (j *journal) writeSnapshot() error {
	r := record(openFrame(nil))
	for _, key := range slices.Sorted(maps.Keys(j.state)) {
		r.add(opPut, key, j.state[key])
	}
	sealFrame(r, firstFrame)
	all := append(le.AppendUint32([]byte(journalMagic), formatVersion), r...)

	path := j.fs.PathJoin(j.dir, journalName)
	file, err := j.fs.Create(path+".new", vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if j.file != nil {
		_ = j.file.Close() // all of it is synced
	}
	j.file, j.size, j.padded, j.limit = file, int64(len(all)), 0, 2*int64(len(all))+journalLimit
	if _, err := file.WriteAt(all, 0); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := j.fs.Rename(path+".new", path); err != nil {
		return err
	}
	return statefile.SyncDirs(j.fs, j.dir)
}

// replace goes on as another journal of the same file, which has just been opened.
func (j *journal) replace(next *journal) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.state, j.file, j.size, j.limit, j.padded, j.failed = next.state, next.file, next.size, next.limit, next.padded, next.failed
	j.number, j.recent, j.recentSize = next.number, nil, 0
}

func (j *journal) close() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.failed = errClosed
	if j.file == nil {
		return nil
	}
	file := j.file
	j.file = nil
	return file.Close()
}

var errClosed = errors.New("the global log is closed")

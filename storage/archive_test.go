package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"testing"

	"github.com/binweave/binweave/internal/testkit/faultfs"
)

// shelf is an archive in memory.
type shelf map[string][]byte

type shelved struct{ *bytes.Reader }

func (shelved) Close() error           { return nil }
func (s shelved) Size() (int64, error) { return s.Reader.Size(), nil }

func (s shelf) Open(key, suffix string) (Part, error) {
	if data, ok := s[key+suffix]; ok {
		return shelved{bytes.NewReader(data)}, nil
	}
	return nil, fs.ErrNotExist
}

func (s shelf) take(t *testing.T, l *Log, name string) {
	for _, suffix := range Parts() {
		var out bytes.Buffer
		check(t, l.ReadPart(name, suffix, &out))
		s[name+suffix] = out.Bytes()
	}
	check(t, l.SetArchived(name, name))
}

// A leader's last commit can be undone until the next. That must end when a file which it closed is deleted.
func TestFilesOfTheLastCommitStayGoneAfterACrash(t *testing.T) {
	for _, evict := range []bool{false, true} {
		disk, archive := faultfs.New(), shelf{}
		opts := options(disk, 1<<20)
		opts.Archive = archive
		l := mustOpen(t, opts)
		l.Lead("a server", func(int64) error { return nil })
		check(t, l.Commit())
		write(l, 10)
		l.Rotate()
		want := []txn{write(l, 20)}
		check(t, l.Commit())
		if evict {
			want = scan(t, l)
			wantError(t, l.Evict(fileName(1)), "is not archived")
			archive.take(t, l, fileName(1))
			check(t, l.Evict(fileName(1)))
			wantError(t, l.SetArchived(fileName(1), ""), "only in the archive")
		} else {
			check(t, l.Purge(fileName(2)))
		}
		opts.FS = disk.Crash(0, 1)
		equal(t, "transactions", scan(t, mustOpen(t, opts)), want)
	}
}

func TestReadPartFindsAllDamage(t *testing.T) {
	l := mustOpen(t, onDisk(t, 1<<20))
	defer l.Close()
	write(l, 10)
	check(t, l.Commit())
	second := write(l, 10).Start
	l.Rotate()
	check(t, l.Commit())
	for _, suffix := range Parts() {
		path := l.partPath(1, suffix)
		intact, err := os.ReadFile(path)
		check(t, err)
		read := func(data []byte) error {
			check(t, os.WriteFile(path, data, 0o600))
			return l.ReadPart(second.File, suffix, io.Discard)
		}
		for at := 0; at < len(intact); at += stride() {
			flipped := bytes.Clone(intact)
			flipped[at] ^= 4
			if err := read(flipped); !errors.Is(err, ErrCorrupt) {
				t.Fatalf("%s with byte %d changed: %v", path, at, err)
			} else if suffix == "" && int64(at) == second.Offset+30 {
				wantError(t, err, fmt.Sprint("at ", second, ":"))
			}
			if err := read(intact[:at]); !errors.Is(err, ErrCorrupt) {
				t.Fatalf("%s cut to %d bytes: %v", path, at, err)
			}
		}
		check(t, read(intact))
	}
}

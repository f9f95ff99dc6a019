package redissource

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
)

const tailEvery = 50 * time.Millisecond

// aofFile is one of the files of an AOF.
type aofFile struct {
	Name string `json:"name"`
	// Seq is that of an incremental file, and Next that of the one to follow. Both are 0 for an AOF of one file.
	Seq  int `json:"seq,omitempty"`
	Next int `json:"next,omitempty"`
	// Sum is of the file's first Summed bytes, and tells it from a rewritten one.
	Sum    uint32 `json:"sum,omitempty"`
	Summed int64  `json:"summed,omitempty"`
}

// aofBase is the first file of an AOF, with a checksum of its first bytes. An RDB file has the time of its making there.
type aofBase struct {
	Name string `json:"name"`
	Sum  uint32 `json:"sum"`
}

func baseOf(dir string, files []aofFile) (aofBase, error) {
	file, err := os.Open(filepath.Join(dir, files[0].Name))
	if err != nil {
		return aofBase{}, err
	}
	defer file.Close()
	sum, err := sumOf(file, 128)
	return aofBase{files[0].Name, sum}, err
}

// checkBase notes the present base, unless another of its name has taken the place of the position's.
func (c *commandStream) checkBase(path string) error {
	files, err := listAOF(path)
	if err != nil || len(files) == 1 {
		return err
	}
	base, err := baseOf(aofFolder(path), files)
	if err != nil {
		return err
	} else if base.Name == c.at.Base.Name && base != c.at.Base {
		return errRewritten
	}
	c.at.Base = base
	return nil
}

var manifestLine = regexp.MustCompile(`(?m)^file (".*"|\S+) seq (\d+) type ([bi])\b`)

// aofFolder returns the one that the files are in.
func aofFolder(path string) string {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return path
	}
	return filepath.Dir(path)
}

// listAOF returns the files in order, for a file, a manifest, or the folder of a manifest.
func listAOF(path string) (files []aofFile, err error) {
	if aofFolder(path) == path {
		entries, err := os.ReadDir(path)
		entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool {
			return !strings.HasSuffix(e.Name(), ".manifest") || strings.HasPrefix(e.Name(), "temp-")
		})
		if len(entries) != 1 {
			return nil, errors.Join(err, fmt.Errorf("%s has %d manifests; name the server's appenddirname, its manifest, or an AOF of one file", path, len(entries)))
		}
		path = filepath.Join(path, entries[0].Name())
	}
	if !strings.HasSuffix(path, ".manifest") {
		_, err := os.Stat(path)
		return []aofFile{{Name: filepath.Base(path)}}, err
	}
	manifest, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for _, m := range manifestLine.FindAllStringSubmatch(string(manifest), -1) {
		f := aofFile{Name: m[1]}
		if name, err := strconv.Unquote(m[1]); err == nil {
			f.Name = name
		}
		if m[3] == "i" {
			f.Seq, _ = strconv.Atoi(m[2]) // the pattern has checked it
			f.Next = f.Seq + 1
			if len(files) > 0 {
				files[len(files)-1].Next = f.Seq
			}
		}
		files = append(files, f)
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s lists no file: %w", path, errMalformed)
	}
	return files, nil
}

const errRewritten = staleError("the AOF has been rewritten since the flow's position")

// readAOF is replicate for an AOF, which it follows as it grows.
func (c *commandStream) readAOF(ctx context.Context, fresh bool) error {
	path := c.flow.Source.Redis.AOF
	files, err := listAOF(path)
	if err != nil {
		return err
	}
	var source *redislink.Copy
	if fresh {
		if source, err = scanAOF(ctx, aofFolder(path), files); err != nil {
			return err
		}
		source.Anew = c.anew
		if err := c.beginCopy(*source); err != nil {
			return err
		}
		c.at.File, c.at.Base, c.at.Offset = files[0], aofBase{}, 0
	}
	c.update(func(s *change.SourceState) { s.Connected = true })
	for ; ; source = nil {
		if err := c.readFile(ctx, path, source); err != nil {
			return fmt.Errorf("%s after byte %d: %w", filepath.Join(aofFolder(path), c.at.File.Name), c.at.Offset, err)
		}
	}
}

func sumOf(file *os.File, size int64) (uint32, error) {
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, io.NewSectionReader(file, 0, size))
	return sum.Sum32(), err
}

// readFile returns nil once the position is in the next file. source is set if the file begins a full copy.
func (c *commandStream) readFile(ctx context.Context, path string, source *redislink.Copy) error {
	if err := c.checkBase(path); err != nil {
		return err
	}
	name := filepath.Join(aofFolder(path), c.at.File.Name)
	file, err := os.Open(name)
	if errors.Is(err, os.ErrNotExist) && source == nil {
		return errRewritten
	} else if err != nil {
		return err
	}
	defer file.Close()
	if sum, err := sumOf(file, c.at.File.Summed); err != nil {
		return err
	} else if sum != c.at.File.Sum {
		return errRewritten
	}
	in := newReader(file)
	if source != nil {
		if err := c.loadBase(ctx, file, in, *source); err != nil {
			return err
		}
	}
	for {
		// Redis writes no more to a file once it lists the next, so that is asked first.
		files, err := listAOF(path)
		if err != nil {
			return err
		} else if err := c.readRest(ctx, file, in); err != nil {
			return err
		}
		if i := slices.IndexFunc(files, func(f aofFile) bool { return f.Seq != 0 && f.Seq == c.at.File.Next }); i >= 0 {
			if in.offset != c.at.Offset || in.Buffered() > 0 {
				return fmt.Errorf("it ends inside a command: %w", errMalformed)
			}
			c.at.File, c.at.Offset = files[i], 0
			return nil
		}
		open, _ := file.Stat() // nil is the same as nothing
		if named, err := os.Stat(name); err != nil && c.at.File.Seq == 0 || err == nil && (!os.SameFile(open, named) || named.Size() < c.at.Offset) ||
			!slices.ContainsFunc(files, func(f aofFile) bool { return f.Name == c.at.File.Name }) {
			return errRewritten
		} else if !pause.For(ctx, tailEvery) {
			return ctx.Err()
		}
	}
}

// loadBase makes the target what the AOF begins with: an RDB file, or nothing.
func (c *commandStream) loadBase(ctx context.Context, file *os.File, in *reader, source redislink.Copy) error {
	source.Continues = true // the base alone cannot tell: its keys were counted with those of the commands
	if err := c.copy(source, func(emit func(...change.Command) error) error { return readBase(in, emit) }); err != nil {
		return err
	}
	c.at.Offset = in.offset
	if err := c.fingerprint(file); err != nil {
		return err
	}
	return c.endCopy(ctx)
}

func (c *commandStream) fingerprint(file *os.File) error {
	const most = 4096
	info, err := file.Stat()
	if f := &c.at.File; err == nil && f.Summed < min(info.Size(), most) {
		f.Summed = min(info.Size(), most)
		f.Sum, err = sumOf(file, f.Summed)
	}
	return err
}

// readRest reads from the position to the end. An unfinished transaction is read
// again later, since Redis cuts one off when it starts after a crash.
func (c *commandStream) readRest(ctx context.Context, file *os.File, in *reader) error {
	if _, err := file.Seek(c.at.Offset, io.SeekStart); err != nil {
		return err
	} else if err := c.fingerprint(file); err != nil {
		return err
	}
	in.Reset(file)
	in.offset = c.at.Offset
	err := c.follow(ctx, in, func(int64) error { return nil })
	if isCutShort(err) {
		err = nil
	}
	return errors.Join(err, c.flush(ctx, err == nil))
}

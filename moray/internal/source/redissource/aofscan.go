package redissource

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
)

func isCutShort(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

// hasBase reports whether an AOF begins with an RDB file. It fails if it begins with neither that nor a command.
func hasBase(in *reader) (bool, error) {
	switch head, _ := in.Peek(headerSize); { // a shorter file has no header
	case len(head) == 0 || head[0] == '*' || head[0] == '#':
		return false, nil
	case rdbHeader.Match(head):
		return true, nil
	default:
		return false, fmt.Errorf("it begins with %q: %w", head, errMalformed)
	}
}

// readBase reads the RDB file that an AOF begins with, if it has one.
func readBase(in *reader, emit func(...change.Command) error) error {
	if has, err := hasBase(in); !has {
		return err
	}
	_, err := readRDB(in, emit)
	if isCutShort(err) {
		return fmt.Errorf("it is cut short: %w", errMalformed)
	}
	return err
}

// checkAOF looks at the first bytes of an AOF.
func checkAOF(path string) error {
	files, err := listAOF(path)
	if err != nil {
		return err
	}
	file, err := os.Open(filepath.Join(aofFolder(path), files[0].Name))
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := hasBase(newReader(file)); err != nil {
		return fmt.Errorf("%s: %w", file.Name(), err)
	}
	return nil
}

// aofScan is what a first reading of an AOF has found.
type aofScan struct {
	redislink.Copy
	// named has a hash of each key that the commands write. Keys counts those of the base.
	named map[uint64]struct{}
}

// scanAOF reads all of an AOF and sends nothing. A full copy takes the target back to the
// AOF's base, so it must not begin unless the commands after that can be read too.
func scanAOF(ctx context.Context, dir string, files []aofFile) (*redislink.Copy, error) {
	base, err := baseOf(dir, files)
	if err != nil {
		return nil, err
	}
	s := &aofScan{Copy: redislink.Copy{Run: fmt.Sprint(base)}, named: map[uint64]struct{}{}}
	for i, f := range files {
		name := filepath.Join(dir, f.Name)
		if err := s.readFile(ctx, name, i == 0, i == len(files)-1); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	s.Keys += int64(len(s.named))
	return &s.Copy, nil
}

func (s *aofScan) readFile(ctx context.Context, name string, first, last bool) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	in := newReader(file)
	if first {
		err := readBase(in, func(commands ...change.Command) error {
			s.Keys, s.LastDB = s.Keys+1, max(s.LastDB, commands[0].DB)
			return ctx.Err()
		})
		if err != nil {
			return err
		}
	}
	for db := 0; ctx.Err() == nil; {
		offset := in.offset
		args, err := in.command()
		// Only the file that the server is writing may end inside a command.
		if isCutShort(err) && (last || in.offset == offset) {
			return nil
		} else if isCutShort(err) {
			return fmt.Errorf("it ends inside a command: %w", errMalformed)
		} else if err != nil {
			return fmt.Errorf("after byte %d: %w", offset, err)
		}
		toUpper(args[0])
		if string(args[0]) == "SELECT" {
			db, _ = strconv.Atoi(string(args[len(args)-1]))
			continue
		}
		redislink.Effects(change.Command{DB: db, Args: args}, s.note)
	}
	return ctx.Err()
}

func (s *aofScan) note(db int, key []byte, exists bool) {
	if hash := xxhash.Sum64(key) + uint64(db); exists {
		s.named[hash], s.LastDB = struct{}{}, max(s.LastDB, db)
	} else {
		delete(s.named, hash)
	}
}

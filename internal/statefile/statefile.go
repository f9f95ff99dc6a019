// Package statefile keeps a small JSON document in a file that only its owner
// can read, and that a crash leaves either old or new:
//
//	{"version": 1, "state": …}
package statefile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// File names a document, and the version of its format.
type File struct {
	Path    string
	Version int
}

type envelope[T any] struct {
	Version int `json:"version"`
	State   T   `json:"state"`
}

// ErrNewer marks state that a later release has written.
var ErrNewer = errors.New("a newer binweave has written this state; use the newer binweave")

// Encode stamps a value with the version of its format, for a file or a store.
func Encode(version int, state any) []byte {
	var text bytes.Buffer
	out := json.NewEncoder(&text)
	out.SetEscapeHTML(false)
	if err := out.Encode(envelope[any]{version, state}); err != nil {
		panic(err) // a type that JSON cannot hold
	}
	return bytes.TrimSuffix(text.Bytes(), []byte("\n"))
}

// Decode is the inverse of Encode. It refuses a newer version with ErrNewer.
func Decode(data []byte, version int, state any) error {
	var e envelope[json.RawMessage]
	err := json.Unmarshal(data, &e)
	if err == nil && e.Version > version {
		return fmt.Errorf("format version %d, where this binweave reads %d: %w", e.Version, version, ErrNewer)
	}
	if err != nil || e.Version < 1 || json.Unmarshal(e.State, state) != nil {
		return errors.New("the stored state is damaged, or is not binweave's; restore it from a copy") // the decoder's words could quote a password
	}
	return nil
}

// Load fills state from the file. A missing file leaves it as it is.
func (f File) Load(state any) error {
	text, err := os.ReadFile(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := Decode(text, f.Version, state); err != nil {
		return fmt.Errorf("%s: %w", f.Path, err)
	}
	return nil
}

// Save replaces the file, durably.
func (f File) Save(state any) error {
	var text bytes.Buffer
	if err := json.Indent(&text, Encode(f.Version, state), "", "  "); err != nil {
		return err
	}
	return Replace(f.Path, append(text.Bytes(), '\n'), 0o600)
}

// Replace writes a file durably, so that a crash leaves it either old or new. It has one writer at a time.
func Replace(path string, content []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return SyncDirs(vfs.Default, filepath.Dir(path))
}

// SyncDirs makes the names in folders durable, in the order given.
func SyncDirs(disk vfs.FS, paths ...string) error {
	for _, path := range paths {
		dir, err := disk.OpenDir(path)
		if err != nil {
			return err
		}
		if err := errors.Join(dir.Sync(), dir.Close()); err != nil {
			return err
		}
	}
	return nil
}

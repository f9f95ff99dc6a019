// Package statefile keeps a small JSON document in a file that only its owner
// can read, and that a crash leaves either old or new:
//
//	{"version": 1, "state": …}
package statefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// File names a document, and the version of its format.
type File struct {
	Path    string
	Version int
}

type envelope struct {
	Version int             `json:"version"`
	State   json.RawMessage `json:"state"`
}

// Load fills state from the file. A missing file leaves it as it is.
func (f File) Load(state any) error {
	text, err := os.ReadFile(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var e envelope
	if err = json.Unmarshal(text, &e); err == nil && e.Version > f.Version {
		return fmt.Errorf("%s has format version %d, and this binweave reads version %d; use the newer binweave that wrote it", f.Path, e.Version, f.Version)
	}
	if err != nil || json.Unmarshal(e.State, state) != nil {
		return fmt.Errorf("%s is damaged; restore it from a copy", f.Path) // the decoder's words could quote a password
	}
	return nil
}

// Save replaces the file, durably.
func (f File) Save(state any) error {
	inner, err := json.Marshal(state)
	if err != nil {
		return err
	}
	text, err := json.MarshalIndent(envelope{f.Version, inner}, "", "  ")
	if err != nil {
		return err
	}
	file, err := os.OpenFile(f.Path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(text, '\n'))
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), f.Path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(f.Path))
}

// SyncDir makes the names in a folder durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

package relay

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/zap"
)

// unlockedFS keeps Pebble from making its lock file.
type unlockedFS struct{ vfs.FS }

func (unlockedFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// Check reads every page of a relay that nobody has open, and changes nothing.
// It returns what is damaged, or else why this program must not use the relay.
func Check(dir string) (damage, refusal error) {
	defer recoverDamage(&damage)
	if err := checkMarker(vfs.Default, dir); err != nil {
		return err, nil
	}
	if err := CheckManifest(dir); err != nil {
		return err, nil
	}
	db, err := pebble.Open(dir, &pebble.Options{
		ReadOnly: true, FS: unlockedFS{vfs.Default}, Logger: logger{zap.NewNop().Sugar()},
		EventListener: &pebble.EventListener{DataCorruption: func(pebble.DataCorruptionInfo) {}}, // the read fails too
	})
	if errors.Is(err, pebble.ErrDBDoesNotExist) {
		return nil, nil
	} else if err != nil {
		return err, nil
	}
	defer db.Close()
	pages, err := db.NewIter(nil)
	if err != nil {
		return err, nil
	}
	for pages.First(); pages.Valid() && err == nil; pages.Next() {
		_, err = pages.ValueAndErr()
	}
	if closed := pages.Close(); err == nil {
		err = closed
	}
	if err != nil {
		return err, nil
	}
	if err := (&Relay{db: db, dir: dir}).checkVersion(); !errors.Is(err, pebble.ErrReadOnly) {
		return nil, err
	}
	return nil, nil
}

// recoverDamage turns a panic into an error. Pebble panics when it cannot open a
// blob file, because that is missing or has a damaged footer, and again when it is then closed.
func recoverDamage(err *error) {
	if fault := recover(); fault != nil {
		*err = fmt.Errorf("a blob file is missing or damaged (%v)", fault)
	}
}

// checkMarker fails for a folder that has tables and no marker of its manifest.
// Pebble would take that for a new database, and delete the tables.
func checkMarker(fs vfs.FS, dir string) error {
	names, _ := fs.List(dir) // Pebble reports a folder that it cannot read
	hasTables := slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, ".sst") })
	hasMarker := slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "marker.manifest.") })
	if hasTables && !hasMarker {
		return errors.New("it has tables, and the marker of their manifest is missing")
	}
	return nil
}

// CheckManifest fails if a relay's manifest has a bad record. Open takes that for a write
// that a power cut has torn, and deletes the tables that it and all later records list.
func CheckManifest(dir string) error {
	description, err := pebble.Peek(dir, vfs.Default)
	if err != nil || !description.Exists {
		return nil // Open reports the first, and makes a relay for the second
	}
	file, err := vfs.Default.Open(description.ManifestFilename)
	if err != nil {
		return nil // Open reports it
	}
	defer file.Close()
	records := record.NewReader(file, 0)
	for {
		next, err := records.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			_, err = io.Copy(io.Discard, next)
		}
		if err != nil {
			return fmt.Errorf("%s has a bad record: %w", description.ManifestFilename, err)
		}
	}
}

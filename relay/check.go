package relay

import (
	"errors"
	"io"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/zap"
)

// unlockedFS keeps Pebble from making its lock file.
type unlockedFS struct{ vfs.FS }

func (unlockedFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// Check reads every page of a relay that nobody has open, and changes nothing.
// It returns what is damaged, or else why this program must not use the relay.
func Check(dir string) (damage, refusal error) {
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
	if err := (&Relay{db: db, dir: dir}).stamp(); !errors.Is(err, pebble.ErrReadOnly) {
		return nil, err
	}
	return nil, nil
}

package change

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// RowError is the cause of a halt that one row has brought about. In a snapshot, whose
// transactions are only chunks of unrelated rows, an operator can then skip that row alone.
type RowError struct {
	error
	// Row is the Fingerprint of the row.
	Row int64
}

func (e *RowError) Unwrap() error { return e.error }

// AtRow notes in a halt which change has caused it. It passes any other error on.
func AtRow(err error, c *Change) error {
	if halt, halts := errors.AsType[*HaltError](err); halts && c.After != nil {
		halt.Err = &RowError{halt.Err, c.Fingerprint()}
	}
	return err
}

// Fingerprint returns a positive number that stands for the change's table and its new row's key,
// or all of that row if there is no key. It is stored in skip commands, so it must never change.
func (c *Change) Fingerprint() int64 {
	sum := xxhash.New()
	_, _ = sum.WriteString(c.Table.DB + "\x00" + c.Table.Name + "\x00")
	for i, v := range c.After {
		if len(c.Table.Key) == 0 || slices.Contains(c.Table.Key, i) {
			_, _ = sum.Write(binary.AppendUvarint([]byte{byte(v.Kind)}, uint64(len(v.Bytes))))
			_, _ = sum.Write(v.Bytes)
		}
	}
	return int64(sum.Sum64()>>2) + 1
}

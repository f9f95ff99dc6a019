package redissource

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
)

const (
	plainHash = 4
	// valkeyExpiringHash is a plainHash with each field's expiry after its value, in 8 bytes: -1 for none.
	valkeyExpiringHash = 22
)

// skipValkeyValue is skipValue for the types that only Valkey has.
func (f *rdb) skipValkeyValue(kind byte) bool {
	if kind != valkeyExpiringHash {
		return false
	}
	f.each(func() {
		f.strings(2)
		f.take(8)
	})
	return true
}

// restoreValkeyHash returns commands that Redis takes too: one restores the fields, and the others set their expiries.
func restoreValkeyHash(db int, key []byte, expiry int64, payload []byte) ([]change.Command, error) {
	f := &rdb{in: &reader{Reader: bufio.NewReader(bytes.NewReader(payload[1:]))}}
	count := f.length()
	plain := append([]byte{plainHash}, f.raw...)
	commands := make([]change.Command, 1)
	f.times(count, func() {
		f.raw = f.raw[:0]
		field := f.text()
		f.stored()
		plain = append(plain, f.raw...)
		if deadline := int64(f.little(8)); deadline >= 0 {
			commands = append(commands, change.Command{DB: db, Args: append(redislink.Words("HPEXPIREAT", string(key), strconv.FormatInt(deadline, 10), "FIELDS", "1"), field)})
		}
	})
	if f.err != nil {
		return nil, fmt.Errorf("the hash %.200q of database %d: %w", key, db, errMalformed)
	}
	plain = append(binary.LittleEndian.AppendUint16(plain, oldestFormat), make([]byte, 8)...)
	commands[0] = restore(db, key, expiry, restamp(plain))
	return commands, nil
}

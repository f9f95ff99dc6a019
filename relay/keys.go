package relay

import (
	"encoding/binary"
	"slices"
)

const (
	kindQueue = 'q'
	kindSpool = 's'
)

// keys is the prefix of one channel's keys.
type keys []byte

func keysOf(channel string) keys { return append([]byte(channel), 0) }

func (k keys) with(kind byte) []byte { return append(slices.Clip(k), kind) }

func (k keys) bounds() (from, to []byte) { return k, k.with(0xff) }

func (k keys) queuePage(page int64) []byte {
	return binary.BigEndian.AppendUint64(k.with(kindQueue), uint64(page))
}

func (k keys) spoolPage(id uint64, page int64) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(k.with(kindSpool), id), uint64(page))
}

// split returns a key's kind and its first number: a queue's page or a spool's id.
func (k keys) split(key []byte) (kind byte, number uint64) {
	return key[len(k)], binary.BigEndian.Uint64(key[len(k)+1:])
}

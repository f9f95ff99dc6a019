package redissink

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// keySet is keys of several databases, each as a hash of 64 bits with the number of
// the table that has written it. A key that a command has written has table 0.
//
// Each change can be written as an entry of a log, from which the set is made again:
//
//	'+' database hash table     a key is written
//	'-' database hash           a key is removed
//	'c' database                a database's keys are removed
//	's' database database       two databases are swapped
//
// A database is a varint, a hash has 8 bytes and a table 4, little-endian.
type keySet struct {
	databases map[int]*keyBuckets
	count     int
}

// keyBuckets is sorted lists, by the first bits of the hash. They take a third of the memory that a map would.
type keyBuckets [1 << bucketBits][]keyEntry

const bucketBits = 14

// keyEntry has the hash in two halves, so that it takes 12 bytes.
type keyEntry struct{ high, low, table uint32 }

func (e keyEntry) hash() uint64 { return uint64(e.high)<<32 | uint64(e.low) }

const opAdd, opRemove, opClear, opSwap = '+', '-', 'c', 's'

func hashKey(key []byte) uint64 { return xxhash.Sum64(key) }

func newKeySet() *keySet { return &keySet{databases: map[int]*keyBuckets{}} }

// find returns a hash's bucket, and the place in it where the hash is or would be.
func (s *keySet) find(db int, hash uint64) (bucket *[]keyEntry, place int, found bool) {
	buckets := s.databases[db]
	if buckets == nil {
		buckets = &keyBuckets{}
		s.databases[db] = buckets
	}
	bucket = &buckets[hash>>(64-bucketBits)]
	entries := *bucket
	place = likelyPlace(hash, len(entries))
	for place > 0 && entries[place-1].hash() >= hash {
		place--
	}
	for place < len(entries) && entries[place].hash() < hash {
		place++
	}
	return bucket, place, place < len(entries) && entries[place].hash() == hash
}

// likelyPlace says nearly where in its bucket a hash is, since hashes are spread evenly.
func likelyPlace(hash uint64, length int) int {
	return int(hash << bucketBits >> 32 * uint64(length) >> 32)
}

// table returns the number of the table that has written a key.
func (s *keySet) table(db int, hash uint64) (table uint32, found bool) {
	bucket, place, found := s.find(db, hash)
	if !found {
		return 0, false
	}
	return (*bucket)[place].table, true
}

// The methods that change the set append to a log, unless they find nothing to change.

func (s *keySet) add(log []byte, db int, hash uint64, table uint32) []byte {
	bucket, place, found := s.find(db, hash)
	switch {
	case !found:
		if len(*bucket) == cap(*bucket) { // append would double it
			*bucket = append(make([]keyEntry, 0, len(*bucket)+len(*bucket)/4+4), *bucket...)
		}
		*bucket = slices.Insert(*bucket, place, keyEntry{uint32(hash >> 32), uint32(hash), table})
		s.count++
	case (*bucket)[place].table == table:
		return log
	default:
		(*bucket)[place].table = table
	}
	return appendAdd(log, db, hash, table)
}

func appendOp(log []byte, op byte, db int) []byte {
	return binary.AppendUvarint(append(log, op), uint64(db))
}

func appendAdd(log []byte, db int, hash uint64, table uint32) []byte {
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(appendOp(log, opAdd, db), hash), table)
}

func appendRemove(log []byte, db int, hash uint64) []byte {
	return binary.LittleEndian.AppendUint64(appendOp(log, opRemove, db), hash)
}

func (s *keySet) remove(log []byte, db int, hash uint64) []byte {
	bucket, place, found := s.find(db, hash)
	if !found {
		return log
	}
	*bucket = slices.Delete(*bucket, place, place+1)
	s.count--
	return appendRemove(log, db, hash)
}

func (s *keySet) clear(log []byte, db int) []byte {
	buckets := s.databases[db]
	if buckets == nil {
		return log
	}
	for _, bucket := range buckets {
		s.count -= len(bucket)
	}
	delete(s.databases, db)
	return appendOp(log, opClear, db)
}

func (s *keySet) swap(log []byte, a, b int) []byte {
	s.databases[a], s.databases[b] = s.databases[b], s.databases[a]
	return binary.AppendUvarint(appendOp(log, opSwap, a), uint64(b))
}

// all yields each key with its database.
func (s *keySet) all(yield func(int, keyEntry) bool) {
	for db, buckets := range s.databases {
		if buckets == nil {
			continue
		}
		for _, bucket := range buckets {
			for _, entry := range bucket {
				if !yield(db, entry) {
					return
				}
			}
		}
	}
}

var errKeyLog = errors.New("the list of the flow's keys is damaged, or a newer binweave has written it")

// replay makes the changes of a log.
func (s *keySet) replay(log []byte) error {
	var unused []byte
	for len(log) > 0 {
		db, n := binary.Uvarint(log[1:])
		if n <= 0 {
			return errKeyLog
		}
		switch op, rest := log[0], log[1+n:]; {
		case op == opAdd && len(rest) >= 12:
			unused, log = s.add(unused[:0], int(db), binary.LittleEndian.Uint64(rest), binary.LittleEndian.Uint32(rest[8:])), rest[12:]
		case op == opRemove && len(rest) >= 8:
			unused, log = s.remove(unused[:0], int(db), binary.LittleEndian.Uint64(rest)), rest[8:]
		case op == opClear:
			unused, log = s.clear(unused[:0], int(db)), rest
		case op == opSwap:
			other, n := binary.Uvarint(rest)
			if n <= 0 {
				return errKeyLog
			}
			unused, log = s.swap(unused[:0], int(db), int(other)), rest[n:]
		default:
			return errKeyLog
		}
	}
	return nil
}

package redissource

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc64"
	"io"
	"regexp"
	"slices"
	"strconv"

	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
)

// The opcodes of an RDB file, as in Redis's rdb.h.
const (
	opSlotInfo   = 244
	opFunction   = 245
	opModuleAux  = 247
	opIdle       = 248
	opFrequency  = 249
	opAux        = 250
	opResize     = 251
	opExpiryMS   = 252
	opExpiry     = 253
	opSelect     = 254
	opEnd        = 255
	firstOpcode  = 240
	oldestFormat = 9
	// valkeyFormat is the first that has Valkey's own types, whose numbers Redis uses for others.
	valkeyFormat = 80
)

// rdbHeader is the first headerSize bytes of a file, with the version of its format.
var rdbHeader = regexp.MustCompile(`^(?:REDIS(\d{4})|VALKEY(\d{3}))$`)

const headerSize = 9

var jones = crc64.MakeTable(0x95ac9329ac4bc9b5)

// checksum is Redis's CRC-64, which inverts nothing where Go's does.
func checksum(sum uint64, b []byte) uint64 { return ^crc64.Update(^sum, jones, b) }

var errUnknown = errors.New("this binweave does not know it; upgrade binweave")

// rdb finds the ends of the values in an RDB file, and decodes only their keys.
// After a fault its methods read nothing and return zeros.
type rdb struct {
	in *reader
	// raw is all that is read of the present entry.
	raw               []byte
	version, streamDB int
	err               error
}

// readRDB turns a file into commands that make its keys and functions, and gives those of one key together.
// It returns the database that is selected where the replication stream goes on.
func readRDB(in *reader, emit func(...change.Command) error) (streamDB int, _ error) {
	f := &rdb{in: in}
	head := f.take(headerSize)
	if f.err != nil {
		return 0, f.err
	}
	if match := rdbHeader.FindSubmatch(head); match != nil {
		f.version, _ = strconv.Atoi(string(match[1]) + string(match[2])) // the pattern has checked it
	}
	if f.version < 5 {
		return 0, fmt.Errorf("the copy is in the format %q, and %w", head, errUnknown)
	}
	err := f.entries(emit)
	return f.streamDB, err
}

func (f *rdb) entries(emit func(...change.Command) error) error {
	var sum uint64
	var db int
	var expiry int64
	for f.err == nil {
		if sum, f.raw = checksum(sum, f.raw), f.raw[:0]; cap(f.raw) > 1<<20 {
			f.raw = nil
		}
		switch op := f.byte(); {
		case f.err != nil:
		case op == opEnd:
			sum = checksum(sum, f.raw)
			if stated := f.little(8); f.err == nil && stated != 0 && stated != sum {
				return fmt.Errorf("the copy's checksum is wrong: %w", errMalformed)
			}
			return f.err
		case op == opSelect:
			db = int(f.length())
		case op == opExpiryMS:
			expiry = max(int64(f.little(8)), 1)
		case op == opExpiry:
			expiry = max(1000*int64(f.little(4)), 1)
		case op == opFunction:
			if code := f.text(); f.err == nil {
				f.err = emit(change.Command{Args: append(redislink.Words("FUNCTION", "LOAD", "REPLACE"), code)})
			}
		case op == opAux:
			if name, value := f.text(), f.text(); string(name) == "repl-stream-db" {
				selected, _ := strconv.Atoi(string(value))
				f.streamDB = max(selected, 0)
			}
		case op >= firstOpcode:
			f.skipOpcode(op)
		default:
			f.err = f.key(op, db, expiry, emit)
			expiry = 0
		}
	}
	return f.err
}

func (f *rdb) skipOpcode(op byte) {
	switch op {
	case opResize:
		f.lengths(2)
	case opSlotInfo:
		f.lengths(3)
	case opIdle:
		f.length()
	case opFrequency:
		f.byte()
	case opModuleAux:
		f.lengths(3)
		f.moduleValues()
	default:
		f.err = fmt.Errorf("the copy has opcode %d, and %w", op, errUnknown)
	}
}

// key reads one, and gives the commands that make it.
func (f *rdb) key(kind byte, db int, expiry int64, emit func(...change.Command) error) error {
	key := f.text()
	start := len(f.raw)
	known := f.skipValue(kind)
	if f.err != nil {
		return f.err
	} else if !known {
		return fmt.Errorf("the key %.200q of database %d has type %d, and %w, or delete the key", key, db, kind, errUnknown)
	}
	payload := append(append(make([]byte, 0, len(f.raw)-start+1+footerSize), kind), f.raw[start:]...)
	payload = binary.LittleEndian.AppendUint16(payload, uint16(f.version))
	commands, err := restoreKey(db, key, expiry, payload[:len(payload)+8])
	if err != nil {
		return err
	}
	return emit(commands...)
}

// restoreKey returns the commands that make a key of a payload of DUMP, whose checksum it ignores.
func restoreKey(db int, key []byte, expiry int64, payload []byte) ([]change.Command, error) {
	if payload[0] == valkeyExpiringHash && binary.LittleEndian.Uint16(payload[len(payload)-footerSize:]) >= valkeyFormat {
		return restoreValkeyHash(db, key, expiry, payload)
	}
	return []change.Command{restore(db, key, expiry, restamp(payload))}, nil
}

// footerSize is that of a payload of DUMP: a version of two bytes, and a checksum.
const footerSize = 10

// restamp gives a payload the oldest version that has its type, so that an older server takes what it can read.
func restamp(payload []byte) []byte {
	footer := payload[len(payload)-footerSize:]
	if newer := slices.IndexFunc([]byte{15, 19, 21, 25}, func(last byte) bool { return payload[0] <= last }); newer >= 0 {
		binary.LittleEndian.PutUint16(footer, min(binary.LittleEndian.Uint16(footer), uint16(oldestFormat+newer)))
	}
	binary.LittleEndian.PutUint64(footer[2:], checksum(0, payload[:len(payload)-8]))
	return payload
}

var restoreWords = redislink.Words("RESTORE", "REPLACE", "ABSTTL")

// restore takes an expiry in milliseconds since 1970, or 0.
func restore(db int, key []byte, expiry int64, payload []byte) change.Command {
	return change.Command{DB: db, Args: [][]byte{restoreWords[0], key, strconv.AppendInt(nil, expiry, 10), payload, restoreWords[1], restoreWords[2]}}
}

func (f *rdb) take(n int) []byte {
	if f.err == nil && (n < 0 || n > maxValue-len(f.raw)) {
		f.err = fmt.Errorf("%w, or else a key is larger than the 1 GiB that Moray carries", errMalformed)
	}
	if f.err != nil {
		return make([]byte, 16)
	}
	start := len(f.raw)
	f.raw = slices.Grow(f.raw, n)[:start+n]
	_, f.err = io.ReadFull(f.in, f.raw[start:])
	f.in.offset += int64(n)
	if f.err != nil {
		clear(f.raw[start:]) // or an earlier entry's bytes would be read as this one's
	}
	return f.raw[start:]
}

func (f *rdb) byte() byte { return f.take(1)[0] }

func (f *rdb) little(size int) uint64 {
	var b [8]byte
	copy(b[:size], f.take(size))
	return binary.LittleEndian.Uint64(b[:])
}

// header reads a length or, if special is set, the number of a string's encoding.
func (f *rdb) header() (n uint64, special bool) {
	switch first := f.byte(); {
	case first>>6 == 1:
		return uint64(first&63)<<8 | uint64(f.byte()), false
	case first == 0x80:
		return uint64(binary.BigEndian.Uint32(f.take(4))), false
	case first == 0x81:
		return binary.BigEndian.Uint64(f.take(8)), false
	default:
		return uint64(first & 63), first>>6 != 0
	}
}

func (f *rdb) length() uint64 {
	n, special := f.header()
	if special && f.err == nil {
		f.err = errMalformed
	}
	return n
}

func (f *rdb) times(n uint64, do func()) {
	for ; n > 0 && f.err == nil; n-- {
		do()
	}
}

func (f *rdb) each(do func())   { f.times(f.length(), do) }
func (f *rdb) lengths(n uint64) { f.times(n, func() { f.length() }) }
func (f *rdb) strings(n uint64) { f.times(n, func() { f.stored() }) }

const encodingLZF = 3

// stored reads a string as it is kept. An integer has a size of -1, and a compressed string one above 0.
func (f *rdb) stored() (b []byte, size int) {
	switch n, special := f.header(); {
	case !special:
		return f.take(int(n)), 0
	case n < encodingLZF:
		return f.take(1 << n), -1
	case n == encodingLZF:
		packed, size := f.length(), f.length()
		return f.take(int(packed)), int(min(size, maxValue))
	}
	f.err = errMalformed
	return nil, 0
}

func (f *rdb) text() []byte {
	switch b, size := f.stored(); {
	case f.err != nil:
		return nil
	case size < 0:
		n := int64(int8(b[len(b)-1]))
		for _, x := range slices.Backward(b[:len(b)-1]) {
			n = n<<8 | int64(x)
		}
		return strconv.AppendInt(nil, n, 10)
	case size > 0:
		text := expand(b)
		if len(text) != size {
			f.err = errMalformed
		}
		return text
	default:
		return append([]byte{}, b...)
	}
}

// expand undoes LZF, up to any damage.
func expand(in []byte) (out []byte) {
	for len(in) > 1 {
		control := int(in[0])
		in = in[1:]
		if control < 32 {
			n := min(control+1, len(in))
			out, in = append(out, in[:n]...), in[n:]
			continue
		}
		n := control>>5 + 2
		if n == 9 && len(in) > 1 {
			n, in = n+int(in[0]), in[1:]
		}
		from := len(out) - (control&31)<<8 - int(in[0]) - 1
		for in = in[1:]; n > 0 && from >= 0; n, from = n-1, from+1 {
			out = append(out, out[from])
		}
	}
	return out
}

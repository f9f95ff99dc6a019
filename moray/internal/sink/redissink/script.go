package redissink

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
	"github.com/tinylib/msgp/msgp"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// program takes the record expected, the new one, the origin, the commands in MessagePack, their list
// for a note, and for the list of the flow's keys the field, the entries and the ends of a chunk, and the suspects.
const program = `
local call, key = redis.call, KEYS[1]
if (call('HGET', key, '` + recordField + `') or '') ~= ARGV[1] then return {-1} end
call('HSET', key, '` + redislink.OriginField + `', ARGV[3])
local words, unpack, at = cmsgpack.unpack(ARGV[4]), unpack, 0
local ok, failure = pcall(function()
  local i, n = 1, #words
  while i < n do
    local last = i + words[i]
    at = at + 1
    call(unpack(words, i + 1, last))
    i = last + 1
  end
end)
local gone = {}
if ok and ARGV[9] ~= '' then
  local suspects, db = cmsgpack.unpack(ARGV[9]), -1
  for i = 1, #suspects, 3 do
    if suspects[i] ~= db then db = suspects[i]; call('SELECT', db) end
    if call('EXISTS', suspects[i + 1]) == 0 then gone[#gone + 1] = suspects[i + 2] end
  end
end
gone = table.concat(gone)
call('SELECT', 0)
local chunk = ARGV[7] .. gone
if not ok and chunk ~= '' then chunk = chunk:sub(1, (struct.unpack('<I4', ARGV[8], 4 * at - 3))) end
if chunk ~= '' then call('HSET', key, ARGV[6], chunk) end
if ok then call('HSET', key, '` + recordField + `', ARGV[2]); return {0, gone} end
if ARGV[5] ~= '' then call('HSET', key, '` + recordField + `', ARGV[1] .. '\n' .. (at - 1) .. ARGV[5]) end
return {at, type(failure) == 'table' and failure.err or tostring(failure)}`

const (
	// maxArgs is below the 8000 values that Lua's stack holds.
	maxArgs = 7900
	// maxScript is half of proto-max-bulk-len as Redis sets it.
	maxScript = 256 << 20
)

// script is commands on their way into one call.
type script struct {
	// packed is a MessagePack array, whose length is filled in last: for each command the number
	// of its words, and then those. A table for each would cost the server more.
	packed       []byte
	count, words int
	db           int
	// txn is the one that commands are added for, and origin the server of the first.
	txn    *change.Txn
	origin binlog.UUID
	spans  []span
	// keyLog has what the commands add to the log of the flow's keys, and keyLogEnds its length before each, in four bytes.
	keyLog, keyLogEnds []byte
	// counted is set if the commands must not run twice, and direct if a script cannot run them.
	counted, direct bool
}

func (s *script) reset() {
	if cap(s.packed) > 2*batchSize {
		s.packed = nil
	}
	*s = script{packed: append(s.packed[:0], 0xdd, 0, 0, 0, 0), spans: s.spans[:0], keyLog: s.keyLog[:0], keyLogEnds: s.keyLogEnds[:0]}
}

func (s *script) begin(txn *change.Txn) {
	if s.txn == nil {
		s.origin = txn.Server
	}
	if s.txn == nil || s.txn.ID != txn.ID {
		s.spans = append(s.spans, span{id: txn.ID})
	}
	s.txn = txn
}

// skip reports whether the transaction's next command is among the first that ran.
func (s *script) skip(ran int) bool {
	last := &s.spans[len(s.spans)-1]
	if last.skipped < ran {
		last.skipped++
		return true
	}
	return false
}

func (s *script) addWords(db int, words ...string) { s.add(db, redislink.Words(words...)...) }

// addOwn adds a command that is not one of the transaction's.
func (s *script) addOwn(db int, words ...string) {
	s.addWords(db, words...)
	if len(s.spans) > 0 {
		last := &s.spans[len(s.spans)-1]
		last.own = append(last.own, last.sent-1)
	}
}

var noCommands = msgp.AppendArrayHeader(nil, 0)

var notInScripts = [][]byte{[]byte("FUNCTION"), []byte("EVAL"), []byte("EVALSHA"), []byte("SCRIPT")}

func (s *script) add(db int, args ...[]byte) {
	if db != s.db {
		s.db = db
		s.addOwn(db, "SELECT", strconv.Itoa(db))
	}
	s.keyLogEnds = binary.LittleEndian.AppendUint32(s.keyLogEnds, uint32(len(s.keyLog)))
	s.packed = msgp.AppendUint32(s.packed, uint32(len(args)))
	for _, arg := range args {
		s.packed = msgp.AppendStringFromBytes(s.packed, arg)
	}
	s.count, s.words = s.count+1, s.words+1+len(args)
	if len(s.spans) > 0 {
		s.spans[len(s.spans)-1].sent++
	}
	s.direct = s.direct || len(args) > maxArgs || len(s.packed) > maxScript ||
		slices.ContainsFunc(notInScripts, func(name []byte) bool { return len(name) == len(args[0]) && bytes.EqualFold(name, args[0]) })
}

// unpack returns the commands again.
func (s *script) unpack() (commands [][]any) {
	for rest := s.packed[5:]; len(rest) > 0; {
		var n uint32
		n, rest, _ = msgp.ReadUint32Bytes(rest) // add has written it
		args := make([]any, n)
		for i := range args {
			args[i], rest, _ = msgp.ReadStringZC(rest)
		}
		commands = append(commands, args)
	}
	return commands
}

// run sends the script, with the record that is to follow it.
func (t *target) run(ctx context.Context, record string) error {
	s := &t.script
	for page, data := range t.names.Unsaved() {
		s.addOwn(0, "HSET", t.key, namesField(page), string(data))
	}
	var field string
	var suspects []byte
	if t.written != nil {
		field, suspects = chunkField(t.written.next), t.written.packSuspects()
	}
	if len(s.keyLog) == 0 {
		s.keyLogEnds = s.keyLogEnds[:0]
	}
	eval := func(c redis.Scripter, expected string, commands, list []byte) *redis.Cmd {
		return c.Eval(ctx, program, []string{t.key}, expected, record, s.origin.String(), commands, list, field, s.keyLog, s.keyLogEnds, suspects)
	}
	binary.BigEndian.PutUint32(s.packed[1:], uint32(s.words))
	var reply []any
	var err error
	switch {
	case s.direct:
		reply, err = t.runDirectly(ctx, record, func(c redis.Scripter) *redis.Cmd { return eval(c, record, noCommands, nil) })
	case s.counted:
		reply, err = eval(t.client, t.record, s.packed, appendSpans(nil, s.spans)).Slice()
	default:
		reply, err = eval(t.client, t.record, s.packed, nil).Slice()
	}
	if err != nil {
		return err
	}
	switch at, _ := reply[0].(int64); {
	case at < 0:
		return serial.ErrMoved
	case at == 0:
		t.record = record
		if t.written == nil {
			return nil
		}
		clear(t.written.suspects)
		return t.written.appended(len(s.keyLog), fmt.Sprint(reply[1]))
	case s.counted:
		return t.refusal(int(at-1), fmt.Sprint(reply[1])).torn()
	default:
		return t.refusal(int(at-1), fmt.Sprint(reply[1])).unapplied()
	}
}

// runDirectly uses MULTI, which goes on past a command that fails. It ends with the
// program, which has no commands then and only keeps the list of keys, and returns its reply.
func (t *target) runDirectly(ctx context.Context, record string, finish func(redis.Scripter) *redis.Cmd) ([]any, error) {
	s, commands := &t.script, t.script.unpack()
	var replies []redis.Cmder
	var stored, finished *redis.Cmd
	err := t.client.Watch(ctx, func(tx *redis.Tx) error {
		if now, err := tx.HGet(ctx, t.key, recordField).Result(); err != nil && !errors.Is(err, redis.Nil) {
			return err
		} else if now != t.record {
			return serial.ErrMoved
		}
		var err error
		replies, err = tx.TxPipelined(ctx, func(p redis.Pipeliner) error {
			p.HSet(ctx, t.key, redislink.OriginField, s.origin.String())
			for _, args := range commands {
				p.Do(ctx, args...)
			}
			p.Do(ctx, "SELECT", 0)
			stored = p.Do(ctx, "HSET", t.key, recordField, record)
			finished = finish(p)
			return nil
		})
		return err
	}, t.key)
	if _, answered := errors.AsType[redis.Error](err); errors.Is(err, redis.TxFailedErr) {
		return nil, serial.ErrMoved
	} else if err != nil && (!answered || replies == nil) {
		return nil, err
	}
	i := slices.IndexFunc(replies[1:1+len(commands)], func(reply redis.Cmder) bool {
		return reply.Err() != nil && !errors.Is(reply.Err(), redis.Nil) && !redis.IsExecAbortError(reply.Err())
	})
	failure, committed := finished.Err(), stored.Err() == nil
	if i >= 0 {
		refused := replies[1+i].Err()
		if !committed && replies[0].Err() != nil && replies[0].Err().Error() == refused.Error() {
			return nil, refused // as when the server is out of memory
		} else if !committed {
			return nil, t.refusal(i, refused.Error()).unapplied()
		}
		failure = t.refusal(i, refused.Error()).overrun()
	}
	if !committed {
		return nil, serial.TargetFaultf("", "the target refuses a command that it does not know or allow: %w", err)
	} else if failure != nil {
		// The record would say that all is well. Without it the target counts as having lost what it had.
		return nil, errors.Join(failure, t.client.HDel(ctx, t.key, recordField).Err())
	}
	return finished.Slice()
}

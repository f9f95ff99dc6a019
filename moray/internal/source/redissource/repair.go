package redissource

import (
	"context"
	"errors"
	"hash/maphash"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
)

const (
	// maxKeys bounds the deadlines that are remembered, and the keys that wait to be repaired.
	maxKeys = 1 << 20
	// clockSlack is how far ahead of this machine's the target's clock may be.
	clockSlack = 5 * time.Second
	roundEvery = time.Second
	// A round begins when the flow is this near to the server, and reads so much at a time.
	nearBytes, repairSize, repairCount = 1 << 20, 16 << 20, 100
	// passed and never are deadlines.
	passed, never = 0, math.MaxInt64
)

type key = redislink.Key

// ttlRepairer deals with keys that the target may have expired by its own clock
// before the command that extended their TTL arrived. It reads those from the server
// with the offset that they belong to, and restores them at that place in the
// stream. Until then the checkpoint stays before the command. A nil ttlRepairer does nothing.
type ttlRepairer struct {
	*replica
	id binlog.GTID

	// deadlines has when keys expire, in milliseconds. If complete is set, the others never do.
	seed      maphash.Seed
	deadlines map[uint64]int64
	complete  bool
	// suspects has, for each key whose TTL was extended, the earliest deadline that it had.
	suspects map[key]int64
	last     time.Time

	// The present round repairs the suspects up to from: first it reads them, then the stream gets to them.
	inRound bool
	from    position
	unread  map[key]bool
	waiting []repair
}

type repair struct {
	offset   int64
	commands []change.Command
}

func newTTLRepairer(r *replica, complete bool) *ttlRepairer {
	series := change.Series(r.flow.Name, redislink.RepairSeries)
	// Numbers of an earlier ttlRepairer of this run are not among those held.
	r.repaired = max(r.repaired, r.start.Held.Any.Last(series))
	return &ttlRepairer{
		replica: r, id: binlog.GTID{Series: series}, seed: maphash.MakeSeed(), deadlines: map[uint64]int64{}, complete: complete,
		suspects: map[key]int64{}, unread: map[key]bool{},
	}
}

func (m *ttlRepairer) hash(db int, name []byte) uint64 {
	return maphash.Bytes(m.seed, name) + uint64(db)
}

func (m *ttlRepairer) deadline(db int, name []byte) int64 {
	if at, known := m.deadlines[m.hash(db, name)]; known {
		return at
	} else if m.complete {
		return never
	}
	return passed
}

func (m *ttlRepairer) set(db int, name []byte, deadline int64) {
	if deadline == never && (m.complete || len(m.deadlines) == 0) {
		if len(m.deadlines) > 0 {
			delete(m.deadlines, m.hash(db, name))
		}
		return
	} else if len(m.deadlines) >= maxKeys {
		m.forget()
	}
	m.deadlines[m.hash(db, name)] = deadline
}

func (m *ttlRepairer) forget() { m.deadlines, m.complete = map[uint64]int64{}, false }

func (m *ttlRepairer) suspect(db int, name []byte, deadline int64) {
	if k := (key{DB: db, Name: string(name)}); deadline != never {
		if earlier, is := m.suspects[k]; !is || deadline < earlier {
			m.suspects[k] = deadline
		}
	}
}

// deadlineOf reads a time in one of the ways that SET has. Redis 6.2 passes on times from now, and later ones do not.
func deadlineOf(unit string, digits []byte) int64 {
	n, _ := strconv.ParseInt(string(digits), 10, 64) // 0 has passed
	if unit[0] == 'E' {
		n *= 1000
	}
	if !strings.HasSuffix(unit, "AT") {
		n += time.Now().UnixMilli()
	}
	return n
}

var units = map[string]string{"EXPIRE": "EX", "PEXPIRE": "PX", "EXPIREAT": "EXAT", "PEXPIREAT": "PXAT", "SETEX": "EX", "PSETEX": "PX"}

// learn notes the deadline of a key in a full copy.
func (m *ttlRepairer) learn(c change.Command) {
	if m != nil && string(c.Args[0]) == "RESTORE" && string(c.Args[2]) != "0" {
		m.set(c.DB, c.Args[1], deadlineOf("PXAT", c.Args[2]))
	}
}

// watch notes what a command of the stream does to deadlines. Where it cannot tell, the deadline counts as passed.
func (m *ttlRepairer) watch(c change.Command) {
	if m == nil || len(c.Args) < 2 {
		return
	}
	args, name := c.Args, c.Args[1]
	switch string(args[0]) {
	case "SET":
		for i := 3; i < len(args); i++ {
			if option := strings.ToUpper(string(args[i])); option == "KEEPTTL" {
				return
			} else if i+1 < len(args) && (strings.HasPrefix(option, "EX") || strings.HasPrefix(option, "PX")) {
				m.set(c.DB, name, deadlineOf(option, args[i+1]))
				return
			}
		}
		m.set(c.DB, name, never)
	case "DEL", "UNLINK":
		m.set(c.DB, name, never)
	case "EXPIRE", "PEXPIRE", "EXPIREAT", "PEXPIREAT":
		m.suspect(c.DB, name, m.deadline(c.DB, name))
		fallthrough
	case "SETEX", "PSETEX":
		m.set(c.DB, name, deadlineOf(units[string(args[0])], args[min(2, len(args)-1)]))
	case "PERSIST":
		m.suspect(c.DB, name, m.deadline(c.DB, name))
		m.set(c.DB, name, never)
	case "HPEXPIREAT", "HPERSIST", "HSETEX":
		m.suspect(c.DB, name, passed)
	case "RESTORE":
		m.set(c.DB, name, passed)
	case "RENAME", "RENAMENX", "MOVE", "COPY":
		if from, to, moves := redislink.Moved(c); moves {
			m.follows(from, to)
		}
	case "SUNIONSTORE", "SINTERSTORE", "SDIFFSTORE", "ZUNIONSTORE", "ZINTERSTORE", "ZDIFFSTORE", "ZRANGESTORE",
		"GEOSEARCHSTORE", "GEORADIUS", "GEORADIUSBYMEMBER", "SORT", "BITOP", "PFMERGE":
		m.derives(c)
	case "SWAPDB":
		m.forget()
	}
}

// derives suspects a key that a command computes of others, if the target may have expired one of those.
// It takes every argument for a key, which at worst costs a reading.
func (m *ttlRepairer) derives(c change.Command) {
	earliest := int64(never)
	for _, arg := range c.Args[1:] {
		earliest = min(earliest, m.deadline(c.DB, arg))
		if deadline, is := m.suspects[key{DB: c.DB, Name: string(arg)}]; is {
			earliest = min(earliest, deadline)
		}
	}
	if m.inRound && len(m.unread)+len(m.waiting) > 0 { // it may be made of a key that is not restored yet
		earliest = passed
	}
	redislink.Effects(c, func(db int, name []byte, _ bool) { m.suspect(db, name, earliest) })
}

// follows gives a key what is known of the one that it is made of.
func (m *ttlRepairer) follows(from, to key) {
	m.set(to.DB, []byte(to.Name), m.deadline(from.DB, []byte(from.Name)))
	if _, is := m.suspects[from]; is || m.inRound {
		m.suspect(to.DB, []byte(to.Name), passed)
	}
}

// flush sends the batch with the furthest position that needs no repair, and takes the round a step further.
func (m *ttlRepairer) flush(ctx context.Context) error {
	if len(m.suspects) > maxKeys {
		return staleError("too many keys may have expired on the target while the flow was behind")
	}
	safe := m.sent
	if m.inRound && len(m.unread)+len(m.waiting) == 0 {
		m.inRound, safe = false, m.from
	}
	if !m.inRound && len(m.suspects) == 0 {
		safe = m.at
	}
	if err := m.sendBatch(safe); err != nil {
		return err
	}
	if !m.inRound && len(m.suspects) > 0 && time.Since(m.last) > roundEvery && m.at.Number >= m.held && m.spool.backlog() < nearBytes {
		if err := m.out.Settle(); err != nil {
			return err
		}
		m.inRound, m.from, m.last = true, m.at, time.Now()
		for k, deadline := range m.suspects {
			if deadline < m.last.Add(clockSlack).UnixMilli() {
				m.unread[k] = true
			}
		}
		m.suspects = map[key]int64{}
	}
	for size, reading := 0, len(m.waiting) == 0; reading && len(m.unread) > 0 && size < repairSize; {
		n, err := m.read(ctx)
		size += n
		if err != nil {
			return err
		}
	}
	m.inject()
	return m.sendBatch(m.sent)
}

// read takes some keys at one offset, and returns their size.
func (m *ttlRepairer) read(ctx context.Context) (size int, _ error) {
	type reading struct {
		key
		dump *redis.StringCmd
		ttl  *redis.Cmd
	}
	var readings []reading
	pipe := m.client.TxPipeline()
	for k := range m.unread {
		pipe.Do(ctx, "SELECT", k.DB)
		if readings = append(readings, reading{k, pipe.Dump(ctx, k.Name), pipe.Do(ctx, "PTTL", k.Name)}); len(readings) == repairCount {
			break
		}
	}
	pipe.Do(ctx, "SELECT", 0)
	now, info := pipe.Time(ctx), pipe.Info(ctx, "replication")
	replies, _ := pipe.Exec(ctx) // the first error may be only a missing key
	for _, reply := range replies {
		if err := reply.Err(); err != nil && !errors.Is(err, redis.Nil) {
			return 0, err
		}
	}
	there := server{info: redislink.Fields(info.Val())}
	if redislink.ServerID(there.info["master_replid"]) != m.server {
		return 0, errors.New("the server has changed its primary")
	}
	r := repair{offset: there.number("master_repl_offset")}
	for _, k := range readings {
		size += txnSize + len(k.dump.Val())
		if k.dump.Err() != nil {
			r.commands = append(r.commands, change.Command{DB: k.DB, Args: redislink.Words("DEL", k.Name)})
		} else {
			var expiry int64
			if ttl, _ := k.ttl.Int64(); ttl >= 0 {
				expiry = now.Val().UnixMilli() + ttl
			}
			commands, err := restoreKey(k.DB, []byte(k.Name), expiry, []byte(k.dump.Val()))
			if err != nil {
				return 0, err
			}
			r.commands = append(r.commands, commands...)
		}
		delete(m.unread, k.key)
	}
	m.waiting = append(m.waiting, r)
	return size, nil
}

// inject adds the repairs that the stream has come to.
func (m *ttlRepairer) inject() {
	for m != nil && len(m.waiting) > 0 && m.waiting[0].offset <= m.at.Offset {
		m.repaired++
		m.id.Number = m.repaired
		m.add(m.id, m.waiting[0].commands...)
		m.waiting = m.waiting[1:]
	}
}

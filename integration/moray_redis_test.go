package integration

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

type redisServer = servicetest.RedisServer

func redisAt(port int) object { return object{"type": "redis", "address": loopback(port)} }

func redisFlow(from, to int) object {
	return object{"name": "cache", "source": redisAt(from), "sink": redisAt(to)}
}

// redisKeys has each key's digest, by the server's own DEBUG, and whether it expires.
func redisKeys(t *testing.T, s *redisServer) map[string]string {
	keys := map[string]string{}
	for db := range 4 {
		client := redis.NewClient(&redis.Options{Addr: s.Addr(), DB: db, Protocol: 2})
		names, err := client.Keys(t.Context(), "*").Result()
		must(t, err)
		for names := range slices.Chunk(slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, "moray:progress:") }), 1000) {
			replies, _ := client.Pipelined(t.Context(), func(p redis.Pipeliner) error { // each reply is looked at
				for _, name := range names {
					p.Do(t.Context(), "DEBUG", "DIGEST-VALUE", name)
					p.Do(t.Context(), "PTTL", name)
				}
				return nil
			})
			for i, name := range names {
				must(t, errors.Join(replies[2*i].Err(), replies[2*i+1].Err()))
				keys[fmt.Sprintf("%d:%q", db, name)] = fmt.Sprint(replies[2*i].(*redis.Cmd).Val(), replies[2*i+1].(*redis.Cmd).Val() != int64(-1))
			}
		}
		must(t, client.Close())
	}
	return keys
}

// waitForEqualKeys fails at any halt.
func (w *worker) waitForEqualKeys(from, to *redisServer) {
	w.t.Helper()
	var got, want map[string]string
	defer func() {
		for key := range maps.Clone(want) {
			if got[key] == want[key] {
				delete(got, key)
				delete(want, key)
			}
		}
		if len(got)+len(want) > 0 {
			w.t.Errorf("the target has %.1000s\nand the source %.1000s", fmt.Sprint(got), fmt.Sprint(want))
		}
	}()
	w.waitUnhalted("the keys arriving", func(flows []flowStatus) bool {
		got, want = redisKeys(w.t, to), redisKeys(w.t, from)
		return len(flows) > 0 && flows[0].State == "streaming" && len(want) > 0 && maps.Equal(got, want)
	})
}

func wantReply(t *testing.T, s *redisServer, want string, commands ...string) {
	t.Helper()
	if got := fmt.Sprint(s.Do(commands...)); got != want {
		t.Errorf("%s gives %s, want %s", commands, got, want)
	}
}

// everyType makes keys of each type in each of its encodings.
func everyType(prefix string, newest bool) []string {
	many := func(n int, format string) (words string) {
		for i := range n {
			words += fmt.Sprintf(" "+format, i)
		}
		return words
	}
	long := strings.Repeat("compressible", 30)
	commands := []string{
		"SET @string text", "SET @number -70000", "SET @" + long + " " + long, "SET -129 key-is-a-number", "SETBIT @bits 900000 1", "SET @volatile 1 EX 9000",
		"RPUSH @list a 1", "RPUSH @long-list" + many(9000, "item%d"), "SADD @integers 1 2", "SADD @set a b", "SADD @long-set" + many(600, "m%d"),
		"ZADD @zset 1.5 a -inf b", "ZADD @long-zset" + many(200, "%d.25 m%[1]d"), "HSET @hash a 1", "HSET @long-hash" + many(600, "f%d v"), "PEXPIRE @hash 9000000",
		"PFADD @hll a b c", "GEOADD @geo 13.36 38.11 palermo", "XADD @stream 1-1 a 1", "XADD @stream * b 2", "XGROUP CREATE @stream g 0",
		"XREADGROUP GROUP g ann COUNT 1 STREAMS @stream >", "INCRBYFLOAT @float 0.1", "SPOP @long-set 5", "PUBLISH channel hello",
		"EVAL return(redis.call('INCR',KEYS[1])) 1 @scripted", "SELECT 2", "SET @elsewhere 1", "MOVE @elsewhere 1", "SET @old 1", "RENAME @old @new",
	}
	if newest {
		commands = append(commands, "HSET @fields a 1 b 2", "HEXPIRE @fields 9000 FIELDS 1 a", "HSET @long-fields"+many(600, "f%d v"), "HEXPIRE @long-fields 9000 FIELDS 1 f7",
			"XADD @idempotent IDMP producer first * a 1", "XADD @idempotent MAXLEN 9 IDMPAUTO producer * IDMP 2 b 3", "ARSET @array 5 text 7 1.5 "+long)
	}
	for i := range commands {
		commands[i] = strings.ReplaceAll(commands[i], "@", prefix)
	}
	return commands
}

func TestMorayCarriesEveryRedisType(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string][]string{"": {"repl-diskless-sync yes", "user moray on >s3cret ~* &* +@all"}, "6.2": nil} {
		source, target := servicetest.Redis(t, name, settings...), servicetest.Redis(t, "")
		flow, newest := redisFlow(source.Port, target.Port).withSource("copy", "always"), name == ""
		source.Do(everyType("copied:", newest)...)
		if newest {
			flow = flow.withSource("user", "moray").withSource("password", "s3cret")
			must(t, source.Client.FunctionLoad(t.Context(), "#!lua name=lib\nredis.register_function('one', function() return 1 end)").Err())
		}
		must(t, source.Client.Set(t.Context(), "\x00\xff\r\n", "\x00\xff\r\n", 0).Err())
		target.Do("SET stranger 1")
		w := configureMoray(t, flow)
		w.writeConfig()
		wantWords(t, w.command("check"), "is a primary", "will remove those that the source lacks")
		w.start()
		w.waitForEqualKeys(source, target)
		source.Do(everyType("streamed:", newest)...)
		w.waitForEqualKeys(source, target)
		for _, prefix := range []string{"copied:", "streamed:"} {
			wantReply(t, target, "[1 1-1 1-1 [[ann 1]]]", "XPENDING "+prefix+"stream g")
			if newest {
				for _, command := range []string{"PEXPIRETIME @volatile", "PEXPIRETIME @hash"} {
					command = strings.ReplaceAll(command, "@", prefix)
					wantReply(t, target, fmt.Sprint(source.Do(command)), command)
				}
				command := "HPEXPIRETIME " + prefix + "fields FIELDS 2 a b"
				wantReply(t, target, fmt.Sprint(source.Do("SELECT 2", command)), "SELECT 2", command)
				wantReply(t, target, "1", "FCALL one 0")
			}
		}
		for _, swap := range []string{"SWAPDB 0 1", "swapdb 2 0"} {
			source.Do(swap)
			w.waitForEqualKeys(source, target)
		}
		for db, want := range []string{"[moray:progress:cache]", "[]", "[]"} {
			wantReply(t, target, want, fmt.Sprint("SELECT ", db), "KEYS moray:progress:*")
		}
		source.Do("SWAPDB 0 1", "FLUSHDB", "SELECT 2", "FLUSHALL", "SET last 1")
		w.waitForEqualKeys(source, target)
		w.stop()
	}
}

// redisBank counts, and moves money between two keys in MULTI. It shrugs errors off, since its server may be failing over.
func redisBank(load *background, client *redis.Client, name string) {
	load.repeat(2*time.Millisecond, func(dice *rand.Rand, n int) error {
		_, _ = client.TxPipelined(load.ctx, func(p redis.Pipeliner) error {
			amount := dice.Int64N(100)
			p.IncrBy(load.ctx, "credit", amount)
			p.RPush(load.ctx, name+":journal", n)
			p.DecrBy(load.ctx, "debit", amount)
			return nil
		})
		_, _ = client.Pipelined(load.ctx, func(p redis.Pipeliner) error {
			for range 20 {
				p.Incr(load.ctx, fmt.Sprint("counter:", dice.IntN(50)))
			}
			return nil
		})
		return nil
	})
}

func auditRedis(load *background, s *redisServer) {
	load.repeat(2*time.Millisecond, func(*rand.Rand, int) error {
		sum, err := s.Client.Eval(load.t.Context(), "return (redis.call('GET', 'credit') or 0) + (redis.call('GET', 'debit') or 0)", nil).Int()
		if err == nil && sum != 0 {
			return fmt.Errorf("a read of the target is off by %d", sum)
		}
		return err
	})
}

// killSoon kills and starts a worker, soon after it has applied something new to a target.
func killSoon(w *worker, target *redisServer, dice *rand.Rand) {
	w.t.Helper()
	before := target.Do("GET credit")
	w.waitUnhalted("the target getting more", func([]flowStatus) bool { return target.Do("GET credit") != before })
	time.Sleep(upTo(dice, 1200*time.Millisecond))
	w.kill()
	w.start()
}

func TestMorayKeepsRedisCountersThroughKills(t *testing.T) {
	t.Parallel()
	source, target := servicetest.Redis(t, ""), servicetest.Redis(t, "", "appendonly yes")
	from, to := proxyTo(t, source.Port), proxyTo(t, target.Port)
	source.Do("SET doomed 1")
	w := runMoray(t, redisFlow(from.Port, to.Port))
	w.waitForEqualKeys(source, target)
	load, dice := newBackground(t), random(t, 0)
	redisBank(load, source.Client, "a")
	auditRedis(load, target)
	load.disturb(from)
	load.disturb(to)
	for range 8 {
		killSoon(w, target, dice)
	}
	load.finish()
	w.waitForEqualKeys(source, target)
	if copies := source.Info("sync_full"); copies != "1" {
		t.Errorf("the source has given %s full copies", copies)
	}

	// A break that outlasts the backlog.
	w.stop()
	source.Do("DEL doomed", "CONFIG SET repl-backlog-size 16kb", "SET filler "+strings.Repeat("x", 1<<20), "SET filler "+strings.Repeat("y", 1<<20))
	eventually(t, "the backlog shrinking", func() bool {
		source.Do("INCR credit", "DECR debit")
		return number(t, source.Info("repl_backlog_histlen")) < 2<<20
	})
	w.start()
	w.waitForEqualKeys(source, target)
	wantWords(t, w.stderr(), "taking a full copy", "repl-backlog-size")

	// A target that comes back empty.
	target.Kill()
	must(t, os.RemoveAll(filepath.Join(target.Dir(), "appendonlydir")))
	target.Start()
	source.Do("INCR counter:1")
	w.waitForEqualKeys(source, target)
}

func startRedis(t testing.TB, settings ...string) *redisServer {
	return servicetest.Redis(t, "", settings...)
}

func TestMorayFollowsASentinelFailover(t *testing.T) { testSentinelFailover(t, startRedis) }

func testSentinelFailover(t *testing.T, start func(testing.TB, ...string) *redisServer) {
	t.Parallel()
	primary, target := start(t), start(t)
	follow := fmt.Sprint("replicaof ", mysqltest.Host, " ", primary.Port)
	group := []*redisServer{primary, start(t, follow), start(t, follow)}
	for _, replica := range group[1:] {
		eventually(t, "a replica following", func() bool { return replica.Info("master_link_status") == "up" })
	}
	sentinel := servicetest.Sentinel(t, primary)
	eventually(t, "the Sentinel seeing both", func() bool {
		return strings.Count(fmt.Sprint(sentinel.Do("SENTINEL REPLICAS main")), "master-link-status ok") == 2
	})
	primary.Do("SET first 1")
	w := runMoray(t, redisFlow(0, target.Port).with("source", object{"type": "redis", "sentinel": object{"addresses": sentinel.Addr(), "master": "main"}}))
	w.waitForEqualKeys(primary, target)
	// Moray is the replica that names no port.
	feeds := func(s *redisServer) bool { return strings.Contains(s.Report(), "port=0,") }
	if feeds(primary) {
		t.Fatal("the flow reads the primary")
	}

	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr()}, MaxRetries: -1, DialerRetries: 1})
	defer client.Close()
	load := newBackground(t)
	redisBank(load, client, "a")
	auditRedis(load, target)
	waitForMore := func() {
		t.Helper()
		for range 3 {
			before := target.Do("GET credit")
			w.waitUnhalted("the target getting more", func([]flowStatus) bool { return target.Do("GET credit") != before })
		}
	}
	waitForMore()
	primary.Kill()
	eventually(t, "a failover", func() bool {
		return slices.ContainsFunc(group[1:], func(s *redisServer) bool { primary = s; return s.Info("role") == "master" })
	})
	replica := group[3-slices.Index(group, primary)]
	eventually(t, "the flow reading the replica that is left", func() bool {
		return replica.Info("master_replid") == primary.Info("master_replid") && feeds(replica) && !feeds(primary)
	})
	waitForMore()
	replica.Kill()
	eventually(t, "the flow reading the primary", func() bool { return feeds(primary) })
	waitForMore()
	load.finish()
	w.waitForEqualKeys(primary, target)
}

func TestMorayCopiesAnewWhenAFailoverLosesCommands(t *testing.T) {
	t.Parallel()
	primary, target := servicetest.Redis(t, ""), servicetest.Redis(t, "")
	link := proxyTo(t, primary.Port)
	replica := servicetest.Redis(t, "", fmt.Sprint("replicaof ", mysqltest.Host, " ", link.Port))
	eventually(t, "the replica following", func() bool { return replica.Info("master_link_status") == "up" })
	primary.Do("SET n 1", "WAIT 1 0")
	w := runMoray(t, redisFlow(primary.Port, target.Port))
	w.waitForEqualKeys(primary, target)
	w.stop()
	checkpoint := filepath.Join(w.dir, "data", "store", "progress")
	must(t, os.CopyFS(checkpoint+".old", os.DirFS(checkpoint)))
	eventually(t, "the replica catching up", func() bool { return replica.Info("master_repl_offset") == primary.Info("master_repl_offset") })

	// The target gets a command that the replica never does, and the flow crashes before its next checkpoint.
	link.Hold()
	primary.Do("SET lost 1")
	w.start()
	w.waitForEqualKeys(primary, target)
	w.kill()
	must(t, errors.Join(os.RemoveAll(checkpoint), os.Rename(checkpoint+".old", checkpoint)))
	replica.Do("REPLICAOF NO ONE", "INCR n", "INCR n")
	w.setFlows(redisFlow(replica.Port, target.Port))
	w.start()
	w.waitForEqualKeys(replica, target)
	wantWords(t, w.stderr(), "the target has commands that the new primary lacks")
}

func TestMorayJoinsTwoRedisSites(t *testing.T) {
	t.Parallel()
	east, west := servicetest.Redis(t, ""), servicetest.Redis(t, "")
	workers := []*worker{
		runMoray(t, redisFlow(east.Port, west.Port).withSource("copy", "never")), runMoray(t, redisFlow(west.Port, east.Port).withSource("copy", "never")),
	}
	for _, w := range workers {
		w.waitForFlow("cache", "streaming", func(f flowStatus) bool { return f.State == "streaming" && f.Position != "" })
	}
	load, dice := newBackground(t), random(t, 0)
	for _, site := range []*redisServer{east, west} {
		redisBank(load, site.Client, site.Addr())
		auditRedis(load, site)
	}
	for i := range 6 {
		killSoon(workers[i%2], east, dice)
	}
	load.finish()
	east.Do("INCR once")
	workers[0].waitForEqualKeys(east, west)
	workers[1].waitForEqualKeys(west, east)
	var last string
	workers[0].waitUnhalted("both sites falling quiet", func([]flowStatus) bool {
		before := last
		time.Sleep(1500 * time.Millisecond)
		last = east.Info("rdb_changes_since_last_save") + " " + west.Info("rdb_changes_since_last_save")
		return last == before
	})
	wantReply(t, east, "1", "GET once")

	east.Do("INCR once", "SELECT 1", "FLUSHALL")
	wantWords(t, workers[0].waitForFlow("cache", "halting", func(f flowStatus) bool { return f.HaltedAt != "" }).Error, "FLUSHALL would take the target's own keys")
	wantReply(t, west, "2", "GET once")
}

func TestMorayReadsAnAOF(t *testing.T) {
	t.Parallel()
	for version, path := range map[string]string{"": "appendonlydir", "6.2": "appendonly.aof"} {
		source, target := servicetest.Redis(t, version, "appendonly yes", "appendfsync always"), servicetest.Redis(t, "")
		rewrite := func() {
			source.Do("BGREWRITEAOF")
			eventually(t, "the rewrite ending", func() bool {
				return source.Info("aof_rewrite_in_progress")+source.Info("aof_rewrite_scheduled") == "00"
			})
		}
		source.Do(everyType("first:", version == "")...)
		w := runMoray(t, redisFlow(0, target.Port).with("source", object{"type": "redis", "aof": filepath.Join(source.Dir(), path)}))
		w.waitForEqualKeys(source, target)
		load, dice := newBackground(t), random(t, 0)
		redisBank(load, source.Client, "a")
		killSoon(w, target, dice)
		rewrite()
		killSoon(w, target, dice)
		load.finish()
		w.waitForEqualKeys(source, target)
		w.stop()
		source.Do("DEL first:list")
		rewrite()
		w.start()
		w.waitForEqualKeys(source, target)
		wantWords(t, w.stderr(), "the AOF has been rewritten")
		w.stop()
	}
}

func TestMorayMendsKeysThatExpiredWhileItWasAway(t *testing.T) {
	t.Parallel()
	source, target := servicetest.Redis(t, ""), servicetest.Redis(t, "")
	source.Do("HSET session user ann", "SET kept 1", "HSET fields a 1 b 2", "SET brief 1")
	w := runMoray(t, redisFlow(source.Port, target.Port))
	w.waitForEqualKeys(source, target)
	w.stop()
	// The target gets each deadline, and so expires the key, only after the source has lifted it.
	source.Do("MULTI", "PEXPIRE session 200", "PEXPIRE kept 200", "HPEXPIRE fields 200 FIELDS 1 a", "PEXPIRE brief 200",
		"HSET session page 2", "PEXPIRE session 9000000", "PERSIST kept", "HPERSIST fields FIELDS 1 a", "RENAME session renamed", "EXEC")
	eventually(t, "a key expiring", func() bool { return source.Do("GET brief") == nil })
	w.start()
	w.waitForEqualKeys(source, target)
	wantReply(t, target, "ann", "HGET renamed user")
	if copies := source.Info("sync_full"); copies != "1" {
		t.Errorf("the source has given %s full copies", copies)
	}
}

func TestMorayHaltsAtWhatRedisRefuses(t *testing.T) {
	t.Parallel()
	source, target := servicetest.Redis(t, ""), servicetest.Redis(t, "")
	source.Do("SET a 0")
	w := runMoray(t, redisFlow(source.Port, target.Port))
	w.waitForEqualKeys(source, target)
	w.command("pause", "cache")
	target.Do("SELECT 1", "RPUSH b list", "RPUSH c list")
	source.Do("INCR a", "INCR a", "MULTI", "INCR a", "SELECT 1", "INCR a", "INCR b", "INCR a", "INCR c", "INCR a", "EXEC", "INCR a")
	w.command("resume", "cache")
	haltAt := func(words string) {
		t.Helper()
		w.waitForFlow("cache", "halting at "+words, func(f flowStatus) bool { return f.HaltedAt != "" && strings.Contains(f.Error, words+": WRONGTYPE") })
	}
	haltAt(`INCR "b"`)
	w.kill()
	w.start()
	target.Do("SELECT 1", "DEL b")
	w.command("resume", "cache")
	haltAt(`INCR "c"`)
	wantReply(t, target, "3", "GET a")
	wantReply(t, target, "[2 1]", "SELECT 1", "MGET a b")
	w.command("skip", "cache")
	eventually(t, "the next command", func() bool { return target.Do("SELECT 1", "GET a") == "3" })
	wantWords(t, fail(t, w.args("rewind", "cache", "--to", "2026-01-01 00:00:00")...), "--to start")
	w.command("rewind", "cache", "--to", "start")
	w.waitForEqualKeys(source, target)

	w.writeFile("future.rdb", "REDIS0012\xfe\x03\x63\x05hello\x01x\xff\x00\x00\x00\x00\x00\x00\x00\x00")
	cluster := servicetest.Redis(t, "", "cluster-enabled yes", fmt.Sprint("cluster-port ", freePort(t)))
	for _, bad := range []struct {
		source object
		words  string
	}{
		{object{"type": "redis", "aof": "future.rdb", "copy": "first"}, `the key "hello" of database 3 has type 99`},
		{redisAt(cluster.Port), "Redis Cluster"},
		{redisAt(target.Port).with("address", fmt.Sprint("[::ffff:127.0.0.1]:", target.Port)), "the source is the target"},
	} {
		w.setFlows(object{"name": "bad", "source": bad.source, "sink": redisAt(target.Port)})
		w.waitForFlow("bad", "halting with "+bad.words, func(f flowStatus) bool { return f.State == "halted" && strings.Contains(f.Error, bad.words) })
	}
}

func TestMorayMakesRowsOfRedisKeysByScript(t *testing.T) {
	t.Parallel()
	source, target := servicetest.Redis(t, "", "user reader on >s3cret %R~* +@read +psync +replconf +info +select +eval +command"), borrowServer(t)
	target.MustExec(t, "CREATE DATABASE app", "CREATE TABLE app.kept (db INT, name VARCHAR(99), type TEXT, value TEXT, expires TIMESTAMP NULL, PRIMARY KEY (db, name))")
	source.Do("SET s text", "HSET h a 1", "SADD e b a", "SET secret 1")
	w := configureMoray(t, object{"name": "keys", "source": redisAt(source.Port).with("user", "reader").with("password", "s3cret"), "lua": "keys.lua", "sink": mysqlAt(target.Port)})
	w.writeFile("keys.lua", "function transform(c) c.db, c.table = 'app', 'kept' if (c.after or c.before).name ~= 'secret' then return c end end")
	w.start()
	want := func(rows string) {
		t.Helper()
		w.waitUnhalted("the rows "+rows, func([]flowStatus) bool {
			return target.MustValue(t, "SELECT COALESCE(GROUP_CONCAT(db, name, '=', value, IF(expires IS NULL, '', '!') ORDER BY name SEPARATOR ' '), '') FROM app.kept") == rows
		})
	}
	want(`0e=["a","b"] 0h={"a":"1"} 0s=text`)
	source.Do("RENAME s t", "EXPIRE t 9000", "MOVE e 1", "DEL h", "RPUSH l x y", "ZADD z 1.5 m", "XADD x 1-1 f v")
	want(`1e=["a","b"] 0l=["x","y"] 0t=text! 0x=[{"fields":{"f":"v"},"id":"1-1"}] 0z={"m":"1.5"}`)
	source.Do("FLUSHDB")
	want(`1e=["a","b"]`)
	source.Do("SET secret 2")
	w.writeFile("keys.lua", "function transform(c) c.db, c.table = 'app', 'kept' return c end")
	want(`1e=["a","b"] 0secret=2`)
	wantWords(t, fail(t, w.args("skip", "keys")...), "no transaction to leave out")
}

func TestMorayKeepsACacheOfRows(t *testing.T) {
	t.Parallel()
	source, cache := borrowServer(t), servicetest.Redis(t, "")
	source.MustExec(t, "CREATE DATABASE shop", "USE shop", "CREATE TABLE a (id BINARY(2), n VARCHAR(9), v INT, PRIMARY KEY (id, n))", "CREATE TABLE a2 LIKE a",
		"CREATE TABLE u (id BIGINT UNSIGNED PRIMARY KEY, price DECIMAL(6,2), at TIMESTAMP(3) NULL, doc JSON, raw BLOB)", "SET time_zone = '+08:00'",
		"INSERT INTO a VALUES (0xABCD, 'x:y', 1), (1, '', NULL)", "INSERT INTO a2 VALUES (1, 'n', 1)", "UPDATE a SET n = 'z', v = NULL WHERE v = 1",
		`INSERT INTO u VALUES (18446744073709551615, 1.5, '2026-01-01 08:00:00.5', '{"a": [1]}', 0xFF)`)
	w := runMoray(t, object{"name": "cache", "source": mysqlAt(source.Port), "sink": redisAt(cache.Port).with("keys", []object{
		{"tables": "shop.u", "key": "{{u}}:{id}", "format": "json", "ttl": "1h"},
	})})
	w.waitFor("cache", executed(t, source))
	wantReply(t, cache, `{"id":18446744073709551615,"price":"1.50","at":"2026-01-01T00:00:00.500Z","doc":{"a":[1]},"raw":"/w=="}`, "GET {u}:18446744073709551615")
	wantReply(t, cache, "[id \xab\xcd n z]", "HGETALL shop:a:abcd:z")
	wantReply(t, cache, "5", "DBSIZE")
	if ttl := cache.Do("TTL {u}:18446744073709551615").(int64); ttl < 3000 || ttl > 3600 {
		t.Errorf("the key lives for %d seconds", ttl)
	}

	source.MustExec(t, "USE shop", "CREATE TABLE _a2_gho LIKE a2", "INSERT INTO _a2_gho SELECT * FROM a2", "RENAME TABLE a2 TO _a2_del, _a2_gho TO a2", "DROP TABLE _a2_del", "TRUNCATE a")
	w.waitFor("cache", executed(t, source))
	wantReply(t, cache, "[shop:a2:3100:n]", "KEYS shop:*")
	for statement, words := range map[string]string{
		"TRUNCATE u": "may not all be its own", "RENAME TABLE a TO b": "cannot move rows", "CREATE TABLE keyless SELECT 1 AS n": "no key",
		"SET binlog_row_image = MINIMAL; UPDATE a2 SET n = 'm'": "binlog_row_image=FULL",
	} {
		source.MustExec(t, append([]string{"USE shop"}, strings.Split(statement, "; ")...)...)
		wantWords(t, w.waitForHalt("cache", lastGTID(t, source)), words)
		w.command("skip", "cache")
	}
	source.MustExec(t, "CREATE TABLE shop.fresh (id INT PRIMARY KEY)", "INSERT INTO shop.fresh VALUES (1)", "DROP TABLE shop.a2")
	w.waitPast("cache", executed(t, source))
	wantReply(t, cache, "[shop:fresh:1]", "KEYS shop:*")
}

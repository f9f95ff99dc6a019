package integration

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

// fillRedis sets the keys PREFIX1 to PREFIXn of database 0.
func fillRedis(t *testing.T, s *redisServer, prefix string, n int) {
	t.Helper()
	must(t, s.Client.Eval(t.Context(), "for i = 1, ARGV[2] do redis.call('SET', ARGV[1] .. i, i) end return 0", nil, prefix, n).Err())
}

// isOwn reports the keys, as redisKeys names them, that the tests write on a target themselves.
func isOwn(key string) bool { return strings.Contains(key, `"own`) }

func ownKeys(t *testing.T, s *redisServer) map[string]string {
	keys := redisKeys(t, s)
	maps.DeleteFunc(keys, func(key, _ string) bool { return !isOwn(key) })
	return keys
}

// waitForKeysBeside waits until a target has the source's keys and no others but its own, which must be as they were.
func (w *worker) waitForKeysBeside(own map[string]string, from, to *redisServer) {
	w.t.Helper()
	var got map[string]string
	w.waitUnhalted("the keys arriving", func(flows []flowStatus) bool {
		got = redisKeys(w.t, to)
		maps.DeleteFunc(got, func(key, _ string) bool { return isOwn(key) })
		return len(flows) > 0 && flows[0].State == "streaming" && maps.Equal(got, redisKeys(w.t, from))
	})
	if left := ownKeys(w.t, to); !maps.Equal(left, own) {
		w.t.Fatalf("the target has %d of its own keys left as they were, want %d: %.300s", len(left), len(own), fmt.Sprint(left))
	}
}

func (w *worker) waitForHaltWith(name, words string) flowStatus {
	w.t.Helper()
	return w.waitForFlow(name, "halting with "+words, func(f flowStatus) bool { return f.State == "halted" && strings.Contains(f.Error, words) })
}

// outrunBacklog writes more than a server's backlog holds.
func outrunBacklog(t *testing.T, s *redisServer) {
	before := number(t, s.Info("master_repl_offset"))
	s.Do("CONFIG SET repl-backlog-size 16kb")
	eventually(t, "the backlog moving on", func() bool {
		s.Do("SET filler "+strings.Repeat("x", 100_000), "DEL filler")
		return number(t, s.Info("repl_backlog_first_byte_offset")) > before+1
	})
	s.Do("CONFIG SET repl-backlog-size 32mb")
}

func TestMorayKeepsARedisTargetsOwnKeys(t *testing.T) {
	t.Parallel()
	source, target := startRedis(t), startRedis(t)
	fillRedis(t, source, "user:", 6000)
	fillRedis(t, target, "own:", 1000)
	w := runMoray(t, redisFlow(source.Port, target.Port))
	w.waitForKeysBeside(ownKeys(t, target), source, target)

	target.Do("SET own:later 1", "SELECT 1", "SET own:elsewhere 1")
	own := ownKeys(t, target)
	made := append(everyType("made:", true), "SELECT 0", "MSET m1 own:1 m2 2", "MSETEX 2 m3 own:2 m4 2 EX 9000", "COPY m1 copied DB 1", "RPUSH l 2 1", "LMOVE l moved LEFT LEFT",
		"SORT l STORE sorted", "BITOP OR bits m1", "SADD s a b", "SMOVE s s2 a", "SUNIONSTORE union s s2", "XGROUP CREATE grouped g $ MKSTREAM")
	for _, commands := range [][]string{
		{"DEL user:1 own:1", "UNLINK own:2 user:2 own:later"},
		made,
		{"SWAPDB 2 3"},
		{"MULTI", "SELECT 3", "INCR before", "SELECT 0", "FLUSHDB", "INCR after", "EXEC"},
		made,
		{"SWAPDB 0 3"},
		{"FLUSHALL ASYNC", "SET last 1"},
	} {
		source.Do(commands...)
		w.waitForKeysBeside(own, source, target)
	}

	// A new copy removes what the source has lost meanwhile, also on a worker that has never seen those keys.
	fillRedis(t, source, "user:", 10)
	w.waitForKeysBeside(own, source, target)
	w.stop()
	must(t, os.RemoveAll(filepath.Join(w.dir, "data", "flows")))
	source.Do("DEL user:1 user:2 user:3 user:4 user:5 user:6 user:7 user:8")
	outrunBacklog(t, source)
	w.start()
	w.waitForKeysBeside(own, source, target)
	if copies := source.Info("sync_full"); copies != "3" {
		t.Errorf("the source has given %s full copies, want the first, one for the SWAPDB past the target's keys, and one after the break", copies)
	}
}

func TestMorayKeepsWhatARedisTargetPutsInThePlaceOfAnEmptiedKey(t *testing.T) {
	t.Parallel()
	source, target := startRedis(t), startRedis(t)
	load := func(s *redisServer, name string) {
		must(t, s.Client.FunctionLoad(t.Context(), "#!lua name="+name+"\nredis.register_function('"+name+"', function() return 1 end)").Err())
	}
	libraries := func() int { return len(target.Client.FunctionList(t.Context(), redis.FunctionListQuery{}).Val()) }
	load(source, "theirs")
	w := runMoray(t, redisFlow(source.Port, target.Port))
	source.Do("SET first 1")
	w.waitForKeysBeside(nil, source, target)
	source.Do("RPUSH own:l x", "LPOP own:l", "SADD own:s x", "SMOVE own:s s x", "HSET own:h f v", "HDEL own:h f", "RPUSH kept 1 2", "LPOP kept",
		"SET own:u 1", "SINTERSTORE own:u s none", "SELECT 2", "ZADD own:z 1 x", "ZPOPMIN own:z", "SELECT 0", "FUNCTION FLUSH", "SET second 1")
	w.waitForKeysBeside(nil, source, target)
	if n := libraries(); n != 0 {
		t.Errorf("the target has %d libraries after the flush of the source's", n)
	}

	target.Do("MSET own:l 1 own:s 1 own:h 1 own:u 1", "SELECT 2", "SET own:z 1")
	own := ownKeys(t, target)
	source.Do("FLUSHALL", "SET last 1")
	w.waitForKeysBeside(own, source, target)

	load(target, "ours")
	source.Do("FUNCTION FLUSH")
	w.waitForHaltWith(redisFlow(0, 0)["name"].(string), "library ours")
	if n := libraries(); n != 1 {
		t.Errorf("the target has %d libraries, want its own", n)
	}
}

func TestMorayBoundsItsListOfRedisKeys(t *testing.T) {
	t.Parallel()
	source, target := startRedis(t), startRedis(t)
	source.Do("SET first 1")
	target.Do("SET own 1")
	own, w := ownKeys(t, target), runMoray(t, redisFlow(source.Port, target.Port))
	w.waitForKeysBeside(own, source, target)
	for round := range 5 { // no command deletes these keys
		must(t, source.Client.Eval(t.Context(), "for i = 1, 20000 do redis.call('RPUSH', ARGV[1] .. i, 1) redis.call('LPOP', ARGV[1] .. i) end return 0", nil, fmt.Sprint(round, ":")).Err())
		source.Do(fmt.Sprint("SET round", round, " 1"))
		w.waitForKeysBeside(own, source, target)
	}
	if size := target.Do("MEMORY USAGE moray:progress:cache SAMPLES 0").(int64); size > 700_000 {
		t.Errorf("the progress takes %d bytes for 6 keys", size)
	}
	w.kill()
	w.start()
	source.Do("FLUSHALL", "SET last 1")
	w.waitForKeysBeside(own, source, target)
}

func TestMorayHaltsWhenARedisSourceComesBackEmpty(t *testing.T) {
	t.Parallel()
	rows := []object{{"keys": "user:{id}", "table": "shop.users", "value": "v"}}
	for name, source := range map[string]func(t *testing.T, primary *redisServer) object{
		"primary": func(_ *testing.T, primary *redisServer) object { return redisAt(primary.Port) },
		"rows":    func(_ *testing.T, primary *redisServer) object { return redisAt(primary.Port).with("tables", rows) },
		"replica": func(t *testing.T, primary *redisServer) object {
			return redisAt(replicaOf(t, startRedis, primary).Port)
		},
		"sentinel": func(t *testing.T, primary *redisServer) object {
			replicaOf(t, startRedis, primary)
			sentinel := servicetest.Sentinel(t, primary, "sentinel down-after-milliseconds main 600000")
			return object{"type": "redis", "sentinel": object{"addresses": sentinel.Addr(), "master": "main"}}
		},
		"aof": func(_ *testing.T, primary *redisServer) object {
			primary.Do("CONFIG SET appendonly yes", "CONFIG REWRITE")
			return object{"type": "redis", "aof": filepath.Join(primary.Dir(), "appendonlydir")}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary, target := startRedis(t), startRedis(t)
			fillRedis(t, primary, "user:", 100)
			w := runMoray(t, redisFlow(0, target.Port).with("source", source(t, primary)))
			waitForKeys := func(n int) {
				t.Helper()
				w.waitForFlow("cache", "copying", func(f flowStatus) bool {
					return f.State == "streaming" && f.Position != "" && len(redisKeys(t, target)) == n
				})
			}
			waitForKeys(100)
			before := redisKeys(t, target)
			wantHalt := func() {
				t.Helper()
				f := w.waitForFlow("cache", "noticing", func(f flowStatus) bool { return f.State == "halted" || !maps.Equal(redisKeys(t, target), before) })
				if !strings.Contains(f.Error, "come back empty") || f.HaltedAt != "" || !maps.Equal(redisKeys(t, target), before) {
					t.Fatalf("the target has %d keys, and the status is %+v", len(redisKeys(t, target)), f)
				}
			}
			w.command("pause", "cache")
			primary.Kill()
			must(t, os.RemoveAll(filepath.Join(primary.Dir(), "appendonlydir")))
			primary.Start()
			primary.Do("SET user:1 new")
			w.command("resume", "cache")
			wantHalt()

			// An application that fills the source again must not overwrite the only good copy.
			for i := range 80 {
				primary.Do(fmt.Sprint("SET user:", i+1, " new"))
			}
			w.command("resume", "cache")
			wantHalt()
			w.command("rewind", "cache", "--to", "start")
			waitForKeys(80)
		})
	}
}

func replicaOf(t *testing.T, start func(testing.TB, ...string) *redisServer, primary *redisServer, settings ...string) *redisServer {
	replica := start(t, append(settings, fmt.Sprint("replicaof ", mysqltest.Host, " ", primary.Port))...)
	eventually(t, "the replica following", func() bool { return replica.Info("master_link_status") == "up" })
	return replica
}

func TestMorayEmptiesNoTargetForAnAOFThatItCannotRead(t *testing.T) {
	t.Parallel()
	target := startRedis(t)
	target.Do("SET own 1")
	own, w := ownKeys(t, target), runMoray(t)
	const set = "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$1\r\nv\r\n"
	for i, text := range []string{"NEWDB0001\xfe\x00\xff", "no line ends here", set + "damage\r\n" + set, "VALKEY099\xfe\x00\x17\x01k\x01v\xff"} {
		name := fmt.Sprint("aof", i)
		w.writeFile(name, text)
		w.setFlows(object{"name": name, "source": object{"type": "redis", "aof": name, "copy": "always"}, "sink": redisAt(target.Port)})
		w.waitForHaltWith(name, name)
		if got := redisKeys(t, target); !maps.Equal(got, own) {
			t.Fatalf("after %q the target has %v", text, got)
		}
		target.Do("DEL moray:progress:" + name)
	}
}

func TestMorayHaltsWhereItDoesNotKnowWhichRedisKeysItWrote(t *testing.T) {
	t.Parallel()
	source, target := startRedis(t), startRedis(t)
	fillRedis(t, source, "user:", 10)
	flow := redisFlow(source.Port, target.Port)
	w := runMoray(t, flow.withSource("copy", "always")) // it keeps no list, like the first release
	w.waitForEqualKeys(source, target)
	w.stop()
	target.Do("SET own 1")
	own := ownKeys(t, target)
	source.Do("MULTI", "FLUSHDB", "SET user:1 new", "EXEC")
	w.setFlows(flow)
	w.start()
	wantWords(t, w.waitForHaltWith("cache", "no full list").Error, "FLUSHDB", "leaves out 1 more")
	wantReply(t, target, "12", "DBSIZE")

	w.stop()
	fillRedis(t, source, "user:", 9)
	outrunBacklog(t, source)
	w.start()
	w.waitForHaltWith("cache", "the target has 2 keys that the source lacks")
	target.Do("DEL user:10")
	w.command("rewind", "cache", "--to", "start")
	w.waitForKeysBeside(own, source, target)
	source.Do("FLUSHDB", "SET last 1")
	w.waitForKeysBeside(own, source, target)
}

func TestMorayDeletesNoRowForAKeyThatRedisNeverHad(t *testing.T) {
	t.Parallel()
	source, target := startRedis(t), startRedis(t)
	source.Do("SET user:1 1")
	target.Do("SET shop:users:own 1")
	w := runMoray(t, redisFlow(source.Port, target.Port).withSource("tables", []object{{"keys": "user:{id}", "table": "shop.users", "value": "v"}}))
	w.waitUnhalted("the row", func([]flowStatus) bool { return target.Do("EXISTS shop:users:1") == int64(1) })
	source.Do("DEL user:1 user:own")
	w.waitUnhalted("the delete", func([]flowStatus) bool { return target.Do("EXISTS shop:users:1") == int64(0) })
	wantReply(t, target, "1", "GET shop:users:own")
}

func TestMorayKeepsTablesApartInRedis(t *testing.T) {
	t.Parallel()
	source, cache := borrowServer(t), startRedis(t)
	cache.Do("SET shop:a:own 1")
	source.MustExec(t, "CREATE DATABASE shop", "USE shop", "CREATE TABLE a (id VARCHAR(9) PRIMARY KEY, v TEXT)", "CREATE TABLE `a:b` LIKE a",
		"INSERT INTO a VALUES ('1', 'a'), ('b:2', 'a')", "INSERT INTO `a:b` VALUES ('1', 'a:b')")
	flow := object{"name": "cache", "source": mysqlAt(source.Port), "sink": redisAt(cache.Port)}
	w := runMoray(t, flow)
	wantKeys := func(want string) {
		t.Helper()
		w.waitPast("cache", executed(t, source))
		if got := fmt.Sprint(slices.Sorted(slices.Values(cache.Client.Keys(t.Context(), "shop:*").Val()))); got != want {
			t.Fatalf("the cache has %s, want %s", got, want)
		}
	}
	wantKeys("[shop:a:1 shop:a:b:1 shop:a:b:2 shop:a:own]")
	w.kill()
	w.start()
	source.MustExec(t, "TRUNCATE shop.`a:b`")
	wantKeys("[shop:a:1 shop:a:b:2 shop:a:own]")

	source.MustExec(t, "INSERT INTO shop.`a:b` VALUES ('2', 'a:b')")
	if f := w.waitForHaltWith("cache", `table shop.a:b: a row would get the key "shop:a:b:2", which holds a row of shop.a;`); f.HaltedAt != "" {
		t.Errorf("the flow offers to skip %s", f.HaltedAt)
	}
	wantReply(t, cache, "a", "HGET shop:a:b:2 v")
	w.setFlows(flow.with("rename", []object{{"from": "shop.`a:b`", "to": "shop.ab"}}))
	source.MustExec(t, "DROP TABLE shop.a")
	wantKeys("[shop:a:own shop:ab:2]")
}

func TestMorayKeepsARedisTargetsOwnKeysBehindALink(t *testing.T) {
	t.Parallel()
	source, target := startRedis(t), startRedis(t)
	fillRedis(t, source, "user:", 10)
	target.Do("SET own 1")
	own, address := ownKeys(t, target), loopback(freePort(t))
	link := object{"type": "remote", "password": linkPassword}
	runMoray(t, object{"name": "cache", "source": link.with("listen", address), "sink": redisAt(target.Port)})
	w := runMoray(t, object{"name": "cache", "source": redisAt(source.Port), "sink": link.with("address", address)})
	w.waitForKeysBeside(own, source, target)
	source.Do("FLUSHALL", "SET last 1")
	w.waitForKeysBeside(own, source, target)
	source.Kill()
	source.Start()
	w.waitForHaltWith("cache", "come back empty")
	wantReply(t, target, "[1 1]", "MGET own last")
}

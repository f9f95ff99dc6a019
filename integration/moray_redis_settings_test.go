package integration

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/servicetest"
)

func TestMorayReadsARedisReplicaInItsStreamsDatabase(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, ...string) *redisServer{"redis": startRedis, "valkey": servicetest.Valkey} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary, target, cache := start(t), start(t), start(t)
			replica := replicaOf(t, start, primary)
			primary.Do("SELECT 3", "INCR user:1", "WAIT 1 0") // the stream selects no database again
			rows := redisFlow(replica.Port, cache.Port).with("name", "rows").withSource("tables", []object{{"database": 3, "keys": "user:{id}", "table": "shop.users", "value": "v"}})
			w := runMoray(t, redisFlow(replica.Port, target.Port), rows)
			for n := 1; n <= 3; n++ {
				w.waitUnhalted("the counter", func([]flowStatus) bool {
					if target.Do("GET user:1") != nil {
						t.Fatal("a command of database 3 has run in database 0")
					}
					return target.Do("SELECT 3", "GET user:1") == fmt.Sprint(n) && cache.Do("HGET shop:users:1 v") == fmt.Sprint(n)
				})
				if n == 2 {
					w.stop()
					w.start()
				}
				primary.Do("SELECT 3", "INCR user:1")
			}
			if copies := replica.Info("sync_full"); copies != "2" {
				t.Errorf("the replica has given %s full copies to two flows", copies)
			}
		})
	}
}

func TestMorayCarriesValkey(t *testing.T) {
	t.Parallel()
	valkeyTypes := func(prefix string) []string {
		return append(everyType(prefix, false), strings.Split(strings.ReplaceAll("HSET @fields a 1 b 2 70000 c,HEXPIRE @fields 9000 FIELDS 2 a 70000,PEXPIRE @fields 9000000,"+
			"HSETEX @set-fields EX 9000 FIELDS 1 f v,SET @compared 1,SET @compared 2 IFEQ 1,SET @gone 1,DELIFEQ @gone 1,MSETEX 2 @m1 1 @m2 2 EX 9000", "@", prefix), ",")...)
	}
	source := servicetest.Valkey(t, "appendonly yes", "appendfsync always")
	source.Do(append(valkeyTypes("copied:"), "BGREWRITEAOF")...)
	eventually(t, "the rewrite ending", func() bool {
		return source.Info("aof_rewrites") == "1" && source.Info("aof_rewrite_in_progress") == "0"
	})
	targets := map[string]*redisServer{"valkey": servicetest.Valkey(t), "aof": servicetest.Valkey(t), "redis": startRedis(t)}
	w := runMoray(t, redisFlow(source.Port, targets["valkey"].Port).with("name", "valkey"), redisFlow(source.Port, targets["redis"].Port).with("name", "redis"),
		object{"name": "aof", "source": object{"type": "redis", "aof": filepath.Join(source.Dir(), "appendonlydir")}, "sink": redisAt(targets["aof"].Port)})
	for _, prefix := range []string{"copied:", "streamed:"} {
		if prefix == "streamed:" {
			source.Do(valkeyTypes(prefix)...)
		}
		w.waitForEqualKeys(source, targets["valkey"])
		w.waitForEqualKeys(source, targets["aof"])
		w.waitUnhalted("the keys arriving in Redis", func([]flowStatus) bool { return len(redisKeys(t, targets["redis"])) == len(redisKeys(t, source)) })
		for _, target := range targets {
			for _, command := range []string{"HPEXPIRETIME @fields FIELDS 3 a b 70000", "HMGET @fields a b 70000", "HPEXPIRETIME @set-fields FIELDS 1 f", "MGET @compared @m2"} {
				command = strings.ReplaceAll(command, "@", prefix)
				wantReply(t, target, fmt.Sprint(source.Do("SELECT 2", command)), "SELECT 2", command)
			}
		}
	}
	if copies := source.Info("sync_full"); copies != "2" {
		t.Errorf("the source has given %s full copies to two flows", copies)
	}
}

func TestMorayFollowsAValkeySentinelFailover(t *testing.T) {
	testSentinelFailover(t, servicetest.Valkey)
}

func TestMorayRefusesRedisSettingsInCheckAndRun(t *testing.T) {
	t.Parallel()
	type starter func(t *testing.T) *redisServer
	with := func(settings ...string) starter {
		return func(t *testing.T) *redisServer { return startRedis(t, settings...) }
	}
	old := func(settings ...string) starter {
		return func(t *testing.T) *redisServer { return servicetest.Redis(t, "6.2", settings...) }
	}
	replica := func(settings ...string) starter {
		return func(t *testing.T) *redisServer { return replicaOf(t, startRedis, startRedis(t), settings...) }
	}
	cluster := func(t *testing.T) *redisServer {
		return servicetest.Valkey(t, "cluster-enabled yes", fmt.Sprint("cluster-port ", freePort(t)))
	}
	filled := func(t *testing.T) *redisServer {
		s := startRedis(t)
		s.Do("SELECT 3", "SET k 1")
		return s
	}
	const account = "user default on nopass ~* &* +@all "
	for name, c := range map[string]struct {
		source, target starter
		words          string
	}{
		"PSYNC renamed":          {with(`rename-command PSYNC ""`), with(), "run PSYNC"},
		"PSYNC denied":           {with(account + "-psync"), with(), "run PSYNC"},
		"PSYNC renamed in 6.2":   {old(`rename-command PSYNC ""`), with(), "run PSYNC"},
		"PSYNC denied in 6.2":    {old(account + "-psync"), with(), "run PSYNC"},
		"REPLCONF denied":        {with(account + "-replconf"), with(), "run REPLCONF"},
		"DUMP denied":            {with(account + "-dump"), with(), "run DUMP"},
		"writable replica":       {replica("replica-read-only no"), with(), "replica-read-only"},
		"evicting replica":       {replica("replica-ignore-maxmemory no", "maxmemory 1gb", "maxmemory-policy allkeys-lru"), with(), "replica-ignore-maxmemory"},
		"Valkey cluster source":  {cluster, with(), "cluster"},
		"Valkey cluster target":  {with(), cluster, "cluster"},
		"replica as target":      {with(), replica(), "is a replica"},
		"target evicts any key":  {with(), with("maxmemory 1gb", "maxmemory-policy allkeys-lru"), "allkeys-lru"},
		"target evicts volatile": {with(), with("maxmemory 1gb", "maxmemory-policy volatile-ttl"), "volatile-ttl"},
		"too few databases":      {filled, with("databases 2"), "database 3"},
		"RESTORE renamed":        {with(), with(`rename-command RESTORE ""`), "run RESTORE"},
		"small requests":         {with(), with("proto-max-bulk-len 1mb"), "proto-max-bulk-len"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, target := c.source(t), c.target(t)
			w := configureMoray(t, redisFlow(source.Port, target.Port))
			w.writeConfig()
			if out := run(t, w.args("check")...); out.exit != 1 || !strings.Contains(out.stdout, c.words) {
				t.Fatalf("check gives %+v", out)
			}
			w.start()
			if f := w.waitForHaltWith("cache", c.words); f.HaltedAt != "" {
				t.Errorf("the flow offers to skip %s", f.HaltedAt)
			}
			if forks := source.Info("total_forks"); forks != "0" {
				t.Errorf("the source has forked %s times", forks)
			}
		})
	}
}

func TestMorayMakesNoRedisForkOverAndOver(t *testing.T) {
	t.Parallel()
	// Redis 6.2 cannot read this key, so each copy halts. The other flow has lost its place, and may take no copy.
	source, old, first := startRedis(t), servicetest.Redis(t, "6.2"), startRedis(t)
	source.Do("HSET h a 1")
	once := redisFlow(source.Port, first.Port).with("name", "once").withSource("copy", "first")
	w := runMoray(t, once)
	w.waitForEqualKeys(source, first)
	w.stop()
	outrunBacklog(t, source)
	w.setFlows(once, redisFlow(source.Port, old.Port))
	w.start()
	w.waitForHaltWith("once", "repl-backlog-size")
	if f := w.waitForHaltWith("cache", `refuses RESTORE "h"`); f.HaltedAt != "" || strings.Contains(f.Error, "skip") {
		t.Errorf("the flow offers to skip a part of a copy: %+v", f)
	}
	time.Sleep(3 * time.Second) // both flows have tried again by then
	if copies := source.Info("sync_full"); copies != "2" {
		t.Errorf("the source has given %s full copies to two flows", copies)
	}
	source.Do("DEL h", "SET k 1")
	w.command("resume", "cache")
	eventually(t, "the copy that resume asks for", func() bool { return old.Do("GET k") == "1" })
}

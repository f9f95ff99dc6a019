package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

const redisCommands, redisKeys = 3_000_000, 100_000

type redisServer struct {
	*redis.Client
	port    int
	process *mysqltest.Process
}

func startRedis(ctx context.Context) (s redisServer, err error) {
	program, err := mysqltest.FindProgram("redis-server", "redis-server")
	if err != nil {
		return s, err
	} else if s.port, err = mysqltest.ReservePort(); err != nil {
		return s, err
	}
	cmd := exec.Command(program, "--bind", mysqltest.Host, "--port", strconv.Itoa(s.port), "--save", "", "--enable-debug-command", "yes", "--repl-diskless-sync-delay", "0",
		"--repl-diskless-load", "swapdb", "--repl-backlog-size", "1gb", "--client-output-buffer-limit", "replica 0 0 0")
	if s.process, err = mysqltest.Spawn(cmd); err != nil {
		return s, err
	}
	s.Client = redis.NewClient(&redis.Options{Addr: fmt.Sprint(mysqltest.Host, ":", s.port), ReadTimeout: mysqltest.WaitLimit})
	return s, mysqltest.Poll(func() (bool, error) { return s.Ping(ctx).Err() == nil, nil })
}

// await returns once the last command of a stage has arrived.
func (s redisServer) await(ctx context.Context, stage string) error {
	return mysqltest.Poll(func() (bool, error) { return s.Get(ctx, "stage").Val() == stage, nil })
}

// fill runs SET, INCR, HSET and ZADD in turn, on random keys.
func (s redisServer) fill(ctx context.Context) error {
	dice, pipe := rand.New(rand.NewPCG(1, 2)), s.Pipeline()
	for n := 0; n < redisCommands; n += 4 {
		key := func(kind string) string { return fmt.Sprint(kind, ":", dice.IntN(redisKeys)) }
		pipe.Set(ctx, key("string"), fmt.Sprintf("%064d", dice.Uint64()), 0)
		pipe.Incr(ctx, key("counter"))
		pipe.HSet(ctx, key("hash"), dice.IntN(10), dice.Uint32())
		pipe.ZAdd(ctx, key("ranking"), redis.Z{Score: float64(n), Member: dice.IntN(10)})
		if pipe.Len() == 4000 {
			if _, err := pipe.Exec(ctx); err != nil {
				return err
			}
		}
	}
	pipe.Set(ctx, "stage", "last", 0)
	_, err := pipe.Exec(ctx)
	return err
}

// morayRedis races Moray against a replica, each catching up from the source's backlog.
func (b *bench) morayRedis() error {
	logging.Disable()
	var ours, theirs, memory samples
	err := b.repeat(func() error {
		ctx := context.Background()
		var servers [3]redisServer
		for i := range servers {
			var err error
			if servers[i], err = startRedis(ctx); err != nil {
				return err
			}
			defer servers[i].process.Kill()
		}
		source, replica, target := servers[0], servers[1], servers[2]
		m, err := b.newMoray(object{"type": "redis", "address": source.Options().Addr}, object{"type": "redis", "address": target.Options().Addr})
		closed, errPort := mysqltest.ReservePort()
		if err = errors.Join(err, errPort); err != nil {
			return err
		}
		follow := func() error { return replica.Do(ctx, "REPLICAOF", mysqltest.Host, source.port).Err() }
		race := func(start func() error, s redisServer, into *samples) error {
			began := time.Now()
			err := errors.Join(start(), s.await(ctx, "last"))
			into.add(redisCommands / 1e3 / time.Since(began).Seconds())
			return err
		}
		return m.end(inTurn(
			follow, m.start,
			func() error { return source.Set(ctx, "stage", "first", 0).Err() },
			func() error { return errors.Join(replica.await(ctx, "first"), target.await(ctx, "first")) },
			func() error { return source.Set(ctx, "stage", "second", 0).Err() }, // so that both have a position
			func() error {
				return errors.Join(replica.await(ctx, "second"), target.await(ctx, "second"), m.Stop(syscall.SIGTERM))
			},
			// A replica that is pointed at a closed port keeps its position, and connects at once when it is pointed back.
			func() error {
				return errors.Join(replica.Do(ctx, "REPLICAOF", mysqltest.Host, closed).Err(), source.fill(ctx))
			},
			func() error { return race(follow, replica, &theirs) },
			func() error { return race(m.start, target, &ours) },
			func() error {
				used, err := usageOf(m.Pid())
				memory.add(used.peakRSS)
				m.Kill()
				if err = errors.Join(err, target.Del(ctx, "moray:progress:bench").Err()); err == nil && target.Do(ctx, "DEBUG", "DIGEST").Val() != source.Do(ctx, "DEBUG", "DIGEST").Val() {
					err = errors.New("the target's digest is not the source's")
				} else if copies := source.InfoMap(ctx, "stats").Item("Stats", "sync_full"); copies != "2" {
					err = fmt.Errorf("the source has given %s full copies, not the first two alone", copies)
				}
				return err
			},
		))
	})
	if err == nil {
		b.add(
			figure{measure: "Moray, Redis to Redis", unit: "k commands/s", ours: ours, atLeast: 100},
			figure{measure: "Moray, Redis to Redis: against REPLICAOF", unit: "k commands/s", ours: ours, theirs: theirs, atLeast: 0.5},
			figure{measure: "Moray's peak memory, Redis", unit: "MiB", ours: memory.worst(), atMost: morayMemoryTarget},
		)
	}
	return err
}

func inTurn(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

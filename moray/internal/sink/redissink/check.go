package redissink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/redislink"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// connect returns a client of a target whose settings let a flow write it, and the target's INFO.
func connect(ctx context.Context, cfg config.Sink) (*redislink.Client, map[string]string, error) {
	address, _, err := redislink.Locate(ctx, cfg.Link, cfg.Sentinel)
	if err != nil {
		return nil, nil, err
	}
	client := redislink.New(ctx, cfg.Link, address)
	info, err := client.Describe(ctx)
	if err == nil {
		err = checkSettings(ctx, client, cfg, info)
	}
	if err != nil {
		client.Close()
		return nil, nil, err
	}
	return client, info, nil
}

func checkSettings(ctx context.Context, client *redislink.Client, cfg config.Sink, info map[string]string) error {
	if info["role"] != "master" && cfg.Sentinel.Master != "" {
		return fmt.Errorf("the Sentinels name %s as the primary of %s, which is a replica", client.Address, cfg.Sentinel.Master)
	} else if info["role"] != "master" {
		return serial.TargetFaultf("", "%s is a replica; name its primary, or the group under sentinel", client.Address)
	}
	// A batch is one argument of a script.
	const least = 2 * batchSize
	for _, name := range []string{"proto-max-bulk-len", "client-query-buffer-limit"} {
		if size, err := strconv.Atoi(client.Setting(ctx, name)); err == nil && size < least {
			return serial.TargetFaultf("", "%s at %s is %d bytes, which is less than a batch takes; raise it to %dmb or more", name, client.Address, size, least>>20)
		}
	}
	if err := checkEviction(client.Address, info, false); err != nil {
		return err
	}
	return checkDatabase(ctx, client, cfg.Redis.Database)
}

// checkEviction halts if the target may drop keys that the flow relies on. A row is
// always written whole, so one with a ttl may go. A command needs the key as it was.
func checkEviction(address string, info map[string]string, commands bool) error {
	switch policy := info["maxmemory_policy"]; {
	case info["maxmemory"] == "0":
	case commands && policy != "noeviction":
		return serial.TargetFaultf("", "maxmemory-policy at %s is %s, so the server may evict keys that later commands need; set it to noeviction", address, policy)
	case strings.HasPrefix(policy, "allkeys"):
		return serial.TargetFaultf("", "maxmemory-policy at %s is %s, so the server may evict any key, and the flow's progress too; "+
			"set it to noeviction or, for rows with a ttl, to a volatile policy", address, policy)
	}
	return nil
}

// checkDatabase halts if the target lacks a database.
func checkDatabase(ctx context.Context, client *redislink.Client, db int) error {
	if err := client.Probe(ctx, []any{"EVAL", "return 0", 0}, []any{"SELECT", 0}); err != nil {
		return err
	}
	err := client.Eval(ctx, "return redis.call('SELECT', ARGV[1])", nil, db).Err()
	if _, answered := errors.AsType[redis.Error](err); answered && strings.Contains(err.Error(), "out of range") {
		return serial.TargetFaultf("", "the flow writes database %d, which %s lacks; raise its setting databases", db, client.Address)
	}
	return err
}

// checkRights halts if the account may not run a command that the sink itself needs.
func checkRights(ctx context.Context, client *redislink.Client, commands bool) error {
	const key = redislink.ProbeKey
	probes := [][]any{
		{"HSET", key, "field", "value", "a field without a value"}, {"HGET", key, "field"}, {"HMGET", key, "field"}, {"HDEL", key, "field"},
		{"DEL", key}, {"UNLINK", key}, {"EXISTS", key}, {"SCAN", 0, "COUNT", 1},
	}
	if commands {
		probes = append(probes, []any{"RESTORE", key, 0, "no payload"})
	}
	return client.Probe(ctx, probes...)
}

// lastSourceDatabase returns the highest that has keys. A source that does not answer has a finding of its own.
func lastSourceDatabase(ctx context.Context, source config.Source) int {
	if source.Redis.AOF != "" {
		return 0
	}
	address, _, err := redislink.Locate(ctx, source.Link, source.Sentinel)
	if err != nil {
		return 0
	}
	client := redislink.New(ctx, source.Link, address)
	defer client.Close()
	info, _ := client.Describe(ctx)
	return slices.Max(append(redislink.Databases(info), 0))
}

// Check adds what would stop a flow at its target, or weaken a guarantee.
func Check(ctx context.Context, flow config.Flow, cfg config.Sink, found *change.Findings) error {
	client, info, err := connect(ctx, cfg)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := checkRights(ctx, client, flow.CarriesCommands()); err != nil {
		return err
	} else if err := checkEviction(client.Address, info, flow.CarriesCommands()); err != nil {
		return err
	}
	if info["aof_enabled"] == "0" {
		found.Addf(change.LevelWarning, "appendonly is off, so a restart of the server loses what was applied; the flow notices, and must bring it again")
	}
	if !flow.CarriesCommands() {
		return nil
	}
	written, err := client.Exists(ctx, redislink.ProgressPrefix+flow.Name).Result()
	if err != nil {
		return err
	} else if flow.Source.Redis.Exclusive && written == 0 && len(redislink.Databases(info)) > 0 {
		found.Addf(change.LevelWarning, "the target has keys, and the first copy will remove those that the source lacks; to keep them, remove copy: always")
	}
	return checkDatabase(ctx, client, lastSourceDatabase(ctx, flow.Source))
}

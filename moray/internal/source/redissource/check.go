package redissource

import (
	"context"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/redislink"
)

// checkServer halts if a server's settings or the account's rights would keep some data from the flow. It causes no fork.
func checkServer(ctx context.Context, flow config.Flow, s server) error {
	client := redislink.New(ctx, flow.Source.Link, s.address)
	defer client.Close()
	if s.isWritable() {
		return change.Haltf(binlog.GTID{}, "", "the replica at %s takes writes of its own, and does not pass them on; set replica-read-only yes there, or name another server", s.address)
	} else if s.isReplica() && s.info["maxmemory"] != "0" && s.info["maxmemory_policy"] != "noeviction" && client.Setting(ctx, "replica-ignore-maxmemory") == "no" {
		return change.Haltf(binlog.GTID{}, "", "the replica at %s evicts keys that its primary keeps; set replica-ignore-maxmemory yes there, or name another server", s.address)
	}
	const key = redislink.ProbeKey
	probes := [][]any{{"REPLCONF", "capa", "eof"}}
	if !flow.CarriesCommands() {
		probes = append(probes, []any{"EVAL", "return 0", 0}, []any{"SELECT", 0}, []any{"SCAN", 0, "COUNT", 1}, []any{"COMMAND", "GETKEYS", "GET", key})
	} else if flow.Source.Redis.Copy == config.CopyAlways { // for the ttlRepairer
		probes = append(probes, []any{"SELECT", 0}, []any{"DUMP", key}, []any{"PTTL", key}, []any{"TIME"}, []any{"MULTI"}, []any{"EXEC"})
	}
	if err := client.Probe(ctx, probes...); err != nil {
		return err
	}
	return probePSYNC(ctx, client, s)
}

// probePSYNC sends one that the server cannot carry out. It may leave the client's connection inside MULTI.
func probePSYNC(ctx context.Context, client *redislink.Client, s server) error {
	if major, _, _ := strings.Cut(s.info["redis_version"], "."); len(major) > 1 || major >= "7" {
		return client.Probe(ctx, []any{"PSYNC", "?", "no offset"})
	}
	// An older server would answer that with a full copy. It queues a PSYNC, though, which later ones refuse to.
	conn := client.Conn()
	defer conn.Close()
	if err := conn.Do(ctx, "MULTI").Err(); err != nil {
		return nil // there is no safe way to ask, and the flow's own PSYNC will tell
	}
	err := conn.Do(ctx, "PSYNC", "?", "-1").Err()
	if err != nil && redislink.IsDenial(err.Error()) {
		return redislink.Denied(s.address, "PSYNC", err.Error())
	}
	return err
}

// Check adds what would stop a flow at its source, or weaken a guarantee.
func Check(ctx context.Context, flow config.Flow, found *change.Findings) error {
	cfg := flow.Source
	if cfg.Redis.AOF != "" {
		return checkAOF(cfg.Redis.AOF)
	}
	s, err := choose(ctx, cfg, position{})
	if err != nil {
		return err
	} else if err := checkServer(ctx, flow, s); err != nil {
		return err
	}
	if !s.isReplica() {
		found.Addf(change.LevelWarning, "%s is a primary, which must fork for each full copy; name a replica, if there is one", s.address)
	}
	const least = 16 << 20
	if size := s.number("repl_backlog_size"); size < least {
		found.Addf(change.LevelWarning, "repl-backlog-size is %d KiB, so a short break means a full copy; raise it to hold some minutes of writes", size>>10)
	}
	return nil
}

package redissource

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
)

const (
	lookPatience = 3 * time.Second
	watchEvery   = 2 * time.Second
)

// server is one with what INFO said of it.
type server struct {
	address string
	info    map[string]string
}

func look(ctx context.Context, link config.Link, address string) (s server, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, lookPatience, fmt.Errorf("%s does not answer", address))
	defer cancel()
	client := redislink.New(ctx, link, address)
	defer client.Close()
	if s.info, err = client.Describe(ctx); ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	s.address = address
	return s, err
}

func (s server) number(field string) int64 {
	n, _ := strconv.ParseInt(s.info[field], 10, 64) // a field that is missing counts as 0
	return n
}

func (s server) keys() (all int64) {
	for name, value := range s.info {
		var keys int64
		if _, err := fmt.Sscanf(value, "keys=%d", &keys); err == nil && strings.HasPrefix(name, "db") {
			all += keys
		}
	}
	return all
}

// reaches reports whether the backlog has all that follows a position, or will have once the server is that far.
func (s server) reaches(p position) bool {
	return s.info["repl_backlog_active"] == "1" && s.number("repl_backlog_first_byte_offset") <= p.Offset+1 &&
		(p.History == s.info["master_replid"] || p.History == s.info["master_replid2"] && p.Offset < s.number("second_repl_offset"))
}

// candidates lists the replicas that follow the primary, and the primary last.
func candidates(ctx context.Context, cfg config.Source) ([]server, error) {
	address, replicas, err := redislink.Locate(ctx, cfg.Link, cfg.Sentinel)
	if err != nil {
		return nil, err
	}
	primary, err := look(ctx, cfg.Link, address)
	if err != nil {
		return nil, err
	} else if cfg.Sentinel.Master != "" && primary.info["role"] != "master" {
		return nil, fmt.Errorf("the Sentinels name %s as the primary of %s, which it is not", address, cfg.Sentinel.Master)
	}
	var all []server
	for _, address := range replicas {
		s, err := look(ctx, cfg.Link, address)
		if err == nil && s.info["master_link_status"] == "up" && s.info["master_replid"] == primary.info["master_replid"] {
			all = append(all, s)
		}
	}
	return append(all, primary), nil
}

// choose prefers a replica, unless only the primary can spare the flow a full copy.
func choose(ctx context.Context, cfg config.Source, from position) (server, error) {
	all, err := candidates(ctx, cfg)
	if err != nil {
		return server{}, err
	}
	i := slices.IndexFunc(all, func(s server) bool { return s.reaches(from) })
	if i < 0 {
		return all[0], nil
	} else if s := all[i]; s.info["role"] != "master" && s.number("master_repl_offset") < from.Offset {
		return s, fmt.Errorf("the replica at %s is not yet as far as the flow", s.address)
	}
	return all[i], nil
}

// watchGroup returns once the flow had better read another server, or ctx ends.
func watchGroup(ctx context.Context, cfg config.Source, current string, latest func() *position) error {
	if cfg.Sentinel.Master == "" {
		<-ctx.Done()
	}
	for pause.For(ctx, watchEvery) {
		all, err := candidates(ctx, cfg)
		if err != nil {
			continue // while there is no primary, no other server is better
		}
		place, at := slices.IndexFunc(all, func(s server) bool { return s.address == current }), latest()
		if place < 0 {
			return errors.New("it no longer follows the group's primary, so the flow moves on")
		} else if last := len(all) - 1; place == last && at != nil && slices.ContainsFunc(all[:last], func(s server) bool { return s.reaches(*at) }) {
			return errors.New("it is the primary, and the flow moves to a replica")
		}
	}
	return ctx.Err()
}

// Check adds what would stop a flow at its source, or weaken a guarantee.
func Check(ctx context.Context, flow config.Flow, found *change.Findings) error {
	cfg := flow.Source
	if cfg.Redis.AOF != "" {
		_, err := listAOF(cfg.Redis.AOF)
		return err
	}
	s, err := choose(ctx, cfg, position{})
	if err != nil {
		return err
	}
	if s.info["role"] == "master" {
		found.Addf(change.LevelWarning, "%s is a primary, which must fork for each full copy; name a replica, if there is one", s.address)
	}
	const least = 16 << 20
	if size := s.number("repl_backlog_size"); size < least {
		found.Addf(change.LevelWarning, "repl-backlog-size is %d KiB, so a short break means a full copy; raise it to hold some minutes of writes", size>>10)
	}
	return nil
}

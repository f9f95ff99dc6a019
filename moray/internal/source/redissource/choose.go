package redissource

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/redislink"
)

const (
	probeTimeout = 3 * time.Second
	watchEvery   = 2 * time.Second
)

// server is one with what INFO said of it.
type server struct {
	address string
	info    map[string]string
	// run is the primary's run_id or, for a replica whose primary is not known, its replication id.
	// A primary's replication id would not do, since that changes when a first replica comes.
	run string
}

func probe(ctx context.Context, link config.Link, address string) (s server, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, probeTimeout, fmt.Errorf("%s does not answer", address))
	defer cancel()
	client := redislink.New(ctx, link, address)
	defer client.Close()
	s.info, err = client.Describe(ctx)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	s.address = address
	return s, err
}

func (s server) number(field string) int64 {
	n, _ := strconv.ParseInt(s.info[field], 10, 64) // a field that is missing counts as 0
	return n
}

// continues reports whether the server's history has all up to a position, or will have once a replica is that far.
func (s server) continues(p position) bool {
	return p.History == s.info["master_replid"] && (s.isReplica() || p.Offset <= s.number("master_repl_offset")) ||
		p.History == s.info["master_replid2"] && p.Offset < s.number("second_repl_offset")
}

// reaches reports whether the backlog also has all that follows the position.
func (s server) reaches(p position) bool {
	return s.continues(p) && s.info["repl_backlog_active"] == "1" && s.number("repl_backlog_first_byte_offset") <= p.Offset+1
}

func (s server) isReplica() bool { return s.info["role"] != "master" }

// isWritable reports a replica that takes writes, which it does not pass on.
func (s server) isWritable() bool { return s.info["slave_read_only"] == "0" }

// describeCopy says what a full copy from the server would be like, for a flow that has read up to a position.
func (s server) describeCopy(p position, anew bool) redislink.Copy {
	return redislink.Copy{
		Anew: anew, Continues: s.continues(p), Run: s.run,
		Keys: redislink.KeyCount(s.info), LastDB: slices.Max(append(redislink.Databases(s.info), 0)),
	}
}

// candidates lists the replicas that follow the primary, and the primary last.
func candidates(ctx context.Context, cfg config.Source) ([]server, error) {
	address, replicas, err := redislink.Locate(ctx, cfg.Link, cfg.Sentinel)
	if err != nil {
		return nil, err
	}
	primary, err := probe(ctx, cfg.Link, address)
	if err != nil {
		return nil, err
	} else if cfg.Sentinel.Master != "" && primary.info["role"] != "master" {
		return nil, fmt.Errorf("the Sentinels name %s as the primary of %s, which it is not", address, cfg.Sentinel.Master)
	}
	primary.run = primary.info["run_id"]
	if primary.isReplica() {
		primary.run = primary.info["master_replid"]
	}
	var all []server
	for _, address := range replicas {
		s, err := probe(ctx, cfg.Link, address)
		if err == nil && s.info["master_link_status"] == "up" && !s.isWritable() && s.info["master_replid"] == primary.info["master_replid"] {
			s.run = primary.run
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
	switch s := all[max(i, 0)]; {
	case s.info["loading"] == "1":
		return s, fmt.Errorf("the server at %s is loading its data", s.address)
	case s.isReplica() && s.info["master_link_status"] != "up":
		return s, fmt.Errorf("the replica at %s is not connected to its primary", s.address)
	case s.isReplica() && s.continues(from) && s.number("master_repl_offset") < from.Offset:
		return s, fmt.Errorf("the replica at %s is not yet as far as the flow", s.address)
	default:
		return s, nil
	}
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

package redissource

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
)

// patient is a connection whose server may be silent for so long only. A primary pings every ten seconds.
type patient struct{ net.Conn }

func (c patient) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(redislink.Patience)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// replica is one connection on which the source acts as a replica.
type replica struct {
	*carrier
	client *redislink.Client
	conn   net.Conn
	spool  *spool
	in     *reader
	// quiet is the offset at which the stream last came to rest.
	quiet atomic.Int64
	// latest is the position as other goroutines may see it.
	latest atomic.Pointer[position]
}

// replicate never returns nil. Unless fresh is set it goes on from the position, or returns a staleError.
func (c *carrier) replicate(ctx context.Context, fresh bool) (err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	from := c.at
	if fresh {
		from = position{}
	}
	server, err := choose(ctx, c.flow.Source, from)
	if err != nil {
		return err
	}
	link := c.flow.Source.Link
	r := &replica{carrier: c, client: redislink.New(ctx, link, server.address), spool: newSpool(c.start.Dir)}
	defer r.client.Close()
	if r.conn, err = redislink.Dial(ctx, link, server.address); err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = r.conn.Close() })
	var helpers sync.WaitGroup
	defer r.spool.close()
	defer helpers.Wait()
	defer stop(nil)
	helpers.Go(func() { r.spool.fill(patient{r.conn}, ctx.Done()) })
	r.in = newReader(r.spool)

	answer, err := r.ask(link, from)
	if err == nil {
		helpers.Go(func() { r.acknowledge(ctx) })
		helpers.Go(func() { stop(watchGroup(ctx, c.flow.Source, server.address, r.latest.Load)) })
		c.log.Info("reading Redis", zap.String("server", server.address), zap.String("role", server.info["role"]))
		err = r.run(ctx, answer, fresh, server.keys())
	}
	c.update(func(s *change.SourceState) { *s = change.SourceState{} })
	if _, stale := errors.AsType[staleError](err); stale || change.IsHalt(err) {
		return err
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("the source at %s: %w", server.address, err)
}

// ask logs in, and returns the words of the answer to PSYNC.
func (r *replica) ask(link config.Link, from position) ([]string, error) {
	var commands [][]string
	if link.User != "" {
		commands = append(commands, []string{"AUTH", link.User, string(link.Password)})
	} else if link.Password != "" {
		commands = append(commands, []string{"AUTH", string(link.Password)})
	}
	psync := []string{"PSYNC", from.History, strconv.FormatInt(from.Offset+1, 10)}
	if from.History == "" {
		psync = []string{"PSYNC", "?", "-1"}
	}
	var answer string
	for _, command := range append(commands, []string{"REPLCONF", "capa", "eof", "capa", "psync2"}, psync) {
		err := send(r.conn, command...)
		if err == nil {
			answer, err = r.answer()
		}
		if err != nil {
			return nil, err
		} else if answer[0] != '+' && command[0] == "AUTH" {
			return nil, errors.New("the server refuses the account; correct user and password")
		} else if answer[0] != '+' {
			return nil, fmt.Errorf("the server answers %s with %.200s", command[0], answer[1:])
		}
	}
	return strings.Fields(answer[1:]), nil
}

// answer passes over the empty lines that a server sends while it prepares a copy.
func (r *replica) answer() (string, error) {
	for {
		if line, err := r.in.line(); err != nil || len(line) > 0 {
			return string(line), err
		}
	}
}

// acknowledge keeps the link alive. It names an offset only a second after the
// stream has rested there, so that WAIT does not take Moray for a replica that could be promoted.
func (r *replica) acknowledge(ctx context.Context) {
	for offset := int64(0); send(r.conn, "REPLCONF", "ACK", strconv.FormatInt(offset, 10)) == nil; {
		wait := time.Second
		if offset = r.quiet.Load(); offset == 0 { // a server streams nothing after a copy until it hears
			wait /= 10
		}
		if !pause.For(ctx, wait) {
			return
		}
	}
}

func (r *replica) run(ctx context.Context, answer []string, fresh bool, keys int64) error {
	full := len(answer) == 3 && answer[0] == "FULLRESYNC"
	if !full && (len(answer) != 2 || answer[0] != "CONTINUE") {
		return fmt.Errorf("the answer to PSYNC: %w, or the server is older than Redis 6.2", errMalformed)
	} else if full && !fresh && r.flow.Source.Redis.Copy != config.CopyAlways {
		return errBacklog
	} else if full && !fresh {
		r.log.Warn("taking a full copy, since " + errBacklog.Error())
	}
	history := answer[1]
	r.server = redislink.ServerID(history)
	if r.rows == nil {
		if own, err := r.start.Held.Began(change.Origin{Server: r.server}); err != nil {
			return err
		} else if own {
			return change.Haltf(binlog.GTID{}, "", "the source is the target, or a replica of it; correct an address")
		}
	}
	if r.mender = nil; r.rows != nil {
		r.rows.client = r.client
	} else if r.flow.Source.Redis.Copy == config.CopyAlways {
		r.mender = newMender(r, full)
	}
	r.update(func(s *change.SourceState) { s.Connected = true })
	fork, err := int64(0), error(nil)
	if full {
		err = r.load(ctx, history, answer[2], keys)
	} else if history != r.at.History {
		fork, err = r.findFork(ctx, history)
	}
	if err == nil && r.rows != nil {
		err = r.rows.begin(ctx, full)
	}
	if err != nil {
		return err
	}
	r.in.offset = r.at.Offset
	r.spool.idle = func() error {
		r.quiet.Store(r.at.Offset)
		r.latest.Store(new(r.at))
		return r.flush(ctx, true)
	}
	return r.follow(ctx, r.in, func(end int64) error {
		if r.at.History == history || end < fork {
			return nil
		} else if r.rows == nil && r.at.Number < r.held {
			return staleError("the target has commands that the new primary lacks")
		}
		// The checkpoint must name the new history before the target has anything of it.
		// It may have to stay at an earlier offset, which the two histories share.
		r.at.History = history
		shared := r.told
		if shared.History = history; r.mender != nil {
			r.mender.from.History = history
		}
		if err := r.post(shared); err != nil {
			return err
		}
		return r.out.Settle()
	})
}

const errBacklog = staleError("the server's backlog no longer reaches the flow's position (see repl-backlog-size)")

// findFork returns the first offset at which a history differs from the position's.
func (r *replica) findFork(ctx context.Context, history string) (int64, error) {
	info, err := r.client.Describe(ctx)
	if err != nil {
		return 0, err
	} else if info["master_replid"] != history || info["master_replid2"] != r.at.History {
		return 0, errors.New("the server has changed its primary again")
	}
	return strconv.ParseInt(info["second_repl_offset"], 10, 64)
}

func (r *replica) load(ctx context.Context, history, offset string, keys int64) error {
	start, err := strconv.ParseInt(offset, 10, 64)
	if err != nil {
		return errMalformed
	}
	err = r.copy(keys, func(emit func(change.Command) error) error {
		header, err := r.answer()
		if err == nil {
			err = readRDB(r.in, emit)
		}
		if mark, marked := strings.CutPrefix(header, "$EOF:"); marked && err == nil {
			end := make([]byte, len(mark))
			if _, err = io.ReadFull(r.in, end); err == nil && string(end) != mark {
				err = errMalformed
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	if r.at.History, r.at.Offset = history, start; r.rows != nil {
		return nil
	}
	return r.endCopy(ctx)
}

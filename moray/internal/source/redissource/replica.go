package redissource

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/panics"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/redislink"
)

// idleTimeoutConn is a connection whose server may be silent for so long only. A primary pings every ten seconds.
type idleTimeoutConn struct{ net.Conn }

func (c idleTimeoutConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(redislink.ReplyTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

// replica is one connection on which the source acts as a replica.
type replica struct {
	*commandStream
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
func (c *commandStream) replicate(ctx context.Context, fresh bool) (err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	helpers, ctx := panics.WithContext(ctx)
	from := c.at
	if fresh {
		from = position{}
	}
	if err := c.awaitTurn(ctx, fresh); err != nil {
		return err
	}
	server, err := choose(ctx, c.flow.Source, from)
	if err != nil {
		return err
	}
	link := c.flow.Source.Link
	r := &replica{commandStream: c, client: redislink.New(ctx, link, server.address), spool: newSpool(c.start.Dir)}
	defer r.client.Close()
	source := server.describeCopy(c.at, c.anew)
	if err := r.prepare(ctx, server, source, fresh); err != nil {
		return err
	}
	if r.conn, err = redislink.Dial(ctx, link, server.address); err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = r.conn.Close() })
	defer func() {
		stop()
		_ = helpers.Wait() // its error is the cause of ctx
		r.spool.close()
	}()
	helpers.Go(func() error { r.spool.fill(ctx, idleTimeoutConn{r.conn}); return nil })
	r.in = newReader(r.spool)

	answer, err := r.ask(link, server, from)
	if err == nil {
		helpers.Go(func() error { r.acknowledge(ctx); return nil })
		helpers.Go(func() error { return watchGroup(ctx, c.flow.Source, server.address, r.latest.Load) })
		c.log.Info("reading Redis", zap.String("server", server.address), zap.String("role", server.info["role"]))
		err = r.run(ctx, answer, fresh, source)
	}
	c.update(func(s *change.SourceState) { *s = change.SourceState{} })
	if _, stale := errors.AsType[staleError](err); stale || change.IsHalt(err) {
		return err
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("the source at %s: %w", server.address, err)
}

// awaitTurn waits until the server may be made to fork, if the next PSYNC is likely to do that.
func (c *commandStream) awaitTurn(ctx context.Context, fresh bool) error {
	delay := c.opts.Limiter.delay(time.Now())
	if delay == 0 || !fresh && !c.opts.Limiter.unfinished() {
		return nil
	}
	c.log.Info("waiting before another full copy, for which the source must fork; `binweave moray resume` takes it now", zap.Duration("wait", delay.Round(time.Second)))
	if !pause.For(ctx, delay) {
		return ctx.Err()
	}
	return nil
}

// prepare finds every reason not to read a server that can be known before PSYNC, and begins the full copy if fresh is set.
func (r *replica) prepare(ctx context.Context, s server, source redislink.Copy, fresh bool) error {
	if err := checkServer(ctx, r.flow, s); err != nil {
		return err
	}
	r.server, r.repairer = redislink.ServerID(s.info["master_replid"]), nil
	if r.rows != nil {
		r.rows.client = r.client
	} else if own, err := r.start.Held.Began(change.Origin{Server: r.server}); err != nil {
		return err
	} else if own {
		return change.Haltf(binlog.GTID{}, "", "the source is the target, or a replica of it; correct an address")
	}
	switch {
	case !fresh && !source.Continues:
		return errHistory
	case !fresh && !s.reaches(r.at):
		return errBacklog
	case !fresh:
		return nil
	case r.rows != nil:
		if err := r.rows.checkCopy(ctx, source); err != nil {
			return err
		}
	}
	return r.beginCopy(source)
}

// valkeyVersion is the newest whose RDB format the source reads. Valkey sends a replica that names
// no version an older format, and fails the copy if that cannot hold a key, such as a field's expiry.
const valkeyVersion = "9.0.0"

// ask logs in, and returns the words of the answer to PSYNC.
func (r *replica) ask(link config.Link, s server, from position) ([]string, error) {
	var commands [][]string
	if link.User != "" {
		commands = append(commands, []string{"AUTH", link.User, string(link.Password)})
	} else if link.Password != "" {
		commands = append(commands, []string{"AUTH", string(link.Password)})
	}
	if version := s.info["valkey_version"]; version != "" && !strings.HasPrefix(version, "7.") {
		commands = append(commands, []string{"REPLCONF", "version", valkeyVersion})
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
		// A server that breaks off here may have forked already.
		if command[0] == "PSYNC" && (strings.HasPrefix(answer, "+FULLRESYNC") || from.History == "" && err != nil) {
			r.opts.Limiter.begin(time.Now())
		}
		if err != nil {
			return nil, err
		} else if answer[0] != '+' && command[0] == "AUTH" {
			return nil, errors.New("the server refuses the account; correct user and password")
		} else if redislink.IsDenial(answer[1:]) {
			return nil, redislink.Denied(s.address, command[0], answer[1:])
		} else if answer[0] != '+' {
			return nil, fmt.Errorf("the server answers %s with %.200s", command[0], answer[1:])
		}
	}
	return strings.Fields(answer[1:]), nil
}

// answer skips the empty lines that a server sends while it prepares a copy.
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

func (r *replica) run(ctx context.Context, answer []string, fresh bool, source redislink.Copy) error {
	full := len(answer) == 3 && answer[0] == "FULLRESYNC"
	if !full && (len(answer) != 2 || answer[0] != "CONTINUE") {
		return fmt.Errorf("the answer to PSYNC: %w, or the server is older than Redis 6.2", errMalformed)
	} else if full && !fresh { // the backlog has moved on since INFO
		return errBacklog
	}
	history := answer[1]
	if r.server != redislink.ServerID(history) { // the server may have loaded other data since INFO
		r.server, source.Continues = redislink.ServerID(history), false
	}
	if r.rows == nil && r.flow.Source.Redis.Copy == config.CopyAlways {
		r.repairer = newTTLRepairer(r, full)
	}
	r.update(func(s *change.SourceState) { s.Connected = true })
	fork, err := int64(0), error(nil)
	if full {
		err = r.load(ctx, history, answer[2], source)
	} else if history != r.at.History {
		fork, err = r.findFork(ctx, history)
	}
	if err == nil && r.rows != nil {
		err = r.rows.begin(ctx, full, source)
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
		} else if r.rows == nil && r.at.Number < r.start.Skip.Last(r.series) { // its number would go to another one
			return staleError("the new primary lacks a transaction that the flow was told to skip")
		}
		// The checkpoint must name the new history before the target has anything of it.
		// It may have to stay at an earlier offset, which the two histories share.
		r.at.History = history
		shared := r.sent
		shared.History = history
		if r.repairer != nil {
			r.repairer.from.History = history
		}
		if err := r.sendBatch(shared); err != nil {
			return err
		}
		return r.out.Settle()
	})
}

const (
	errBacklog = staleError("the server's backlog no longer reaches the flow's position (see repl-backlog-size)")
	errHistory = staleError("the server's replication history lacks the flow's position, as after a restart, or a break of over repl-backlog-ttl")
)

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

func (r *replica) load(ctx context.Context, history, offset string, source redislink.Copy) error {
	start, err := strconv.ParseInt(offset, 10, 64)
	if err != nil {
		return errMalformed
	}
	err = r.copy(source, func(emit func(...change.Command) error) error {
		header, err := r.answer()
		if err == nil {
			// A replica passes its primary's stream on as it is, which goes on in the database that was last selected.
			r.at.DB, err = readRDB(r.in, emit)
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
	r.at.History, r.at.Offset, r.at.Unlisted, r.at.Emptied = history, start, 0, ""
	if r.rows != nil {
		return nil
	}
	return r.endCopy(ctx)
}

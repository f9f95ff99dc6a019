package redissource

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/redislink"
)

// A batch for the flow ends at either of these.
const batchCount, batchSize = 1000, 1 << 20

// What these take in memory, beside their bytes.
const txnSize, argSize = 220, 24

// commandStream makes transactions of commands. It serves one goroutine.
type commandStream struct {
	*Source
	out change.Outlet
	// held is the last number that the target had at the start.
	held int64
	// at is after the last whole transaction, and told is the last position sent.
	at, sent position
	server   binlog.UUID
	// anew is set until the end of a flow's first copy, or of one that an operator has asked for.
	anew bool

	batch []*change.Txn
	size  int
	now   time.Time
	// These are handed out piece by piece, to spare the allocator.
	txns     []change.Txn
	commands []change.Command

	// rows takes the commands instead of the flow, if it is set. ttlRepairer is set where keys can be read again.
	rows     *rows
	repairer *ttlRepairer
	// repaired is the last number of a repair.
	repaired int64
	// warned is set once the log has told of expiries between two sites.
	warned bool
}

// add puts a transaction into the batch.
func (c *commandStream) add(id binlog.GTID, commands ...change.Command) *change.Txn {
	if len(c.txns) == 0 {
		c.txns = make([]change.Txn, 128)
	}
	if len(c.commands) < len(commands) {
		c.commands = make([]change.Command, max(128, len(commands)))
	}
	if len(c.batch) == 0 {
		c.now = time.Now()
	}
	t, n := &c.txns[0], copy(c.commands, commands)
	t.ID, t.Server, t.Time, t.Commands, t.Size = id, c.server, c.now, c.commands[:n:n], txnSize
	for _, command := range commands {
		for _, arg := range command.Args {
			t.Size += argSize + len(arg)
		}
	}
	c.txns, c.commands, c.batch, c.size = c.txns[1:], c.commands[n:], append(c.batch, t), c.size+t.Size
	return t
}

func (c *commandStream) next() binlog.GTID {
	c.at.Number++
	return binlog.GTID{Series: c.series, Number: c.at.Number}
}

func (c *commandStream) full() bool { return len(c.batch) >= batchCount || c.size >= batchSize }

// sendBatch sends the batch, and after it a position if that is news.
func (c *commandStream) sendBatch(at position) error {
	if at != c.sent {
		c.batch, c.sent = append(c.batch, &change.Txn{Position: statefile.Encode(positionVersion, at)}), at
	}
	batch := c.batch
	c.batch, c.size = make([]*change.Txn, 0, len(batch)), 0
	if len(batch) == 0 {
		return nil
	}
	return c.out.Send(batch...)
}

// flush sends all that is read. idle is set if there is no more for now.
func (c *commandStream) flush(ctx context.Context, idle bool) error {
	c.update(func(s *change.SourceState) { s.CaughtUp = idle })
	switch {
	case c.rows != nil:
		return c.rows.flush(ctx)
	case c.repairer != nil:
		return c.repairer.flush(ctx)
	}
	return c.sendBatch(c.at)
}

// settle makes the present position the checkpoint, as far as that may be.
func (c *commandStream) settle(ctx context.Context) error {
	if err := c.flush(ctx, false); err != nil {
		return err
	}
	return c.out.Settle()
}

// copiesCommands reports whether the keys of a full copy go to the target.
func (c *commandStream) copiesCommands() bool {
	return c.rows == nil && c.flow.Source.Redis.Copy != config.CopyNever
}

// beginCopy returns once the target has agreed to take a full copy.
func (c *commandStream) beginCopy(source redislink.Copy) error {
	c.at.Number, c.at.DB = max(c.at.Number, c.held, c.start.Skip.Last(c.series))+1, 0
	if !c.copiesCommands() {
		return nil
	}
	begin := c.add(c.next(), source.Command())
	begin.Sweep = change.SweepOwnBegin
	if c.flow.Source.Redis.Exclusive {
		begin.Sweep = change.SweepBegin
	}
	if err := c.sendBatch(c.sent); err != nil {
		return err
	}
	return c.out.Settle()
}

// copy follows beginCopy, and sends the commands that come from a function. The caller then sets the position, and calls endCopy.
func (c *commandStream) copy(source redislink.Copy, read func(emit func(...change.Command) error) error) error {
	c.copied.Store(0)
	c.update(func(s *change.SourceState) { s.Copying, s.Estimated = true, source.Keys })
	if !c.copiesCommands() {
		return read(func(...change.Command) error { return nil })
	}
	err := read(func(commands ...change.Command) error {
		if isProgress(commands[0].Args) {
			return nil
		}
		c.copied.Add(1)
		c.repairer.learn(commands[0])
		c.add(c.next(), commands...)
		if c.full() {
			return c.sendBatch(c.sent)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if c.flow.Source.Redis.AOF == "" { // an AOF's keys may all be in the commands after its base
		source.Keys = c.copied.Load()
	}
	c.add(c.next(), source.Command()).Sweep = change.SweepEnd
	return nil
}

// endCopy comes once the position is that of the copy.
func (c *commandStream) endCopy(ctx context.Context) error {
	err := c.settle(ctx)
	c.update(func(s *change.SourceState) { s.Copying = false })
	if err == nil {
		c.anew = false
		c.opts.Limiter.end(time.Now())
	}
	return err
}

// setsExpiry knows the forms in which a server passes a deadline on.
func setsExpiry(c change.Command) bool {
	name := string(c.Args[0])
	return strings.Contains(name, "EXPIRE") || strings.HasSuffix(name, "SETEX") ||
		name == "SET" && slices.ContainsFunc(c.Args[min(3, len(c.Args)):], func(option []byte) bool { return bytes.ContainsAny(option, "0123456789") })
}

func isProgress(args [][]byte) bool {
	return len(args) > 1 && bytes.HasPrefix(args[1], []byte(redislink.ProgressPrefix))
}

func toUpper(name []byte) {
	for i, b := range name {
		if 'a' <= b && b <= 'z' {
			name[i] = b - 'a' + 'A'
		}
	}
}

// withoutProducer takes IDMP out of an XADD. Only a replica accepts that together with the id that the entry got.
func withoutProducer(args [][]byte) [][]byte {
	for i := 2; i+3 < len(args); i++ {
		switch strings.ToUpper(string(args[i])) {
		case "IDMP":
			return slices.Delete(args, i, i+3)
		case "IDMPAUTO":
			return slices.Delete(args, i, i+2)
		case "MAXLEN", "MINID", "LIMIT":
			i++
			if string(args[i]) == "=" || string(args[i]) == "~" {
				i++
			}
		case "NOMKSTREAM", "KEEPREF", "DELREF", "ACKED":
		default:
			return args
		}
	}
	return args
}

// follow reads commands until that fails. Before each transaction is taken,
// admit is asked with the offset of its end.
func (c *commandStream) follow(ctx context.Context, in *reader, admit func(end int64) error) error {
	var commands []change.Command
	for db, inside := c.at.DB, false; ; {
		args, err := in.command()
		if err != nil {
			return err
		}
		toUpper(args[0])
		switch string(args[0]) {
		case "MULTI":
			inside = true
		case "EXEC":
			inside = false
		case "SELECT":
			if db, err = strconv.Atoi(string(args[len(args)-1])); err != nil {
				return errMalformed
			}
		case "PING", "REPLCONF", "PUBLISH", "SPUBLISH":
		case "XADD":
			commands = append(commands, change.Command{DB: db, Args: withoutProducer(args)})
		default:
			commands = append(commands, change.Command{DB: db, Args: args})
		}
		if inside {
			continue
		} else if err := admit(in.offset); err != nil {
			return err
		}
		if len(commands) > 0 {
			if err := c.take(commands); err != nil {
				return err
			}
		}
		commands, c.at.Offset, c.at.DB = commands[:0], in.offset, db
		c.repairer.inject()
		if c.full() || c.rows.full() {
			if err := c.flush(ctx, false); err != nil {
				return err
			}
		}
	}
}

// take sends a transaction on, without what is a Moray's own.
func (c *commandStream) take(commands []change.Command) error {
	echo, err := c.isEcho(commands[0].Args)
	if err != nil {
		return err
	} else if echo {
		c.at.TwoWay = true
		c.echoes.Add(1)
		if !c.warned && slices.ContainsFunc(commands, setsExpiry) {
			c.warned = true
			c.log.Warn("keys with an expiry go between two sites, and a site that expires its copy deletes the other's, even if that has got a longer TTL or been set again; " +
				"keep such keys on a server that only one flow carries")
		}
	}
	kept := commands[:0]
	for _, command := range commands {
		if !echo && !isProgress(command.Args) {
			kept = append(kept, command)
		}
	}
	if c.rows != nil {
		c.rows.take(kept)
		return nil
	}
	id := c.next()
	if c.start.Skip.Contains(id) {
		kept = nil
	}
	cfg := c.flow.Source.Redis
	for i, command := range kept {
		c.repairer.watch(command)
		sweeping := redislink.IsSweeping(command)
		if sweeping && cfg.Copy != config.CopyAlways && id.Number > c.held {
			if err := c.sendBatch(c.sent); err != nil {
				return err
			}
			return change.Haltf(id, "", "%s would take the target's own keys too, which copy: %s keeps; remove the source's keys there by hand, "+
				"and `binweave moray skip` it, which leaves out %d more commands of its transaction", command.Args[0], cfg.Copy, len(kept)-1)
		}
		// Between two sites a key that the target has written itself is the source's too.
		if !cfg.Exclusive && (sweeping || redislink.FlushesLibraries(command) || deletesSeveral(command) && !c.at.TwoWay) {
			kept[i].Args = append(redislink.Words(redislink.OwnKeys), command.Args...)
		}
	}
	c.add(id, kept...)
	return nil
}

// deletesSeveral reports a command that may name keys which the source did not have.
func deletesSeveral(c change.Command) bool {
	return len(c.Args) > 2 && (string(c.Args[0]) == "DEL" || string(c.Args[0]) == "UNLINK")
}

// isEcho reports whether a transaction's first command marks it as one to leave out.
func (c *commandStream) isEcho(args [][]byte) (bool, error) {
	if len(args) != 4 || !isProgress(args) || string(args[0]) != "HSET" || string(args[2]) != redislink.OriginField {
		return false, nil
	} else if c.flow.Echo != config.EchoDetect {
		return c.flow.Echo == config.EchoAll, nil
	}
	var origin change.Origin
	if origin.Server.UnmarshalText(args[3]) != nil {
		return false, nil
	}
	return c.start.Held.Began(origin)
}

package redissource

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/redislink"
	"github.com/binweave/binweave/moray/internal/source/rowindex"
)

// indexSection is the row index's one section.
const indexSection = "keys"

// fetchCount is how many keys one script reads.
const fetchCount = 100

// rows makes rows of keys. A command does not say what it has made of a key, so
// each key that one names is read from the server, as it is by then.
type rows struct {
	*commandStream
	client   *redislink.Client
	index    *rowindex.Index
	mappings []mapping
	// unread holds commands whose keys are not yet read. all is set if one of them names none.
	unread []change.Command
	all    bool
	// relisting is set while a row index that was lost is filled again.
	relisting bool
}

func openRows(c *commandStream) (r *rows, err error) {
	r = &rows{commandStream: c, mappings: newMappings(c.flow.Source.Redis.Tables)}
	c.at.Number = max(c.at.Number, c.held)
	r.index, err = rowindex.Open(c.flow, c.start, c.at.RowIndex)
	return r, err
}

func (r *rows) full() bool { return r != nil && len(r.unread) >= 5*batchCount }

// checkCopy comes before a full copy. It halts if that would leave wrong rows, or remove most of them from the target.
func (r *rows) checkCopy(ctx context.Context, source redislink.Copy) error {
	if r.index.Lost {
		return change.Haltf(binlog.GTID{}, "", "%w, and %w", errBacklog, r.index.Loss())
	} else if r.flow.Source.Redis.Exclusive || !source.LostData(0, 1) {
		return nil
	}
	if r.at.Emptied != source.Run {
		var kept, gone int64
		err := r.index.Unseen(indexSection, &rowindex.Seen{}, func(stored [][]byte) error {
			keys := parseKeys(stored)
			n, err := countExisting(ctx, r.client, keys)
			kept, gone = kept+n, gone+int64(len(keys))-n
			return err
		})
		if err != nil || !source.LostData(kept, gone) {
			return err
		}
	}
	// The flow stays halted until the server restarts, also if new keys fill it up again.
	if r.sent.History != "" {
		emptied := r.sent
		emptied.Emptied = source.Run
		if err := r.sendBatch(emptied); err != nil {
			return err
		}
	}
	return change.Haltf(binlog.GTID{}, "", "the source has come back empty, or without most of the keys that the target has rows of, %s", redislink.EmptiedAdvice)
}

// begin comes before the stream, which may follow a full copy.
func (r *rows) begin(ctx context.Context, copied bool, source redislink.Copy) error {
	if copied { // the server may have changed since the check before the copy
		if err := r.checkCopy(ctx, source); err != nil {
			return err
		}
	}
	r.all = (copied || r.index.Lost || r.index.Stale) && r.flow.Source.Redis.Copy != config.CopyNever
	if !copied && !r.all {
		return nil
	}
	r.relisting = r.index.Lost
	r.index.Lost, r.index.Stale = false, false
	return r.endCopy(ctx)
}

func (r *rows) take(commands []change.Command) {
	for _, c := range commands {
		if name := string(c.Args[0]); redislink.IsSweeping(c) {
			r.all = true
		} else if name != "FUNCTION" && name != "SCRIPT" {
			r.unread = append(r.unread, c)
		}
	}
}

func (r *rows) flush(ctx context.Context) error {
	keys, err := r.named(ctx)
	if err == nil {
		err = r.refresh(ctx, keys)
	}
	if err == nil && r.all {
		err = r.compare(ctx)
	}
	if err == nil {
		err = r.commit()
	}
	if err != nil {
		return err
	}
	r.unread, r.all, r.at.RowIndex = nil, false, r.index.Mark()
	return r.sendBatch(r.at)
}

// named asks the server which keys the unread commands have.
func (r *rows) named(ctx context.Context) ([]key, error) {
	pipe, keys := r.client.Pipeline(), map[key]bool{}
	for _, c := range r.unread {
		args := []any{"COMMAND", "GETKEYS"}
		for _, arg := range c.Args {
			args = append(args, arg)
		}
		pipe.Do(ctx, args...)
	}
	replies, _ := pipe.Exec(ctx) // each has its own error
	for i, reply := range replies {
		c := r.unread[i]
		names, err := reply.(*redis.Cmd).StringSlice()
		if redis.HasErrorPrefix(err, "The command has no key") {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("asking for the keys of %s: %w", c.Args[0], err)
		}
		for _, name := range names {
			keys[key{DB: c.DB, Name: name}] = true
		}
		if _, to, moves := redislink.Moved(c); moves {
			keys[to] = true
		}
	}
	return slices.Collect(maps.Keys(keys)), nil
}

func keyBytes(k key) []byte { return fmt.Appendf(nil, "%d:%s", k.DB, k.Name) }

// parseKeys is the inverse of keyBytes.
func parseKeys(stored [][]byte) (keys []key) {
	for _, b := range stored {
		digits, name, _ := strings.Cut(string(b), ":")
		db, _ := strconv.Atoi(digits) // keyBytes has written it
		keys = append(keys, key{DB: db, Name: name})
	}
	return keys
}

// compare reads every key that the server has, or that the target was given.
func (r *rows) compare(ctx context.Context) error {
	info, err := r.client.Describe(ctx)
	if err != nil {
		return err
	}
	var seen rowindex.Seen
	err = r.client.Keys(ctx, redislink.Databases(info), "", func(db int, names []string) error {
		var keys []key
		for _, name := range names {
			keys = append(keys, key{DB: db, Name: name})
			seen.Add(keyBytes(key{DB: db, Name: name}))
		}
		r.copied.Add(int64(len(keys)))
		return r.refresh(ctx, keys)
	})
	if err != nil {
		return err
	}
	if err := r.commit(); err != nil {
		return err
	}
	if r.relisting {
		// The stream may yet name keys that were gone before this scan, and whose rows the target has.
		if info, err = r.client.Describe(ctx); err != nil {
			return err
		}
		r.at.Unlisted, r.relisting = server{info: info}.number("master_repl_offset"), false
	}
	return r.index.Unseen(indexSection, &seen, func(stored [][]byte) error { return r.refresh(ctx, parseKeys(stored)) })
}

// refresh reads some keys, and stages the rows that differ from the target's.
func (r *rows) refresh(ctx context.Context, keys []key) error {
	keys = slices.DeleteFunc(keys, func(k key) bool {
		m, _ := match(r.mappings, k)
		return m == nil || strings.HasPrefix(k.Name, redislink.ProgressPrefix)
	})
	// A command may name a key that the source never had, and the target's row of that name is then its own.
	unlisted := r.flow.Source.Redis.Copy == config.CopyNever || r.sent.Offset < r.at.Unlisted
	for some := range slices.Chunk(keys, fetchCount) {
		values, err := fetch(ctx, r.client, r.server, some)
		if err != nil {
			return err
		}
		for i, k := range some {
			m, row := match(r.mappings, k)
			if values[i].kind == "none" {
				err = r.index.Delete(indexSection, keyBytes(k), m.table, row, unlisted)
			} else if err = m.fill(row, values[i]); err != nil {
				return change.Haltf(binlog.GTID{}, m.table.String(), "the key %.200q of database %d %w; change or delete the key, or the source's tables", k.Name, k.DB, err)
			} else {
				err = r.index.Put(indexSection, keyBytes(k), m.table, row, 0)
			}
			if err != nil {
				return err
			}
		}
		if r.index.Full() {
			if err := r.commit(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *rows) commit() error {
	return r.index.Commit(r.out, func() *change.Txn { return &change.Txn{ID: r.next(), Server: r.server, Time: time.Now()} })
}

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

	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
	"github.com/binweave/binweave/moray/internal/source/book"
)

// shelf is the book's one section.
const shelf = "keys"

// fetchCount is how many keys one script reads.
const fetchCount = 100

// rows makes rows of keys. A command does not say what it has made of a key, so
// each key that one names is read from the server, as it is by then.
type rows struct {
	*carrier
	client   *redislink.Client
	book     *book.Book
	mappings []mapping
	// unread holds commands whose keys are not yet read. all is set if one of them names none.
	unread []change.Command
	all    bool
}

func openRows(c *carrier) (r *rows, err error) {
	r = &rows{carrier: c, mappings: newMappings(c.flow.Source.Redis.Tables)}
	c.at.Number = max(c.at.Number, c.held)
	r.book, err = book.Open(c.flow, c.start, c.at.Book)
	return r, err
}

func (r *rows) full() bool { return r != nil && len(r.unread) >= 5*parcelCount }

// begin comes before the stream, which may follow a full copy.
func (r *rows) begin(ctx context.Context, copied bool) error {
	if copied && r.book.Lost {
		return change.Haltf(binlog.GTID{}, "", "%w, and %w", errBacklog, r.book.Loss())
	} else if r.all = (copied || r.book.Lost || r.book.Stale) && r.flow.Source.Redis.Copy != config.CopyNever; !copied && !r.all {
		return nil
	}
	r.book.Lost, r.book.Stale = false, false
	return r.endCopy(ctx)
}

func (r *rows) take(commands []change.Command) {
	for _, c := range commands {
		if name := string(c.Args[0]); isSweeping(c) {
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
	r.unread, r.all, r.at.Book = nil, false, r.book.Mark()
	return r.post(r.at)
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
			keys[key{c.DB, name}] = true
		}
		if _, to, moves := moved(c); moves {
			keys[to] = true
		}
	}
	return slices.Collect(maps.Keys(keys)), nil
}

func (k key) bytes() []byte { return fmt.Appendf(nil, "%d:%s", k.db, k.name) }

// compare reads every key that the server has, or that the target was given.
func (r *rows) compare(ctx context.Context) error {
	info, err := r.client.Describe(ctx)
	if err != nil {
		return err
	}
	var seen book.Seen
	for _, db := range redislink.Databases(info) {
		err := r.client.Keys(ctx, db, "", func(names []string) error {
			var keys []key
			for _, name := range names {
				keys = append(keys, key{db, name})
				seen.Add(key{db, name}.bytes())
			}
			r.copied.Add(int64(len(keys)))
			return r.refresh(ctx, keys)
		})
		if err != nil {
			return err
		}
	}
	if err := r.commit(); err != nil {
		return err
	}
	return r.book.Unseen(shelf, &seen, func(stored [][]byte) error {
		var keys []key
		for _, b := range stored {
			digits, name, _ := strings.Cut(string(b), ":")
			db, _ := strconv.Atoi(digits) // bytes has written it
			keys = append(keys, key{db, name})
		}
		return r.refresh(ctx, keys)
	})
}

// refresh reads some keys, and stages the rows that differ from the target's.
func (r *rows) refresh(ctx context.Context, keys []key) error {
	keys = slices.DeleteFunc(keys, func(k key) bool {
		m, _ := match(r.mappings, k)
		return m == nil || strings.HasPrefix(k.name, redislink.ProgressPrefix)
	})
	for some := range slices.Chunk(keys, fetchCount) {
		values, err := fetch(ctx, r.client, some)
		if err != nil {
			return err
		}
		for i, k := range some {
			m, row := match(r.mappings, k)
			if values[i].kind == "none" {
				err = r.book.Delete(shelf, k.bytes(), m.table, row, true)
			} else if err = m.fill(row, values[i]); err != nil {
				return change.Haltf(binlog.GTID{}, m.table.String(), "the key %.200q of database %d %w; change or delete the key, or the source's tables", k.name, k.db, err)
			} else {
				err = r.book.Put(shelf, k.bytes(), m.table, row, 0)
			}
			if err != nil {
				return err
			}
		}
		if r.book.Full() {
			if err := r.commit(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *rows) commit() error {
	return r.book.Commit(r.out, func() *change.Txn { return &change.Txn{ID: r.next(), Server: r.server, Time: time.Now()} })
}

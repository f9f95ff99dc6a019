package redissink

import (
	"context"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/redislink"
	"github.com/binweave/binweave/moray/internal/sink/rowformat"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// atomicSize is the most of a transaction of rows that goes into one script.
const atomicSize = 32 << 20

// shape is how the rows of one version of a table become keys.
type shape struct {
	rule   config.KeyRule
	namer  *rowformat.Namer
	object *rowformat.Object
	// number stands for the table in the list of the flow's keys.
	number uint32
}

func (t *target) rule(table sqltext.Object) config.KeyRule {
	for _, r := range t.cfg.Redis.Keys {
		if (pattern.Patterns{List: r.Tables}).Match(table.DB, table.Table) {
			return r
		}
	}
	return config.DefaultKeyRule()
}

func (t *target) shape(table *rowcodec.Table) (s *shape, err error) {
	name := table.Object()
	s = &shape{rule: t.rule(name), object: rowformat.NewObject(table), number: t.number(name)}
	s.namer, err = rowformat.NewNamer(s.rule.Key, t.flow, table)
	return s, err
}

func numberName(number uint32) string { return strconv.FormatUint(uint64(number), 16) }

// number returns a table's, which is never 0 and stays the same across restarts.
func (t *target) number(table sqltext.Object) uint32 {
	number := crc32.ChecksumIEEE([]byte(table.String()))
	for number == 0 || t.names.Claim(numberName(number), table) != table {
		number++
	}
	return number
}

func (t *target) rows(ctx context.Context) rowformat.Handler {
	return rowformat.Handler{
		Row: func(c *change.Change) error {
			if len(t.script.packed) > atomicSize {
				if err := t.flush(ctx); err != nil {
					return err
				}
			}
			return t.row(ctx, c)
		},
		Empty: func(table sqltext.Object) error { return t.empty(ctx, table) },
	}
}

// checkOwner halts if a key holds a row of another table. The key may be nil.
func (t *target) checkOwner(ctx context.Context, s *shape, table *rowcodec.Table, key []byte) error {
	db := t.cfg.Redis.Database
	if key == nil {
		return nil
	}
	number, listed := t.written.table(db, hashKey(key))
	if !listed || number == s.number {
		return nil
	} else if err := t.flush(ctx); err != nil {
		return err
	}
	exists, err := t.client.Eval(ctx, "redis.call('SELECT', ARGV[1]) return redis.call('EXISTS', ARGV[2])", nil, db, key).Int()
	if err != nil || exists == 0 {
		return err
	}
	owner, _ := t.names.Owner(numberName(number))
	return serial.TargetFaultf(rowformat.Quote(table.Object()), "a row would get the key %.200q, which holds a row of %s; "+
		"give one of the tables another name with rename, or a key template of its own under keys", key, rowformat.Quote(owner))
}

func (t *target) row(ctx context.Context, c *change.Change) error {
	s, err := t.shapes.Get(c.Table, t.shape)
	if err != nil {
		return err
	}
	old, key, err := s.namer.Both(c)
	if err != nil {
		return err
	} else if isProgress(string(key)) || isProgress(string(old)) {
		return rowformat.Refusef("a row's key begins with %s, which is Moray's own; give the table's keys another beginning", redislink.ProgressPrefix)
	} else if err := t.checkOwner(ctx, s, c.Table, old); err != nil {
		return err
	} else if err := t.checkOwner(ctx, s, c.Table, key); err != nil {
		return err
	}
	db := t.cfg.Redis.Database
	if old != nil {
		t.script.add(db, []byte("DEL"), old)
		t.note(db, old, false)
	}
	if c.After == nil {
		return nil
	} else if s.rule.Format == config.FormatJSON {
		document, err := s.object.Append(nil, c.After)
		if err != nil {
			return err
		}
		t.script.add(db, []byte("SET"), key, document)
	} else {
		args := [][]byte{[]byte("HSET"), key}
		for i, v := range c.After {
			if column := &c.Table.Columns[i]; v.Kind > rowcodec.Null {
				text, err := column.AppendText(nil, v)
				if err != nil {
					return rowformat.RefuseValue(column, err)
				}
				args = append(args, []byte(column.Name), text)
			}
		}
		t.script.add(db, []byte("DEL"), key)
		t.script.add(db, args...)
	}
	t.script.keyLog = t.written.add(t.script.keyLog, db, hashKey(key), s.number)
	if s.rule.TTL > 0 {
		t.script.add(db, []byte("PEXPIRE"), key, strconv.AppendInt(nil, s.rule.TTL.Milliseconds(), 10))
	}
	return nil
}

// empty removes the keys that the flow has written for a table. It halts where other keys may stand for
// the table's rows too: under a template that an application may share, or if the list is not complete.
func (t *target) empty(ctx context.Context, table sqltext.Object) error {
	template := t.rule(table).Key
	pieces := template.Pieces()
	fixed := pieces[:slices.IndexFunc(pieces, func(p config.Piece) bool {
		return p.Blank == config.BlankKey || p.Blank != "" && p.Blank[0] != '@'
	})]
	own := slices.Contains(fixed, config.Piece{Blank: config.BlankDB}) && slices.Contains(fixed, config.Piece{Blank: config.BlankTable}) &&
		strings.HasSuffix(fixed[len(fixed)-1].Text, ":")
	if err := t.flush(ctx); err != nil {
		return err
	}
	db, prefix := t.cfg.Redis.Database, rowformat.Fill(template, t.flow, table)
	if !own || !t.isComplete() {
		err := t.scan(ctx, []int{db}, prefix, func(_ int, key string) error {
			if isProgress(key) || own && t.wrote(db, key) {
				return nil
			}
			return rowformat.Refusef("its rows are gone, and the keys that begin with %q may not all be its own; %s", prefix, rowformat.ByHand)
		})
		if err != nil {
			return err
		}
	}
	number := t.number(table)
	return t.remove(ctx, []int{db}, prefix, func(db int, key string) bool {
		owner, _ := t.written.table(db, hashKey([]byte(key)))
		return owner == number
	})
}

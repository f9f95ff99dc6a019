package redissink

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/ddl"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/pick"
	"github.com/binweave/binweave/moray/internal/redislink"
	"github.com/binweave/binweave/moray/internal/sink/plain"
)

// atomicSize is the most of a transaction of rows that goes into one script.
const atomicSize = 32 << 20

// shape is how the rows of one version of a table become keys.
type shape struct {
	rule   config.KeyRule
	namer  *plain.Namer
	object *plain.Object
}

func (t *target) rule(table ddl.Object) config.KeyRule {
	for _, r := range t.cfg.Redis.Keys {
		if (pick.Patterns{List: r.Tables}).Match(table.DB, table.Table) {
			return r
		}
	}
	return config.DefaultKeyRule()
}

func (t *target) shape(table *change.Table) (s *shape, err error) {
	s = &shape{rule: t.rule(ddl.Object{DB: table.DB, Table: table.Name}), object: plain.NewObject(table)}
	s.namer, err = plain.NewNamer(s.rule.Key, t.flow, table)
	return s, err
}

func (t *target) rows(ctx context.Context) plain.Handler {
	return plain.Handler{
		Row: func(c *change.Change) error {
			if len(t.script.packed) > atomicSize {
				if err := t.flush(ctx); err != nil {
					return err
				}
			}
			return t.row(c)
		},
		Empty: func(table ddl.Object) error { return t.empty(ctx, table) },
	}
}

func (t *target) row(c *change.Change) error {
	s, err := t.shapes.Get(c.Table, t.shape)
	if err != nil {
		return err
	}
	old, key, err := s.namer.Both(c)
	if err != nil {
		return err
	} else if strings.HasPrefix(string(key), redislink.ProgressPrefix) || strings.HasPrefix(string(old), redislink.ProgressPrefix) {
		return plain.Refusef("a row's key begins with %s, which is Moray's own; give the table's keys another beginning", redislink.ProgressPrefix)
	}
	db := t.cfg.Redis.Database
	if old != nil {
		t.script.add(db, []byte("DEL"), old)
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
			if column := &c.Table.Columns[i]; v.Kind > change.Null {
				text, err := column.AppendText(nil, v)
				if err != nil {
					return plain.RefuseValue(column, err)
				}
				args = append(args, []byte(column.Name), text)
			}
		}
		t.script.add(db, []byte("DEL"), key)
		t.script.add(db, args...)
	}
	if s.rule.TTL > 0 {
		t.script.add(db, []byte("PEXPIRE"), key, strconv.AppendInt(nil, s.rule.TTL.Milliseconds(), 10))
	}
	return nil
}

// empty removes a table's keys, if their beginning says that they are its own.
func (t *target) empty(ctx context.Context, table ddl.Object) error {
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
	db, prefix := t.cfg.Redis.Database, plain.Fill(template, t.flow, table)
	if own {
		return t.remove(ctx, db, prefix, func(string) bool { return true })
	}
	return t.scan(ctx, db, prefix, func(key string) error {
		if key == t.key {
			return nil
		}
		return plain.Refusef("its rows are gone, and the keys that begin with %q may not all be its own; %s", prefix, plain.ByHand)
	})
}

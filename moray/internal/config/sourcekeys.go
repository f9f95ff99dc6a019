package config

import (
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	common "github.com/binweave/binweave/internal/config"
)

var sourceTypes = types[Source]{
	TypeMySQL: func(l loader, s *Source, known common.Fields) common.Decoder {
		known["schema"], known["allow_binlog_filters"] = l.document(&s.Schema), common.Scalar(&s.AllowBinlogFilters, common.ParseBool)
		return l.server(&s.MySQL, l.Stream, known)
	},
	TypeRedis: func(l loader, s *Source, known common.Fields) common.Decoder {
		r := &s.Redis
		r.Copy = CopyAlways
		known["aof"], known["copy"], known["tables"] = l.Path(&r.AOF), copyMode(r), common.List(&r.Tables, keyTable)
		return l.redis(&s.Link, &s.Sentinel, "aof", known)
	},
	TypePoll: loader.pollSource,
	TypeRemote: func(l loader, s *Source, known common.Fields) common.Decoder {
		known["listen"] = oneAddress(&s.Link, common.ParseListenAddress)
		return l.remote(&s.Link, "listen", known)
	},
}

func copyMode(r *RedisSource) common.Decoder {
	mode := CopyAuto
	return common.Choice(&mode, CopyAuto, CopyAlways, CopyFirst, CopyNever).Then(func(*common.Node) *common.Fault {
		if mode != CopyAuto {
			r.Copy, r.Exclusive = mode, mode == CopyAlways
		}
		return nil
	})
}

// tableName decodes DB.TABLE.
func tableName(db, table *string) common.Decoder {
	return common.Scalar(table, func(s string) (string, error) {
		names, err := parseNewName(s)
		if err != nil || names[1] == "" {
			return "", errors.New("this is not a table's full name; write it after its database or schema, as in shop.orders, with no wildcard")
		}
		*db = names[0]
		return names[1], nil
	})
}

func keyTable(t *KeyTable) common.Decoder {
	return common.Section(common.Fields{
		"database": common.Number(&t.Database, 0, math.MaxInt32), "keys": template(&t.Keys, true), "table": tableName(&t.DB, &t.Table),
		"fields": several(&t.Fields, parseColumn), "value": common.Scalar(&t.Value, parseColumn),
	}).Then(func(*common.Node) *common.Fault {
		columns := slices.Concat(t.Keys.Columns(), t.Fields, []string{t.Value})
		for i := range columns {
			columns[i] = strings.ToLower(columns[i])
		}
		switch {
		case len(t.Keys.Columns()) == 0:
			return common.Invalid("keys", `no column of the row's key is named; write the form of the keys, as in keys: "user:{id}"`)
		case t.Table == "":
			return common.Invalid("table", "missing; name the table that gets the rows, as in table: shop.users")
		case (t.Value == "") == (len(t.Fields) == 0):
			return common.Invalid("fields", "write either fields, to make columns of a hash's, or value, to name the column for the whole value")
		case len(slices.Compact(slices.Sorted(slices.Values(columns)))) < len(columns):
			return common.Invalid("keys", "a column is named twice among keys, fields and value; remove one")
		}
		return nil
	})
}

func (l loader) pollSource(s *Source, known common.Fields) common.Decoder {
	p := &s.Poll
	*p = Poll{Interval: time.Second, Overlap: time.Minute, Compare: 10 * time.Minute}
	known["tables"], known["interval"], known["overlap"] = common.List(&p.Tables, polledTable), common.Scalar(&p.Interval, common.ParseDuration), common.Scalar(&p.Overlap, parsePeriod)
	known["compare"] = common.Scalar(&p.Compare, func(s string) (time.Duration, error) {
		if on, err := common.ParseBool(s); err == nil && !on {
			return 0, nil
		}
		return parsePeriod(s)
	})
	return l.database(&s.Link, &s.SQL, known).Then(func(*common.Node) *common.Fault {
		if len(p.Tables) == 0 {
			return common.Invalid("tables", "missing; list them, as in [{table: public.orders, timestamp: updated_at}]")
		}
		return common.CheckInterval("interval", p.Interval)
	}, common.Unique("tables", &p.Tables, "table", func(t PolledTable) string { return strings.ToLower(t.Schema + "." + t.Name) }))
}

func parsePeriod(s string) (time.Duration, error) {
	d, err := common.ParseDuration(s)
	if err == nil && d < 10*time.Millisecond {
		err = errors.New("this is too short; write 10ms or more")
	}
	return d, err
}

func polledTable(t *PolledTable) common.Decoder {
	return common.Section(common.Fields{
		"table": tableName(&t.Schema, &t.Name), "timestamp": common.Scalar(&t.Timestamp, parseColumn),
		"key": several(&t.Key, parseColumn), "deleted": common.Scalar(&t.Deleted, parseColumn),
	}).Then(func(n *common.Node) *common.Fault {
		if t.Name == "" || t.Timestamp == "" {
			return n.Fault("table or timestamp is missing; write both, as in {table: public.orders, timestamp: updated_at}")
		}
		return nil
	})
}

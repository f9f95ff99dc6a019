package redissource

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/redislink"
)

// mapping makes the rows of one table. That of a flow without tables has no form, and takes every key.
type mapping struct {
	config.KeyTable
	form  *regexp.Regexp
	table *rowcodec.Table
}

func keyColumn(name string) rowcodec.Column {
	return rowcodec.Column{Name: name, Type: rowcodec.VarChar, Size: 4 * 512, Charset: "utf8mb4"}
}

func textColumn(name string) rowcodec.Column {
	return rowcodec.Column{Name: name, Type: rowcodec.Blob, Size: 4, Charset: "utf8mb4", Nullable: true}
}

func newMappings(tables []config.KeyTable) (all []mapping) {
	if len(tables) == 0 {
		return []mapping{{table: &rowcodec.Table{DB: "redis", Name: "keys", Key: []int{0, 1}, Columns: []rowcodec.Column{
			{Name: "db", Type: rowcodec.Int}, keyColumn("name"), textColumn("type"), textColumn("value"), {Name: "expires", Type: rowcodec.Timestamp, Nullable: true},
		}}}}
	}
	for _, t := range tables {
		form, table := "^", &rowcodec.Table{DB: t.DB, Name: t.Table}
		for _, p := range t.Keys.Pieces() {
			form += regexp.QuoteMeta(p.Text)
			if p.Blank != "" {
				form, table.Key, table.Columns = form+"([^:]+)", append(table.Key, len(table.Key)), append(table.Columns, keyColumn(p.Blank))
			}
		}
		for _, name := range t.Fields {
			table.Columns = append(table.Columns, textColumn(name))
		}
		if t.Value != "" {
			table.Columns = append(table.Columns, textColumn(t.Value))
		}
		all = append(all, mapping{t, regexp.MustCompile(form + "$"), table})
	}
	return all
}

func text(s string) rowcodec.Value { return rowcodec.Value{Kind: rowcodec.Text, Bytes: []byte(s)} }

// match returns the first mapping that fits a key, and a row with the key's columns.
func match(all []mapping, k key) (*mapping, rowcodec.Row) {
	for i := range all {
		m, parts := &all[i], []string{"", strconv.Itoa(k.DB), k.Name}
		if m.form != nil {
			if parts = m.form.FindStringSubmatch(k.Name); parts == nil || k.DB != m.Database {
				continue
			}
		}
		row := make(rowcodec.Row, len(m.table.Columns))
		for i, part := range parts[1:] {
			row[i] = text(part)
		}
		return m, row
	}
	return nil, nil
}

// value is a key's, as its type's usual command returns it.
type value struct {
	kind    string
	expires time.Time
	content any
}

const fetchProgram = `
local reads = {string = {'GET'}, hash = {'HGETALL'}, list = {'LRANGE', 0, -1}, set = {'SMEMBERS'},
  zset = {'ZRANGE', 0, -1, 'WITHSCORES'}, stream = {'XRANGE', '-', '+'}}
local found = {redis.call('INFO', 'replication'):match('master_replid:(%x+)')}
for i = 1, #ARGV / 2 do
  redis.call('SELECT', ARGV[2 * i - 1])
  local key = ARGV[2 * i]
  local kind = redis.call('TYPE', key).ok
  local read = reads[kind]
  found[i + 1] = {kind, redis.call('PTTL', key), read and redis.call(read[1], key, unpack(read, 2)) or ''}
end
return found`

// keyArgs returns the arguments of a script. Keys that are declared as such would need the right to write them.
func keyArgs(keys []key) (args []any) {
	for _, k := range keys {
		args = append(args, k.DB, k.Name)
	}
	return args
}

func countExisting(ctx context.Context, client *redislink.Client, keys []key) (int64, error) {
	const program = `local count = 0
for i = 1, #ARGV, 2 do
  redis.call('SELECT', ARGV[i])
  if redis.call('TYPE', ARGV[i + 1]).ok ~= 'none' then count = count + 1 end
end
return count`
	return client.Eval(ctx, program, nil, keyArgs(keys)...).Int64()
}

// fetch fails unless the server still has a history. The client connects again by itself, also to one that has restarted empty.
func fetch(ctx context.Context, client *redislink.Client, history binlog.UUID, keys []key) ([]value, error) {
	replies, err := client.Eval(ctx, fetchProgram, nil, keyArgs(keys)...).Slice()
	if err != nil {
		return nil, err
	} else if redislink.ServerID(fmt.Sprint(replies[0])) != history {
		return nil, errors.New("the server has restarted, or changed its primary")
	}
	replies = replies[1:]
	values := make([]value, len(replies))
	for i, reply := range replies {
		parts := reply.([]any)
		values[i] = (value{kind: parts[0].(string), content: parts[2]})
		if parts[1].(int64) >= 0 {
			values[i].expires = time.Now().Add(time.Duration(min(parts[1].(int64), 1<<42)) * time.Millisecond).Round(time.Second)
		}
	}
	return values, nil
}

// fill completes a row. Its error goes on from the key's name.
func (m *mapping) fill(row rowcodec.Row, v value) error {
	rest := row[len(m.table.Key):]
	if len(m.Fields) > 0 {
		if v.kind != "hash" {
			return fmt.Errorf("is a %s, which has no fields", v.kind)
		}
		fields := pairs(v.content)
		for i, name := range m.Fields {
			rest[i].Kind = rowcodec.Null
			if fields[name] != nil {
				rest[i] = text(fields[name].(string))
			}
		}
		return nil
	}
	whole, err := v.whole()
	if m.form != nil {
		rest[0] = text(whole)
	} else {
		rest[0], rest[1], rest[2].Kind = text(v.kind), text(whole), rowcodec.Null
		if !v.expires.IsZero() {
			rest[2] = text(v.expires.UTC().Format(time.DateTime))
		}
	}
	return err
}

func pairs(list any) map[string]any {
	all := map[string]any{}
	for pair := range slices.Chunk(list.([]any), 2) {
		all[pair[0].(string)] = pair[1]
	}
	return all
}

func isText(content any) bool {
	if list, ok := content.([]any); ok {
		return !slices.ContainsFunc(list, func(item any) bool { return !isText(item) })
	}
	return utf8.ValidString(content.(string))
}

// whole returns a string as it is, and the other types as JSON.
func (v value) whole() (string, error) {
	document := v.content
	switch v.kind {
	case "string":
		return v.content.(string), nil
	case "list":
	case "set":
		slices.SortFunc(document.([]any), func(a, b any) int { return cmp.Compare(a.(string), b.(string)) })
	case "hash", "zset":
		document = pairs(document)
	case "stream":
		entries := []any{}
		for _, entry := range document.([]any) {
			entries = append(entries, map[string]any{"id": entry.([]any)[0], "fields": pairs(entry.([]any)[1])})
		}
		document = entries
	default:
		return "", fmt.Errorf("has the type %s, of which Moray makes no row", v.kind)
	}
	if !isText(v.content) {
		return "", errors.New("holds what is not UTF-8, which JSON cannot")
	}
	whole, err := json.Marshal(document)
	return string(whole), err
}

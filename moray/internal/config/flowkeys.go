package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/pattern"
)

func (l loader) flow(to *Flow) common.Decoder {
	*to = DefaultFlow("")
	var only Sink
	keys := common.Section(common.Fields{
		"name":             common.Scalar(&to.Name, common.ParseName),
		"source":           typed(l, &to.Source, &to.Source.Type, sourceTypes, common.Fields{}),
		"snapshot":         common.Scalar(&to.Snapshot, common.ParseBool),
		"snapshot_workers": common.Number(&to.SnapshotWorkers, 1, 64),
		"include":          patterns(&to.Include),
		"exclude":          patterns(&to.Exclude),
		"filters":          common.List(&to.Filters, filter),
		"lua":              l.document(&to.Lua),
		"lua_timeout":      common.Scalar(&to.LuaTimeout, common.ParseDuration),
		"rename":           common.List(&to.Renames, rename),
		"ddl":              common.Choice(&to.DDL, DDLApply, DDLShared, DDLIgnore),
		"echo":             common.Choice(&to.Echo, EchoDetect, EchoAll, EchoNone),
		"progress":         common.Choice(&to.Progress, ProgressTarget, ProgressStore),
		"sink":             typed(l, &only, &only.Type, sinkTypes, common.Fields{}),
		"sinks":            common.List(&to.Sinks, l.namedSink),
		"routes":           common.List(&to.Routes, route),
	})
	complete := func(n *common.Node) *common.Fault {
		switch {
		case only.Type != "" && len(to.Sinks) > 0:
			return common.Invalid("sinks", "sink is set too; keep sink for one target, or sinks for several")
		case only.Type != "" && len(to.Routes) > 0:
			return common.Invalid("routes", "there is only one sink; list the targets under sinks, each with a name, or remove routes")
		case only.Type != "":
			to.Sinks = []Sink{only}
		}
		if to.Source.Type == TypeMySQL {
			to.Source.MySQL.Name = to.Name
		}
		if n.Find("progress") == nil && !to.canKeepInTarget() {
			to.Progress = ProgressStore
		}
		return nil
	}
	return keys.Then(
		complete, to.check, to.checkPairing,
		common.Unique("sinks", &to.Sinks, "name, ignoring letter case", func(s Sink) string { return strings.ToLower(s.Name) }),
		common.Unique("sinks", &to.Sinks, "host and port", Sink.target),
		to.checkRoutes,
	)
}

func (f *Flow) check(*common.Node) *common.Fault {
	switch {
	case f.Name == "":
		return common.Invalid("name", "missing; give the flow a name, such as to-beijing")
	case f.Source.Type == "":
		return common.Invalid("source", "missing; say what the flow reads, as in source: {type: mysql, host: db1, user: repl}")
	case len(f.Sinks) == 0:
		return common.Invalid("sink", "missing; say what the flow writes, as in sink: {type: mysql, host: db2, user: moray}")
	case f.Snapshot && f.Source.MySQL.Start != common.Start{}:
		return common.Invalid("source.start", "snapshot is on too, and a flow streams from where its snapshot was taken; remove one")
	case len(f.Sinks) > 1 && len(f.Routes) == 0:
		return common.Invalid("sinks", "nothing says which tables go to which sink; add routes")
	}
	for _, s := range f.Sinks {
		if s.Type == TypeMySQL && len(f.Renames) == 0 && f.Lua.Path == "" && slices.Contains(f.Source.MySQL.Addresses(), s.target()) {
			return common.Invalid("source", "%s is the flow's sink too, so each row would be written onto itself; correct host and port, or add rename or lua", s.target())
		}
	}
	return common.CheckInterval("lua_timeout", f.LuaTimeout)
}

// canKeepInTarget reports whether the checkpoint can live in the first sink.
func (f *Flow) canKeepInTarget() bool {
	return len(f.Sinks) > 0 && f.Sinks[0].Type == TypeMySQL && f.Source.Type != TypeRemote
}

// checkPairing refuses the keys that mean nothing for the flow's kinds of source and sink.
func (f *Flow) checkPairing(n *common.Node) *common.Fault {
	source := f.Source
	if key := common.FirstOf(n, []string{"include", "exclude", "snapshot", "snapshot_workers"}); key != nil && source.Type != TypeMySQL {
		return common.Invalid(key.Key, "this is for a mysql source; %s", map[string]string{
			TypeRedis:  "a redis source has copy and tables for that",
			TypePoll:   "a poll source always copies the tables that it lists",
			TypeRemote: "set it in the sending flow",
		}[source.Type])
	} else if f.Progress == ProgressTarget && !f.canKeepInTarget() {
		return common.Invalid("progress", "only a mysql sink, of a source that is not remote, can hold the checkpoint; remove the key")
	} else if key := common.FirstOf(n, []string{"filters", "rename"}); key != nil && f.CarriesCommands() {
		return common.Invalid(key.Key, "this is for rows, and the flow carries Redis's commands as they are; remove it, or give the source tables")
	} else if source.Redis.AOF != "" && !f.CarriesCommands() {
		return common.Invalid("source.aof", "rows are made of what a server says of each key, and a file cannot be asked; carry it to a Redis first")
	} else if source.Redis.Copy == CopyNever && source.Redis.AOF != "" {
		return common.Invalid("source.copy", "a file is read from its start; write first or always")
	}
	for _, s := range f.Sinks {
		switch {
		case f.CarriesCommands() && (len(s.Redis.Keys) > 0 || s.Redis.Database != 0):
			return common.Invalid("sink", "keys and database are for rows, and the flow carries Redis's commands as they are; remove them")
		case source.Type == TypeRedis && s.Type == TypeRedis && source.Link.target(source.Sentinel) == s.target():
			return common.Invalid("source", "%s is the flow's sink too; correct the address", s.target())
		}
	}
	return nil
}

func (f *Flow) checkRoutes(n *common.Node) *common.Fault {
	var names, routed []string
	for _, s := range f.Sinks {
		names = append(names, s.Name)
	}
	for i, r := range f.Routes {
		for _, name := range r.To {
			routed = append(routed, name)
			if !slices.Contains(names, name) {
				return &common.Fault{Line: n.Find("routes").Items[i].Find("to").Line, Key: "routes.to", Message: fmt.Sprintf("there is no sink %s; write one of %s", common.SafeQuote(name), strings.Join(names, ", "))}
			}
		}
	}
	for i, name := range names {
		if len(f.Routes) > 0 && !slices.Contains(routed, name) {
			return &common.Fault{Line: n.Find("sinks").Items[i].Line, Key: "sinks", Message: fmt.Sprintf("no route leads to %s; add one, or remove the sink", common.SafeQuote(name))}
		}
	}
	return nil
}

// rule decodes an item of a list that applies to some tables: all, unless it says which.
func rule(tables *[]pattern.Pattern, known common.Fields, check func() *common.Fault) common.Decoder {
	*tables = everyTable()
	known["tables"] = patterns(tables).Then(func(n *common.Node) *common.Fault {
		if n.Blank() || len(*tables) == 0 {
			return n.Fault("no table is listed; name some, or remove the key for all")
		}
		return nil
	})
	return common.Section(known).Then(func(*common.Node) *common.Fault { return check() })
}

func conflict(c *Conflict) common.Decoder {
	return rule(&c.Tables, common.Fields{"policy": common.Choice(&c.Policy, policies...), "column": common.Scalar(&c.Column, parseColumn)}, func() *common.Fault {
		if c.Policy == "" {
			return common.Invalid("policy", "missing; write one of %s", strings.Join(policies, ", "))
		} else if c.Policy != ConflictNewest && c.Column != "" {
			return common.Invalid("column", "only newest compares a column; write policy: newest, or remove it")
		}
		return nil
	})
}

func filter(f *Filter) common.Decoder {
	return rule(&f.Tables, common.Fields{
		"columns":      several(&f.Columns, parseColumn),
		"skip_columns": several(&f.SkipColumns, parseColumn),
		"skip_ops": several(&f.SkipOps, func(s string) (string, error) {
			s = strings.ToLower(s)
			return s, common.CheckChoice(s, []string{"insert", "update", "delete", "truncate", "drop"})
		}),
	}, func() *common.Fault {
		if len(f.Columns) > 0 && len(f.SkipColumns) > 0 {
			return common.Invalid("skip_columns", "columns is set too; list those to keep or those to leave out")
		} else if len(f.Columns)+len(f.SkipColumns)+len(f.SkipOps) == 0 {
			return common.Invalid("", "the filter leaves nothing out; add columns, skip_columns or skip_ops, or use include and exclude for whole tables")
		}
		return nil
	})
}

func route(r *Route) common.Decoder {
	return rule(&r.Tables, common.Fields{
		"to": several(&r.To, common.ParseName), "key": common.Scalar(&r.Key, parseColumn), "by": common.Choice(&r.By, RouteModulo, RouteCRC32),
	}, func() *common.Fault {
		switch {
		case len(r.To) == 0:
			return common.Invalid("to", "missing; name the sinks that get these tables, as in to: [shard0, shard1]")
		case r.Key == "" && r.By != "":
			return common.Invalid("by", "there is no key; add the column that picks the sink, as in key: user_id")
		case r.Key == "" && len(slices.Compact(slices.Sorted(slices.Values(r.To)))) < len(r.To):
			return common.Invalid("to", "a sink is listed twice, and would get each row twice; remove one, or add key")
		}
		r.By = cmp.Or(r.By, RouteModulo)
		return nil
	})
}

func rename(r *Rename) common.Decoder {
	var to [2]string
	return common.Section(common.Fields{
		"from": common.Scalar(&r.From, parsePattern), "to": common.Scalar(&to, parseNewName),
	}).Then(func(n *common.Node) *common.Fault {
		r.DB, r.Table = to[0], to[1]
		if r.From.DB == "" || r.DB == "" {
			return n.Fault("from or to is missing; write both, as in {from: shop, to: shop_copy}")
		} else if slices.Contains([]string{"mysql", "sys", "performance_schema", "information_schema", "moray"}, strings.ToLower(r.DB)) {
			return common.Invalid("to", "the database %s is the server's or Moray's own; name another", r.DB)
		}
		return nil
	})
}

// maxDocument leaves room for the rest of a flow in one of a store's values.
const maxDocument = 512 * common.KiB

func (l loader) document(to *Document) common.Decoder {
	return common.Scalar(to, func(name string) (d Document, err error) {
		if strings.Contains(name, "\n") {
			return d, errors.New("this is the content of a file; save it to one and give the path")
		} else if d.Path, err = l.Absolute(name); err != nil {
			return d, err
		}
		data, err := common.ReadFile(d.Path, maxDocument)
		if err == nil {
			data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
		}
		switch {
		case err == nil && utf8.Valid(data) && len(bytes.TrimSpace(data)) > 0:
			d.Text = string(data)
		case l.Client:
		case err != nil:
			return d, fmt.Errorf("cannot read %s: %w; name a text file, by a path that starts at this file's folder", d.Path, err)
		case !utf8.Valid(data):
			return d, fmt.Errorf("%s: %s", d.Path, common.NotUTF8)
		default:
			return d, fmt.Errorf("%s is empty; fill it in, or remove the key", d.Path)
		}
		return d, nil
	})
}

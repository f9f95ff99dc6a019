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
)

func (l loader) flow(to *Flow) decoder {
	return required(func(n *node) *fault {
		*to = DefaultFlow("")
		var only Sink
		if f := section(fields{
			"name":             scalar(&to.Name, parseName),
			"source":           typed(l, &to.Source, &to.Source.Type, sourceTypes),
			"snapshot":         scalar(&to.Snapshot, parseBool),
			"snapshot_workers": number(&to.SnapshotWorkers, 1, 64),
			"include":          patterns(&to.Include),
			"exclude":          patterns(&to.Exclude),
			"filters":          list(&to.Filters, filter),
			"lua":              l.document(&to.Lua),
			"lua_timeout":      scalar(&to.LuaTimeout, parseDuration),
			"rename":           list(&to.Renames, rename),
			"ddl":              choice(&to.DDL, DDLApply, DDLShared, DDLIgnore),
			"echo":             choice(&to.Echo, EchoDetect, EchoAll, EchoNone),
			"progress":         choice(&to.Progress, ProgressTarget, ProgressStore),
			"sink":             typed(l, &only, &only.Type, sinkTypes),
			"sinks":            list(&to.Sinks, l.namedSink),
			"routes":           list(&to.Routes, route),
		})(n); f != nil {
			return f
		}
		switch {
		case only.Type != "" && len(to.Sinks) > 0:
			return n.locate(invalid("sinks", "sink is set too; keep sink for one target, or sinks for several"))
		case only.Type != "" && len(to.Routes) > 0:
			return n.locate(invalid("routes", "there is only one sink; list the targets under sinks, each with a name, or remove routes"))
		case only.Type != "":
			to.Sinks = []Sink{only}
		}
		if to.Source.Type == TypeMySQL {
			to.Source.MySQL.Name = to.Name
		}
		if n.find("progress") == nil && !to.canKeepInTarget() {
			to.Progress = ProgressStore
		}
		if f := n.locate(cmp.Or(to.check(), to.checkPairing(n))); f != nil || only.Type != "" {
			return f
		}
		return cmp.Or(
			unique(n, "sinks", to.Sinks, "name, ignoring letter case", func(s Sink) string { return strings.ToLower(s.Name) }),
			unique(n, "sinks", to.Sinks, "host and port", Sink.target), to.checkRoutes(n),
		)
	})
}

func (f *Flow) check() *fault {
	switch {
	case f.Name == "":
		return invalid("name", "missing; give the flow a name, such as to-beijing")
	case f.Source.Type == "":
		return invalid("source", "missing; say what the flow reads, as in source: {type: mysql, host: db1, user: repl}")
	case len(f.Sinks) == 0:
		return invalid("sink", "missing; say what the flow writes, as in sink: {type: mysql, host: db2, user: moray}")
	case f.Snapshot && f.Source.MySQL.Start != Start{}:
		return invalid("source.start", "snapshot is on too, and a flow streams from where its snapshot was taken; remove one")
	case len(f.Sinks) > 1 && len(f.Routes) == 0:
		return invalid("sinks", "nothing says which tables go to which sink; add routes")
	}
	for _, s := range f.Sinks {
		if s.Type == TypeMySQL && len(f.Renames) == 0 && f.Lua.Path == "" && slices.Contains(f.Source.MySQL.Addresses(), s.target()) {
			return invalid("source", "%s is the flow's sink too, so each row would be written onto itself; correct host and port, or add rename or lua", s.target())
		}
	}
	return checkInterval("lua_timeout", f.LuaTimeout)
}

// canKeepInTarget reports whether the checkpoint can live in the first sink.
func (f *Flow) canKeepInTarget() bool {
	return len(f.Sinks) > 0 && f.Sinks[0].Type == TypeMySQL && f.Source.Type != TypeRemote
}

// checkPairing refuses the keys that mean nothing for the flow's kinds of source and sink.
func (f *Flow) checkPairing(n *node) *fault {
	source := f.Source
	if key := firstOf(n, []string{"include", "exclude", "snapshot", "snapshot_workers"}); key != nil && source.Type != TypeMySQL {
		return invalid(key.key, "this is for a mysql source; %s", map[string]string{
			TypeRedis:  "a redis source has copy and tables for that",
			TypePoll:   "a poll source always copies the tables that it lists",
			TypeRemote: "set it in the sending flow",
		}[source.Type])
	} else if f.Progress == ProgressTarget && !f.canKeepInTarget() {
		return invalid("progress", "only a mysql sink, of a source that is not remote, can hold the checkpoint; remove the key")
	} else if key := firstOf(n, []string{"filters", "rename"}); key != nil && f.CarriesCommands() {
		return invalid(key.key, "this is for rows, and the flow carries Redis's commands as they are; remove it, or give the source tables")
	} else if source.Redis.AOF != "" && !f.CarriesCommands() {
		return invalid("source.aof", "rows are made of what a server says of each key, and a file cannot be asked; carry it to a Redis first")
	} else if source.Redis.Copy == CopyNever && source.Redis.AOF != "" {
		return invalid("source.copy", "a file is read from its start; write first or always")
	}
	for _, s := range f.Sinks {
		switch {
		case f.CarriesCommands() && (len(s.Redis.Keys) > 0 || s.Redis.Database != 0):
			return invalid("sink", "keys and database are for rows, and the flow carries Redis's commands as they are; remove them")
		case source.Type == TypeRedis && s.Type == TypeRedis && source.Link.target(source.Sentinel) == s.target():
			return invalid("source", "%s is the flow's sink too; correct the address", s.target())
		}
	}
	return nil
}

func (f *Flow) checkRoutes(n *node) *fault {
	var names, routed []string
	for _, s := range f.Sinks {
		names = append(names, s.Name)
	}
	for i, r := range f.Routes {
		for _, name := range r.To {
			if routed = append(routed, name); !slices.Contains(names, name) {
				return &fault{n.find("routes").items[i].find("to").line, "routes.to", fmt.Sprintf("there is no sink %s; write one of %s", shown(name), strings.Join(names, ", "))}
			}
		}
	}
	for i, name := range names {
		if len(f.Routes) > 0 && !slices.Contains(routed, name) {
			return &fault{n.find("sinks").items[i].line, "sinks", fmt.Sprintf("no route leads to %s; add one, or remove the sink", shown(name))}
		}
	}
	return nil
}

// rule decodes an item of a list that applies to some tables: all, unless it says which.
func rule(tables *[]Pattern, known fields, check func() *fault) decoder {
	known["tables"] = patterns(tables)
	return required(func(n *node) *fault {
		f := section(known)(n)
		if len(*tables) == 0 {
			if f == nil && n.find("tables") != nil {
				return n.locate(invalid("tables", "no table is listed; name some, or remove the key for all"))
			}
			*tables = everyTable()
		}
		return cmp.Or(f, n.locate(check()))
	})
}

func conflict(c *Conflict) decoder {
	return rule(&c.Tables, fields{"policy": choice(&c.Policy, policies...), "column": scalar(&c.Column, parseColumn)}, func() *fault {
		if c.Policy == "" {
			return invalid("policy", "missing; write one of %s", strings.Join(policies, ", "))
		} else if c.Policy != ConflictNewest && c.Column != "" {
			return invalid("column", "only newest compares a column; write policy: newest, or remove it")
		}
		return nil
	})
}

func filter(f *Filter) decoder {
	return rule(&f.Tables, fields{
		"columns":      several(&f.Columns, parseColumn),
		"skip_columns": several(&f.SkipColumns, parseColumn),
		"skip_ops": several(&f.SkipOps, func(s string) (string, error) {
			s = strings.ToLower(s)
			return s, checkChoice(s, []string{"insert", "update", "delete", "truncate", "drop"})
		}),
	}, func() *fault {
		if len(f.Columns) > 0 && len(f.SkipColumns) > 0 {
			return invalid("skip_columns", "columns is set too; list those to keep or those to leave out")
		} else if len(f.Columns)+len(f.SkipColumns)+len(f.SkipOps) == 0 {
			return invalid("", "the filter leaves nothing out; add columns, skip_columns or skip_ops, or use include and exclude for whole tables")
		}
		return nil
	})
}

func route(r *Route) decoder {
	return rule(&r.Tables, fields{
		"to": several(&r.To, parseName), "key": scalar(&r.Key, parseColumn), "by": choice(&r.By, RouteModulo, RouteCRC32),
	}, func() *fault {
		switch {
		case len(r.To) == 0:
			return invalid("to", "missing; name the sinks that get these tables, as in to: [shard0, shard1]")
		case r.Key == "" && r.By != "":
			return invalid("by", "there is no key; add the column that picks the sink, as in key: user_id")
		case r.Key == "" && len(slices.Compact(slices.Sorted(slices.Values(r.To)))) < len(r.To):
			return invalid("to", "a sink is listed twice, and would get each row twice; remove one, or add key")
		}
		r.By = cmp.Or(r.By, RouteModulo)
		return nil
	})
}

func rename(r *Rename) decoder {
	return required(func(n *node) *fault {
		f := section(fields{"from": scalar(&r.From, parsePattern), "to": func(n *node) *fault {
			var to [2]string
			f := scalar(&to, parseNewName)(n)
			r.DB, r.Table = to[0], to[1]
			return f
		}})(n)
		if f == nil && (r.From.DB == "" || r.DB == "") {
			return n.fault("from or to is missing; write both, as in {from: shop, to: shop_copy}")
		} else if f == nil && slices.Contains([]string{"mysql", "sys", "performance_schema", "information_schema", "moray"}, strings.ToLower(r.DB)) {
			return n.locate(invalid("to", "the database %s is the server's or Moray's own; name another", r.DB))
		}
		return f
	})
}

// maxDocument leaves room for the rest of a flow in one of a store's values.
const maxDocument = 512 * kib

func (l loader) document(to *Document) decoder {
	return scalar(to, func(name string) (d Document, err error) {
		if strings.Contains(name, "\n") {
			return d, errors.New("this is the content of a file; save it to one and give the path")
		} else if d.Path, err = l.absolute(name); err != nil {
			return d, err
		}
		data, err := readFile(d.Path, maxDocument)
		if err == nil {
			data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
		}
		switch {
		case err == nil && utf8.Valid(data) && len(bytes.TrimSpace(data)) > 0:
			d.Text = string(data)
		case l.client:
		case err != nil:
			return d, fmt.Errorf("cannot read %s: %w; name a text file, by a path that starts at this file's folder", d.Path, err)
		case !utf8.Valid(data):
			return d, fmt.Errorf("%s: %s", d.Path, notUTF8)
		default:
			return d, fmt.Errorf("%s is empty; fill it in, or remove the key", d.Path)
		}
		return d, nil
	})
}

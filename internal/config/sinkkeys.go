package config

import (
	"cmp"
	"math"
	"strings"
	"time"
)

var sinkTypes = types[Sink]{
	TypeMySQL: loader.mysqlSink,
	TypeRedis: func(l loader, s *Sink, known fields) decoder {
		known["database"], known["keys"] = number(&s.Redis.Database, 0, math.MaxInt32), list(&s.Redis.Keys, keyRule)
		return l.redis(&s.Link, &s.Sentinel, "", known)
	},
	TypeSQL: func(l loader, s *Sink, known fields) decoder {
		known["triggers"] = choice(&s.Triggers, TriggersOff, TriggersFire)
		return l.database(&s.Link, &s.SQL, known)
	},
	TypeElasticsearch: loader.searchSink,
	TypeOpenSearch:    loader.searchSink,
	TypeKafka:         loader.kafkaSink,
	TypePlugin:        loader.pluginSink,
	TypeRemote: func(l loader, s *Sink, known fields) decoder {
		known["address"] = several(&s.Link.Addresses, addressOn(0))
		return l.remote(&s.Link, "address", known)
	},
}

// target names what a sink writes, in a way that shows no password.
func (s Sink) target() string {
	if s.Type == TypeMySQL {
		return s.MySQL.Source()
	} else if s.SQL.ODBC != "" || s.Type == TypePlugin {
		return "the sink " + s.Name
	}
	return strings.TrimSuffix(s.Link.target(s.Sentinel)+"/"+s.SQL.Name, "/")
}

func (l Link) target(group Sentinel) string {
	if group.Master != "" {
		l.Addresses = append([]string{group.Master}, group.Addresses...)
	}
	return strings.ReplaceAll(strings.ToLower(strings.Join(l.Addresses, ",")), "localhost:", loopback+":")
}

func keyRule(r *KeyRule) decoder {
	*r = DefaultKeyRule()
	return rule(&r.Tables, fields{
		"key":    template(&r.Key, true, BlankFlow, BlankDB, BlankTable, BlankKey),
		"format": choice(&r.Format, FormatHash, FormatJSON), "ttl": scalar(&r.TTL, parsePeriod),
	}, func() *fault {
		if !r.Key.Has(BlankKey) && len(r.Key.Columns()) == 0 {
			return invalid("key", `all rows would get the same key; name the columns that tell them apart, as in "user:{id}"`)
		}
		return nil
	})
}

func (l loader) searchSink(s *Sink, known fields) decoder {
	return func(n *node) *fault {
		s.Index = "{@db}.{@table}"
		known["url"], known["user"] = several(&s.Link.Addresses, parseURL), text(&s.Link.User)
		known["index"] = template(&s.Index, false, BlankFlow, BlankDB, BlankTable)
		if f := l.account(&s.Link, TLSVerifyIdentity, known)(n); f != nil || len(s.Link.Addresses) > 0 {
			return f
		}
		return n.locate(invalid("url", "missing; name the server, as in url: https://search1:9200"))
	}
}

func (l loader) kafkaSink(s *Sink, known fields) decoder {
	return func(n *node) *fault {
		k := &s.Kafka
		*k = Kafka{Topic: "{@flow}.{@db}.{@table}", Schemas: true, Tombstones: true, Decimals: DecimalsPrecise}
		known["brokers"], known["user"] = several(&s.Link.Addresses, addressOn(9092)), text(&s.Link.User)
		known["sasl"], known["topic"] = choice(&k.SASL, SASLPlain, SASLScram256, SASLScram512), template(&k.Topic, false, BlankFlow, BlankDB, BlankTable)
		known["partitions"], known["decimals"] = number(&k.Partitions, 1, 10000), choice(&k.Decimals, DecimalsPrecise, DecimalsString, DecimalsDouble)
		known["schemas"], known["tombstones"] = scalar(&k.Schemas, parseBool), scalar(&k.Tombstones, parseBool)
		known["truncates"] = scalar(&k.Truncates, parseBool)
		hasPassword, _ := onePassword(n) // account refuses two
		f := l.account(&s.Link, TLSDisabled, known)(n)
		switch {
		case f != nil:
			return f
		case len(s.Link.Addresses) == 0:
			f = invalid("brokers", "missing; list some, as in brokers: [kafka1:9092, kafka2:9092]")
		case hasPassword != (s.Link.User != "") || hasPassword != (k.SASL != ""):
			f = invalid("sasl", "an account needs sasl, user and a password; give all three or none")
		}
		return n.locate(f)
	}
}

func (l loader) pluginSink(s *Sink, known fields) decoder {
	return func(n *node) *fault {
		p := &s.Plugin
		p.Dir, p.Timeout = l.dir, time.Minute
		known["command"] = func(n *node) *fault {
			if n.shape == scalarShape && strings.ContainsAny(strings.TrimSpace(n.text), " \t") {
				return n.fault("no shell reads this; list the program and each argument, as in [python3, sink.py]")
			} else if n.shape == scalarShape {
				return scalar(&p.Command, func(s string) ([]string, error) { return []string{s}, nil })(n)
			}
			return list(&p.Command, func(word *string) decoder { return required(text(word)) })(n)
		}
		known["watch"], known["timeout"] = several(&p.Watch, l.absolute), scalar(&p.Timeout, parseDuration)
		f := section(known)(n)
		if f == nil && len(p.Command) == 0 {
			return n.locate(invalid("command", "missing; name the program, as in command: [python3, sink.py]"))
		}
		return cmp.Or(f, n.locate(checkInterval("timeout", p.Timeout)))
	}
}

func (l loader) namedSink(s *Sink) decoder {
	return required(func(n *node) *fault {
		if f := typedWith(l, s, &s.Type, sinkTypes, fields{"name": scalar(&s.Name, parseName)})(n); f != nil || s.Name != "" {
			return f
		}
		return n.locate(invalid("name", "missing; give the sink a name that routes can use, such as shard0"))
	})
}

var policies = []string{ConflictStop, ConflictOverwrite, ConflictIgnore, ConflictNewest}

func (l loader) mysqlSink(s *Sink, known fields) decoder {
	return func(n *node) *fault {
		rest, column := Conflict{Tables: everyTable()}, ""
		s.Workers = 8
		known["workers"], known["conflicts"] = number(&s.Workers, 1, 64), list(&s.Conflicts, conflict)
		known["on_conflict"], known["newest_column"] = choice(&rest.Policy, policies...), scalar(&column, parseColumn)
		if f := l.server(&s.MySQL, l.link, known)(n); f != nil {
			return f
		}
		listed, used := len(s.Conflicts), false
		if rest.Policy != "" {
			s.Conflicts = append(s.Conflicts, rest)
		}
		for i := range s.Conflicts {
			switch c := &s.Conflicts[i]; {
			case c.Policy != ConflictNewest || c.Column != "":
			case column != "":
				c.Column, used = column, true
			case i < listed:
				return &fault{n.find("conflicts").items[i].line, "conflicts", "newest has no column to compare; add one, as in column: updated_at"}
			default:
				return n.locate(invalid("on_conflict", "newest has no column to compare; add one, as in newest_column: updated_at"))
			}
		}
		if column != "" && !used {
			return n.locate(invalid("newest_column", "no policy uses it; add on_conflict: newest, or remove it"))
		}
		return nil
	}
}

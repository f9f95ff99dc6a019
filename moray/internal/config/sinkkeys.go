package config

import (
	"math"
	"strings"
	"time"

	common "github.com/binweave/binweave/internal/config"
)

var sinkTypes = types[Sink]{
	TypeMySQL: loader.mysqlSink,
	TypeRedis: func(l loader, s *Sink, known common.Fields) common.Decoder {
		known["database"], known["keys"] = common.Number(&s.Redis.Database, 0, math.MaxInt32), common.List(&s.Redis.Keys, keyRule)
		return l.redis(&s.Link, &s.Sentinel, "", known)
	},
	TypeSQL: func(l loader, s *Sink, known common.Fields) common.Decoder {
		known["triggers"] = common.Choice(&s.Triggers, TriggersOff, TriggersFire)
		return l.database(&s.Link, &s.SQL, known)
	},
	TypeElasticsearch: loader.searchSink,
	TypeOpenSearch:    loader.searchSink,
	TypeKafka:         loader.kafkaSink,
	TypePlugin:        loader.pluginSink,
	TypeRemote: func(l loader, s *Sink, known common.Fields) common.Decoder {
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
	return strings.ReplaceAll(strings.ToLower(strings.Join(l.Addresses, ",")), "localhost:", common.Loopback+":")
}

func keyRule(r *KeyRule) common.Decoder {
	*r = DefaultKeyRule()
	return rule(&r.Tables, common.Fields{
		"key":    template(&r.Key, true, BlankFlow, BlankDB, BlankTable, BlankKey),
		"format": common.Choice(&r.Format, FormatHash, FormatJSON), "ttl": common.Scalar(&r.TTL, parsePeriod),
	}, func() *common.Fault {
		if !r.Key.Has(BlankKey) && len(r.Key.Columns()) == 0 {
			return common.Invalid("key", `all rows would get the same key; name the columns that tell them apart, as in "user:{id}"`)
		}
		return nil
	})
}

func (l loader) searchSink(s *Sink, known common.Fields) common.Decoder {
	s.Index = "{@db}.{@table}"
	known["url"], known["index"] = several(&s.Link.Addresses, parseURL), template(&s.Index, false, BlankFlow, BlankDB, BlankTable)
	return l.account(&s.Link, common.TLSVerifyIdentity, known).Then(func(*common.Node) *common.Fault {
		if len(s.Link.Addresses) == 0 {
			return common.Invalid("url", "missing; name the server, as in url: https://search1:9200")
		}
		return nil
	})
}

func (l loader) kafkaSink(s *Sink, known common.Fields) common.Decoder {
	k := &s.Kafka
	*k = Kafka{Topic: "{@flow}.{@db}.{@table}", Schemas: true, Tombstones: true, Decimals: DecimalsPrecise}
	known["sasl"], known["topic"] = common.Choice(&k.SASL, SASLPlain, SASLScram256, SASLScram512), template(&k.Topic, false, BlankFlow, BlankDB, BlankTable)
	known["partitions"], known["decimals"] = common.Number(&k.Partitions, 1, 10000), common.Choice(&k.Decimals, DecimalsPrecise, DecimalsString, DecimalsDouble)
	known["schemas"], known["tombstones"] = common.Scalar(&k.Schemas, common.ParseBool), common.Scalar(&k.Tombstones, common.ParseBool)
	known["brokers"], known["truncates"] = several(&s.Link.Addresses, addressOn(9092)), common.Scalar(&k.Truncates, common.ParseBool)
	return l.account(&s.Link, common.TLSDisabled, known).Then(func(n *common.Node) *common.Fault {
		if len(s.Link.Addresses) == 0 {
			return common.Invalid("brokers", "missing; list some, as in brokers: [kafka1:9092, kafka2:9092]")
		} else if n.HasPassword() != (s.Link.User != "") || n.HasPassword() != (k.SASL != "") {
			return common.Invalid("sasl", "an account needs sasl, user and a password; give all three or none")
		}
		return nil
	})
}

func (l loader) pluginSink(s *Sink, known common.Fields) common.Decoder {
	p := &s.Plugin
	p.Dir, p.Timeout = l.Dir, time.Minute
	known["command"] = func(n *common.Node) *common.Fault {
		if n.Shape == common.ScalarShape && strings.ContainsAny(strings.TrimSpace(n.Text), " \t") {
			return n.Fault("no shell reads this; list the program and each argument, as in [python3, sink.py]")
		}
		return common.OneOrList(&p.Command, func(s string) ([]string, error) { return []string{s}, nil })(n)
	}
	known["watch"], known["timeout"] = several(&p.Watch, l.Absolute), common.Scalar(&p.Timeout, common.ParseDuration)
	return common.Section(known).Then(func(*common.Node) *common.Fault {
		if len(p.Command) == 0 {
			return common.Invalid("command", "missing; name the program, as in command: [python3, sink.py]")
		}
		return common.CheckInterval("timeout", p.Timeout)
	})
}

func (l loader) namedSink(s *Sink) common.Decoder {
	return typed(l, s, &s.Type, sinkTypes, common.Fields{"name": common.Scalar(&s.Name, common.ParseName)}).Then(func(*common.Node) *common.Fault {
		if s.Name == "" {
			return common.Invalid("name", "missing; give the sink a name that routes can use, such as shard0")
		}
		return nil
	})
}

var policies = []string{ConflictStop, ConflictOverwrite, ConflictIgnore, ConflictNewest}

func (l loader) mysqlSink(s *Sink, known common.Fields) common.Decoder {
	rest, column := Conflict{Tables: everyTable()}, ""
	s.Workers = 8
	known["workers"], known["conflicts"] = common.Number(&s.Workers, 1, 64), common.List(&s.Conflicts, conflict)
	known["on_conflict"], known["newest_column"] = common.Choice(&rest.Policy, policies...), common.Scalar(&column, parseColumn)
	return l.server(&s.MySQL, l.Link, known).Then(func(n *common.Node) *common.Fault {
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
				return &common.Fault{Line: n.Find("conflicts").Items[i].Line, Key: "conflicts", Message: "newest has no column to compare; add one, as in column: updated_at"}
			default:
				return common.Invalid("on_conflict", "newest has no column to compare; add one, as in newest_column: updated_at")
			}
		}
		if column != "" && !used {
			return common.Invalid("newest_column", "no policy uses it; add on_conflict: newest, or remove it")
		}
		return nil
	})
}

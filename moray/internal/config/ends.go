package config

import (
	"strings"
	"time"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/pattern"
)

// Values of Source.Type and Sink.Type, besides TypeMySQL.
const (
	TypeRedis  = "redis"
	TypeRemote = "remote"
	// TypePoll is for sources only, and the rest for sinks only.
	TypePoll          = "poll"
	TypeSQL           = "sql"
	TypeElasticsearch = "elasticsearch"
	TypeOpenSearch    = "opensearch"
	TypeKafka         = "kafka"
	TypePlugin        = "plugin"
)

// Source is what a flow reads. Its type says which fields count.
type Source struct {
	Type string `json:"type"`
	// MySQL has the flow's name.
	MySQL common.Channel `json:"mysql,omitzero"`
	// Schema holds CREATE statements for tables that the log never defines.
	Schema Document `json:"schema,omitzero"`
	// AllowBinlogFilters accepts a server whose binlog leaves changes out.
	AllowBinlogFilters bool `json:"allow_binlog_filters,omitempty"`
	// Link has, for TypeRemote, the address to listen on.
	Link     Link        `json:"link,omitzero"`
	Sentinel Sentinel    `json:"sentinel,omitzero"`
	Redis    RedisSource `json:"redis,omitzero"`
	SQL      Database    `json:"sql,omitzero"`
	Poll     Poll        `json:"poll,omitzero"`
}

// Sink is what a flow writes. Its type says which fields count.
type Sink struct {
	Name    string         `json:"name,omitempty"`
	Type    string         `json:"type"`
	MySQL   common.Channel `json:"mysql,omitzero"`
	Workers int            `json:"workers"`
	// Conflicts is searched in order, and a table that none matches has ConflictStop.
	Conflicts []Conflict `json:"conflicts,omitempty"`
	// Link has, for a search engine, URLs as addresses.
	Link     Link      `json:"link,omitzero"`
	Sentinel Sentinel  `json:"sentinel,omitzero"`
	Redis    RedisSink `json:"redis,omitzero"`
	SQL      Database  `json:"sql,omitzero"`
	// Triggers is TriggersFire to let an SQL target's fire.
	Triggers string   `json:"triggers,omitempty"`
	Index    Template `json:"index,omitempty"`
	Kafka    Kafka    `json:"kafka,omitzero"`
	Plugin   Plugin   `json:"plugin,omitzero"`
}

// Values of Sink.Triggers.
const (
	TriggersOff  = "off"
	TriggersFire = "fire"
)

// Link is how to reach a server that is not read or written through its binlog.
type Link struct {
	Addresses    []string          `json:"addresses,omitempty"`
	User         string            `json:"user,omitempty"`
	Password     common.Secret     `json:"password,omitempty"`
	PasswordFrom common.Reference  `json:"password_from,omitzero"`
	TLS          common.ChannelTLS `json:"tls,omitzero"`
}

// Sentinel finds the Redis servers of a group. Without a Master there is none.
type Sentinel struct {
	Link
	Master string `json:"master"`
}

// Values of RedisSource.Copy: when a flow takes a full copy.
const (
	// CopyAlways is also the value for CopyAuto, the default. RedisSource.Exclusive tells the two apart.
	CopyAlways = "always"
	CopyAuto   = "auto"
	CopyFirst  = "first"
	CopyNever  = "never"
)

// RedisSource is the rest of a source of TypeRedis.
type RedisSource struct {
	// AOF is a file or a folder, which is read instead of a server.
	AOF  string `json:"aof,omitempty"`
	Copy string `json:"copy"`
	// Exclusive is set if copy: always is written out, which lets the flow remove keys that it has not written.
	Exclusive bool       `json:"exclusive,omitempty"`
	Tables    []KeyTable `json:"tables,omitempty"`
}

// KeyTable makes a row of each Redis key that fits a template.
type KeyTable struct {
	Database int `json:"database,omitempty"`
	// Keys names the columns of the row's key.
	Keys  Template `json:"keys"`
	DB    string   `json:"db"`
	Table string   `json:"table"`
	// Fields of a hash become columns. Without any, the column Value gets the whole value.
	Fields []string `json:"fields,omitempty"`
	Value  string   `json:"value,omitempty"`
}

// Values of KeyRule.Format.
const (
	FormatHash = "hash"
	FormatJSON = "json"
)

// RedisSink says how rows become keys.
type RedisSink struct {
	Database int `json:"database,omitempty"`
	// Keys is searched in order, and a table that none matches has DefaultKeyRule.
	Keys []KeyRule `json:"keys,omitempty"`
}

// KeyRule makes a Redis key of each row of some tables.
type KeyRule struct {
	Tables []pattern.Pattern `json:"tables"`
	Key    Template          `json:"key"`
	Format string            `json:"format"`
	TTL    time.Duration     `json:"ttl_ns,omitempty"`
}

// DefaultKeyRule returns the rule that leaves everything to the defaults.
func DefaultKeyRule() KeyRule { return KeyRule{Key: "{@db}:{@table}:{@key}", Format: FormatHash} }

// Values of Database.Dialect.
const (
	DialectPostgres = "postgres"
	DialectMySQL    = "mysql"
	DialectDb2      = "db2"
	DialectOracle   = "oracle"
)

// Database is one that is reached by SQL alone.
type Database struct {
	Dialect string `json:"dialect"`
	// Name is the database's or, for Oracle, the service's.
	Name string `json:"name,omitempty"`
	// ODBC is a connection string, which stands for an address and a Name.
	ODBC common.Secret `json:"odbc,omitempty"`
}

// Poll is the rest of a source of TypePoll.
type Poll struct {
	Tables   []PolledTable `json:"tables"`
	Interval time.Duration `json:"interval_ns"`
	// Overlap is how much older than the newest a row's timestamp may be when the row appears.
	Overlap time.Duration `json:"overlap_ns"`
	// Compare is the time between comparisons of all keys, or 0 for none.
	Compare time.Duration `json:"compare_ns"`
}

// PolledTable names a table and its columns of note.
type PolledTable struct {
	Schema    string `json:"schema"`
	Name      string `json:"name"`
	Timestamp string `json:"timestamp"`
	// Key is empty for the primary key.
	Key     []string `json:"key,omitempty"`
	Deleted string   `json:"deleted,omitempty"`
}

// Values of Kafka.Decimals, as in Debezium's decimal.handling.mode.
const (
	DecimalsPrecise = "precise"
	DecimalsString  = "string"
	DecimalsDouble  = "double"
)

// Values of Kafka.SASL.
const (
	SASLPlain    = "plain"
	SASLScram256 = "scram_sha_256"
	SASLScram512 = "scram_sha_512"
)

// Kafka is the rest of a sink of TypeKafka.
type Kafka struct {
	SASL  string   `json:"sasl,omitempty"`
	Topic Template `json:"topic"`
	// Partitions is for the topics that the sink makes, and 0 for the broker's default.
	Partitions int    `json:"partitions,omitempty"`
	Schemas    bool   `json:"schemas"`
	Tombstones bool   `json:"tombstones"`
	Decimals   string `json:"decimals"`
	// Truncates is set if TRUNCATE and DROP become messages.
	Truncates bool `json:"truncates,omitempty"`
}

// Plugin is a sink that runs as another program.
type Plugin struct {
	Command []string `json:"command"`
	// Dir is the configuration file's, where the program runs.
	Dir string `json:"dir"`
	// Watch lists files at whose change the program is started anew.
	Watch   []string      `json:"watch,omitempty"`
	Timeout time.Duration `json:"timeout_ns"`
}

// String returns the type, and where the source is.
func (s Source) String() string {
	if s.Type == TypeMySQL {
		return s.Type + " " + s.MySQL.Source()
	}
	return strings.TrimSpace(s.Type + " " + s.Redis.AOF + s.Link.target(s.Sentinel))
}

// String returns the type, and where the sink is.
func (s Sink) String() string {
	if s.Type == TypePlugin {
		return s.Type + " " + s.Plugin.Command[0]
	}
	return s.Type + " " + s.target()
}

// CarriesCommands reports a flow that passes on Redis's own commands, not rows.
func (f Flow) CarriesCommands() bool {
	if f.Source.Type != TypeRedis || len(f.Source.Redis.Tables) > 0 || f.Lua.Path != "" {
		return false
	}
	return len(f.Sinks) == 1 && (f.Sinks[0].Type == TypeRedis || f.Sinks[0].Type == TypeRemote)
}

// ReadsRows reports a flow that reads rows as they are now, and so has no transactions of its source.
func (f Flow) ReadsRows() bool {
	return f.Source.Type == TypePoll || f.Source.Type == TypeRedis && !f.CarriesCommands()
}

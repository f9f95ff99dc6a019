package config

import (
	"time"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/pattern"
)

// Moray is the configuration of `binweave moray`.
type Moray struct {
	DataDir  string
	LogLevel string
	// Worker names this process among those that share the store.
	Worker string
	Store  Store
	// HTTP is host:port, or empty for off. Users may log in there.
	HTTP    string
	HTTPTLS common.TLS
	Users   []common.User
	Flows   []Flow
	// Standby is set if the file lacks even the key flows, and so has no say in what runs.
	Standby bool
}

// Values of Store.Type. Sources and sinks have TypeMySQL too.
const (
	TypeFile      = "file"
	TypeMySQL     = "mysql"
	TypeEtcd      = "etcd"
	TypeZooKeeper = "zookeeper"
)

// Store is where flows are defined, ordered about and placed.
type Store struct {
	Type  string
	MySQL common.Channel
	// Ensemble is etcd's or ZooKeeper's endpoints, prefix and account.
	Ensemble common.Etcd
	// Lease is how long a silent worker keeps its flows.
	Lease time.Duration
}

// Values of Flow.DDL.
const (
	DDLApply = "apply"
	// DDLShared is for tables that several flows fill: what another has done
	// already passes, and what would take the others' rows away halts.
	DDLShared = "shared"
	DDLIgnore = "ignore"
)

// Values of Flow.Echo: which of the transactions that a Moray wrote are left out.
const (
	// EchoDetect leaves out those that came from the flow's own target.
	EchoDetect = "detect"
	EchoAll    = "all"
	EchoNone   = "none"
)

// Values of Flow.Progress: where the checkpoint and the schema history live.
const (
	ProgressTarget = "target"
	ProgressStore  = "store"
)

// Flow carries one source to its sinks. Its JSON form is what a store keeps.
type Flow struct {
	Name            string `json:"name"`
	Source          Source `json:"source"`
	Snapshot        bool   `json:"snapshot"`
	SnapshotWorkers int    `json:"snapshot_workers"`
	// Include is empty for all of the users' tables.
	Include    []pattern.Pattern `json:"include,omitempty"`
	Exclude    []pattern.Pattern `json:"exclude,omitempty"`
	Filters    []Filter          `json:"filters,omitempty"`
	Lua        Document          `json:"lua,omitzero"`
	LuaTimeout time.Duration     `json:"lua_timeout_ns"`
	Renames    []Rename          `json:"rename,omitempty"`
	DDL        string            `json:"ddl"`
	Echo       string            `json:"echo"`
	Progress   string            `json:"progress"`
	// Sinks has one entry at least. Several have names, and need Routes.
	Sinks  []Sink  `json:"sinks"`
	Routes []Route `json:"routes,omitempty"`
}

// Document is a file with its content, so that a standby needs no copy of it.
type Document struct {
	Path string `json:"path"`
	Text string `json:"text"`
}

// Filter leaves columns or operations of some tables out. All that match apply.
type Filter struct {
	Tables []pattern.Pattern `json:"tables"`
	// Columns lists those to keep, and is empty for all.
	Columns     []string `json:"columns,omitempty"`
	SkipColumns []string `json:"skip_columns,omitempty"`
	// SkipOps holds insert, update, delete, truncate or drop.
	SkipOps []string `json:"skip_ops,omitempty"`
}

// Rename gives tables another name on the target. The first that matches applies.
type Rename struct {
	From pattern.Pattern `json:"from"`
	DB   string          `json:"db"`
	// Table is empty if each keeps its own.
	Table string `json:"table,omitempty"`
}

// Values of Conflict.Policy.
const (
	ConflictStop      = "stop"
	ConflictOverwrite = "overwrite"
	ConflictIgnore    = "ignore"
	ConflictNewest    = "newest"
)

// Conflict says what becomes of a change that does not fit the target's rows.
type Conflict struct {
	Tables []pattern.Pattern `json:"tables"`
	Policy string            `json:"policy"`
	// Column is what ConflictNewest compares.
	Column string `json:"column,omitempty"`
}

// Values of Route.By.
const (
	RouteModulo = "modulo"
	RouteCRC32  = "crc32"
)

// Route sends tables to sinks. The first that matches applies.
type Route struct {
	Tables []pattern.Pattern `json:"tables"`
	// To names one sink at least. Without a Key each gets every row.
	To []string `json:"to"`
	// Key names the column that picks one of To: its value or its CRC32, modulo their number.
	Key string `json:"key,omitempty"`
	By  string `json:"by,omitempty"`
}

// DefaultFlow returns a flow that still lacks its source and sinks.
func DefaultFlow(name string) Flow {
	return Flow{Name: name, SnapshotWorkers: 4, LuaTimeout: time.Second, DDL: DDLApply, Echo: EchoDetect, Progress: ProgressTarget}
}

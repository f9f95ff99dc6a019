// Package config reads binweave.yaml: a server's, or Moray's.
//
//   - A loaded Config is valid, has its defaults filled in and its paths absolute,
//     and has its enumerations in lower case.
//   - An error gives the file, the line, the cause and the remedy.
//   - No error shows a password, even one that a syntax error has turned into
//     a key or another key's value.
//
// docs/configuration.md and docs/moray-configuration.md are the reference for every key.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// Values of Config.OnViolation.
const (
	OnViolationHalt = "halt"
	OnViolationWarn = "warn"
)

// Config is the server's configuration.
type Config struct {
	DataDir            string
	Listen             string // host:port
	HTTP               string // host:port, or empty for off
	HTTPTLS            TLS
	Advertise          string // host:port
	ServerID           uint32
	MaxBinlogSize      int64
	OnViolation        string
	AllowBinlogFilters bool     // a node's binlog may leave databases out
	Unmanaged          []string // patterns of the databases that get no owner by being written
	HandoffHook        string   // a program, or empty
	UnlocksBeforeStart []uint64 // the user's word that these lie before their channel's start
	RelayQuota         int64    // bytes for each channel
	LogLevel           string   // debug, info, warn or error
	ServerVersion      string   // empty for the server's own
	TLS                TLS
	RequireTLS         bool
	MaxConnections     int
	HandshakeTimeout   time.Duration
	MaxStatementSize   int64
	Users              []User
	Channels           []Channel
	Retention          Retention
	Archive            *Archive // nil for none, like the next two
	Mirror             *Channel // the server to copy
	Etcd               *Etcd
}

// Load reads the file for the server, which needs every secret that it names.
func Load(path string) (*Config, error) { return LoadFile(path, false, Loader.config) }

// LoadClient reads the file for a command that may run on another machine. A
// password that cannot be read is left empty, and TLS files need not exist.
func LoadClient(path string) (*Config, error) { return LoadFile(path, true, Loader.config) }

// LoadFile reads a file with the decoder of its root. For a client, secrets need not be readable.
func LoadFile[T any](path string, client bool, decode func(Loader, *Node) (*T, *Fault)) (*T, error) {
	data, err := ReadSmallFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s: cannot read the configuration: %w; name a configuration file with --config", path, err)
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("%s: %w; give --config an absolute path", path, err)
	}
	root, f := ParseDocument(data)
	if f == nil {
		var c *T
		if c, f = decode(Loader{Dir: dir, Client: client}, root); f == nil {
			return c, nil
		}
		root.Locate(f)
	}
	return nil, fmt.Errorf("%s:%d: %s", path, f.Line, f)
}

const maxFileSize = 256 * KiB

// ReadSmallFile returns errors that leave the path to the caller.
func ReadSmallFile(path string) ([]byte, error) { return ReadFile(path, maxFileSize) }

// ReadFile refuses a file of more than limit bytes.
func ReadFile(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("the file is larger than %s", formatSize(limit))
	}
	return data, withoutPath(err)
}

func withoutPath(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	return err
}

// Loader holds what values depend on besides the text of the file.
type Loader struct {
	Dir    string
	Client bool
	// Posted is set for a flow that has come over HTTP.
	Posted bool
}

var serverVersion = regexp.MustCompile(`^(5\.7|([89]|[1-9]\d)\.\d\d?)\.\d\d?(-[[:graph:]]{1,40})?$`)

// Default returns what an empty file in dir configures, but for Advertise.
func Default(dir string) *Config {
	return &Config{
		DataDir:          filepath.Join(dir, "data"),
		Listen:           "127.0.0.1:3307",
		ServerID:         9000,
		MaxBinlogSize:    512 * MiB,
		OnViolation:      OnViolationHalt,
		RelayQuota:       4 * GiB,
		LogLevel:         "info",
		MaxConnections:   1024,
		HandshakeTimeout: 10 * time.Second,
		MaxStatementSize: MiB,
	}
}

func (l Loader) config(root *Node) (*Config, *Fault) {
	if key := FirstOf(root, MorayKeys); key != nil && FirstOf(root, ServerKeys) == nil {
		return nil, key.Fault("this is a configuration of Moray, since it has %s; use it with `binweave moray`, or name the server's file with --config", key.Key)
	}
	c := Default(l.Dir)
	return c, Section(Fields{
		"data_dir":             l.Path(&c.DataDir),
		"listen":               ListenAddress(&c.Listen),
		"http":                 ListenAddress(&c.HTTP),
		"http_tls":             l.KeyPair(&c.HTTPTLS),
		"advertise":            Scalar(&c.Advertise, ParseDialAddress),
		"server_id":            Number(&c.ServerID, 1, math.MaxUint32),
		"max_binlog_size":      Scalar(&c.MaxBinlogSize, ParseBinlogSize),
		"on_violation":         Choice(&c.OnViolation, OnViolationHalt, OnViolationWarn),
		"allow_binlog_filters": Scalar(&c.AllowBinlogFilters, ParseBool),
		"unmanaged":            List(&c.Unmanaged, unmanagedDatabase),
		"handoff_hook":         l.Path(&c.HandoffHook),
		"unlocks_before_start": List(&c.UnlocksBeforeStart, func(seq *uint64) Decoder {
			return Number(seq, 1, math.MaxUint64)
		}),
		"relay_quota":        size(&c.RelayQuota, MiB, 1024*TiB),
		"log_level":          Choice(&c.LogLevel, "debug", "info", "warn", "error"),
		"server_version":     Text(&c.ServerVersion),
		"tls":                l.KeyPair(&c.TLS),
		"require_tls":        Scalar(&c.RequireTLS, ParseBool),
		"max_connections":    Number(&c.MaxConnections, 1, 100_000),
		"handshake_timeout":  Scalar(&c.HandshakeTimeout, ParseDuration),
		"max_statement_size": size(&c.MaxStatementSize, KiB, GiB),
		"users":              List(&c.Users, l.User),
		"channels":           List(&c.Channels, l.channel),
		"retention":          l.retention(&c.Retention),
		"archive":            optional(&c.Archive, l.archive),
		"mirror":             optional(&c.Mirror, l.mirror),
		"etcd":               optional(&c.Etcd, l.etcd),
	}).Then(
		c.check,
		func(*Node) *Fault { return c.checkPeers(l.Client) },
		Unique("users", &c.Users, "name", func(u User) string { return u.Name }),
		Unique("channels", &c.Channels, "name, ignoring letter case", func(c Channel) string { return strings.ToLower(c.Name) }),
		Unique("channels", &c.Channels, "host and port, or folder", Channel.Source),
	)(root)
}

// check also fills in the default that depends on another key.
func (c *Config) check(*Node) *Fault {
	c.Advertise = cmp.Or(c.Advertise, c.Listen)
	switch {
	case c.HTTP == c.Listen && !strings.HasSuffix(c.Listen, ":0"):
		return Invalid("http", "listen has this address too; give each its own port")
	case c.ServerVersion != "" && !serverVersion.MatchString(c.ServerVersion):
		return Invalid("server_version", "%s is not a MySQL version of 5.7.x or later; write one such as 8.0.36 or 8.4.2-binweave", SafeQuote(c.ServerVersion))
	}
	return CheckInterval("handshake_timeout", c.HandshakeTimeout)
}

// Unique is the check of a section that no two items of its list under a key have the same identity.
func Unique[T any](key string, items *[]T, what string, identity func(T) string) Decoder {
	return func(n *Node) *Fault {
		seen := map[string]int{}
		for i, item := range *items {
			id := identity(item)
			if first, ok := seen[id]; ok {
				list := n.Find(key).Items
				return &Fault{list[i].Line, key, fmt.Sprintf("this entry and the one on line %d have the same %s (%s); change or remove one", list[first].Line, what, SafeQuote(id))}
			}
			seen[id] = i
		}
		return nil
	}
}

// These tell the two kinds of file apart.
var (
	MorayKeys  = []string{"flows", "store", "worker"}
	ServerKeys = []string{"channels", "users", "listen", "mirror", "server_id", "http"}
)

// FirstOf returns the entry of the first of some keys that a map has, or nil.
func FirstOf(root *Node, keys []string) *Node {
	for _, key := range keys {
		if n := root.Find(key); n != nil {
			return n
		}
	}
	return nil
}

// Package config reads binweave.yaml: a server's, or Moray's.
//
//   - A loaded Config is valid, has its defaults filled in and its paths absolute,
//     and has its enumerations in lower case.
//   - An error gives the file, the line, the cause and the remedy.
//   - No error shows a password, even one that a slip of syntax has turned into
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
func Load(path string) (*Config, error) { return load(path, false, loader.config) }

// LoadClient reads the file for a command that may run on another machine. A
// password that cannot be read is left empty, and TLS files need not exist.
func LoadClient(path string) (*Config, error) { return load(path, true, loader.config) }

func load[T any](path string, client bool, decode func(loader, *node) (*T, *fault)) (*T, error) {
	data, err := readSmallFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s: cannot read the configuration: %w; name a configuration file with --config", path, err)
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("%s: %w; give --config an absolute path", path, err)
	}
	root, f := parseDocument(data)
	if f == nil {
		var c *T
		if c, f = decode(loader{dir: dir, client: client}, root); f == nil {
			return c, nil
		}
	}
	return nil, fmt.Errorf("%s:%d: %s", path, f.line, f)
}

const maxFileSize = 256 * kib

// readSmallFile returns errors that leave the path to the caller.
func readSmallFile(path string) ([]byte, error) { return readFile(path, maxFileSize) }

func readFile(path string, limit int64) ([]byte, error) {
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

// loader holds what values depend on besides the text of the file.
type loader struct {
	dir    string
	client bool
	// posted is set for a flow that has come over HTTP.
	posted bool
}

var serverVersion = regexp.MustCompile(`^(5\.7|([89]|[1-9]\d)\.\d\d?)\.\d\d?(\D[ -~]{0,40})?$`)

// Default returns what an empty file in dir configures, but for Advertise.
func Default(dir string) *Config {
	return &Config{
		DataDir:          filepath.Join(dir, "data"),
		Listen:           "127.0.0.1:3307",
		ServerID:         9000,
		MaxBinlogSize:    512 * mib,
		OnViolation:      OnViolationHalt,
		RelayQuota:       4 * gib,
		LogLevel:         "info",
		MaxConnections:   1024,
		HandshakeTimeout: 10 * time.Second,
		MaxStatementSize: mib,
	}
}

func (l loader) config(root *node) (*Config, *fault) {
	if key := firstOf(root, morayKeys); key != nil && firstOf(root, serverKeys) == nil {
		return nil, key.fault("this is a configuration of Moray, since it has %s; use it with `binweave moray`, or name the server's file with --config", key.key)
	}
	c := Default(l.dir)
	f := section(fields{
		"data_dir":             l.path(&c.DataDir),
		"listen":               listenAddress(&c.Listen),
		"http":                 listenAddress(&c.HTTP),
		"http_tls":             l.keyPair(&c.HTTPTLS),
		"advertise":            scalar(&c.Advertise, parseDialAddress),
		"server_id":            number(&c.ServerID, 1, math.MaxUint32),
		"max_binlog_size":      scalar(&c.MaxBinlogSize, ParseBinlogSize),
		"on_violation":         choice(&c.OnViolation, OnViolationHalt, OnViolationWarn),
		"allow_binlog_filters": scalar(&c.AllowBinlogFilters, parseBool),
		"handoff_hook":         l.path(&c.HandoffHook),
		"unlocks_before_start": list(&c.UnlocksBeforeStart, func(seq *uint64) decoder {
			return required(number(seq, 1, math.MaxUint64))
		}),
		"relay_quota":        size(&c.RelayQuota, mib, 1024*tib),
		"log_level":          choice(&c.LogLevel, "debug", "info", "warn", "error"),
		"server_version":     text(&c.ServerVersion),
		"tls":                l.keyPair(&c.TLS),
		"require_tls":        scalar(&c.RequireTLS, parseBool),
		"max_connections":    number(&c.MaxConnections, 1, 100_000),
		"handshake_timeout":  scalar(&c.HandshakeTimeout, parseDuration),
		"max_statement_size": size(&c.MaxStatementSize, kib, gib),
		"users":              list(&c.Users, l.user),
		"channels":           list(&c.Channels, l.channel),
		"retention":          l.retention(&c.Retention),
		"archive":            l.archive(&c.Archive),
		"mirror":             l.mirror(&c.Mirror),
		"etcd":               l.etcd(&c.Etcd),
	})(root)
	if f != nil {
		return nil, f
	}
	if c.Advertise == "" {
		c.Advertise = c.Listen
	}
	if f := root.locate(cmp.Or(c.check(), c.checkPeers(l.client))); f != nil {
		return nil, f
	}
	return c, cmp.Or(
		unique(root, "users", c.Users, "name", func(u User) string { return u.Name }),
		unique(root, "channels", c.Channels, "name, ignoring letter case", func(c Channel) string { return strings.ToLower(c.Name) }),
		unique(root, "channels", c.Channels, "host and port, or folder", Channel.Source),
	)
}

func (c *Config) check() *fault {
	switch {
	case c.HTTP == c.Listen && !strings.HasSuffix(c.Listen, ":0"):
		return invalid("http", "listen has this address too; give each its own port")
	case c.ServerVersion != "" && !serverVersion.MatchString(c.ServerVersion):
		return invalid("server_version", "%s is not a MySQL version of 5.7.x or later; write one such as 8.0.36 or 8.4.2-binweave", shown(c.ServerVersion))
	}
	return checkInterval("handshake_timeout", c.HandshakeTimeout)
}

// unique refuses two items of a list that have the same identity.
func unique[T any](root *node, key string, items []T, what string, identity func(T) string) *fault {
	lines := map[string]int{}
	for i, item := range items {
		id, line := identity(item), root.find(key).items[i].line
		if first, ok := lines[id]; ok {
			return &fault{line, key, fmt.Sprintf("this entry and the one on line %d have the same %s (%s); change or remove one", first, what, shown(id))}
		}
		lines[id] = line
	}
	return nil
}

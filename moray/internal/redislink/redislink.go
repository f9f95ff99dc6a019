// Package redislink is what the Redis source and the Redis sink share: finding
// a server, logging in, and the key by which a sink's writes are known.
package redislink

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

// ProgressPrefix and a flow's name make the key of a hash in database 0 of its target. Each
// of the flow's writes begins by setting OriginField there, to the server that it came from.
const (
	ProgressPrefix = "moray:progress:"
	OriginField    = "origin"
)

const (
	dialTimeout = 5 * time.Second
	// ReplyTimeout is how long a server may be silent, as Redis's own repl-timeout is.
	ReplyTimeout = time.Minute
	// sentinelTimeout is short, since another can be asked.
	sentinelTimeout = 2 * time.Second
)

func init() { logging.Disable() } // each fault comes back as an error too

// Dial opens a connection that is not logged in.
func Dial(ctx context.Context, link config.Link, address string) (net.Conn, error) {
	host, _, _ := net.SplitHostPort(address) // dialling says what is wrong with it
	secure, err := link.TLS.Client(host)
	if err != nil {
		return nil, fmt.Errorf("%w; correct the tls settings", err)
	}
	dialer := &net.Dialer{Timeout: dialTimeout}
	if secure != nil {
		return (&tls.Dialer{NetDialer: dialer, Config: secure}).DialContext(ctx, "tcp", address)
	}
	return dialer.DialContext(ctx, "tcp", address)
}

// Client is a link to one server, which never sends a command twice.
type Client struct {
	*redis.Client
	Address string
	release func() bool
}

// New returns a client that connects when first used, and is closed when ctx ends.
func New(ctx context.Context, link config.Link, address string) *Client {
	return newClient(ctx, link, address, ReplyTimeout)
}

func newClient(ctx context.Context, link config.Link, address string, timeout time.Duration) *Client {
	c := redis.NewClient(&redis.Options{
		Addr: address, Username: link.User, Password: string(link.Password), Protocol: 2, DisableIdentity: true,
		MaxRetries: -1, DialerRetries: 1, PoolSize: 4, ReadTimeout: timeout, WriteTimeout: timeout,
		Dialer: func(ctx context.Context, _, address string) (net.Conn, error) { return Dial(ctx, link, address) },
	})
	return &Client{c, address, context.AfterFunc(ctx, func() { _ = c.Close() })}
}

// Close may be called on nil.
func (c *Client) Close() {
	if c != nil {
		c.release()
		_ = c.Client.Close() // it may be closed already
	}
}

// Fields reads the text of INFO.
func Fields(info string) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(info) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields
}

// Describe returns the usual fields of INFO, and refuses a node of a cluster.
func (c *Client) Describe(ctx context.Context) (map[string]string, error) {
	info, err := c.Info(ctx).Result()
	if redis.IsAuthError(err) {
		return nil, fmt.Errorf("Redis at %s: %w; correct user and password", c.Address, err) //nolint:staticcheck // a name
	} else if err != nil {
		return nil, fmt.Errorf("Redis at %s: %w", c.Address, err) //nolint:staticcheck // a name
	}
	fields := Fields(info)
	switch cmp.Or(fields["redis_mode"], fields["server_mode"]) { // Valkey has the second
	case "cluster":
		return nil, change.Haltf(binlog.GTID{}, "", "%s is a node of a Redis Cluster or a Valkey cluster, which Moray neither reads nor writes; name a standalone server, or a group under sentinel", c.Address)
	case "sentinel":
		return nil, change.Haltf(binlog.GTID{}, "", "%s is a Sentinel; list it under sentinel, with the group's name as master", c.Address)
	}
	return fields, nil
}

// Databases lists those that INFO shows to have keys.
func Databases(info map[string]string) (all []int) {
	for name := range info {
		if digits, ok := strings.CutPrefix(name, "db"); ok {
			if db, err := strconv.Atoi(digits); err == nil {
				all = append(all, db)
			}
		}
	}
	return all
}

var globbing = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

// Keys visits, some at a time, those of some databases that begin with a prefix.
// It selects inside a script, which leaves the connection as it was.
func (c *Client) Keys(ctx context.Context, dbs []int, prefix string, visit func(db int, keys []string) error) error {
	const page = `redis.call('SELECT', ARGV[1])
local found = redis.call('SCAN', ARGV[2], 'MATCH', ARGV[3], 'COUNT', 2000)
table.insert(found[2], found[1])
return found[2]`
	for cursor := "0"; len(dbs) > 0; {
		keys, err := c.Eval(ctx, page, nil, dbs[0], cursor, globbing.Replace(prefix)+"*").StringSlice()
		if err != nil {
			return err
		} else if err := visit(dbs[0], keys[:len(keys)-1]); err != nil {
			return err
		}
		if cursor = keys[len(keys)-1]; cursor == "0" {
			dbs = dbs[1:]
		}
	}
	return nil
}

// ServerID stands for a replication id, which a primary shares with its replicas.
func ServerID(replicationID string) (id binlog.UUID) {
	b, _ := hex.DecodeString(replicationID) // an AOF file has none
	copy(id[:], b)
	return id
}

// Name is a server's or a group's, for messages.
func Name(link config.Link, group config.Sentinel) string {
	return cmp.Or(group.Master, strings.Join(link.Addresses, ""))
}

// Locate returns a group's primary and the replicas that are up, as the first Sentinel that answers sees them.
// Without a group it returns the one address.
func Locate(ctx context.Context, link config.Link, group config.Sentinel) (primary string, replicas []string, failures error) {
	if group.Master == "" {
		return link.Addresses[0], nil, nil
	}
	for _, address := range group.Addresses {
		sentinel := newClient(ctx, group.Link, address, sentinelTimeout)
		primary, replicas, err := ask(ctx, sentinel, group.Master)
		sentinel.Close()
		if err == nil {
			return primary, replicas, nil
		} else if errors.Is(err, redis.Nil) {
			err = fmt.Errorf("it watches no group %s; correct master", group.Master)
		}
		failures = errors.Join(failures, fmt.Errorf("the Sentinel at %s: %w", address, err))
	}
	return "", nil, failures
}

func ask(ctx context.Context, sentinel *Client, master string) (primary string, replicas []string, err error) {
	address, err := sentinel.Do(ctx, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", master).StringSlice()
	if err != nil {
		return "", nil, err
	} else if len(address) != 2 {
		return "", nil, redis.Nil
	}
	primary = net.JoinHostPort(address[0], address[1])
	list := redis.NewMapStringStringSliceCmd(ctx, "SENTINEL", "REPLICAS", master)
	err = sentinel.Process(ctx, list)
	for _, r := range list.Val() {
		if address := net.JoinHostPort(r["ip"], r["port"]); r["flags"] == "slave" && address != primary {
			replicas = append(replicas, address)
		}
	}
	slices.Sort(replicas)
	return primary, replicas, err
}

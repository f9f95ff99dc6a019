package store

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/binweave/binweave/internal/config"
)

// zooKeeper has PREFIX/values/PART/PART.value, and the ephemeral PREFIX/holds/NAME.value.
type zooKeeper struct {
	cfg config.Etcd

	mu   sync.Mutex
	link *zkLink
}

// zkLink is one client, and so one of ZooKeeper's sessions at a time.
type zkLink struct {
	*zk.Conn
	cfg config.Etcd
	acl []zk.ACL
	// granted is the session's timeout in milliseconds, which the server bounds.
	granted atomic.Int32
	cause   atomic.Value // string
	expired atomic.Bool
}

// Printf is the client's log, the only place where it tells the timeout and why it cannot connect.
func (l *zkLink) Printf(format string, args ...any) {
	if strings.HasPrefix(format, "authenticated:") {
		timeout, _ := args[len(args)-1].(int32)
		l.granted.Store(timeout)
		l.cause.Store("")
	} else if strings.Contains(format, "failed") {
		l.cause.Store(fmt.Sprintf(format, args...))
	}
}

// zkHosts leaves names for each dial to resolve. The client's own list does so once, and fails if any is unknown.
type zkHosts struct {
	servers     []string
	next, tried int
}

func (h *zkHosts) Init(servers []string) error { h.servers = servers; return nil }
func (h *zkHosts) Len() int                    { return len(h.servers) }
func (h *zkHosts) Connected()                  { h.tried = 0 }

func (h *zkHosts) Next() (server string, retryStart bool) {
	retryStart = h.tried > 0 && h.tried%len(h.servers) == 0
	h.next, h.tried = (h.next+1)%len(h.servers), h.tried+1
	return h.servers[h.next], retryStart
}

func dialZooKeeper(ctx context.Context, cfg config.Etcd, timeout time.Duration) (l *zkLink, err error) {
	l = &zkLink{cfg: cfg, acl: zk.WorldACL(zk.PermAll)}
	l.Conn, _, err = zk.Connect(cfg.Endpoints, timeout, zk.WithLogger(l), zk.WithHostProvider(&zkHosts{}),
		zk.WithEventCallback(func(e zk.Event) {
			if e.State == zk.StateExpired {
				l.expired.Store(true)
			}
		}))
	if err != nil {
		return nil, err
	}
	_, err = within(ctx, l, func() (any, error) {
		if cfg.User == "" {
			return l.Sync("/")
		}
		l.acl = zk.DigestACL(zk.PermAll, cfg.User, string(cfg.Password))
		return nil, l.AddAuth("digest", []byte(cfg.User+":"+string(cfg.Password)))
	})
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// within gives the client's calls a deadline. One that is given up ends when the client does, at the latest.
func within[T any](ctx context.Context, l *zkLink, work func() (T, error)) (answer T, err error) {
	var got T
	done := make(chan error, 1)
	go func() {
		var err error
		got, err = work()
		done <- err
	}()
	select {
	case err = <-done:
		answer = got
	case <-ctx.Done():
		err = ctx.Err()
	}
	if cause, _ := l.cause.Load().(string); errors.Is(err, zk.ErrNoAuth) {
		err = fmt.Errorf("%w; give the user and password with which %s was made", err, l.cfg.Prefix)
	} else if err != nil && cause != "" {
		err = fmt.Errorf("%w (%s)", err, cause)
	}
	if err != nil {
		err = fmt.Errorf("ZooKeeper at %s: %w", strings.Join(l.cfg.Endpoints, ", "), err)
	}
	return answer, err
}

func onZooKeeper[T any](ctx context.Context, z *zooKeeper, work func(*zkLink) (T, error)) (answer T, err error) {
	z.mu.Lock()
	l := z.link
	z.mu.Unlock()
	if l == nil {
		if l, err = dialZooKeeper(ctx, z.cfg, requestTimeout); err != nil {
			return answer, err
		}
		z.mu.Lock()
		if z.link == nil {
			z.link = l
		} else {
			defer l.Close()
		}
		z.mu.Unlock()
	}
	return within(ctx, l, func() (T, error) { return work(l) })
}

func (z *zooKeeper) Close() {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.link != nil {
		z.link.Close()
		z.link = nil
	}
}

func (z *zooKeeper) path(key string) string { return z.cfg.Prefix + "/values/" + escapeKey(key) }

func (l *zkLink) read(node string) ([]byte, error) {
	value, _, err := l.Get(node)
	if err != nil {
		return nil, unlessNoNode(err)
	}
	return append([]byte{}, value...), nil
}

func unlessNoNode(err error) error {
	if errors.Is(err, zk.ErrNoNode) {
		return nil
	}
	return err
}

// Get syncs first, like every read, since a follower may lag.
func (z *zooKeeper) Get(ctx context.Context, key string) ([]byte, error) {
	return onZooKeeper(ctx, z, func(l *zkLink) ([]byte, error) {
		if _, err := l.Sync("/"); err != nil {
			return nil, err
		}
		return l.read(z.path(key) + valueSuffix)
	})
}

func (z *zooKeeper) List(ctx context.Context, folder string) (map[string][]byte, error) {
	return z.under(ctx, z.path(folder))
}

func (z *zooKeeper) holders(ctx context.Context) (map[string][]byte, error) {
	return z.under(ctx, z.cfg.Prefix+"/holds")
}

func (z *zooKeeper) under(ctx context.Context, parent string) (map[string][]byte, error) {
	return onZooKeeper(ctx, z, func(l *zkLink) (map[string][]byte, error) {
		if _, err := l.Sync("/"); err != nil {
			return nil, err
		}
		children, _, err := l.Children(parent)
		all := map[string][]byte{}
		for _, child := range children {
			name, isValue := strings.CutSuffix(child, valueSuffix)
			if key, err := unescape(name); isValue && err == nil {
				if value, err := l.read(parent + "/" + child); err != nil {
					return nil, err
				} else if value != nil {
					all[key] = value
				}
			}
		}
		return all, unlessNoNode(err)
	})
}

// create makes a node, and its parents if need be.
func (l *zkLink) create(node string, value []byte, flags int32) error {
	_, err := l.Create(node, value, flags, l.acl)
	if !errors.Is(err, zk.ErrNoNode) {
		return err
	} else if err := l.create(path.Dir(node), nil, 0); err != nil && !errors.Is(err, zk.ErrNodeExists) {
		return err
	}
	_, err = l.Create(node, value, flags, l.acl)
	return err
}

func (z *zooKeeper) Put(ctx context.Context, key string, value []byte) error {
	value = append([]byte{}, value...) // the request may outlast this call
	_, err := onZooKeeper(ctx, z, func(l *zkLink) (any, error) {
		for node := z.path(key) + valueSuffix; ; {
			if _, err := l.Set(node, value, -1); !errors.Is(err, zk.ErrNoNode) {
				return nil, err
			} else if err := l.create(node, value, 0); !errors.Is(err, zk.ErrNodeExists) {
				return nil, err
			}
		}
	})
	return err
}

func (z *zooKeeper) Delete(ctx context.Context, key string) error {
	_, err := onZooKeeper(ctx, z, func(l *zkLink) (any, error) { return nil, unlessNoNode(l.Delete(z.path(key)+valueSuffix, -1)) })
	return err
}

// Package store keeps Moray's small state where a standby can find it: in the
// data directory, a MySQL database, etcd or ZooKeeper.
//
//   - A value that Put has accepted survives a crash, and every later Get sees it.
//   - Reading creates nothing, and every call to a server has a deadline.
//   - One Session at most holds a name. A holder that is cut off ends before the
//     name is free, unless its process stands still or MySQL sees its connection
//     close. So what a name guards needs a fence as well.
package store

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/moray/internal/config"
)

// Values is durable values under keys such as flows/NAME/checkpoint. It is safe
// for concurrent use, and connects again by itself after an error.
type Values interface {
	// Get returns nil for a key that is not there.
	Get(ctx context.Context, key string) ([]byte, error)
	// List returns the values directly under a folder such as flows/NAME/history, by the rest of their keys.
	List(ctx context.Context, folder string) (map[string][]byte, error)
	Put(ctx context.Context, key string, value []byte) error
	Delete(ctx context.Context, key string) error
	Close()
}

const (
	// MaxValue fits ZooKeeper's and etcd's default limits.
	MaxValue = 900 << 10
	maxKey   = 700
	// requestTimeout bounds each call.
	requestTimeout = 10 * time.Second
)

// backend is one kind of store. It is given valid keys only.
type backend interface {
	Values
	holders(ctx context.Context) (map[string][]byte, error)
	// join returns a lease, and how long that outlasts its last renewal: 0 for ever.
	join(ctx context.Context, length time.Duration) (lease, time.Duration, error)
}

// Store is Values, and names that one process at a time can hold.
type Store struct {
	backend backend
	lease   time.Duration
}

// Open returns a process's store. It connects when first used.
func Open(cfg config.Store, dataDir string) *Store {
	switch cfg.Type {
	case config.TypeMySQL:
		return &Store{newMySQL(cfg.MySQL.Endpoint()), cfg.Lease}
	case config.TypeEtcd:
		return &Store{newEtcd(cfg.Ensemble), cfg.Lease}
	case config.TypeZooKeeper:
		return &Store{&zooKeeper{cfg: cfg.Ensemble}, cfg.Lease}
	default:
		return &Store{backend: folder(filepath.Join(dataDir, "store"))}
	}
}

// InMySQL returns the values in the table moray.state of a server, which it
// makes when first written to. All of a process's callers with the same account share one connection.
func InMySQL(server common.Endpoint) Values { return &Store{backend: shareMySQL(server)} }

// InFolder returns the values in a folder.
func InFolder(dir string) Values { return &Store{backend: folder(dir)} }

// call checks a key, so that all kinds of store take the same, and sets the deadline.
func call[T any](ctx context.Context, key string, do func(context.Context, string) (T, error)) (none T, err error) {
	for part := range strings.SplitSeq(key, "/") {
		if part == "" || len(escape(part)) > 240 || len(key) > maxKey {
			return none, fmt.Errorf("%q cannot be a key in a store: a part of it is empty or too long", key)
		}
	}
	if err := ctx.Err(); err != nil {
		return none, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return do(ctx, key)
}

// Get implements Values.
func (s *Store) Get(ctx context.Context, key string) ([]byte, error) {
	return call(ctx, key, s.backend.Get)
}

// List implements Values.
func (s *Store) List(ctx context.Context, folder string) (map[string][]byte, error) {
	return call(ctx, strings.TrimSuffix(folder, "/"), s.backend.List)
}

// ErrTooLarge marks a value of more than MaxValue bytes.
var ErrTooLarge = errors.New("a store takes 900 KiB at most")

// Put implements Values.
func (s *Store) Put(ctx context.Context, key string, value []byte) error {
	if len(value) > MaxValue {
		return fmt.Errorf("%s has %d KiB: %w", key, (len(value)+1023)>>10, ErrTooLarge)
	}
	_, err := call(ctx, key, func(ctx context.Context, key string) (any, error) { return nil, s.backend.Put(ctx, key, value) })
	return err
}

// Delete implements Values.
func (s *Store) Delete(ctx context.Context, key string) error {
	_, err := call(ctx, key, func(ctx context.Context, key string) (any, error) { return nil, s.backend.Delete(ctx, key) })
	return err
}

// Holders returns the names that are held, each with its holder's note.
func (s *Store) Holders(ctx context.Context) (map[string][]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return s.backend.holders(ctx)
}

// WriteGap returns how far apart the writes of a value that keeps changing should be. etcd and
// ZooKeeper keep every write on their disks, by default for ever. It is zero for the other stores.
func (s *Store) WriteGap() time.Duration {
	switch s.backend.(type) {
	case *etcd, *zooKeeper:
		return 10 * time.Second
	}
	return 0
}

// Compact keeps an etcd that nobody else compacts from filling up. One goroutine calls it every so often.
func (s *Store) Compact(ctx context.Context) error {
	if e, is := s.backend.(*etcd); is {
		return e.compact(ctx, time.Now())
	}
	return nil
}

// Close implements Values. Sessions are closed first.
func (s *Store) Close() { s.backend.Close() }

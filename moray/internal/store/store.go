// Package store keeps Moray's small state where a standby can find it: in the
// data directory, a MySQL database, etcd or ZooKeeper.
package store

import (
	"context"
	"errors"

	"github.com/binweave/binweave/internal/config"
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

// InMySQL returns the values in the table moray.state of a server, which it
// makes when first used.
func InMySQL(server config.Channel) Values { return nil }

// InFolder returns the values in a folder.
func InFolder(dir string) Values { return nil }

// Encode stamps a value with the version of its format.
func Encode(version int, value any) []byte { return nil }

// Decode is the inverse of Encode. It refuses a newer version with ErrNewer.
func Decode(data []byte, version int, value any) error { return ErrNewer }

// ErrNewer marks state that a later release has written.
var ErrNewer = errors.New("a newer binweave has written this state; use that one")

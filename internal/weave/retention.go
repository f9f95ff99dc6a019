package weave

import (
	"context"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/storage"
)

// openArchive returns nil if none is configured. It does not wait for the store.
func openArchive(*config.Config) (storage.Archive, error) { return nil, nil }

// retain archives and deletes old files until ctx ends.
func (s *server) retain(context.Context) {}

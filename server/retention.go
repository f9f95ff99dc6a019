package server

import (
	"cmp"
	"context"
	"fmt"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/server/logtools/archive"
	"github.com/binweave/binweave/server/logtools/retention"
	"github.com/binweave/binweave/storage"
)

// openArchive returns nil if none is configured. It does not wait for the store.
func openArchive(cfg *config.Config) (storage.Archive, error) {
	if cfg.Archive == nil {
		return nil, nil
	}
	store, err := archive.New(*cfg.Archive)
	if err != nil {
		return nil, err
	}
	return store, nil
}

// retain archives and deletes old files until ctx ends.
func (s *server) retain(ctx context.Context) {
	k := &retention.Keeper{
		Log: s.log, Limits: cmp.Or(s.cfg.Retention, config.DefaultRetention()),
		UUID: s.logUUID, Readers: s.readers, Alarms: s.alarms, Logger: s.logger,
	}
	if store, ok := s.archive.(*archive.Store); ok {
		k.Store, k.ForgetAge = store, s.cfg.Archive.MaxAge
	}
	k.Run(ctx)
}

func (s *server) readers() (all []retention.Reader) {
	for _, d := range s.front.Dumps() {
		all = append(all, retention.Reader{Name: fmt.Sprintf("connection %d (%s from %s)", d.Connection, d.User, d.Address), File: d.File})
	}
	for _, m := range s.source.Mirrors() {
		all = append(all, retention.Reader{Name: "mirror " + m.Address, File: m.File})
	}
	return all
}

package flow

import (
	"context"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/remote"
	"github.com/binweave/binweave/moray/internal/route"
	"github.com/binweave/binweave/moray/internal/sink/kafkasink"
	"github.com/binweave/binweave/moray/internal/sink/mysqlsink"
	"github.com/binweave/binweave/moray/internal/sink/pluginsink"
	"github.com/binweave/binweave/moray/internal/sink/redissink"
	"github.com/binweave/binweave/moray/internal/sink/searchsink"
	"github.com/binweave/binweave/moray/internal/sink/sqlsink"
	"github.com/binweave/binweave/moray/internal/source/mysqlsource"
	"github.com/binweave/binweave/moray/internal/source/pollsource"
	"github.com/binweave/binweave/moray/internal/source/redissource"
	"github.com/binweave/binweave/moray/internal/sqldb"
	"github.com/binweave/binweave/moray/internal/store"
)

// openSource also reports whether the source ignores the letter case of names.
func (f *Flow) openSource(ctx context.Context, cfg config.Flow, l *checkpointStore, start change.Start) (change.Source, bool, error) {
	switch cfg.Source.Type {
	case config.TypeRedis:
		return redissource.New(cfg, start, redissource.Options{Rewound: l.last.Anew, TargetLost: l.last.TargetLost, Limiter: &f.copies, Logger: f.opts.Logger}), false, nil
	case config.TypePoll:
		return pollsource.New(cfg, sqldb.To(cfg.Source.Link, cfg.Source.SQL), start, f.opts.Logger), false, nil
	}
	source, err := mysqlsource.Open(ctx, mysqlsource.Options{Flow: cfg, Start: start, Store: l.values, Folder: l.folder, Logger: f.opts.Logger})
	if err != nil {
		return nil, false, err
	}
	return source, source.FoldsCase, nil
}

func checkSource(ctx context.Context, cfg config.Flow, found *change.Findings) error {
	switch s := cfg.Source; s.Type {
	case config.TypeRedis:
		return redissource.Check(ctx, cfg, found)
	case config.TypePoll:
		return pollsource.Check(ctx, cfg, sqldb.To(s.Link, s.SQL), found)
	case config.TypeRemote:
		return remote.CheckKeys(s.Link)
	}
	if err := mysqlsource.Check(ctx, cfg, found); err != nil {
		return err
	}
	return checkTables(ctx, cfg, found)
}

func (f *Flow) newSink(cfg config.Flow, conflict func(change.Conflict) error) change.Sink {
	var targets []route.Target
	for _, s := range cfg.Sinks {
		targets = append(targets, route.Target{Name: s.Name, Sink: f.newTarget(cfg, s, conflict)})
	}
	if len(cfg.Routes) == 0 {
		return targets[0].Sink
	}
	return route.New(targets, cfg.Routes)
}

func (f *Flow) newTarget(cfg config.Flow, s config.Sink, conflict func(change.Conflict) error) change.Sink {
	reads := func(db, table string, foldsCase bool) bool {
		return cfg.Source.Type == config.TypeMySQL && pattern.Select(cfg.Include, cfg.Exclude, foldsCase).Has(db, table) ||
			slices.ContainsFunc(cfg.Source.Poll.Tables, func(t config.PolledTable) bool {
				return strings.EqualFold(t.Schema, db) && strings.EqualFold(t.Name, table)
			})
	}
	switch dir := folder(f.opts.DataDir, cfg.Name); s.Type {
	case config.TypeRedis:
		return redissink.New(s, dir)
	case config.TypeSQL:
		return sqlsink.New(sqldb.To(s.Link, s.SQL), sqlsink.Options{
			Target: sqldb.Name(s.Link, s.SQL), Sink: s.Name, Dir: dir, FireTriggers: s.Triggers == config.TriggersFire,
			Reads: func(db, table string) bool { return reads(db, table, false) },
		})
	case config.TypeElasticsearch, config.TypeOpenSearch:
		return searchsink.New(s, dir)
	case config.TypeKafka:
		return kafkasink.New(s, dir)
	case config.TypePlugin:
		return pluginsink.New(s.Plugin, dir, f.opts.Logger)
	case config.TypeRemote:
		return remote.NewSender(s.Link)
	}
	return mysqlsink.New(mysqlsink.Options{Config: s, Flow: cfg, Shared: cfg.DDL == config.DDLShared, Reads: reads, Conflict: conflict})
}

func checkSink(ctx context.Context, own store.Values, cfg config.Flow, s config.Sink, found *change.Findings) error {
	switch s.Type {
	case config.TypeRedis:
		return redissink.Check(ctx, cfg, s, found)
	case config.TypeSQL:
		return sqlsink.Check(ctx, sqldb.To(s.Link, s.SQL))
	case config.TypeElasticsearch, config.TypeOpenSearch:
		return searchsink.Check(ctx, s)
	case config.TypeKafka:
		return kafkasink.Check(ctx, cfg.Name, s, found)
	case config.TypePlugin:
		return pluginsink.Check(ctx, cfg.Name, s.Plugin)
	case config.TypeRemote:
		return remote.Check(ctx, s.Link)
	}
	if err := mysqlsink.Check(ctx, s, found); err != nil {
		return err
	}
	return checkTarget(ctx, own, cfg, s, found)
}

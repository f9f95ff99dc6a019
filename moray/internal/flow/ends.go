package flow

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/pick"
	"github.com/binweave/binweave/moray/internal/route"
	"github.com/binweave/binweave/moray/internal/sink/mysqlsink"
	"github.com/binweave/binweave/moray/internal/source/mysqlsource"
)

// openSource also reports whether the source ignores the letter case of names.
func (f *Flow) openSource(ctx context.Context, cfg config.Flow, l *ledger, held change.Held, orders Orders) (change.Source, bool, error) {
	source, err := mysqlsource.Open(ctx, mysqlsource.Options{
		Flow: cfg, Dir: filepath.Join(folder(f.opts.DataDir, cfg.Name), "spool"),
		Store: l.values, Folder: l.folder, Held: held, Skip: cmp.Or(orders.Skip, &binlog.GTIDSet{}), Logger: f.opts.Logger,
	})
	if err != nil {
		return nil, false, err
	}
	return source, source.FoldsCase, nil
}

func newSink(cfg config.Flow, conflict func(change.Conflict) error) change.Sink {
	var targets []route.Target
	var reads func(db, table string, foldsCase bool) bool
	if cfg.Source.Type == config.TypeMySQL {
		reads = func(db, table string, foldsCase bool) bool { return pick.Select(cfg, foldsCase).Has(db, table) }
	}
	for _, s := range cfg.Sinks {
		targets = append(targets, route.Target{
			Name: s.Name, Sink: mysqlsink.New(mysqlsink.Options{Config: s, Shared: cfg.DDL == config.DDLShared, Reads: reads, Conflict: conflict}),
		})
	}
	if len(cfg.Routes) == 0 {
		return targets[0].Sink
	}
	return route.New(targets, cfg.Routes)
}

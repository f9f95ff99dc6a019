package flow

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/source/mysqlsource"
	"github.com/binweave/binweave/moray/internal/transform"
)

// missesCascades reports a flow with a target that does not repeat what MySQL's foreign keys do.
func missesCascades(cfg config.Flow) bool {
	return cfg.Source.Type == config.TypeMySQL &&
		slices.ContainsFunc(cfg.Sinks, func(s config.Sink) bool { return s.Type != config.TypeMySQL && s.Type != config.TypeRemote })
}

// warnOfCascades logs what Check says of them.
func (f *Flow) warnOfCascades(ctx context.Context, cfg config.Flow) {
	if !missesCascades(cfg) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var found change.Findings
	c, err := mysqlsource.ReadCatalog(ctx, cfg.Source.MySQL)
	checkCascades(cfg, c, err, &found)
	for _, finding := range found {
		f.opts.Logger.Warn(finding.Message)
	}
}

func checkCascades(cfg config.Flow, c mysqlsource.Catalog, unread error, found *change.Findings) {
	const harm = "MySQL before 9.6 does not log the rows that such a key changes, so a target that is no MySQL keeps them as they were; " +
		"have the application change those rows itself"
	if unread != nil {
		found.Addf(change.LevelWarning, "cannot tell whether a carried table has a cascading or SET NULL foreign key (%v): %s", unread, harm)
	}
	selection := pattern.Select(cfg.Include, cfg.Exclude, c.FoldsCase)
	for _, o := range c.Cascading {
		if selection.Has(o.DB, o.Table) {
			found.Addf(change.LevelWarning, "table %s has a cascading or SET NULL foreign key: %s", o, harm)
		}
	}
}

// checkTables compares a flow with the tables that its MySQL source has today.
func checkTables(ctx context.Context, cfg config.Flow, found *change.Findings) error {
	c, err := mysqlsource.ReadCatalog(ctx, cfg.Source.MySQL)
	if err != nil && !errors.Is(err, mysqlsource.ErrNoCatalog) {
		return err
	} else if missesCascades(cfg) {
		checkCascades(cfg, c, err, found)
	}
	var typos change.Findings
	checkNames(cfg, c, &typos)
	if err != nil && len(typos) > 0 {
		found.Addf(change.LevelWarning, "%v, so the flow's patterns and column names are not checked", err)
	} else {
		*found = append(*found, typos...)
	}
	return nil
}

// checkNames warns of each pattern and column name that matches nothing.
func checkNames(cfg config.Flow, c mysqlsource.Catalog, found *change.Findings) {
	tables, kind := c.Columns, "table of the source"
	look := func(key string, patterns []pattern.Pattern, columns ...string) {
		var has []string
		for _, p := range patterns {
			before, one := len(has), pattern.Patterns{List: []pattern.Pattern{p}, FoldsCase: c.FoldsCase}
			for o, names := range tables {
				if one.Match(o.DB, o.Table) {
					has = append(has, names...)
				}
			}
			if len(has) == before && p != (pattern.Pattern{DB: "*", Table: "*"}) {
				found.Addf(change.LevelWarning, "%s: %s.%s matches no %s; a pattern is DB or DB.TABLE", key, p.DB, p.Table, kind)
			}
		}
		for _, column := range columns {
			if column != "" && (len(has) > 0 || len(tables) == 0) && !slices.ContainsFunc(has, func(name string) bool { return strings.EqualFold(name, column) }) {
				found.Addf(change.LevelWarning, "%s: none of its tables has the column %s", key, column)
			}
		}
	}
	look("include", cfg.Include)
	look("exclude", cfg.Exclude)
	selection := pattern.Select(cfg.Include, cfg.Exclude, c.FoldsCase)
	tables, kind = maps.Clone(tables), "carried table"
	maps.DeleteFunc(tables, func(o sqltext.Object, _ []string) bool { return !selection.Has(o.DB, o.Table) })
	for _, x := range cfg.Filters {
		look("filters", x.Tables, slices.Concat(x.Columns, x.SkipColumns)...)
	}
	if cfg.Lua.Path != "" {
		kind = "carried table, unless the script makes one"
	}
	for _, x := range cfg.Renames {
		look("rename", []pattern.Pattern{x.From})
	}
	renamed := map[sqltext.Object][]string{}
	for o, names := range tables {
		to := transform.Renamed(cfg, c.FoldsCase, o)
		renamed[to] = append(renamed[to], names...)
	}
	tables = renamed
	for _, x := range cfg.Routes {
		look("routes", x.Tables, x.Key)
	}
	for _, s := range cfg.Sinks {
		for _, x := range s.Conflicts {
			look("conflicts", x.Tables, x.Column)
		}
	}
}

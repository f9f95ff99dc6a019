package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/server/cluster"
	"github.com/binweave/binweave/server/cluster/seed"
)

// exchangeData gives each node the others' data, if the global log cannot. It returns by channel
// the databases that got something. It only creates objects and adds rows, and starts only if nothing is in the way.
func exchangeData(ctx context.Context, c *cluster.Cluster) (copied map[string][]string, _ error) {
	x, err := planExchange(ctx, c)
	defer x.close()
	if err != nil || x.reason == "" {
		return nil, err
	}
	if err := x.mustBeClear(); err != nil {
		return nil, fmt.Errorf("nothing was changed, and `binweave check` shows what to do:\n%w", err)
	}
	if !x.isCopied() {
		if copied, err = x.copyAll(ctx); err != nil {
			return nil, fmt.Errorf("cannot copy the nodes' data to each other: %w; `binweave check` shows how to start again", err)
		}
	}
	for _, n := range x.nodes {
		if err := addGTIDs(n.session, n.journal.gtids); err != nil {
			return nil, fmt.Errorf("the data is copied, but not its GTIDs: %w; run this again", err)
		}
	}
	return copied, nil
}

// mustNeedNoExchange fails if printed SQL would subscribe nodes that lack each other's data.
func mustNeedNoExchange(ctx context.Context, c *cluster.Cluster) error {
	x, _ := planExchange(ctx, c) // whoever prints the SQL may not be allowed to look
	defer x.close()
	if x.reason != "" {
		return fmt.Errorf("%s, so the nodes need each other's data, which printed SQL does not bring; run this without --print", x.reason)
	}
	return nil
}

func (x *exchange) obstacles() (err error) {
	for _, f := range x.findings {
		if f.Level == LevelError {
			err = errors.Join(err, fmt.Errorf("%s: %s", f.Channel, f.Problem))
		}
	}
	return err
}

func (x *exchange) mustBeClear() error {
	err := x.obstacles()
	if x.cluster.Log == nil {
		return errors.Join(err, fmt.Errorf("%s, and only a running server can copy the data; start `binweave serve`", x.reason))
	}
	for _, n := range x.nodes {
		if n.Trouble != "" {
			err = errors.Join(err, errors.New(n.Trouble))
		}
		err = errors.Join(err, x.cluster.Diverged(n.Name), x.cluster.MustMissNothing(n.session, nil), cluster.MustApplyAll(n.session, nil), x.cluster.Confirm(n.session))
	}
	return err
}

// copyAll opens every node's view before it writes to any, so that each view holds only its own node's data.
func (x *exchange) copyAll(ctx context.Context) (map[string][]string, error) {
	views, gtids := map[*participant]*seed.NodeView{}, &binlog.GTIDSet{}
	for _, n := range x.nodes {
		view, err := seed.OpenNode(ctx, x.cluster, n.Node)
		if err != nil {
			return nil, err
		}
		defer view.Close()
		views[n] = view
		gtids.AddSet(view.Executed)
	}
	copied := map[string][]string{}
	for _, target := range x.nodes {
		if err := target.session.Exec(createJournal...); err != nil {
			return nil, err
		}
		for _, source := range x.nodes {
			if source == target {
				continue
			}
			databases, err := x.copyView(ctx, views[source], target)
			if err != nil {
				return nil, fmt.Errorf("from %s to %s: %w", source.Name, target.Name, err)
			}
			copied[target.Name] = append(copied[target.Name], databases...)
		}
		slices.Sort(copied[target.Name])
		copied[target.Name] = slices.Compact(copied[target.Name])
	}
	// A table that several nodes had was not copied between them, so a write to it before the views opened would be lost.
	if err := x.compareShared(); err != nil {
		return nil, err
	}
	if err := x.obstacles(); err != nil {
		return nil, err
	}
	for _, n := range x.nodes {
		if err := writeJournal(n.session, object{kind: kindGTIDs, name: gtids.String()}); err != nil {
			return nil, err
		}
		n.journal.gtids = gtids
	}
	return copied, nil
}

func (x *exchange) copyView(ctx context.Context, view *seed.NodeView, target *participant) (databases []string, _ error) {
	s, err := conn.Connect(ctx, target.Endpoint())
	if err != nil {
		return nil, err
	}
	defer s.Close()
	s.Timeout = 0
	choose := func(d *snapshot.Definition) seed.Action {
		o := object{d.Kind, d.DB, d.Name}
		switch {
		case !target.objects[o] || x.shared[o] == nil:
			databases = append(databases, o.db)
			return seed.Create
		case x.pooled[o]:
			databases = append(databases, o.db)
			return seed.AddRows
		}
		return seed.Keep
	}
	created := func(d *snapshot.Definition) error {
		o := object{d.Kind, d.DB, d.Name}
		target.objects[o] = true
		if o.kind != snapshot.KindDatabase && !slices.Contains(target.databases, o.db) {
			return nil
		}
		return writeJournal(target.session, o)
	}
	err = view.CopyTo(ctx, s, choose, created)
	return databases, err
}

// addGTIDs makes a node count a set as executed.
func addGTIDs(s *conn.Session, set *binlog.GTIDSet) error {
	executed, err := s.Executed()
	if err != nil {
		return err
	}
	missing := set.Minus(executed)
	switch {
	case missing.IsEmpty():
		return nil
	case s.Version >= 80000 || executed.IsEmpty():
		return s.Exec("SET GLOBAL gtid_purged = /*!80000 '+' */ " + sqltext.Quote(missing.String()))
	}
	// MySQL 5.7 takes gtid_purged only while it has executed nothing.
	if err := s.Exec("SET sql_log_bin = 1"); err != nil {
		return err
	}
	for _, series := range missing.Series() {
		left := missing.Filter(func(other binlog.Series) bool { return other == series }).Count()
		for g := (binlog.GTID{Series: series, Number: missing.Last(series)}); left > 0; g.Number-- {
			if !missing.Contains(g) {
				continue
			}
			if err := s.Exec("SET gtid_next = "+sqltext.Quote(g.String()), "BEGIN", "COMMIT"); err != nil {
				return err
			}
			left--
		}
	}
	return s.Exec("SET gtid_next = 'AUTOMATIC'")
}

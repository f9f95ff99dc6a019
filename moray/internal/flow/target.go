package flow

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/source/mysqlsource"
	"github.com/binweave/binweave/moray/internal/store"
)

const ownerVersion = 1

// owner says whose progress a MySQL target has under a flow's name. It is on
// the target wherever the checkpoint is, since so are the applied GTIDs that
// two flows of one name would take for their own.
type owner struct {
	// Store is a random name that the store which last ran the flow has too.
	Store string `json:"store"`
	// Digest is of all that decides which rows go where, and Tables shows the selection.
	Digest string `json:"digest"`
	Tables string `json:"tables"`
}

// ownerKey differs among a flow's targets, whose binlogs may be merged into one.
func ownerKey(cfg config.Flow, sink config.Sink) string {
	if sink.Name == cfg.Sinks[0].Name {
		return "progress/" + cfg.Name + "/owner"
	}
	return "progress/" + cfg.Name + "/owner/" + sink.Name
}

func identityKey(cfg config.Flow) string { return "identity/" + cfg.Name }

func showPatterns(list []pattern.Pattern) string {
	var names []string
	for _, p := range list {
		names = append(names, p.DB+"."+p.Table)
	}
	slices.Sort(names)
	return "[" + strings.Join(names, ", ") + "]"
}

// ownerIn describes a flow as a store runs it. Store is empty if that never has.
func ownerIn(ctx context.Context, own store.Values, cfg config.Flow) (o owner, err error) {
	data, err := own.Get(ctx, identityKey(cfg))
	if data != nil && err == nil {
		err = statefile.Decode(data, ownerVersion, &o.Store)
	}
	if err != nil {
		return o, fmt.Errorf("reading %s in the store: %w", identityKey(cfg), err)
	}
	o.Tables = "include " + showPatterns(cfg.Include) + ", exclude " + showPatterns(cfg.Exclude)
	text := o.Tables + "\n" + cfg.Lua.Text
	for _, x := range cfg.Filters {
		text += fmt.Sprintf("\nfilter %s %q %q %q", showPatterns(x.Tables), x.Columns, x.SkipColumns, x.SkipOps)
	}
	for _, x := range cfg.Renames {
		text += fmt.Sprintf("\nrename %q %q %q %q", x.From.DB, x.From.Table, x.DB, x.Table)
	}
	for _, x := range cfg.Routes {
		text += fmt.Sprintf("\nroute %s %q %q %q", showPatterns(x.Tables), x.To, x.Key, x.By)
	}
	o.Digest = fmt.Sprintf("%.16x", sha256.Sum256([]byte(text)))
	return o, nil
}

// checkTarget returns the owner that a target has, if any, and halts if that is another flow.
func (o owner) checkTarget(ctx context.Context, cfg config.Flow, sink config.Sink) (had owner, err error) {
	target, key := sink.MySQL, ownerKey(cfg, sink)
	values := store.InMySQL(target.Endpoint())
	defer values.Close()
	data, err := values.Get(ctx, key)
	if err != nil {
		return had, fmt.Errorf("reading the flow's progress on the target: %w", err)
	} else if data == nil {
		return had, nil
	} else if err := statefile.Decode(data, ownerVersion, &had); err != nil {
		return had, change.Haltf(binlog.GTID{}, "", "%s: %w", key, err)
	} else if had.Store == o.Store || had.Digest == o.Digest {
		return had, nil
	}
	what := had.Tables
	if what == o.Tables {
		what = "other filters, renames, routes or script"
	}
	return had, change.Haltf(binlog.GTID{}, "", "the target at %s has the progress of a flow named %s with %s, which another store or data directory has run, "+
		"and each of the two would skip the other's transactions; give this flow another name or, if it is to go on in that one's place, "+
		"run there: DELETE FROM moray.state WHERE name = '%s'", target.Source(), cfg.Name, what, key)
}

// checkTargetOwners halts a flow that must not touch one of its MySQL targets, before it shuts
// another writer out. It returns the function that makes the targets' progress this flow's.
func (f *Flow) checkTargetOwners(ctx context.Context, cfg config.Flow, fresh bool) (adopt func() error, err error) {
	o, err := ownerIn(ctx, f.opts.Store, cfg)
	if err != nil {
		return nil, err
	}
	var stale []config.Sink
	for _, s := range cfg.Sinks {
		if s.Type != config.TypeMySQL {
			continue
		} else if had, err := o.checkTarget(ctx, cfg, s); err != nil {
			return nil, err
		} else if had != o {
			stale = append(stale, s)
		}
		if fresh && readsAll(cfg) {
			if k, err := mysqlsource.Compare(ctx, cfg.Source.MySQL, s.MySQL); err != nil {
				return nil, err
			} else if err := mustNotRepeat(k, s.MySQL); err != nil {
				return nil, err
			}
		}
	}
	return func() (err error) {
		if o.Store == "" && len(stale) > 0 {
			o.Store = rand.Text()
			err = f.opts.Store.Put(ctx, identityKey(cfg), statefile.Encode(ownerVersion, o.Store))
		}
		for i := 0; i < len(stale) && err == nil; i++ {
			values := store.InMySQL(stale[i].MySQL.Endpoint())
			err = values.Put(ctx, ownerKey(cfg, stale[i]), statefile.Encode(ownerVersion, o))
			values.Close()
		}
		if err != nil {
			return fmt.Errorf("storing whose progress the target has: %w", err)
		}
		return nil
	}, nil
}

// readsAll reports a flow that begins at the oldest binlog of a MySQL.
func readsAll(cfg config.Flow) bool {
	return cfg.Source.Type == config.TypeMySQL && !cfg.Snapshot && cfg.Source.MySQL.Start == (common.Start{})
}

// mustNotRepeat is for a flow that is about to read all that its source has logged.
func mustNotRepeat(k mysqlsource.Overlap, target common.Channel) error {
	if k.Same || k.Logged.IsEmpty() {
		return nil
	}
	return change.Haltf(binlog.GTID{}, "", "the target at %s has transactions of the source already, as after loading a dump, and the flow would apply them again; "+
		"give the source `start: {gtid_set: %q}` or, to apply them all the same, a start with its oldest binlog as file",
		target.Source(), strings.ReplaceAll(k.Shared.String(), "\n", ""))
}

// checkTarget says what checkTargetOwners would, and whether a MySQL target is the source itself.
func checkTarget(ctx context.Context, own store.Values, cfg config.Flow, sink config.Sink, found *change.Findings) error {
	var had owner
	if o, err := ownerIn(ctx, own, cfg); err == nil { // the store has a finding of its own
		if had, err = o.checkTarget(ctx, cfg, sink); change.IsHalt(err) {
			return err
		} else if had.Store != "" && had.Store != o.Store {
			found.Addf(change.LevelWarning, "the target has the progress of a flow named %s that another store or data directory has run, "+
				"and this one would take it over; unless it is that one's standby, give it another name", cfg.Name)
		}
	}
	if cfg.Source.Type != config.TypeMySQL {
		return nil
	}
	switch k, err := mysqlsource.Compare(ctx, cfg.Source.MySQL, sink.MySQL); {
	case err != nil: // so has an end that does not answer
	case k.Same && len(cfg.Renames)+len(cfg.Routes) == 0 && cfg.Lua.Path == "":
		found.Addf(change.LevelError, "the target has the source's server_uuid, so each row would be written onto itself; correct the address")
	case k.Same:
		found.Addf(change.LevelWarning, "the target has the source's server_uuid, so the flow halts at any write to a table that it carries")
	case had == owner{} && readsAll(cfg):
		return mustNotRepeat(k, sink.MySQL)
	}
	return nil
}

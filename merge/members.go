package merge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/storage"
)

// This file joins the cluster's decisions to the loop, and to those who know the nodes.

func (c *cluster) load(log *storage.Log) error {
	err := errors.Join(c.members.load(log), c.unmanaged.load(log), c.recent.load(log), c.skipped.load(log), c.reviews.load(log), c.accounts.load(log),
		c.views.load(log), c.tied.load(log))
	if err == nil {
		c.forgetApplied()
		c.reconcile()
	}
	return err
}

// save adds the cluster's changes to the log's next commit, and reports whether there were any.
func (c *cluster) save(log *storage.Log) bool {
	if len(c.members.changed) > 0 {
		c.forgetApplied()
	}
	return slices.Contains([]bool{c.members.save(log), c.unmanaged.save(log), c.recent.save(log), c.skipped.save(log), c.reviews.save(log), c.accounts.save(log),
		c.views.save(log), c.tied.save(log)}, true)
}

// exempts runs on the loop, which alone changes what is published.
func (m *Merger) exempts(db string) bool {
	foldsCase := slices.Contains(slices.Collect(maps.Values(m.published.foldsCase)), true)
	return m.opts.Unmanaged != nil && m.opts.Unmanaged(db, foldsCase)
}

// IsMember reports whether a channel is a member of the cluster: whether its node subscribes to
// the global log. A channel stays one until it is removed. The loop itself asks m.cluster.members.
func (m *Merger) IsMember(channel string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	_, isMember := m.published.members[channel]
	return isMember
}

// Unmanaged lists the databases that are known to exist, and that get no owner by being written.
func (m *Merger) Unmanaged() []string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Sorted(maps.Keys(m.published.unmanaged))
}

// Join makes a channel a member of the cluster, from its next transaction on.
func (m *Merger) Join(ctx context.Context, channel string) error {
	return m.doWith(ctx, channel, func(*Input) error {
		if !m.cluster.members.has(channel) {
			m.opts.Logger.Info("the node subscribes to the global log, so the databases that it writes get an owner", zap.String("channel", channel))
			m.cluster.members.put(channel, member{})
			m.barrier = m.log.Count()
		}
		return nil
	})
}

// Adopt takes existing databases, each with its writer or "", and makes a writer that is a member the implicit
// owner of one that has none. It fails with ErrSchemaChanged if DDL was merged since SchemaChanges returned seen.
func (m *Merger) Adopt(ctx context.Context, seen int64, writers map[string]string) error {
	return m.do(ctx, func() error {
		if m.schemaChanges != seen {
			return ErrSchemaChanged
		}
		for db, channel := range writers {
			if !m.cluster.manages(db) {
				m.cluster.noteUnmanaged(db)
			} else if m.cluster.members.has(channel) {
				m.cluster.claim(channel, db)
			}
		}
		m.barrier = m.log.Count()
		return nil
	})
}

// Question is what a channel's next transaction waits to learn: whether its node had applied Earlier before it wrote Next.
type Question struct{ Earlier, Next binlog.GTID }

// Answer lets a channel go on, if it still waits for the answer.
func (m *Merger) Answer(ctx context.Context, channel string, q Question, applied bool) error {
	return m.doWith(ctx, channel, func(in *Input) error {
		if in.question == nil || *in.question != q {
			return nil
		}
		if applied {
			m.cluster.applied(channel, q.Earlier)
		} else {
			in.unapplied = append(in.unapplied, q.Earlier)
		}
		in.question = nil
		m.order.offer(&in.head)
		return nil
	})
}

// LacksDDL reports whether the merger keeps DDL in mind that a channel's node may not have applied.
func (m *Merger) LacksDDL(channel string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.published.members[channel]
}

// Applied takes a set that a channel's node has executed, once the node's own transactions in it are merged.
func (m *Merger) Applied(ctx context.Context, channel string, executed *binlog.GTIDSet) error {
	return m.do(ctx, func() error {
		for _, u := range m.cluster.unknownUses(channel) {
			if executed.Contains(u.GTID) {
				m.cluster.applied(channel, u.GTID)
			}
		}
		return nil
	})
}

// Renamed lists the old names in each RENAME across databases that a channel's node may not have applied.
func (m *Merger) Renamed(ctx context.Context, channel string) (tables []seqevent.Unit, err error) {
	err = m.do(ctx, func() error {
		for _, u := range m.cluster.unknownUses(channel) {
			if u.Role == moved {
				tables = append(tables, u.Object)
			}
		}
		return nil
	})
	return tables, err
}

// readDDL gives a transaction that is DDL its statement, if the cluster has any use for it.
func (m *Merger) readDDL(in *Input, t *candidate) error {
	if t.Flags&(record.DDL|record.Blank) != record.DDL || len(m.cluster.members.all) == 0 {
		return nil
	}
	// After a restore, the nodes bring back what was reissued before.
	reissues := m.cluster.members.has(in.name) && t.Opening.GTID.UUID != m.opts.ServerUUID
	isLocal := func(user string) bool { return m.opts.LogsInAs != nil && m.opts.LogsInAs(user) }
	return m.eachEvent(in, t.Record, func(e binlog.Event) {
		if t.ddl == nil {
			t.ddl = parseDDL(e, in.front.Node.FoldsCase)
		}
		if t.ddl == nil && t.account == nil && reissues {
			t.account = parseAccountChange(e, t.Opening.ServerVersion(), in.front.Node.FoldsCase, isLocal)
		}
	})
}

// admit appends a transaction to the log in the form that its verdict calls for.
func (m *Merger) admit(in *Input, t *candidate, v *verdict) error {
	r := t.Record
	if v.empty || v.conditional && r.Detail.Spool.ID == 0 {
		rewritten := *r
		r = &rewritten
		if v.empty {
			r.Flags |= record.Blank
		} else {
			r.Body = withCondition(r.Body)
		}
	}
	if v.clash != "" {
		if err := m.reportClash(in, v.clash); err != nil {
			return fmt.Errorf("cannot record that %s: %w", v.clash, err)
		}
	}
	if len(v.claims) > 0 {
		m.barrier = m.log.Count() // no lock orders the new owner's writes after earlier ones
	}
	if t.account != nil {
		m.reissue(in, t, v.reissue)
	}
	if err := m.emit(in, r); err != nil {
		return err
	}
	m.cluster.merged(t, v, m.log.Count())
	return nil
}

// ClashSuffix ends the name of a file in a channel's quarantine that holds no transaction, but says how its node's schema may differ.
const ClashSuffix = ".clash.txt"

func (m *Merger) reportClash(in *Input, text string) error {
	fs, at := m.opts.FS, in.position()
	dir := fs.PathJoin(m.opts.SkippedDir, in.name)
	if err := fs.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	file, err := fs.Create(fs.PathJoin(dir, fmt.Sprintf("%s-%010d%s", at.File, at.Offset, ClashSuffix)), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.Write([]byte(text + "\n"))
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return statefile.SyncDirs(fs, dir, fs.PathDir(dir), fs.PathDir(fs.PathDir(dir)))
}

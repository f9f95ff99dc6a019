package preflight

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster"
	"github.com/binweave/binweave/server/logtools/inspect"
	"github.com/binweave/binweave/storage"
)

// adoptionWindow is how many bytes at the end of the global log tell who writes a database.
const adoptionWindow = 1 << 30

// Adopt gives each database without an owner to its writer, if that is a member of the cluster.
// The writer is the only channel that has written the database at the end of the log. If none
// has, it is the only one among holders, which lists by database the nodes that have it, and may be nil.
func Adopt(ctx context.Context, c *cluster.Cluster, holders map[string][]string) error {
	scan := newWriterScan(c)
	for {
		seen := c.Merger.SchemaChanges()
		if err := scan.toEnd(ctx); err != nil {
			return err
		}
		candidates := map[string][]string{}
		maps.Copy(candidates, holders)
		maps.Copy(candidates, scan.writers)
		writers := map[string]string{}
		for db, channels := range candidates {
			if len(channels) == 1 {
				writers[db] = channels[0]
			} else if len(channels) > 1 {
				writers[db] = ""
			}
		}
		if err := c.Merger.Adopt(ctx, seen, writers); !errors.Is(err, merge.ErrSchemaChanged) {
			return err
		}
	}
}

func windowStart(files []storage.File) (start binlog.Position) {
	left := int64(adoptionWindow)
	for _, f := range slices.Backward(files) {
		if f.Evicted || left <= 0 {
			break
		}
		start = binlog.Position{File: f.Name, Offset: max(f.Size-left, binlog.FirstEvent)}
		left -= f.Size
	}
	return start
}

// writerScan reads the global log for who writes what.
type writerScan struct {
	log       *storage.Log
	foldsCase func(channel string) bool
	next      binlog.Position
	// writers has no channel for a database that was last dropped.
	writers map[string][]string
	// creations has each database's CREATE statements, and gtid is that of the transaction being read.
	creations map[string][]creation
	gtid      binlog.GTID
}

// creation is a CREATE DATABASE in the log. conditional is set for IF NOT EXISTS.
type creation struct {
	channel     string
	gtid        binlog.GTID
	conditional bool
}

func newWriterScan(c *cluster.Cluster) writerScan {
	return writerScan{
		log: c.Log, foldsCase: c.Merger.FoldsCase, next: windowStart(c.Log.Files()),
		writers: map[string][]string{}, creations: map[string][]creation{},
	}
}

func (s *writerScan) toEnd(ctx context.Context) error {
	events := inspect.NewEventReader(s.log, true)
	defer events.Close()
	end, _ := s.log.Tail()
	for entry, err := range s.log.Entries(storage.NearPosition(s.next)) {
		if err = errors.Join(err, ctx.Err()); err != nil || entry.Start.Compare(end) >= 0 {
			return err
		}
		if entry.Start.Compare(s.next) < 0 || entry.Origin.Channel == "" {
			continue
		}
		if err := events.Begin(entry); err != nil {
			return err
		}
		for events.More() {
			e, err := events.Next()
			if err != nil {
				return err
			}
			s.see(entry.Origin.Channel, e)
		}
		s.next = events.At()
	}
	return nil
}

func (s *writerScan) see(channel string, e binlog.Event) {
	if opening := (binlog.GTIDEvent{}); e.Type().OpensTransaction() && opening.Parse(e) == nil {
		s.gtid = opening.GTID
	}
	switch e.Type() {
	case binlog.TypeTableMap:
		if m, err := binlog.ParseTableMap(e); err == nil && !slices.Contains(s.writers[string(m.DB)], channel) {
			s.note(string(m.DB), channel)
		}
	case binlog.TypeQuery:
		if q, err := binlog.ParseQuery(e); err == nil && string(q.SQL) != "BEGIN" {
			s.seeStatement(channel, q)
		}
	}
}

func (s *writerScan) seeStatement(channel string, q binlog.Query) {
	statement := sqltext.Read(rowcodec.ToUTF8(q.SQL, q.ClientCollation()), string(q.DB), q.SQLMode())
	words := sqltext.NewTokens(q.SQL, q.SQLMode())
	creates := words.Take("CREATE") && words.Take("DATABASE", "SCHEMA")
	for _, o := range statement.Objects {
		db := o.Fold(s.foldsCase(channel)).DB
		if creates && s.creations != nil {
			s.creations[db] = append(s.creations[db], creation{channel, s.gtid, words.At("IF")})
		}
		if statement.DropsDatabase {
			s.writers[db] = nil
		} else if statement.Kind != sqltext.Harmless {
			s.note(db, channel)
		}
	}
}

func (s *writerScan) note(db, channel string) {
	if !slices.Contains(s.writers[db], channel) {
		s.writers[db] = append(s.writers[db], channel)
	}
}

// findHolders lists by database the nodes that have it, and not from an exchange. It returns nil if a node cannot tell.
func findHolders(ctx context.Context, c *cluster.Cluster) map[string][]string {
	holders := map[string][]string{}
	for _, node := range c.Nodes() {
		if node.Host == "" {
			continue
		}
		s, err := conn.Connect(ctx, node.Endpoint())
		if err != nil {
			return nil
		}
		databases, err := s.Databases()
		copies, errJournal := readJournal(s)
		err = errors.Join(err, errJournal, s.Require("SELECT"))
		s.Close()
		if err != nil {
			return nil
		}
		for _, db := range databases {
			if slices.Contains(copies.objects, database(db)) {
				continue
			}
			db = s.Fold(seqevent.Unit{DB: db}).DB
			holders[db] = append(holders[db], node.Name)
		}
	}
	return holders
}

// hasOwner is false while no server runs.
func hasOwner(c *cluster.Cluster, db string) bool {
	if c.Merger == nil {
		return false
	}
	_, owned := c.Merger.Owner(seqevent.Unit{DB: db})
	return owned
}

// checkOwners reports each database that is writable on several nodes, on the first node that has it.
func checkOwners(c *cluster.Cluster, all []*nodeCheck) {
	holders, first := map[string][]string{}, map[string]*nodeCheck{}
	for _, n := range all {
		for _, db := range n.databases {
			holders[db] = append(holders[db], n.Name)
			if first[db] == nil {
				first[db] = n
			}
		}
	}
	for _, db := range slices.Sorted(maps.Keys(holders)) {
		switch n := first[db]; {
		case hasOwner(c, db):
		case c.Config.IsUnmanaged(db, n.session.FoldsCase):
			n.report(LevelWarning, "unmanaged", "", "database %s is unmanaged: every node can write it, and writes to the same rows at the same time diverge", db)
		case len(holders[db]) > 1 || c.Merger != nil && c.Merger.IsMember(n.Name):
			n.report(LevelWarning, "owner", "/* run `binweave setup`; if that asks, hand the database to its writer, or list it under unmanaged */",
				"database %s, on %s, has no owner: in a cluster, the first node that writes it gets it, and the others are fenced", db, strings.Join(holders[db], " and "))
		}
	}
}

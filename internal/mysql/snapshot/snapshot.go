// Package snapshot copies all the nodes' data as SQL, with the GTID set at which it stands.
//
//   - Where nodes subscribe to the global log, one node has all the data, and
//     is the only one read. Otherwise all nodes are read at one instant, and each
//     gives what it owns and what nobody does.
//   - Commits wait only while that instant is taken.
//   - No lock is held for longer than one chunk, so handoffs go on. mysqldump
//     holds one for a whole table, copies fences, and rounds FLOAT.
//   - DDL on a table that is not copied yet makes the copy start again.
//
// The SQL is written from a View, which Moray also uses to read the rows itself.
package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster"
)

// Request asks for a snapshot.
type Request struct {
	// From names the subscribing node to read, or is empty for the first.
	From string `json:"from"`
	// Without names a node whose data is left out, so that it can load that of the others.
	Without string `json:"without"`
}

// Piece is the next part of a snapshot.
type Piece struct {
	// Restart discards all earlier pieces, and says why.
	Restart string `json:"restart,omitempty"`
	SQL     []byte `json:"sql,omitempty"`
	Summary
}

// Summary is how far a snapshot has come.
type Summary struct {
	GTIDSet string `json:"gtid_set"`
	Tables  int    `json:"tables"`
	Rows    int64  `json:"rows"`
	// EstimatedRows is the nodes' guess of all.
	EstimatedRows int64 `json:"estimated_rows,omitempty"`
}

const (
	attempts = 10
	// patience bounds each wait for a channel or a node to catch up.
	patience = time.Minute
)

var errChanged = errors.New("changed while the snapshot was taken")

// Take passes a snapshot to emit.
func Take(ctx context.Context, c *cluster.Cluster, req Request, emit func(Piece) error) error {
	var executed *binlog.GTIDSet
	take := func(ctx context.Context, f *frozen) (err error) {
		f.unlocked = true
		executed, err = f.ofCluster(ctx, c, req)
		return err
	}
	for n := 1; ; n++ {
		view, err := openHere(ctx, ViewOptions{Sessions: 1}, take)
		if err != nil {
			return err
		}
		w := &writer{view: view, emit: emit, summary: Summary{GTIDSet: executed.String()}}
		err = w.write(ctx)
		view.Close()
		if !passes(err) {
			return err
		} else if n == attempts {
			return fmt.Errorf("gave up after %d attempts: %w; if DDL or a long statement is the cause, try again later", n, err)
		}
		if err := emit(Piece{Restart: err.Error()}); err != nil {
			return err
		}
	}
}

// passes reports a fault that DDL or a long statement has caused.
func passes(err error) bool {
	return errors.Is(err, errChanged) || errors.Is(err, errLongStatement) || errors.Is(err, errGaveWay) || cluster.Busy(err) || cluster.Gone(err) || cluster.Failed(err,
		mysql.ER_TABLE_DEF_CHANGED, mysql.ER_BAD_FIELD_ERROR,
		mysql.ER_SP_DOES_NOT_EXIST, mysql.ER_TRG_DOES_NOT_EXIST, mysql.ER_EVENT_DOES_NOT_EXIST)
}

// freezeCluster returns the parts at one instant, and its GTID set. Before that, equip may add to each.
func freezeCluster(ctx context.Context, c *cluster.Cluster, sources *cluster.Sources, req Request, equip func(*part) error) ([]*part, *binlog.GTIDSet, error) {
	sessions, err := choose(ctx, c, sources, req)
	if err != nil {
		return nil, nil, err
	}
	owners, _ := c.Merger.Owners()
	var parts []*part
	for _, s := range sessions {
		p := &part{Session: s}
		if parts = append(parts, p); len(sources.Subscribed) == 0 {
			p.owners = owners
		}
		if err := equip(p); err != nil {
			return nil, nil, err
		}
	}
	if err := freeze(parts); err != nil {
		return nil, nil, err
	}
	set, err := confirm(ctx, c, parts)
	if now, _ := c.Merger.Owners(); err == nil && len(sources.Subscribed) == 0 && !slices.Equal(now, owners) {
		err = fmt.Errorf("an owner %w", errChanged)
	}
	return parts, set, err
}

// part is what one node gives.
type part struct {
	*cluster.Session
	// twins see the same instant.
	twins    []*cluster.Session
	schema   *schema
	executed *binlog.GTIDSet
	// owners is set if the node gives only what is not another's.
	owners []merge.Owner
	// another opens a session that is not part of the instant.
	another func() (*cluster.Session, error)
	// without lists databases that are not wanted.
	without []string
	// wanted lists the volatile tables to lock.
	wanted []seqevent.Unit
	locks  locks
	// mark is the end of the node's binlog while an instant is being taken.
	mark string
	// atInstant, if set, runs while nothing commits.
	atInstant func() error
}

func (p *part) sessions() []*cluster.Session {
	return append([]*cluster.Session{p.Session}, p.twins...)
}

// gives reports whether the node's copy of a table, or of its database's other objects, counts.
func (p *part) gives(db, table string) bool {
	gives := true
	for _, o := range p.owners { // a database sorts before its tables
		if o.DB == db && (o.Table == "" || o.Table == table) {
			gives = o.Channel == p.Name
		}
	}
	return gives
}

// choose returns the nodes to read, once they have all that was committed before.
func choose(ctx context.Context, c *cluster.Cluster, sources *cluster.Sources, req Request) ([]*cluster.Session, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	candidates, all := sources.Subscribed, sources.Sound
	if name := cmp.Or(req.From, req.Without); name != "" {
		node, err := c.Find(name)
		named := sources.Named(node.Name)
		switch {
		case err != nil:
			return nil, err
		case req.From == "" && len(candidates) > 0:
			return nil, errors.New("--without is for nodes that do not subscribe yet; one that does has all the data")
		case req.From == "":
			all = slices.DeleteFunc(slices.Clone(all), func(s *cluster.Session) bool { return s == named })
		case !slices.Contains(candidates, named):
			return nil, fmt.Errorf("node %s is not known to have all the data, and `binweave check` says why; name another with --from", node.Name)
		default:
			candidates = []*cluster.Session{named}
		}
	}
	holders := map[seqevent.Unit]*cluster.Session{}
	for _, s := range all {
		contents, err := s.Contents()
		if err == nil {
			err = c.Drain(ctx, s)
		}
		if err != nil {
			return nil, err
		}
		for _, unit := range contents {
			holders[unit] = s
		}
	}
	if len(candidates) == 0 {
		return all, nil
	}
	s := candidates[0]
	if err := c.CatchUp(ctx, s); err != nil {
		return nil, err
	}
	has, err := s.Contents()
	for _, unit := range has {
		delete(holders, unit)
	}
	for unit, holder := range holders {
		return nil, cmp.Or(err, fmt.Errorf("%s has %s and %s has not, so it was made without logging or %w", holder, unit, s, errChanged))
	}
	return []*cluster.Session{s}, err
}

// freeze opens a view of the nodes' rows as of one instant, and reads their
// GTID sets and their schemas, which must stand still around it.
func freeze(parts []*part) (err error) {
	for _, p := range parts {
		if p.schema, err = readSchema(p.Session, p.without); err != nil {
			return err
		}
	}
	if err := takeInstant(parts); err != nil {
		return err
	}
	for _, p := range parts {
		after, err := readSchema(p.Session, p.without)
		if err == nil {
			err = p.schema.mustEqual(after)
		}
		if err = cmp.Or(err, release(p.Session)); err != nil {
			return err
		}
	}
	return nil
}

// confirm checks that the log has all that the nodes had at the instant. It returns the snapshot's GTID set.
func confirm(ctx context.Context, c *cluster.Cluster, parts []*part) (*binlog.GTIDSet, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	set := &binlog.GTIDSet{}
	for _, p := range parts {
		if err := c.Merged(ctx, p.Name, p.executed); err != nil {
			return nil, err
		}
		for _, other := range parts {
			if other != p && slices.ContainsFunc(p.executed.Series(), func(s binlog.Series) bool { return s.UUID == other.UUID }) {
				return nil, fmt.Errorf("%s has applied transactions of %s but does not subscribe to the global log, so rows would be copied twice; run `binweave setup`", p, other)
			}
		}
		set.AddSet(p.executed)
	}
	return set, nil
}

// release gives up the locks of what was read, and keeps the view.
func release(s *cluster.Session) error { return s.Exec("ROLLBACK TO SAVEPOINT chunk") }

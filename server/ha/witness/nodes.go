package witness

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/seqevent"
)

const (
	// interval lies between two looks at a node.
	interval = time.Second
	// lockSeconds is how long a node keeps the session of a server that has fallen silent.
	lockSeconds = 3
	// lastingLooks is how many looks in a row must find a lock held, for its holder to count as running.
	lastingLooks = 2*lockSeconds + 2
	// visitTimeout bounds the wait for a node that does not answer.
	visitTimeout = 2 * time.Second
	// generationsAhead is how many generations' locks are looked at.
	generationsAhead = 32

	table       = seqevent.Schema + ".active_servers"
	createTable = "CREATE TABLE IF NOT EXISTS " + table + ` (
  log_uuid   CHAR(36) NOT NULL,
  generation BIGINT NOT NULL,
  disk       VARCHAR(64) NOT NULL,
  address    VARCHAR(300) NOT NULL,
  since      DATETIME NOT NULL,
  PRIMARY KEY (log_uuid, generation)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4`
)

// Witness looks at the nodes on behalf of one claim. It is safe for concurrent use.
type Witness struct {
	Log binlog.UUID
	Claim
	// sessions holds, by a node's UUID, the id of this server's session that last got the lock there.
	sessions sync.Map
}

func (w *Witness) lockName(generation int64) string {
	return sqltext.Quote(fmt.Sprintf("binweave %s %d", w.Log, generation))
}

func (w *Witness) look(s *conn.Session) (Sighting, error) {
	seen := Sighting{Node: s.Name}
	var locks []string
	for i := range int64(generationsAhead) {
		locks = append(locks, "IS_USED_LOCK("+w.lockName(w.Generation+i)+")")
	}
	err := s.Stream("SELECT "+strings.Join(locks, ", "), func(holders [][]byte) error {
		own, _ := w.sessions.Load(s.UUID)
		for i, holder := range holders {
			if holder != nil && (i > 0 || own != string(holder)) {
				seen.Running = w.Generation + int64(i)
			}
		}
		return nil
	})
	if err != nil {
		return seen, err
	}
	row, err := s.Row("SELECT generation, disk, address FROM " + table + " WHERE log_uuid = " + sqltext.Quote(w.Log.String()) + " ORDER BY generation DESC LIMIT 1")
	if conn.Gone(err) || conn.Failed(err, mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_DBACCESS_DENIED_ERROR, mysql.ER_COLUMNACCESS_DENIED_ERROR) {
		return seen, nil
	}
	generation, _ := strconv.ParseInt(row["generation"], 10, 64) // 0 without a row
	seen.Recorded = Claim{generation, row["disk"], row["address"]}
	return seen, err
}

// record adds the claim to a node's table, unless that has one of its generation. The first
// generation supersedes nobody. A node that refuses the row is left to show the lock alone.
func (w *Witness) record(s *conn.Session, seen Sighting) {
	if w.Generation > max(seen.Recorded.Generation, 1) {
		_ = s.Exec("SET sql_log_bin = 0", createTable, fmt.Sprintf("INSERT IGNORE INTO %s VALUES (%s, %d, %s, %s, UTC_TIMESTAMP())",
			table, sqltext.Quote(w.Log.String()), w.Generation, sqltext.Quote(w.Disk), sqltext.Quote(w.Address)))
	}
}

// Confirm fails if a session's node has seen a successor, and otherwise records the claim there. It may turn sql_log_bin off.
func (w *Witness) Confirm(s *conn.Session) error {
	seen, err := w.look(s)
	if err != nil {
		return err
	}
	if err := seen.supersedes(w.Claim, false); err != nil {
		return err
	}
	w.record(s, seen)
	return nil
}

// Announce records the claim on the nodes that answer. Watch does so on the others.
func (w *Witness) Announce(ctx context.Context, nodes []config.Channel) {
	visit(ctx, nodes, func(_ int, s *conn.Session) { _ = w.Confirm(s) })
}

// Glance asks each node once, so a lock in its answer may be that of a lost session.
func (w *Witness) Glance(ctx context.Context, nodes []config.Channel) Survey {
	all := make(Survey, len(nodes))
	visit(ctx, nodes, func(i int, s *conn.Session) { all[i], _ = w.look(s) }) // after an error, what was seen still counts
	return all
}

// Survey waits for the locks of lost sessions to end. So it takes several seconds if another server is running.
func (w *Witness) Survey(ctx context.Context, nodes []config.Channel) Survey {
	for looks := 1; ; looks++ {
		all := w.Glance(ctx, nodes)
		if all.Occupied() == nil || looks == lastingLooks || !pause.For(ctx, interval) {
			return all
		}
	}
}

// visit runs work for all nodes at once, and leaves out those that it cannot reach.
func visit(ctx context.Context, nodes []config.Channel, work func(int, *conn.Session)) {
	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	defer cancel()
	var visits sync.WaitGroup
	for i, node := range nodes {
		visits.Go(func() {
			if s, err := conn.Connect(ctx, node.Endpoint()); err == nil {
				defer s.Close()
				work(i, s)
			}
		})
	}
	visits.Wait()
}

// Watch holds the claim's lock on one node for as long as current returns true and the
// link lasts. It returns ErrSuperseded, or else nil, since the node's channel reports a lost link.
func (w *Witness) Watch(ctx context.Context, node config.Channel, current func() bool) error {
	if err := w.watch(ctx, node, current); errors.Is(err, ErrSuperseded) {
		return err
	}
	return nil
}

func (w *Witness) watch(ctx context.Context, node config.Channel, current func() bool) error {
	s, err := conn.Connect(ctx, node.Endpoint())
	if err != nil {
		return err
	}
	defer s.Close()
	s.Timeout = lastingLooks * interval
	if err := s.Exec(fmt.Sprint("SET wait_timeout = ", lockSeconds)); err != nil {
		return err
	}
	const looksPerRecord = 60 // a node that has refused the row may have been set up since
	for looks, contested, held := 0, 0, false; ; looks++ {
		if !held {
			id, err := s.Value("SELECT IF(GET_LOCK(" + w.lockName(w.Generation) + ", 0), CONNECTION_ID(), NULL)")
			if err != nil {
				return err
			}
			if held = id != ""; held {
				w.sessions.Store(s.UUID, id)
			}
		}
		seen, err := w.look(s)
		if s.Broken {
			return err
		}
		contested++
		if seen.Running != w.Generation {
			contested = 0
		}
		if err := seen.supersedes(w.Claim, contested >= lastingLooks); err != nil {
			return err
		}
		if looks%looksPerRecord == 0 {
			w.record(s, seen)
		}
		if !pause.For(ctx, interval) || !current() {
			return nil
		}
	}
}

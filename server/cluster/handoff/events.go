package handoff

import (
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/seqevent"
)

// An applier gives every event the status REPLICA_SIDE_DISABLED, so only the owner knows whether one is enabled.
// A move journals that, gives the old owner's events the replicas' status before it raises the fence, and gives
// the new owner's the journalled status once it has lifted that. None of this is logged.

// scheduledEvent is an event with the status that a client gave it on a node.
type scheduledEvent struct {
	Name    string `json:"name"`
	Node    string `json:"node"`
	Enabled bool   `json:"enabled"`
}

// eventRow is an event as a node has it.
type eventRow struct {
	db, name, definer, status string
	collation                 string
}

const errSchemaReadOnly = 3989

func (e eventRow) isReplicaSide() bool { return e.status != "ENABLED" && e.status != "DISABLED" }

// alter returns the statement that sets the status. Without the definer it would set that too.
func (e eventRow) alter(status string) string {
	user, host := splitAccount(e.definer)
	return fmt.Sprintf("ALTER DEFINER = %s@%s EVENT %s %s", sqltext.QuoteName(user), sqltext.QuoteName(host), sqltext.QuoteName(e.db, e.name), status)
}

func splitAccount(account string) (user, host string) {
	at := max(strings.LastIndex(account, "@"), 0)
	return account[:at], strings.TrimPrefix(account[at:], "@")
}

// setStatus keeps the event's collation, which ALTER EVENT takes from the session and which its strings depend on.
func (e eventRow) setStatus(s *conn.Session, status string) error {
	err := s.Exec("SET collation_connection = "+sqltext.Quote(e.collation), e.alter(status))
	if reset := s.Exec("SET NAMES utf8mb4"); err == nil {
		return reset
	}
	return err
}

// readEvents returns a node's events by database.
func readEvents(s *conn.Session) (map[string][]eventRow, error) {
	all := map[string][]eventRow{}
	err := s.Stream("SELECT event_schema, event_name, definer, status, collation_connection FROM information_schema.events ORDER BY 2", func(c [][]byte) error {
		e := eventRow{s.Fold(seqevent.Unit{DB: string(c[0])}).DB, string(c[1]), string(c[2]), string(c[3]), string(c[4])}
		all[e.db] = append(all[e.db], e)
		return nil
	})
	return all, err
}

// addEvents adds a node's own events to a list. Of two nodes' events of one name, an enabled one counts.
func addEvents(list []scheduledEvent, node string, rows []eventRow) []scheduledEvent {
	for _, row := range rows {
		e := scheduledEvent{row.name, node, row.status == "ENABLED"}
		switch i := slices.IndexFunc(list, func(other scheduledEvent) bool { return other.Name == e.Name }); {
		case row.isReplicaSide():
		case i < 0:
			list = append(list, e)
		case e.Enabled || list[i].Node == node:
			list[i] = e
		}
	}
	return list
}

// collectEvents fills in the events of the moves of databases.
func (j *job) collectEvents(b batch) error {
	b = b.where(func(mv *move) bool { return mv.Table == "" })
	journal := j.journal.read()
	for _, mv := range b {
		mv.Events = nil
		if earlier := journal.movesIn(mv.DB).where(func(e *move) bool { return e.Unit == mv.Unit }); len(earlier) > 0 {
			mv.Events = slices.Clone(earlier[0].Events)
		} else if mv.oldOwner() == "" && mv.owner.Channel != "" && mv.owner.Channel != mv.To {
			mv.Events = slices.Clone(journal.Events[mv.DB])
		}
	}
	for _, channel := range b.fenced() {
		s, err := j.session(channel)
		if err != nil {
			return err
		}
		rows, err := readEvents(s)
		if err != nil {
			return err
		}
		// A node that has not been writing the database may have any status left from the time when it was.
		for _, mv := range b.fencing(channel).where(func(mv *move) bool { return mv.owner.Channel == "" || mv.owner.Channel == channel }) {
			mv.Events = addEvents(mv.Events, channel, rows[mv.DB])
		}
	}
	return nil
}

// stopEvents gives the events of some databases the replicas' status. Under READ ONLY they stay as they are, and cannot write.
func stopEvents(s *conn.Session, databases ...string) error {
	rows, err := readEvents(s)
	if err != nil {
		return err
	}
	replicaSide := "DISABLE ON REPLICA"
	if s.Version < 80200 {
		replicaSide = "DISABLE ON SLAVE"
	}
	for _, db := range databases {
		for _, e := range slices.DeleteFunc(rows[db], eventRow.isReplicaSide) {
			if err := e.setStatus(s, replicaSide); err != nil && !conn.Failed(err, errSchemaReadOnly, mysql.ER_EVENT_DOES_NOT_EXIST) {
				return err
			}
		}
	}
	return nil
}

// startEvents gives events on a node the status that the moves have journalled. With ownOnly it leaves out those
// that came from another node. An event that has a status of its own by now keeps it.
func (j *job) startEvents(channel string, b batch, ownOnly bool) error {
	if b = b.where(func(mv *move) bool { return len(mv.Events) > 0 }); len(b) == 0 {
		return nil
	}
	s, err := j.session(channel)
	if err != nil {
		return err
	}
	rows, err := readEvents(s)
	if err != nil {
		return err
	}
	for _, mv := range b {
		for _, e := range mv.Events {
			i := slices.IndexFunc(rows[mv.DB], func(row eventRow) bool { return row.name == e.Name && row.isReplicaSide() })
			if i < 0 || ownOnly && e.Node != channel {
				continue
			}
			status := "DISABLE"
			if e.Enabled {
				status = "ENABLE"
			}
			if err := rows[mv.DB][i].setStatus(s, status); err != nil && !conn.Failed(err, mysql.ER_EVENT_DOES_NOT_EXIST) {
				return fmt.Errorf("cannot start event %s.%s: %w", mv.DB, e.Name, err)
			}
		}
	}
	return nil
}

// eventBlockers says why a batch's events would not run on the new owner.
func (j *job) eventBlockers(to *conn.Session, b batch) (blockers []Blocker, _ error) {
	if err := j.collectEvents(b); err != nil {
		return nil, err
	}
	if b = b.where(func(mv *move) bool { return len(mv.Events) > 0 }); len(b) == 0 {
		return nil, nil
	}
	var running string
	for _, channel := range append(b.fenced(), to.Name) {
		s, err := j.session(channel)
		if err != nil {
			return nil, err
		}
		rows, err := readEvents(s)
		if err != nil {
			return nil, err
		}
		scheduler, err := s.Value("SELECT @@GLOBAL.event_scheduler")
		if err != nil {
			return nil, err
		}
		var altered []eventRow
		for _, mv := range b {
			for _, e := range rows[mv.DB] {
				if s == to || !e.isReplicaSide() {
					altered = append(altered, e)
				}
			}
			for _, e := range mv.Events {
				if e.Enabled && (e.Node == channel && scheduler == "ON" || mv.forced()) {
					running = mv.DB + "." + e.Name
				}
			}
		}
		if s == to && running != "" && scheduler != "ON" {
			blockers = append(blockers, block(kindEvent, channel, fmt.Errorf(
				"%s would not run event %s, since its event_scheduler is off; run there: SET GLOBAL event_scheduler = ON", s, running))...)
		}
		blockers = append(blockers, block(kindSetup, channel, mayAlter(s, altered))...)
	}
	return blockers, nil
}

// mayAlter fails if the definer of one of the events has SYSTEM_USER, and the session's account has not.
func mayAlter(s *conn.Session, events []eventRow) error {
	if s.Version < 80016 || len(events) == 0 {
		return nil
	}
	system, err := s.Column("SELECT CONCAT(user, '@', host) FROM mysql.global_grants WHERE priv = 'SYSTEM_USER'")
	i := slices.IndexFunc(events, func(e eventRow) bool { return slices.Contains(system, e.definer) })
	if err != nil || i < 0 {
		return err
	}
	if err := s.Require("SYSTEM_USER"); err != nil {
		return fmt.Errorf("event %s.%s of the definer %s cannot be moved: %w", events[i].db, events[i].name, events[i].definer, err)
	}
	return nil
}

// noteEvents journals the events of the databases that a node owns.
func (m *Mover) noteEvents(s *conn.Session) error {
	rows, err := readEvents(s)
	if err != nil {
		return err
	}
	journal := m.journal.read()
	for _, db := range append(sortedKeys(rows), sortedKeys(journal.Events)...) {
		owner, _ := m.cluster.Merger.Owner(seqevent.Unit{DB: db})
		events := addEvents(nil, s.Name, rows[db])
		if owner.Channel != s.Name || owner.Released || len(journal.movesIn(db)) > 0 || slices.Equal(events, m.journal.read().Events[db]) {
			continue
		}
		err := m.journal.change(func(state *journalState) {
			state.Events[db] = events
			if len(events) == 0 {
				delete(state.Events, db)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// StrandedEvent is an event that has the replicas' status on its database's owner, and so runs nowhere.
type StrandedEvent struct {
	Name string
	// Enable is the statement that starts it, in a session with sql_log_bin off.
	Enable string
}

// StrandedEvents lists those of the databases that a node owns.
func (m *Mover) StrandedEvents(s *conn.Session) (stranded []StrandedEvent, _ error) {
	rows, err := readEvents(s)
	for _, db := range sortedKeys(rows) {
		owner, _ := m.cluster.Merger.Owner(seqevent.Unit{DB: db})
		for _, e := range rows[db] {
			if e.isReplicaSide() && owner.Channel == s.Name && !owner.Released && len(m.journal.read().movesIn(db)) == 0 {
				stranded = append(stranded, StrandedEvent{db + "." + e.name, e.alter("ENABLE")})
			}
		}
	}
	return stranded, err
}

package mysqlsink

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/google/uuid"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/progress"
)

// maxSlots is the control session's slot, those of 64 workers, and that of a transaction that runs alone.
const maxSlots = 66

// claim is the sink's hold on its rows of the progress table. Two things keep
// out a former writer, which may be frozen rather than dead: each of its
// transactions needs its token in the row, and each of its sessions holds a
// named lock, by which it is found and ended.
type claim struct {
	change.Claim
	// flow keys the rows.
	flow string
	// mark is slot 0's.
	mark progress.Mark
}

func (c *claim) lockName(slot int) string {
	return fmt.Sprintf("'moray %.16x %d'", sha256.Sum256([]byte(c.flow)), slot)
}

// lock takes a slot's named lock, and waits a second at most.
func (c *claim) lock(s *session, slot int) (bool, error) {
	taken, err := s.Value("SELECT GET_LOCK(" + c.lockName(slot) + ", 1)")
	return taken == "1", err
}

// bindSlot gives a slot to a new session, unless another process has taken the flow meanwhile.
func (c *claim) bindSlot(s *session, slot int) error {
	taken, err := c.lock(s, slot)
	if err != nil {
		return err
	}
	if err := c.mustHold(s, slot); err != nil {
		return err
	} else if !taken {
		return errors.New("another session writes this flow to the target")
	}
	return nil
}

// mustHold returns change.ErrDeposed unless a slot's row has this claim's token.
func (c *claim) mustHold(s *session, slot int) error {
	rows, err := s.Rows(fmt.Sprintf("SELECT 1 FROM %s WHERE flow = %s AND slot = %d AND token = %s FOR UPDATE",
		progress.Name, sqltext.Quote(c.flow), slot, sqltext.Quote(c.Token)))
	if err == nil && len(rows) == 0 {
		return change.ErrDeposed
	}
	return err
}

func (c *claim) rows(s *session, suffix string) ([]conn.Row, error) {
	rows, err := s.Rows("SELECT slot, token, applied, mark FROM " + progress.Name + " WHERE flow = " + sqltext.Quote(c.flow) + " ORDER BY slot" + suffix)
	if len(rows) > 0 && !c.Seize && rows[0]["token"] != c.Token {
		return nil, change.ErrDeposed
	}
	return rows, err
}

// take makes s the control session, and the slots up to last this claim's. It returns what is applied.
func (c *claim) take(s *session, last int) (*binlog.GTIDSet, error) {
	_, err := c.rows(s, "")
	if conn.Gone(err) { // these statements are logged even if they do nothing
		err = s.Exec("CREATE DATABASE IF NOT EXISTS "+pattern.StateDB, progress.Create)
	}
	if err != nil {
		return nil, err
	}
	if err := c.killFormerSessions(s); err != nil {
		return nil, err
	} else if err := s.Exec("BEGIN"); err != nil {
		return nil, err
	}
	rows, err := c.rows(s, " FOR UPDATE")
	if err != nil {
		return nil, err
	}
	applied, err := c.read(s, rows)
	if err != nil {
		return nil, err
	}
	var slots []string
	for slot := range max(last+1, len(rows)) {
		slots = append(slots, fmt.Sprintf("(%s, %d, %s, '', '')", sqltext.Quote(c.flow), slot, sqltext.Quote(c.Token)))
	}
	return applied, s.Exec(
		"INSERT INTO "+progress.Name+" VALUES "+strings.Join(slots, ", ")+" ON DUPLICATE KEY UPDATE token = "+sqltext.Quote(c.Token),
		"COMMIT")
}

// killFormerSessions ends every earlier session of the flow, and waits until each has
// committed or rolled back. A statement goes on though its client has died.
func (c *claim) killFormerSessions(s *session) error {
	var holders []string
	for slot := range maxSlots {
		holders = append(holders, fmt.Sprintf("IS_USED_LOCK(%s) AS `%d`", c.lockName(slot), slot))
	}
	for hasControl := false; ; {
		used, err := s.Row("SELECT CONNECTION_ID() AS own, " + strings.Join(holders, ", "))
		if err != nil {
			return err
		}
		waitFor := 0
		for name, id := range used {
			if id == "" || id == used["own"] {
				continue
			}
			if err := s.Exec("KILL " + id); err != nil && !conn.Failed(err, mysql.ER_NO_SUCH_THREAD) {
				return asHalt(err, binlog.GTID{}, "", "another account writes this flow in session "+id+"; stop that process, or grant this one CONNECTION_ADMIN")
			}
			waitFor, _ = strconv.Atoi(name)
		}
		if hasControl && waitFor == 0 {
			return nil
		}
		taken, err := c.lock(s, waitFor)
		hasControl = hasControl || taken && waitFor == 0
		if taken && waitFor != 0 {
			err = s.Exec("DO RELEASE_LOCK(" + c.lockName(waitFor) + ")")
		}
		if err != nil {
			return err
		}
	}
}

// read unites the rows' sets, and checks them against the checkpoint's receipt.
func (c *claim) read(s *session, rows []conn.Row) (*binlog.GTIDSet, error) {
	applied, promised := &binlog.GTIDSet{}, &binlog.GTIDSet{}
	c.mark = progress.Mark{Thread: 0xf0000000 | rand.Uint32(), Series: uuid.New()}
	for _, row := range rows {
		var mark progress.Mark
		set, err := binlog.ParseGTIDSet(row["applied"])
		if row["mark"] != "" {
			var unread error
			mark, unread = progress.Decode([]byte(row["mark"]))
			err = errors.Join(unread, err)
		}
		if err != nil {
			return nil, change.Haltf(binlog.GTID{}, progress.Name, "cannot read slot %s: %w", row["slot"], err)
		}
		applied.AddSet(set)
		if mark.Thread != 0 {
			c.mark = mark
		}
	}
	if p := c.mark.Pending; p != nil && p.GTID.Number != 0 {
		executed, err := s.Executed()
		if err != nil {
			return nil, err
		}
		c.mark.Pending = nil
		if executed.Contains(p.GTID) {
			applied.Add(c.mark.Origin.GTID)
		}
	}
	if len(c.Receipt) > 0 {
		if err := json.Unmarshal(c.Receipt, promised); err != nil {
			return nil, change.Haltf(binlog.GTID{}, "", "the checkpoint is of other sinks than the flow has now; give the flow a new name")
		}
	}
	if lost := promised.Minus(applied); !lost.IsEmpty() {
		return nil, change.Lost(s.address, lost)
	}
	return applied, nil
}

// writeSlot writes a slot's row. It is a transaction's first write, and the row's lock keeps the flow's next writer waiting for the outcome.
func (c *claim) writeSlot(s *session, slot int, applied *binlog.GTIDSet, mark progress.Mark) error {
	changed, err := s.Affected(fmt.Sprintf("UPDATE %s SET applied = '%s', mark = %s WHERE flow = %s AND slot = %d AND token = %s",
		progress.Name, applied, sqltext.Quote(string(mark.Encode())), sqltext.Quote(c.flow), slot, sqltext.Quote(c.Token)))
	if err != nil || changed == 1 {
		return err
	}
	return c.mustHold(s, slot) // a row that was so already does not count as affected
}

// writeControlSlot writes slot 0, for work on the control session that is about to begin, or has ended.
func (c *claim) writeControlSlot(s *session, t *change.Txn, applied *binlog.GTIDSet, pending *progress.Pending) error {
	c.mark.Origin, c.mark.Pending = t.Origin(), pending
	return c.writeSlot(s, 0, applied, c.mark)
}

// interrupted returns the pending mark of a transaction that was begun before a crash, and may be done or not.
func (c *claim) interrupted(t *change.Txn) *progress.Pending {
	if c.mark.Origin.GTID != t.ID || c.Retry == t.ID {
		return nil
	}
	return c.mark.Pending
}

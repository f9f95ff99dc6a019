package fence

import (
	"fmt"
	"strconv"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// A database has a switch on each node, which its switched triggers read. One statement
// thus opens or closes all its tables, and the triggers are made and dropped while writes go on.
//
// A switch is a series of unlogged rows, one for each turn. It is open while the last turn is odd. So it
// is closed on a server without the rows or the table, such as a standby that got the triggers by
// replication. Rows are only inserted, since the channel's account may neither update nor delete.
//
// A write holds a shared lock on the last turn until its transaction ends, and closing waits for those
// locks. It does not wait for an XA transaction that was prepared before mysqld last started.

const (
	switchTable = sqltext.OwnDatabase + ".fence_switches"
	// endTurn is a row after each switch's turns. Writers lock the gap before it, into which no other switch's row can fall.
	endTurn = 1 << 62

	// refuse lets the applier pass, which fires triggers for what an owner has logged as a statement.
	refuse = "IF @@gtid_next = 'AUTOMATIC' THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'binweave: this node does not own the table'; END IF"
)

// switchedBody is the body of a switched trigger. Its first read takes no lock: a
// refused write would keep that, and the switch could not open until its client rolled back.
func switchedBody(db string) string {
	return fmt.Sprintf("BEGIN DECLARE latest, held, newer BIGINT; DECLARE CONTINUE HANDLER FOR 1049, 1146, 1412 BEGIN END; "+
		"SELECT MAX(turn) INTO latest FROM %[1]s WHERE db = X'%[2]x' AND turn < %[3]d; IF latest %% 2 THEN "+
		"SELECT COUNT(*) INTO held FROM %[1]s WHERE db = X'%[2]x' AND turn = latest LOCK IN SHARE MODE; "+
		"SELECT COUNT(*) INTO newer FROM %[1]s WHERE db = X'%[2]x' AND turn = latest + 1 LOCK IN SHARE MODE; "+
		"END IF; IF (held > newer) IS NOT TRUE THEN %[4]s; END IF; END", switchTable, db, endTurn, refuse)
}

func (f *State) readSwitch() error {
	text, err := f.session.Value(fmt.Sprintf("SELECT MAX(turn) FROM %s WHERE db = X'%x' AND turn < %d", switchTable, f.db, endTurn))
	if conn.Gone(err) {
		return nil
	}
	f.turn, _ = strconv.ParseInt(text, 10, 64) // NULL is as 0
	f.hasSwitchTable = true
	return err
}

func (f *State) isOpen() bool { return f.turn%2 == 1 }

// createSwitchTable waits for the open transactions that a switched trigger has refused, which hold the table's name.
func (f *State) createSwitchTable() []string {
	if f.hasSwitchTable {
		return nil
	}
	return []string{"CREATE TABLE IF NOT EXISTS " + switchTable + " (db VARBINARY(256) NOT NULL, turn BIGINT NOT NULL, PRIMARY KEY (db, turn)) ENGINE=InnoDB"}
}

func (f *State) openSwitch() []string {
	return append(f.createSwitchTable(), fmt.Sprintf("INSERT IGNORE INTO %s VALUES (X'%x', %d), (X'%[2]x', %[4]d)", switchTable, f.db, f.turn+1, endTurn))
}

func (f *State) closeSwitch() string {
	return fmt.Sprintf("INSERT IGNORE INTO %s SELECT db, turn + 1 FROM %[1]s WHERE db = X'%x' AND turn = %d FOR UPDATE", switchTable, f.db, f.turn)
}

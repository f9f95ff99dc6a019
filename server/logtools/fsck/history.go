package fsck

import (
	"fmt"
	"path/filepath"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/logtools/inspect"
	"github.com/binweave/binweave/storage"
)

// marker is a sequence event at its place, as both the files and the history state it.
type marker struct {
	seqevent.Event
	gtid binlog.GTID
	at   binlog.Position
	time int64
}

func markerOf(e merge.Merged) marker {
	return marker{e.Event, e.GTID, binlog.Position{File: e.File, Offset: e.Position}, e.Time.UnixMicro()}
}

// markers is what the files hold.
type markers struct {
	all []marker
	// sound holds the files that were read without a fault.
	sound map[string]bool
}

func (m *markers) note(start binlog.Position, g *binlog.GTIDEvent, e binlog.Event) {
	if event, ok := seqevent.ParseMarker(e); ok {
		m.all = append(m.all, marker{event, g.GTID, start, g.CommitTime})
	}
}

// history compares the history with the files, and checks its order.
func (c *check) history(log *storage.Log, files markers) {
	path := filepath.Join(c.Log.IndexDir, "history")
	var history []marker
	var inverted [][2]marker // a lock, and its later unlock
	early := inspect.NewEarlyLocks()
	for e, err := range merge.History(log) {
		if err != nil {
			if !c.Damaged { // or else its bad frame is reported
				c.damage(path, 0, err.Error(), remedyAll)
			}
			return
		}
		history = append(history, markerOf(e))
		if lock, found := early.Add(e); found {
			inverted = append(inverted, [2]marker{markerOf(lock), markerOf(e)})
		}
	}
	c.SequenceEvents = len(history)

	unmatched := map[marker]int{}
	for _, m := range history {
		unmatched[m]++
	}
	for _, m := range files.all {
		unmatched[m]--
		if unmatched[m] < 0 {
			c.atMarker(m, "the history lacks "+m.String(), remedyAll)
		}
	}
	for _, m := range history {
		if unmatched[m] > 0 && files.sound[m.at.File] {
			c.atMarker(m, fmt.Sprintf("the history has %s here, and the file does not", m.Event), remedyAll)
		}
	}
	for _, pair := range inverted {
		c.atMarker(pair[0], fmt.Sprintf("%s lies before its unlock, which is at %s", pair[0].Event, pair[1].at),
			"replicas may have had writes out of order, as after a wrong unlocks_before_start; compare them with `binweave verify`")
	}
}

func (c *check) atMarker(m marker, problem, remedy string) {
	c.damage(filepath.Join(c.Log.Dir, m.at.File), m.at.Offset, problem, remedy)
}

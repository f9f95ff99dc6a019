package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/demo/binlogwriter"
)

const (
	tick = 100 * time.Millisecond
	// The database moves once in a round. In the last ticks of a round the old owner's binlog is late.
	round, late = 150, 30
	// lastSeq is the highest in the bundled binlogs.
	lastSeq = 5
)

var (
	cart   = seqevent.Unit{DB: "cart"}
	items  = seqevent.Unit{DB: "cart", Table: "items"}
	clicks = seqevent.Unit{DB: "stats", Table: "clicks"}
)

// Live goes on writing the unpacked binlogs, as two busy nodes would that pass
// the database cart to and fro. It returns nil when ctx ends.
func Live(ctx context.Context, dir string) (err error) {
	east, err := resume(filepath.Join(dir, "binlogs", "east"))
	if err != nil {
		return err
	}
	defer east.Close()
	west, err := resume(filepath.Join(dir, "binlogs", "west"))
	if err != nil {
		return err
	}
	defer west.Close()
	owner, other, seq := east, west, uint64(lastSeq+1)
	east.Announce(seqevent.Event{Seq: seq, Action: seqevent.Lock, Unit: cart})
	east.Define("CREATE DATABASE cart")
	east.Define("CREATE TABLE cart.items (item LONGBLOB NOT NULL)")
	west.Define("CREATE TABLE stats.clicks (page LONGBLOB NOT NULL)")
	for n := round / 2; err == nil && pause.For(ctx, tick); n++ {
		if n%round == round-late {
			owner.Announce(seqevent.Event{Seq: seq + 1, Action: seqevent.Unlock, Unit: cart})
			other.Announce(seqevent.Event{Seq: seq + 2, Action: seqevent.Lock, Unit: cart, After: seq + 1})
			owner, other, seq = other, owner, seq+2
		}
		for i := range 2 + int(1.5+1.5*math.Sin(float64(n)/60)) {
			owner.Insert(items, fmt.Sprint("item ", n, ".", i))
		}
		west.Insert(clicks, fmt.Sprint("/page/", n))
		err = owner.Flush()
		if n%round < round-late {
			err = errors.Join(err, other.Flush())
		}
	}
	return err
}

// resume begins the file after the bundled one.
func resume(dir string) (*binlogwriter.Node, error) {
	file, err := os.Open(filepath.Join(dir, binlog.FileName("binlog", 1)))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var last binlog.GTIDEvent
	_, err = file.Seek(binlog.FirstEvent, io.SeekStart)
	for events := binlog.NewScanner(file, 64<<10); err == nil; {
		var e binlog.Event
		if e, err = events.Next(); err == nil && e.Type() == binlog.TypeGTID {
			err = last.Parse(e)
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	return binlogwriter.Begin(dir, 2, last.ServerID, last.GTID)
}

package merge

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/seqevent"
)

// TestTranscripts plays the files in testdata/order. The lines under "arrive" arrive
// together, each as CHANNEL followed by one of
//
//	write|statement|drop-database|drop-trigger UNIT...
//	[prior] lock SEQ UNIT [after SEQ] | [prior] unlock SEQ UNIT, joined by "+"
//	prepare XID UNIT | copy
//
// and perhaps by @TIME and #GTID_NUMBER. The others are "accept CHANNEL" and "owners".
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata/order", func(t *testing.T, path string) {
		d := newDriver()
		datadriven.RunTest(t, path, func(t *testing.T, data *datadriven.TestData) string {
			var lines []string
			switch data.Cmd {
			case "arrive":
				for line := range strings.Lines(data.Input) {
					d.read(t, strings.Fields(line))
				}
			case "accept":
				d.accept(data.CmdArgs[0].Key)
			case "owners":
				for _, tables := range d.order.owners.chains {
					for _, o := range tables {
						if !o.Joined {
							lines = append(lines, o.describe())
						}
					}
				}
				return strings.Join(slices.Sorted(slices.Values(lines)), "\n")
			default:
				t.Fatalf("unknown command %s", data.Cmd)
			}
			d.drain(func(channel string, t txn) { lines = append(lines, fmt.Sprintf("emit %s %s", channel, t.label)) })
			return strings.Join(append(lines, d.stuck()...), "\n")
		})
	})
}

func (d *driver) read(t *testing.T, words []string) {
	number := func(text string) uint64 {
		n, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			t.Fatal(err)
		}
		return n
	}
	unit := func(text string) (u seqevent.Unit) {
		u.DB, u.Table, _ = strings.Cut(text, ".")
		return u
	}
	channel, x := words[0], txn{label: strings.Join(words[1:], " ")}
	words = slices.DeleteFunc(words[1:], func(word string) bool {
		switch {
		case word[0] == '@':
			x.time = int64(number(word[1:]))
		case word[0] == '#':
			x.gtid = binlog.GTID{Series: binlog.Series{UUID: binlog.UUID{0xaa}}, Number: int64(number(word[1:]))}
		case word == "prior":
			x.prior = true
		default:
			return false
		}
		return true
	})
	switch words[0] {
	case "prepare":
		u := unit(words[2])
		d.backlog(channel).prepared[words[1]] = record.Prepared{Writes: txn{writes: []seqevent.Unit{u}}.record().Writes}
		return
	case "copy":
		x.isCopy = true
	case "lock", "unlock":
		for part := range strings.SplitSeq(strings.Join(words, " "), " + ") {
			f := append(strings.Fields(part), "after", "0")
			x.events = append(x.events, seqevent.Event{Action: seqevent.Action(f[0]), Seq: number(f[1]), Unit: unit(f[2]), After: number(f[4])})
		}
	default:
		x.flags = map[string]record.Flags{"statement": record.Statement, "drop-database": record.DropsDatabase, "drop-trigger": record.DropsTrigger}[words[0]]
		for _, name := range words[1:] {
			x.writes = append(x.writes, unit(name))
		}
	}
	d.arrive(channel, x)
}

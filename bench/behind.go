package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// behind has a lock hold up a channel until its whole backlog is in the relay.
// The one large file that results serves the test of seeking.
func (b *bench) behind() error {
	held, err := startNodes(2, bulk)
	if err != nil {
		return err
	}
	defer held.close()
	err = held.fill(func(i int) error {
		const insert = "INSERT INTO binweave.sequence_events (seq, action, db, after_seq) VALUES "
		node := held.nodes[i]
		err := node.Exec("SET sql_log_bin = 0", "CREATE DATABASE binweave", mysqltest.SequenceTable, "SET sql_log_bin = 1",
			insert+[]string{"(2, 'lock', 'rw1', 1)", "(1, 'unlock', 'rw1', 0)"}[i])
		if err != nil || i > 0 {
			return err
		}
		return bulk.write(node, 0, b.size)
	})
	if err != nil {
		return err
	}
	var ours drains
	var left samples
	err = b.repeat(func() error {
		gate, err := mysqltest.NewProxy(held.nodes[1].Port)
		if err != nil {
			return err
		}
		defer gate.Close()
		gate.Hold()
		channels := held.dumped()
		channels[1]["port"] = gate.Port
		return b.serving(channels, func(w *weave) error {
			if err := mysqltest.Poll(func() (bool, error) { n, err := w.relayed(); return n > held.bytes*99/100, err }); err != nil {
				return err
			}
			gate.Release()
			if err := ours.measure(w, held.census); err != nil {
				return err
			}
			time.Sleep(5 * time.Second)
			size, err := folderSize(filepath.Join(w.dir, "data", "relay"))
			left.add(size / 1e6)
			if err != nil || len(left) < b.rounds {
				return err
			}
			return b.seek(w, held)
		})
	})
	if len(left) > 0 {
		b.add(figure{measure: "Written per byte merged, a whole backlog behind", unit: "bytes", ours: ours.written, atMost: 2.2},
			figure{measure: "Left in the relay five seconds later", unit: "MB", ours: left.worst(), atMost: 32})
	}
	return err
}

// relayed returns the bytes that the first channel has in the relay.
func (w *weave) relayed() (int64, error) {
	out, err := w.command("status", "--json").Output()
	var status struct {
		Channels [1]struct {
			Bytes int64 `json:"relay_bytes"`
		}
	}
	err = errors.Join(err, json.Unmarshal(out, &status))
	return status.Channels[0].Bytes, err
}

func folderSize(dir string) (bytes float64, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil { // or else it has just been deleted
			bytes += float64(info.Size())
		}
	}
	return bytes, err
}

package mysqlsource

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/store"
)

// replica is a target in memory, which refuses to remove a row that it lacks.
type replica struct {
	applied binlog.GTIDSet
	tables  map[string]map[string]int
}

func image(t *rowcodec.Table, row rowcodec.Row) (text string) {
	for i, v := range row {
		if t.Columns[i].Name != "" && !strings.HasPrefix(t.Columns[i].Name, "!hidden!") {
			text += fmt.Sprintf("%s=%d:%x ", t.Columns[i].Name, v.Kind, v.Bytes)
		}
	}
	return text
}

func (r *replica) apply(parts []*change.Txn) error {
	if r.applied.Contains(parts[0].ID) {
		return nil
	}
	r.applied.Add(parts[0].ID)
	for _, t := range parts {
		if t.Statement != nil {
			action := schema.Describe(t.Statement)
			for _, move := range action.Moves {
				r.tables[move[1].String()] = r.tables[move[0].String()]
				delete(r.tables, move[0].String())
			}
			if action.Empties {
				delete(r.tables, t.Statement.Objects[0].String())
			}
		}
		for _, c := range t.Changes {
			if c.Needs != nil && !r.applied.Contains(*c.Needs) {
				continue
			} else if r.tables[c.Table.String()] == nil {
				r.tables[c.Table.String()] = map[string]int{}
			}
			rows := r.tables[c.Table.String()]
			if old := image(c.Table, c.Before); c.Before != nil {
				rows[old]--
				if rows[old] < 0 {
					return fmt.Errorf("%s of a row that %s lacks: %s", c.Op, c.Table, old)
				} else if rows[old] == 0 {
					delete(rows, old)
				}
			}
			if c.After != nil {
				rows[image(c.Table, c.After)]++
			}
		}
	}
	return nil
}

// recording is the rest of a flow with two targets, of which the second may miss a chunk when it crashes.
type recording struct {
	t        *testing.T
	flow     config.Flow
	values   store.Values
	replicas [2]replica
	position []byte
	parts    []*change.Txn
	// chunks counts down to a crash.
	chunks int
	// until, if set, names the table whose CREATE ends the run. Otherwise the snapshot's end does.
	until string
}

var (
	errCrash = errors.New("crash")
	errDone  = errors.New("done")
)

func newRecording(t *testing.T, server *mysqltest.Server, db string) *recording {
	r := &recording{t: t, flow: config.DefaultFlow("f"), values: store.InFolder(t.TempDir())}
	r.flow.Snapshot, r.flow.SnapshotWorkers, r.flow.Include = true, 2, []pattern.Pattern{{DB: db, Table: "*"}}
	r.flow.Source.MySQL = common.DefaultChannel("f")
	r.flow.Source.MySQL.Host, r.flow.Source.MySQL.Port, r.flow.Source.MySQL.User = mysqltest.Host, server.Port, "root"
	r.replicas[0].tables, r.replicas[1].tables = map[string]map[string]int{}, map[string]map[string]int{}
	return r
}

func (r *recording) Send(txns ...*change.Txn) error {
	for _, t := range txns {
		if r.chunks < 0 {
			return errCrash
		} else if len(r.parts) > 0 && r.parts[0].ID != t.ID {
			r.t.Errorf("%s comes between the parts of %s", t.ID, r.parts[0].ID)
		} else if t.Size > 3*chunkSize || t.Copy && r.replicas[1].applied.Contains(t.ID) {
			r.t.Errorf("%s has %d bytes, or is sent although both targets have it", t.ID, t.Size)
		}
		if t.Position != nil {
			r.position = t.Position
		}
		if t.ID.Number == 0 {
			continue
		}
		r.parts = append(r.parts, t)
		if t.More {
			continue
		}
		parts := r.parts
		r.parts = nil
		for i := range r.replicas {
			if err := r.replicas[i].apply(parts); err != nil {
				return err
			} else if t.Copy && i == 0 {
				r.chunks--
				if r.chunks < 0 {
					return errCrash
				}
			}
		}
		if r.until != "" && t.Statement != nil && t.Statement.Objects[0].Table == r.until {
			return errDone
		}
	}
	return nil
}

func (r *recording) Settle() error {
	var at position
	if err := statefile.Decode(r.position, positionVersion, &at); err != nil || at.Copy != nil || r.until != "" {
		return err
	}
	return errDone
}

// run goes on from the checkpoint, and crashes after so many whole chunks.
func (r *recording) run(chunks int) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), mysqltest.WaitLimit)
	defer cancel()
	r.chunks, r.parts = chunks, nil
	s, err := Open(ctx, Options{
		Flow: r.flow, Store: r.values, Folder: "f", Logger: zap.NewNop(),
		Start: change.Start{Dir: r.t.TempDir(), Skip: &binlog.GTIDSet{}, Held: change.Held{All: r.replicas[1].applied.Clone(), Any: r.replicas[0].applied.Clone()}},
	})
	if err != nil {
		return err
	}
	return s.Run(ctx, r.position, r)
}

func (r *recording) finish() *recording {
	r.t.Helper()
	if err := r.run(1 << 30); !errors.Is(err, errDone) {
		r.t.Fatal(err)
	}
	return r
}

func (r *recording) mustEqual(want *recording, tables int) {
	r.t.Helper()
	if len(want.replicas[0].tables) != tables {
		r.t.Fatalf("the tables are %v", slices.Sorted(maps.Keys(want.replicas[0].tables)))
	}
	for name, rows := range want.replicas[0].tables {
		for _, got := range r.replicas {
			if maps.Equal(got.tables[name], rows) {
				continue
			}
			for row, n := range rows {
				if got.tables[name][row] != n {
					r.t.Fatalf("%s has %d times, and not %d:\n%.1500s\nIts first row is\n%.1500s", name, got.tables[name][row], n, row, append(slices.Sorted(maps.Keys(got.tables[name])), "")[0])
				}
			}
			r.t.Fatalf("%s has %d distinct rows, and not %d", name, len(got.tables[name]), len(rows))
		}
	}
}

// Package pluginsink runs another program as a sink, by the protocol of docs/moray-plugins.md.
//
//   - Nothing counts as applied until the plugin has answered done with the new state.
//   - After any fault the program is ended, so it never has to recover by itself.
package pluginsink

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/rowformat"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

const (
	protocol              = 1
	batchSize, batchCount = 4 << 20, 5000
)

// answer is the plugin's to open or done.
type answer struct {
	// State is the one that the plugin has now. It is JSON's null, not missing, if it has none.
	State json.RawMessage `json:"state"`
	Error string          `json:"error"`
	// These say where Error is, if the plugin knows.
	Transaction string `json:"transaction"`
	Table       string `json:"table"`
}

type target struct {
	cfg     config.Plugin
	log     *zap.Logger
	flow    string
	process *process
	// watched is what the watched files were like when the process started.
	watched string
	objects rowformat.Cache[*rowformat.Object]
}

// New returns a sink that is not yet open.
func New(cfg config.Plugin, dir string, log *zap.Logger) *serial.Sink {
	return serial.New(&target{cfg: cfg, log: log}, serial.Options{Name: cfg.Command[0], Dir: dir, Size: batchSize, Count: batchCount, Loose: true})
}

func (t *target) probe() (state string) {
	for _, name := range t.cfg.Watch {
		if info, err := os.Stat(name); err == nil {
			state += fmt.Sprintln(name, info.Size(), info.ModTime())
		}
	}
	return state
}

// state asks, and returns the state in the answer.
func (t *target) state(request map[string]any) ([]byte, error) {
	a, line, err := t.process.request(request)
	var state *string
	switch {
	case err != nil:
		return nil, err
	case a.Error != "":
		id, _ := binlog.ParseGTID(a.Transaction) // without one, the transaction is found by halving the batch
		return nil, change.Haltf(id, a.Table, "the plugin refuses: %.1000s", a.Error)
	case json.Unmarshal(a.State, &state) != nil:
		return nil, protocolError(line)
	case state == nil:
		return nil, nil
	}
	return []byte(*state), nil
}

// Load implements serial.Target.
func (t *target) Load(ctx context.Context, flow string) (found serial.Stored, err error) {
	t.Close()
	t.flow, t.watched = flow, t.probe()
	if t.process, err = start(ctx, t.cfg, t.log); err == nil {
		found.Record, err = t.state(map[string]any{"duty": "open", "protocol": protocol, "flow": flow})
	}
	return found, err
}

// Apply implements serial.Target.
func (t *target) Apply(ctx context.Context, b serial.Batch) (err error) {
	defer func() {
		if err != nil {
			t.Close()
		}
	}()
	if t.process == nil || t.probe() != t.watched {
		if found, err := t.Load(ctx, t.flow); err != nil {
			return err
		} else if !bytes.Equal(found.Record, b.Old) {
			return serial.ErrMoved
		}
	}
	if err := b.Each(t.write); err != nil {
		return err
	}
	request := map[string]any{"duty": "done", "old": nil, "new": string(b.New)}
	if b.Old != nil {
		request["old"] = string(b.Old)
	}
	now, err := t.state(request)
	if err == nil && !bytes.Equal(now, b.New) {
		return serial.ErrMoved
	}
	return err
}

// rowChange is one of a write's changes.
type rowChange struct {
	Op     string          `json:"op"`
	DB     string          `json:"db"`
	Table  string          `json:"table"`
	Key    []string        `json:"key"`
	Before json.RawMessage `json:"before"`
	After  json.RawMessage `json:"after"`
}

func (t *target) write(txn *change.Txn) error {
	var changes []rowChange
	err := rowformat.Handler{
		Row: func(c *change.Change) (err error) {
			object, _ := t.objects.Get(c.Table, func(t *rowcodec.Table) (*rowformat.Object, error) { return rowformat.NewObject(t), nil })
			row := rowChange{Op: c.Op.String(), DB: c.Table.DB, Table: c.Table.Name, Key: []string{}}
			for _, i := range c.Table.Key {
				row.Key = append(row.Key, c.Table.Columns[i].Name)
			}
			if row.Before, err = object.Append(nil, c.Before); err == nil {
				row.After, err = object.Append(nil, c.After)
			}
			changes = append(changes, row)
			return err
		},
		Empty: func(table sqltext.Object) error {
			changes = append(changes, rowChange{Op: "truncate", DB: table.DB, Table: table.Table, Key: []string{}})
			return nil
		},
	}.Walk(txn)
	if err != nil || changes == nil {
		return err
	}
	line, err := json.Marshal(map[string]any{"duty": "write", "transaction": txn.ID.String(), "time": txn.Time.UTC().Format(time.RFC3339Nano), "changes": changes})
	if err != nil {
		return err
	}
	return t.process.send(line)
}

// Close implements serial.Target.
func (t *target) Close() {
	t.process.stop()
	t.process = nil
}

// Check starts a plugin, and asks for a flow's state.
func Check(ctx context.Context, flow string, cfg config.Plugin) error {
	t := &target{cfg: cfg, log: zap.NewNop()}
	defer t.Close()
	_, err := t.Load(ctx, flow)
	return err
}

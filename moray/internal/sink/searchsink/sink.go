// Package searchsink writes rows as documents of Elasticsearch or OpenSearch.
//
//   - A row is written whole under its key, so writing it again does no harm.
//   - Each request has a higher version than any before it, by any writer of the
//     flow. One that is delayed on its way cannot undo a later one.
//   - The record follows the documents, and only once the server has taken each.
package searchsink

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/plain"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

const (
	batchSize, batchCount = 4 << 20, 5000
	progressPath          = "/moray-progress/_doc/"
	// A version is an epoch, and below it so many bits that count its requests.
	requestBits = 30
)

// progress is the flow's document.
type progress struct {
	Record string `json:"record"`
	// Epoch rises with each Open. It keeps up with the time in seconds, so that it rises even if this document is lost.
	Epoch int64 `json:"epoch"`
}

// revision tells one state of a document from the next. The zero revision is none.
type revision struct {
	SeqNo int64 `json:"_seq_no"`
	Term  int64 `json:"_primary_term"`
}

type target struct {
	cfg    config.Sink
	flow   string
	client *client

	revision revision
	epoch    int64
	requests int64
	shapes   plain.Cache[*shape]
	// owners has the table of each index, where the template gives each its own.
	owners map[string]string
}

// New returns a sink that is not yet open.
func New(cfg config.Sink, dir string) *serial.Sink {
	return serial.New(&target{cfg: cfg, owners: map[string]string{}}, serial.Options{
		Name: cfg.Link.Addresses[0], Dir: dir, Size: batchSize, Count: batchCount, Loose: true,
	})
}

func (t *target) read(ctx context.Context) (revision, progress, error) {
	var document struct {
		revision
		Source progress `json:"_source"`
	}
	err := t.client.call(ctx, patience, http.MethodGet, progressPath+t.flow, nil, &document)
	if hasStatus(err, http.StatusNotFound) {
		err = nil
	}
	return document.revision, document.Source, err
}

// Load implements serial.Target.
func (t *target) Load(ctx context.Context, flow string) (found serial.Stored, err error) {
	t.Close()
	if t.client, err = connect(ctx, t.cfg.Link); err != nil {
		return found, err
	}
	var p progress
	t.flow = flow
	if t.revision, p, err = t.read(ctx); p.Record != "" {
		found.Record = []byte(p.Record)
	}
	t.epoch, t.requests = max(p.Epoch+1, time.Now().Unix()), 0
	return found, err
}

// mustOwn returns serial.ErrMoved if another writer has come.
func (t *target) mustOwn(ctx context.Context) error {
	now, _, err := t.read(ctx)
	if err == nil && now != t.revision {
		return serial.ErrMoved
	}
	return err
}

// Apply implements serial.Target.
func (t *target) Apply(ctx context.Context, b serial.Batch) error {
	w := &bulk{target: t, places: map[address]int{}}
	rows := w.handler(ctx)
	for txn, err := range b.Txns {
		if err == nil {
			w.id = txn.ID
			err = rows.Walk(txn)
		}
		if err != nil {
			return err
		}
	}
	if err := w.flush(ctx); err != nil {
		return err
	}
	condition := "?op_type=create"
	if t.revision != (revision{}) {
		condition = fmt.Sprintf("?if_seq_no=%d&if_primary_term=%d", t.revision.SeqNo, t.revision.Term)
	}
	body, err := json.Marshal(progress{string(b.New), t.epoch})
	if err == nil {
		err = t.client.call(ctx, patience, http.MethodPut, progressPath+t.flow+condition, body, &t.revision)
	}
	if hasStatus(err, http.StatusConflict) {
		return serial.ErrMoved
	}
	return err
}

// Close implements serial.Target.
func (t *target) Close() {
	if t.client != nil {
		t.client.CloseIdleConnections()
	}
}

// Check logs in to a target.
func Check(ctx context.Context, cfg config.Sink) error {
	c, err := connect(ctx, cfg.Link)
	if err == nil {
		c.CloseIdleConnections()
	}
	return err
}

// Package searchsink writes rows as documents of Elasticsearch or OpenSearch.
//
//   - A row is written whole under its key, so writing it again does no harm.
//   - Each request has a higher version than any before it, by any writer of the flow, and
//     goes through an alias that the next session removes. However long a request is
//     delayed on its way, it cannot undo a later one.
//   - TRUNCATE and DROP delete only documents whose version shows them to be the flow's.
//   - The record follows the documents, and only once the server has taken each.
package searchsink

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/rowformat"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

const (
	batchSize, batchCount = 4 << 20, 5000
	progressIndex         = "moray-progress"
	progressPath          = "/" + progressIndex + "/_doc/"
)

// progress is the flow's document.
type progress struct {
	Record string `json:"record"`
	// Epoch rises with each Open, and when its requests are used up. It keeps up
	// with the time in seconds, so that it rises even if this document is lost.
	Epoch int64 `json:"epoch"`
	// Untagged is the last epoch whose versions lacked the flow's tag, or -1 if none did. Such an epoch has left it out.
	Untagged int64 `json:"untagged"`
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
	progress progress
	// session is the epoch at Open, and requests counts those of the present one.
	session, requests int64
	shapes            rowformat.Cache[*shape]
	// aliases has this session's, by index.
	aliases map[string]string
}

// New returns a sink that is not yet open.
func New(cfg config.Sink, dir string) *serial.Sink {
	return serial.New(&target{cfg: cfg}, serial.Options{
		Name: cfg.Link.Addresses[0], Dir: dir, Size: batchSize, Count: batchCount, Loose: true,
		// TRUNCATE frees an index for another table. Rows from before it must not come again after that.
		Alone: func(t *change.Txn) bool { return t.Statement != nil },
	})
}

func (t *target) read(ctx context.Context) (revision, progress, error) {
	var document struct {
		revision
		Source progress `json:"_source"`
	}
	err := t.client.call(ctx, http.MethodGet, progressPath+t.flow, nil, &document)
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
	t.flow, t.aliases = flow, map[string]string{}
	if t.revision, t.progress, err = t.read(ctx); err != nil {
		return found, err
	}
	if t.progress.Record == "" {
		t.progress.Untagged = -1
	} else {
		found.Record, t.progress.Untagged = []byte(t.progress.Record), cmp.Or(t.progress.Untagged, t.progress.Epoch)
	}
	t.nextEpoch()
	t.session = t.progress.Epoch
	found.Names, err = t.readNames(ctx)
	return found, err
}

func (t *target) nextEpoch() {
	t.progress.Epoch, t.requests = max(t.progress.Epoch+1, time.Now().Unix()), 0
}

// nextRequest raises the version. A new epoch is stored before it is used, so that the next session's is above it.
func (t *target) nextRequest(ctx context.Context) error {
	t.requests++
	if t.requests < 1<<requestBits {
		return nil
	}
	t.nextEpoch()
	return t.store(ctx, t.progress.Record)
}

// namesDocument is a page of serial.Names.
type namesDocument struct {
	Names string `json:"names"`
}

func (t *target) namesID(page int) string { return fmt.Sprint(t.flow, ":names:", page) }

func (t *target) readNames(ctx context.Context) (pages [][]byte, _ error) {
	var ids []string
	for page := range serial.NamePages {
		ids = append(ids, t.namesID(page))
	}
	var answer struct {
		Docs []struct {
			Source *namesDocument `json:"_source"`
			Error  *reason
		}
	}
	if err := t.client.call(ctx, http.MethodPost, "/"+progressIndex+"/_mget", map[string]any{"ids": ids}, &answer); err != nil {
		return nil, err
	}
	for _, document := range answer.Docs {
		if document.Error != nil && document.Error.Type != "index_not_found_exception" {
			return nil, fmt.Errorf("reading the flow's progress: %s", document.Error)
		} else if document.Source != nil {
			pages = append(pages, []byte(document.Source.Names))
		}
	}
	return pages, nil
}

func (t *target) storeNames(ctx context.Context, names *serial.Names) error {
	for number, page := range names.Unsaved() {
		if err := t.nextRequest(ctx); err != nil {
			return err
		}
		path := fmt.Sprintf("%s%s?version_type=external_gte&version=%d", progressPath, t.namesID(number), t.version())
		if err := t.client.call(ctx, http.MethodPut, path, namesDocument{string(page)}, nil); err != nil {
			return err
		}
	}
	return nil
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
	w := &bulk{target: t, names: b.Names, places: map[address]int{}}
	rows := w.handler(ctx)
	err := b.Each(func(txn *change.Txn) error {
		w.id = txn.ID
		return rows.Walk(txn)
	})
	if err != nil {
		return err
	} else if err := w.flush(ctx); err != nil {
		return err
	} else if err := t.storeNames(ctx, b.Names); err != nil {
		return err
	}
	return t.store(ctx, string(b.New))
}

// store replaces the flow's document, unless another writer has.
func (t *target) store(ctx context.Context, record string) error {
	t.progress.Record = record
	condition := "?op_type=create"
	if t.revision != (revision{}) {
		condition = fmt.Sprintf("?if_seq_no=%d&if_primary_term=%d", t.revision.SeqNo, t.revision.Term)
	}
	err := t.client.call(ctx, http.MethodPut, progressPath+t.flow+condition, t.progress, &t.revision)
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

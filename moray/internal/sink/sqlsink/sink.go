// Package sqlsink writes rows to a database by SQL alone.
//
//   - A batch is one transaction, which begins by replacing the flow's record.
//   - Inserts and updates are upserts, and a delete may find no row. A new key is an update in place.
//   - Two tables, columns or keys of the source never become one, and no trigger changes a row unless the user allows it.
//   - A table that the target lacks is made. One that it has is never altered.
package sqlsink

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/rowformat"
	"github.com/binweave/binweave/moray/internal/sink/serial"
	"github.com/binweave/binweave/moray/internal/sqldb"
)

const batchSize, batchCount = 4 << 20, 5000

// progressColumns has the record's digest beside it, since not every database compares long texts.
var progressColumns = []rowcodec.Column{
	{Name: "flow", Type: rowcodec.VarChar, Size: 4 * 160, Charset: "utf8mb4"},
	{Name: "digest", Type: rowcodec.VarChar, Size: 64, Charset: "utf8mb4"},
	{Name: "state", Type: rowcodec.Blob, Size: 4, Charset: "utf8mb4"},
}

// Options is what a sink works with.
type Options struct {
	// Target names the database in messages, and Sink tells it from the flow's others.
	Target, Sink string
	// Dir is for transactions too large for memory.
	Dir string
	// FireTriggers lets the target's triggers fire.
	FireTriggers bool
	// Reads, if set, reports the tables that the flow reads at its source.
	Reads func(db, table string) bool
}

type target struct {
	open sqldb.Opener
	opts Options
	// own is set for a MySQL.
	own     *ownTransactions
	session *sqldb.Session
	// bypassing is set while the session has Dialect.Bypass on.
	bypassing bool
	flow      string
	progress  string
	plans     rowformat.Cache[*plan]
}

// New returns a sink that is not yet open.
func New(open sqldb.Opener, opts Options) *serial.Sink {
	t := &target{open: open, opts: opts}
	return serial.New(t, serial.Options{Name: opts.Target, Dir: opts.Dir, Size: batchSize, Count: batchCount, Began: t.began})
}

// Load implements serial.Target.
func (t *target) Load(ctx context.Context, flow string) (found serial.Stored, err error) {
	t.Close()
	if t.session, err = t.open(ctx); err != nil {
		return found, err
	}
	name := t.session.Progress
	t.flow, t.progress = strings.TrimSuffix(flow+"/"+t.opts.Sink, "/"), t.session.Quote(name[0], name[1])
	read := func() error {
		return t.session.QueryRowContext(ctx, t.session.Bind("SELECT state FROM "+t.progress+" WHERE flow = ?"), t.flow).Scan(&found.Record)
	}
	err = read()
	if sqldb.Refused(err) {
		failure := t.session.Create(ctx, &rowcodec.Table{DB: name[0], Name: name[1], Columns: progressColumns, Key: []int{0}}, false)
		if err = read(); sqldb.Refused(err) { // another flow may have made it meanwhile
			return found, change.Haltf(binlog.GTID{}, "", "the flow can neither read %s nor make it: %w; let the account do both", t.progress, errors.Join(err, failure))
		}
	}
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	if err == nil {
		found.Names, err = t.loadNames(ctx)
	}
	if err == nil && t.session.Name == config.DialectMySQL {
		err = t.prepareMarks(ctx)
	}
	return found, err
}

func digest(record []byte) string { return fmt.Sprintf("%x", sha256.Sum256(record)) }

// Apply implements serial.Target.
func (t *target) Apply(ctx context.Context, b serial.Batch) error {
	newWriter := func(singly bool) *writer {
		return &writer{target: t, names: b.Names, singly: singly, effects: map[string]*effects{}, keys: map[string]bool{}}
	}
	w := newWriter(false)
	if err := w.planTables(ctx, b); err != nil {
		return err
	}
	defer t.session.End()
	tx, err := w.write(ctx, b)
	if change.IsHalt(err) && w.copies {
		t.session.End()
		tx, err = newWriter(true).write(ctx, b)
	}
	if err != nil {
		return err
	}
	return asHalt(tx.Commit(), "")
}

// write returns an open transaction that holds the batch.
func (w *writer) write(ctx context.Context, b serial.Batch) (*sql.Tx, error) {
	tx, err := w.session.Begin(ctx)
	if err != nil {
		return nil, err
	}
	if w.session.Name == config.DialectPostgres { // its setting ends with the transaction
		w.bypassing = false
	}
	if err := w.replaceRecord(ctx, b); err != nil {
		return nil, err
	} else if err := w.mark(ctx, b); err != nil {
		return nil, err
	} else if err := w.writeRows(ctx, b); err != nil {
		return nil, err
	}
	return tx, w.storeNames(ctx, b.Names)
}

func (t *target) insertProgress() string {
	return t.session.Bind("INSERT INTO " + t.progress + " (flow, digest, state) VALUES (?, ?, ?)")
}

func (t *target) replaceRecord(ctx context.Context, b serial.Batch) error {
	if b.Old == nil {
		_, err := t.session.ExecContext(ctx, t.insertProgress(), t.flow, digest(b.New), string(b.New))
		if sqldb.Refused(err) {
			return fmt.Errorf("%w, or else: %w", serial.ErrMoved, err)
		}
		return err
	}
	result, err := t.session.ExecContext(ctx, t.session.Bind("UPDATE "+t.progress+" SET digest = ?, state = ? WHERE flow = ? AND digest = ?"),
		digest(b.New), string(b.New), t.flow, digest(b.Old))
	if err != nil {
		return err
	} else if n, err := result.RowsAffected(); err != nil || n == 1 {
		return err
	}
	return serial.ErrMoved
}

// asHalt makes a halt of an error that would come again.
func asHalt(err error, table string) error {
	if sqldb.Refused(err) {
		return change.Skippable(change.Haltf(binlog.GTID{}, table, "the target refuses a change: %w; fix that there, change the value with a script", err))
	}
	return err
}

// Close implements serial.Target.
func (t *target) Close() {
	t.session.Close()
	t.session, t.bypassing = nil, false
}

// Check logs in to a target.
func Check(ctx context.Context, open sqldb.Opener) error {
	s, err := open(ctx)
	s.Close()
	return err
}

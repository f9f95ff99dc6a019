// Package history keeps a flow's schema history in the store.
//
// Version n is the values 1 to n of a folder, each a schema.Entry or a piece of one.
// A checkpoint names a version, and later values are replaced as the log is read again.
package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/schema"
	"github.com/binweave/binweave/internal/statefile"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/store"
)

const (
	format = 1
	// pieceSize leaves room for base64.
	pieceSize = store.MaxValue / 3 * 2
)

// value is what is stored under one number.
type value struct {
	schema.Entry
	// An entry that is too large for a store is cut up. Each Piece then takes a number, and all but the last have More.
	Piece []byte `json:"piece,omitempty"`
	More  bool   `json:"more,omitempty"`
}

// History is a catalog whose changes are stored before they take effect. It serves one goroutine.
type History struct {
	*schema.Catalog
	store   store.Values
	folder  string
	version int
}

// Open returns the definitions as they were at a version, of which 0 has none. It sets opts.Save itself.
func Open(ctx context.Context, values store.Values, folder string, version int, opts schema.Options) (*History, error) {
	h := &History{store: values, folder: folder, version: version}
	opts.Save = h.save
	h.Catalog = schema.New(opts)
	if version == 0 {
		return h, nil
	}
	stored, err := values.List(ctx, folder)
	if err != nil {
		return nil, fmt.Errorf("reading the schema history: %w", err)
	}
	var pieces []byte
	for n := 1; n <= version; n++ {
		data, ok := stored[strconv.Itoa(n)]
		if !ok {
			return nil, change.Haltf(binlog.GTID{}, "", "the schema history has lost %s/%d, one of the %d entries that the checkpoint needs; "+
				"restore it, or start a new flow with `snapshot: true`", folder, n, version)
		}
		var v value
		err := statefile.Decode(data, format, &v)
		pieces = append(pieces, v.Piece...)
		if err == nil && pieces != nil && (!v.More || n == version) {
			err, pieces = statefile.Decode(pieces, format, &v), nil
		}
		if err != nil {
			return nil, change.Haltf(binlog.GTID{}, "", "schema history %s/%d: %w", folder, n, err)
		}
		h.Restore(v.Entry)
	}
	return h, nil
}

// Version names the present point, all of which is stored.
func (h *History) Version() int { return h.version }

func (h *History) save(ctx context.Context, e schema.Entry) error {
	whole := statefile.Encode(format, e)
	values := [][]byte{whole}
	if len(whole) > store.MaxValue {
		values = nil
		for piece := range slices.Chunk(whole, pieceSize) {
			values = append(values, statefile.Encode(format, value{Piece: piece, More: (len(values)+1)*pieceSize < len(whole)}))
		}
	}
	for i, data := range values {
		if err := h.store.Put(ctx, h.folder+"/"+strconv.Itoa(h.version+1+i), data); err != nil {
			return fmt.Errorf("storing the schema history: %w", err)
		}
	}
	h.version += len(values)
	return nil
}

// Table is that of the catalog, and halts with a remedy if the table's rows cannot be read.
func (h *History) Table(ctx context.Context, tableMap binlog.Event) (*rowcodec.Table, error) {
	t, err := h.Catalog.Table(ctx, tableMap)
	fault, ok := errors.AsType[*schema.TableError](err)
	switch {
	case !ok:
		return t, err
	case fault.NeedsDefinition:
		return nil, change.Haltf(binlog.GTID{}, fault.Table.String(), "%w. Put its CREATE TABLE, as of this transaction, in the flow's source.schema file; "+
			"or start a new flow with `snapshot: true`; or, for rows yet to be logged, set binlog_row_metadata=FULL on the source", fault.Err)
	}
	return nil, &change.HaltError{Table: fault.Table.String(), Err: fault.Err}
}

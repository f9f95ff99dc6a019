// Package transform is the middle of a flow: its filters, its script and its renames, in that order.
//
//   - A value that nothing changes keeps its packed bytes.
//   - A table that is derived from another keeps its address for as long as it is in use, within maxCached.
//   - What could leak a hidden value or hit a wrong row halts.
package transform

import (
	"context"
	"unsafe"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

// Stage changes transactions. It serves one goroutine.
type Stage struct {
	// Each is nil if the flow has none.
	filters *filters
	script  *script
	renames *renames
}

// New compiles a flow's script. foldsCase is set if the source ignores the letter case of names.
// An error is a *change.HaltError.
func New(cfg config.Flow, foldsCase bool) (*Stage, error) { return NewPrinting(cfg, foldsCase, nil) }

// NewPrinting is New with a place for the lines that the script prints.
func NewPrinting(cfg config.Flow, foldsCase bool, printed func(line string)) (s *Stage, err error) {
	s = &Stage{}
	if len(cfg.Filters) > 0 {
		s.filters = &filters{list: cfg.Filters, foldsCase: foldsCase}
	}
	if len(cfg.Renames) > 0 {
		s.renames = &renames{list: cfg.Renames, foldsCase: foldsCase, guarded: cfg.DDL != config.DDLIgnore}
	}
	if cfg.Lua != (config.Document{}) {
		if s.script, err = loadScript(cfg, printed); err != nil {
			return nil, &change.HaltError{Err: err}
		}
	}
	return s, nil
}

// Apply changes a transaction in place, and its Size with it. An error is ctx's, or a *change.HaltError.
// After an error the transaction is of no use.
func (s *Stage) Apply(ctx context.Context, t *change.Txn) (err error) {
	if s.filters != nil {
		err = s.filters.apply(t)
	}
	if s.script != nil && err == nil {
		err = s.script.apply(ctx, t)
	}
	if s.renames != nil && err == nil {
		err = s.renames.apply(t)
	}
	return err
}

// Close frees the script.
func (s *Stage) Close() {
	if s.script != nil {
		s.script.Close()
	}
}

// What these take in memory.
const (
	changeSize = int(unsafe.Sizeof(change.Change{}))
	valueSize  = int(unsafe.Sizeof(rowcodec.Value{}))
)

// maxCached bounds each cache, to which every version of a table and every table of a script adds.
const maxCached = 1 << 14

type cache[K comparable, V any] map[K]V

func (c *cache[K, V]) get(key K, derive func() V) V {
	v, ok := (*c)[key]
	if !ok {
		if *c == nil || len(*c) >= maxCached {
			*c = cache[K, V]{}
		}
		v = derive()
		(*c)[key] = v
	}
	return v
}

package snapshot

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
)

// MySQL gives a JSON document only as text, in which the kinds of number look
// alike, and a date like a string. So a range with documents is read twice: first to
// find the scalars whose type is ambiguous, and then with the JSON_TYPE of each of them.

const (
	// Rows share a query if they have few ambiguous scalars, or mostly the same. None asks for more than mostScalars.
	fewScalars  = 256
	mostScalars = 4096
	// pendingScalars bounds those that are remembered between the two readings.
	pendingScalars = 100_000
)

var errAmbiguous = errors.New("the text of a document does not tell all its types")

// window is consecutive rows, and the ambiguous scalars in any of them.
type window struct {
	skip, rows int64
	scalars    []Scalar
	index      map[Scalar]int
}

// admit adds a row, unless the window is better off without it.
func (w *window) admit(scalars []Scalar) bool {
	total := len(w.scalars)
	for _, s := range scalars {
		if _, known := w.index[s]; !known {
			total++
		}
	}
	if w.rows > 0 && (total > mostScalars || total > len(w.scalars) && total > max(fewScalars, 2*len(scalars))) {
		return false
	}
	for _, s := range scalars {
		if _, known := w.index[s]; !known {
			w.index[s], w.scalars = len(w.scalars), append(w.scalars, s)
		}
	}
	w.rows++
	return true
}

func (p *packer) readWithJSON(ctx context.Context, q Query) error {
	for more := true; more; {
		windows, cut, err := p.findAmbiguous(ctx, q)
		for i := 0; err == nil && i < len(windows); i++ {
			err = p.readWindow(ctx, q, windows[i])
			q.Skip, q.Limit = windows[i].skip+windows[i].rows, 1<<62
		}
		more = cut
		if err != nil {
			return err
		}
	}
	return nil
}

// findAmbiguous divides the rows into windows. cut is set if it has left some for later.
func (p *packer) findAmbiguous(ctx context.Context, q Query) (windows []*window, cut bool, err error) {
	var scalars []Scalar
	next, pending := q.Skip, 0
	q.OnlyJSON = true
	err = p.view.Rows(ctx, q, len(p.table.Columns), func(cells [][]byte) error {
		if cut = pending >= pendingScalars; cut {
			return nil
		}
		scalars = scalars[:0]
		for column, text := range cells {
			if text != nil { // a fault is met again in the second reading
				_, _ = rowcodec.PackJSON(text, func(paths []string) ([]string, error) {
					for _, path := range paths {
						scalars = append(scalars, Scalar{Column: column, Path: path})
					}
					return nil, errAmbiguous
				})
			}
		}
		if n := len(windows); n == 0 || !windows[n-1].admit(scalars) {
			if n > 0 {
				pending += len(windows[n-1].scalars)
			}
			windows = append(windows, &window{skip: next, index: map[Scalar]int{}})
			windows[n].admit(scalars)
		}
		next++
		return nil
	})
	return windows, cut, err
}

func (p *packer) readWindow(ctx context.Context, q Query, w *window) error {
	columns := len(p.table.Columns)
	split := func(cell []byte) []string { return strings.Split(strings.TrimSuffix(string(cell), ","), ",") }
	q.Skip, q.Limit = w.skip, w.rows
	// Only a window of one row has too many for one query.
	var earlier []string
	for q.Types = w.scalars; len(q.Types) > mostScalars; q.Types = q.Types[mostScalars:] {
		some := q
		some.Types = q.Types[:mostScalars]
		if err := p.view.Rows(ctx, some, columns, func(cells [][]byte) error {
			earlier = append(earlier, split(cells[columns])...)
			return nil
		}); err != nil {
			return err
		}
	}
	return p.view.Rows(ctx, q, columns, func(cells [][]byte) error {
		return p.add(cells, func(column int, text []byte) ([]byte, error) {
			return rowcodec.PackJSON(text, func(paths []string) (types []string, err error) {
				all := earlier
				if len(cells) > columns {
					all = slices.Concat(earlier, split(cells[columns]))
				}
				for _, path := range paths {
					i, known := w.index[Scalar{Column: column, Path: path}]
					if !known || i >= len(all) {
						return nil, errAmbiguous
					}
					types = append(types, all[i])
				}
				return types, nil
			})
		})
	})
}

package verify

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/table"
	"github.com/binweave/binweave/server/cluster"
)

const (
	chunkRows = 2000
	// hold bounds how long a row stays locked while the replica catches up.
	hold = time.Second
	// lockableRows is the size up to which a table without a key is locked as a whole.
	lockableRows = 100_000
)

// walk is the way through one table.
type walk struct {
	*verifier
	shape *table.Table
	// after is the last key compared.
	after       table.Key
	differences int
}

// rows holds each row's literals under its key's condition. A table without a
// key is one row, of its count and its digest.
type rows struct {
	byKey map[string][]string
	order []string
	count int64
}

func (w *walk) run(ctx context.Context, shape *table.Table) error {
	if w.shape != nil && !slices.Equal(w.shape.Key, shape.Key) {
		w.after = nil
	}
	w.shape = withMemberTexts(shape)
	for {
		nodes, _, err := w.truth(shape.Object, 0)
		if err != nil {
			return err
		}
		last, err := w.boundary(append(slices.Clone(nodes), w.target))
		if err != nil {
			return err
		}
		suspects, count, err := w.suspects(ctx, nodes, shape.Between(w.after, last))
		if err != nil {
			return err
		}
		for _, key := range suspects {
			if err := w.judge(ctx, key, count); err != nil {
				return err
			}
			if w.differences >= w.limit && shape.Key != nil {
				return w.found(Difference{Unit: shape.Object, Kind: kindDiffers, Detail: fmt.Sprintf("the rest was not compared, after %d differences; --limit raises that", w.differences)})
			}
		}
		w.after, w.report.Rows = last, w.report.Rows+count
		if err := w.emit(w.report); err != nil || last == nil {
			return err
		}
	}
}

// boundary returns a key up to which no side has more than a chunk, or nil for the end.
func (w *walk) boundary(sides []*conn.Session) (last table.Key, err error) {
	t := w.shape
	keyOnly := func(i int, c table.Column) string {
		if slices.Contains(t.Key, i) {
			return c.Select()
		}
		return "NULL"
	}
	for _, s := range sides {
		if t.Key != nil && err == nil {
			err = table.Stream(s, fmt.Sprintf("%s LIMIT %d, 1", t.Query(keyOnly, t.Between(w.after, last)), chunkRows-1),
				func(cells [][]byte) error { last = t.KeyOf(cells); return nil })
		}
	}
	return last, err
}

// suspects returns the conditions of the rows that differ, also after the replica has caught up.
func (w *walk) suspects(ctx context.Context, nodes []*conn.Session, where string) (keys []string, count int64, err error) {
	want, err := w.read(nodes, where, "")
	for round := 0; err == nil; round++ {
		var got rows
		if got, err = w.read([]*conn.Session{w.target}, where, ""); err != nil {
			break
		}
		keys = nil
		for _, key := range want.order {
			if !slices.Equal(want.byKey[key], got.byKey[key]) {
				keys = append(keys, key)
			}
		}
		keys = append(keys, slices.DeleteFunc(got.order, func(key string) bool { return want.byKey[key] != nil })...)
		if len(keys) == 0 || round > 0 {
			return keys, want.count, nil
		}
		err = w.sync(ctx, nodes)
	}
	return nil, 0, err
}

// read returns the rows of some servers together.
func (w *walk) read(servers []*conn.Session, where, locking string) (all rows, err error) {
	t := w.shape
	query := t.Query(func(_ int, c table.Column) string { return compared(c) }, where) + locking
	all.byKey = map[string][]string{}
	var digest uint64
	var text []byte
	for _, s := range servers {
		err := table.Stream(s, query, func(cells [][]byte) error {
			values := make([]string, len(t.Columns))
			for i, c := range t.Columns {
				text = c.AppendLiteral(text[:0], cells[i])
				values[i] = string(text)
			}
			all.count++
			if t.Key == nil {
				sum := sha256.Sum256([]byte(strings.Join(values, ",")))
				digest += binary.LittleEndian.Uint64(sum[:]) // a sum, so that order does not count and repeats do
				return nil
			}
			key := t.Is(t.KeyOf(cells))
			if all.byKey[key] == nil {
				all.order = append(all.order, key)
			}
			all.byKey[key] = append(all.byKey[key], values...) // a side that has lost the key may repeat it
			return nil
		})
		if err != nil {
			return all, err
		}
	}
	if t.Key == nil {
		all.byKey[wholeTable], all.order = []string{fmt.Sprint(all.count), fmt.Sprint(digest)}, []string{wholeTable}
	}
	return all, nil
}

const wholeTable = "TRUE"

// judge compares one row at matching positions. One row at a time, so that its lock can join no deadlock.
func (w *walk) judge(ctx context.Context, key string, count int64) error {
	deadline := time.Now().Add(patience)
	for turn := 0; ; turn++ {
		want, got, err := w.atMatchingPositions(ctx, key, turn, w.shape.Key != nil || count <= lockableRows)
		if err == nil {
			return w.compare(key, want.byKey[key], got.byKey[key])
		}
		if !errors.Is(err, errMoved) && !conn.Busy(err) || time.Now().After(deadline) {
			return err
		}
		if err := w.sync(ctx, w.sources.Sound); err != nil {
			return err
		}
	}
}

func (w *walk) atMatchingPositions(ctx context.Context, key string, turn int, lock bool) (want, got rows, err error) {
	owner, _ := w.cluster.Merger.Owner(w.shape.Object)
	nodes, shared, err := w.truth(w.shape.Object, turn)
	if err != nil {
		return want, got, err
	}
	locking := ""
	if lock {
		locking = " LOCK IN SHARE MODE"
	}
	for _, s := range nodes {
		defer func() { err = errors.Join(err, s.Exec("ROLLBACK")) }()
		if err := s.Exec("BEGIN"); err != nil {
			return want, got, err
		}
	}
	if want, err = w.read(nodes, key, locking); err != nil {
		return want, got, err
	}
	brief, cancel := context.WithTimeout(ctx, hold)
	defer cancel()
	late := func(err error) error {
		if err != nil && brief.Err() != nil && ctx.Err() == nil {
			return errMoved
		}
		return err
	}
	for _, s := range nodes {
		set, err := committing(s)
		if err == nil {
			err = w.cluster.Merged(brief, s.Name, set)
		}
		if err != nil {
			return want, got, late(err)
		}
	}
	if err := w.cluster.CatchUp(brief, w.target); err != nil {
		return want, got, late(err)
	}
	if got, err = w.read([]*conn.Session{w.target}, key, ""); err != nil {
		return want, got, err
	}
	if now, _ := w.cluster.Merger.Owner(w.shape.Object); now != owner {
		return want, got, errMoved
	}
	if shared { // another node may have written the row: the lock then holds up this one's applier
		caughtUp, cancel := context.WithTimeout(ctx, hold)
		defer cancel()
		if err := w.cluster.CatchUp(caughtUp, nodes[0]); errors.Is(err, cluster.ErrBehind) {
			return want, got, errMoved
		} else if err != nil {
			return want, got, err
		}
	}
	if !lock {
		return want, got, w.mustBeUnchanged(nodes, key, want)
	}
	return want, got, nil
}

func (w *walk) mustBeUnchanged(nodes []*conn.Session, key string, was rows) error {
	for _, s := range nodes {
		if err := s.Exec("ROLLBACK"); err != nil {
			return err
		}
	}
	now, err := w.read(nodes, key, "")
	if err == nil && !maps.EqualFunc(was.byKey, now.byKey, slices.Equal) {
		return errMoved
	}
	return err
}

// gtid_owned lists "UUID:number#thread:number#thread", with nothing between one UUID's list and the next.
var (
	ownedList   = regexp.MustCompile(`^(:[a-z_]\w*)?(:\d+#\d+)+`)
	ownerThread = regexp.MustCompile(`#\d+`)
)

// committing returns all that a node has committed. A transaction frees its
// rows a moment before its GTID passes from gtid_owned to gtid_executed.
func committing(s *conn.Session) (*binlog.GTIDSet, error) {
	owned, err := s.Value("SELECT @@GLOBAL.gtid_owned")
	if err != nil {
		return nil, err
	}
	set, err := s.Value("SELECT @@GLOBAL.gtid_executed")
	if err != nil {
		return nil, err
	}
	for _, list := range strings.Split(owned, s.UUID.String())[1:] {
		set += "," + s.UUID.String() + ownerThread.ReplaceAllString(ownedList.FindString(list), "")
	}
	return binlog.ParseGTIDSet(set)
}

func (w *walk) compare(key string, want, got []string) error {
	d := Difference{Unit: w.shape.Object, Key: key, Kind: kindDiffers}
	switch {
	case slices.Equal(want, got):
		return nil
	case w.shape.Key == nil:
		d.Key, d.Detail = "", fmt.Sprintf("the table has no key to name its rows by; the replica has %s, and should have %s", got[0], want[0])
	case got == nil:
		d.Kind, d.Detail = kindMissing, "the replica lacks the row"
	case want == nil:
		d.Kind, d.Detail = kindExtra, "only the replica has the row"
	case len(got) != len(want) || len(want) != len(w.shape.Columns):
		d.Detail = fmt.Sprintf("the replica has %d rows with this key, and the nodes have %d", len(got)/len(w.shape.Columns), len(want)/len(w.shape.Columns))
	default:
		var names []string
		for i, c := range w.shape.Columns {
			if want[i] != got[i] && !slices.Contains(names, c.Name) {
				names = append(names, c.Name)
			}
		}
		d.Detail = "in " + strings.Join(names, ", ")
	}
	w.differences++
	return w.found(d)
}

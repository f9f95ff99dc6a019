package pollsource

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/source/rowindex"
	"github.com/binweave/binweave/moray/internal/sqldb"
)

// deepScans is how many scans in the time of one overlap reach back that far. The rest begin where the last ended.
const deepScans = 4

// table is one that is polled.
type table struct {
	*run
	cfg  config.PolledTable
	name string

	found *sqldb.Table
	// rows is the table as the flow knows it. stamp and flag index its columns, or are -1.
	rows        *rowcodec.Table
	stamp, flag int

	copied, warned bool
	// mark is as in the position, and recent is the same for the last scan of any kind.
	mark, recent time.Time
	// The writers' clocks had reached anchor when this machine's was at anchored.
	anchor, anchored time.Time
	// These are when the last deep scan and the last comparison began.
	deepened, compared time.Time
}

func newTable(r *run, cfg config.PolledTable) *table {
	t := &table{run: r, cfg: cfg, name: cfg.Schema + "." + cfg.Name, anchored: time.Now()}
	t.mark, t.copied = r.at.Marks[t.name]
	t.anchor = t.mark
	return t
}

func (t *table) describe(ctx context.Context) error {
	found, err := t.session.Describe(ctx, t.cfg.Schema, t.cfg.Name)
	if err != nil || found != nil && reflect.DeepEqual(found, t.found) {
		return err
	}
	halt := func(format string, args ...any) error { return change.Haltf(binlog.GTID{}, t.name, format, args...) }
	if found == nil {
		return halt("the source has no such table that the account may read; correct its name, or grant SELECT")
	}
	rows := &rowcodec.Table{DB: t.cfg.Schema, Name: t.cfg.Name, Columns: slices.Clone(found.Columns), Key: found.Key}
	for _, name := range append([]string{t.cfg.Timestamp, t.cfg.Deleted}, t.cfg.Key...) {
		if name != "" && rows.Find(name) < 0 {
			return halt("it has no column %s; correct the name", name)
		}
	}
	if len(t.cfg.Key) > 0 {
		rows.Key = nil
		for _, name := range t.cfg.Key {
			rows.Key = append(rows.Key, rows.Find(name))
		}
	}
	t.stamp, t.flag = rows.Find(t.cfg.Timestamp), rows.Find(t.cfg.Deleted)
	if kind := rows.Columns[t.stamp].Type; kind != rowcodec.DateTime && kind != rowcodec.Timestamp {
		return halt("column %s does not hold a date with a time; name one that does as timestamp", t.cfg.Timestamp)
	} else if len(rows.Key) == 0 {
		return halt("it has no primary key; name the columns that tell its rows apart as key")
	}
	t.at.Columns[t.name] = followRenames(t.at.Columns[t.name], rows.Columns)
	t.found, t.rows = found, rows
	return nil
}

func (t *table) refusal(err error) error {
	remedy := "mend that there, or in the source's tables"
	if sqldb.Denied(err) {
		remedy = "let the flow's account read every row and column, with BYPASSRLS if the table has row-level security, since a hidden row would be taken for deleted"
	}
	return change.Haltf(binlog.GTID{}, t.name, "the source refuses to read it: %w; %s", err, remedy)
}

// now returns a time that the writers' clocks have reached, given the database's. It is zero until a row has told one.
func (t *table) now(clock time.Time) time.Time {
	if t.anchor.IsZero() {
		return t.anchor
	}
	return earlier(t.anchor.Add(time.Since(t.anchored)), clock)
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

// visit takes the table's next turn.
func (t *table) visit(ctx context.Context) error {
	cfg, began, turn := t.flow.Source.Poll, time.Now(), t.book.Mark()
	deep := !t.copied || began.Sub(t.deepened) >= cfg.Overlap/deepScans
	if deep {
		if err := t.describe(ctx); err != nil {
			return err
		}
	}
	var text string
	if err := t.session.QueryRowContext(ctx, t.session.Clock).Scan(&text); err != nil {
		return err
	}
	clock, err := time.Parse(time.DateTime, text)
	if err != nil {
		return err
	}
	now, from := t.now(clock), t.recent
	if deep {
		from = earlier(t.mark, now).Add(-cfg.Overlap)
	}
	// Deletes go first, since a new row may have a unique value of one that is gone.
	if t.copied && deep && cfg.Compare > 0 && began.Sub(t.compared) >= cfg.Compare {
		if err := t.compare(ctx, clock); err != nil {
			return err
		}
		t.compared = time.Now()
	}
	var newest time.Time
	if t.copied {
		newest, err = t.scan(ctx, earlier(from, now), clock, nil)
	} else if err = t.tell(); err == nil { // with the book's mark in the checkpoint, a copy that breaks off need not send its rows again
		newest, err = t.scanAll(ctx, clock)
		t.compared = began
	}
	if err != nil {
		return err
	} else if newest.After(now) {
		now, t.anchor, t.anchored = newest, newest, time.Now()
	}
	t.recent = now
	if deep {
		t.copied, t.deepened, t.mark, t.at.Marks[t.name] = true, began, now, now
	}
	if err := t.commit(); err != nil {
		return err
	}
	if deep || turn != t.book.Mark() {
		return t.tell()
	}
	return nil
}

// scanAll reads every row, and removes from the target those that are gone.
func (t *table) scanAll(ctx context.Context, clock time.Time) (time.Time, error) {
	var seen rowindex.Seen
	newest, err := t.scan(ctx, time.Time{}, clock, &seen)
	if err == nil {
		err = t.removeUnseen(&seen)
	}
	return newest, err
}

// scan stages the rows from a time on, or all for the zero time. It returns the newest timestamp that is not ahead of the clock.
func (t *table) scan(ctx context.Context, from, clock time.Time, seen *rowindex.Seen) (newest time.Time, _ error) {
	where := ""
	if from.Year() > 1 {
		where = " WHERE " + t.session.Quote(t.rows.Columns[t.stamp].Name) + " >= TIMESTAMP '" + from.Format(time.DateTime) + "'"
	}
	err := t.each(ctx, where, func(int) bool { return true }, func(key []byte, row rowcodec.Row) (err error) {
		if stamp := t.stampOf(row); stamp.After(newest) && !stamp.After(clock) {
			newest = stamp
		} else if stamp.Sub(clock) > time.Minute && !t.warned {
			t.warned = true
			t.log.Warn("timestamps are ahead of the database's clock in UTC, so their rows are read at every scan; store them in UTC or with a zone", zap.String("table", t.name))
		}
		if t.isDeleted(row) {
			err = t.book.Delete(t.name, key, t.rows, row, t.at.Forgot)
		} else {
			err = t.book.Put(t.name, key, t.rows, row, t.book.Digest(row[t.stamp]))
			if seen != nil {
				seen.Add(key)
				t.update(func(s *change.SourceState) { s.Copied++ })
			}
		}
		if err == nil && t.book.Full() {
			err = t.commit()
		}
		return err
	})
	return newest, err
}

// compare reads every key with its timestamp.
func (t *table) compare(ctx context.Context, clock time.Time) error {
	var seen rowindex.Seen
	reach, missed := t.mark.Add(-t.flow.Source.Poll.Overlap), 0
	err := t.each(ctx, "", func(i int) bool { return i == t.stamp || i == t.flag }, func(key []byte, row rowcodec.Row) error {
		if t.isDeleted(row) {
			return nil
		}
		seen.Add(key)
		has, err := t.book.Has(t.name, key, t.book.Digest(row[t.stamp]))
		if !has && (t.stampOf(row).Before(reach) || row[t.stamp].Kind == rowcodec.Null) {
			missed++
		}
		return err
	})
	if err == nil {
		err = t.removeUnseen(&seen)
	}
	if err != nil || missed == 0 {
		return err
	}
	t.log.Warn("rows have come with timestamps older than the overlap, so the whole table is read again; raise overlap, or mend the writers' clocks",
		zap.String("table", t.name), zap.Int("rows", missed))
	_, err = t.scanAll(ctx, clock)
	return err
}

func (t *table) removeUnseen(seen *rowindex.Seen) error {
	if len(t.cfg.Key) > 0 && seen.Repeats() {
		return change.Haltf(binlog.GTID{}, t.name, "two of its rows have the same %s, and would become one; name columns that are unique as key", strings.Join(t.cfg.Key, ", "))
	} else if err := t.commit(); err != nil {
		return err
	}
	return t.book.Unseen(t.name, seen, func(keys [][]byte) error {
		for _, key := range keys {
			row, fits := t.rowOf(key)
			if !fits {
				return change.Haltf(binlog.GTID{}, t.name, "its key has other columns than the flow began with; put that back, or give the flow a new name and empty the target's table")
			} else if err := t.book.Delete(t.name, key, t.rows, row, false); err != nil {
				return err
			}
		}
		return t.commit()
	})
}

package pollsource

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/pattern"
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

	// partlyGranted is set if the account cannot see some columns, which may be part of the key.
	partlyGranted bool

	copied, warned bool
	// mark is as in the position, and recent is the same for the last scan of any kind.
	mark, recent time.Time
	// The writers' clocks had reached anchor when this machine's was at anchored.
	anchor, anchored time.Time
	// These are when the last deep scan and the last comparison began.
	deepScanned, compared time.Time
}

func newTable(r *run, cfg config.PolledTable) *table {
	t := &table{run: r, cfg: cfg, name: cfg.Schema + "." + cfg.Name, anchored: time.Now()}
	t.mark, t.copied = r.at.Marks[t.name]
	t.anchor = t.mark
	return t
}

func (t *table) haltf(format string, args ...any) error {
	return change.Haltf(binlog.GTID{}, t.name, format, args...)
}

func (t *table) describe(ctx context.Context) error {
	found, err := t.session.Describe(ctx, t.cfg.Schema, t.cfg.Name)
	if err != nil {
		return err
	} else if found == nil {
		return t.haltf("the source has no such table that the account may read; correct its name, or grant SELECT")
	} else if err := t.checkGrants(ctx, found); err != nil || reflect.DeepEqual(found, t.found) {
		return err
	}
	rows := &rowcodec.Table{DB: t.cfg.Schema, Name: t.cfg.Name, Columns: slices.Clone(found.Columns), Key: found.Key}
	for _, name := range append([]string{t.cfg.Timestamp, t.cfg.Deleted}, t.cfg.Key...) {
		if name != "" && rows.Find(name) < 0 {
			return t.haltf("it has no column %s; correct the name", name)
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
		return t.haltf("column %s does not hold a date with a time; name one that does as timestamp", t.cfg.Timestamp)
	} else if len(rows.Key) == 0 {
		return t.haltf("it has no primary key; name the columns that tell its rows apart as key")
	}
	columns := make([]seenColumn, len(rows.Columns))
	for i, c := range rows.Columns {
		columns[i] = seenColumn{Name: strings.ToLower(c.Name), ID: found.Details[i].ID}
	}
	followRenames(t.at.Columns[t.name], columns)
	for i, c := range columns {
		rows.Columns[i].Former = c.Former
	}
	t.found, t.rows, t.at.Columns[t.name] = found, rows, columns
	return nil
}

// checkGrants halts if the account may read only some columns, unless a filter lists the columns to carry and the
// account sees them all. The catalog shows no column without a privilege, so only SELECT * tells that there are more.
func (t *table) checkGrants(ctx context.Context, found *sqldb.Table) error {
	err := t.readNothing(ctx, "(SELECT * FROM "+t.session.Quote(found.DB, found.Name)+") moray_all")
	t.partlyGranted = sqldb.Denied(err)
	if t.partlyGranted && slices.ContainsFunc(t.flow.Filters, func(f config.Filter) bool {
		return pattern.Patterns{List: f.Tables}.Match(t.cfg.Schema, t.cfg.Name) &&
			len(f.Columns) > 0 && !slices.ContainsFunc(f.Columns, func(name string) bool { return found.Find(name) < 0 })
	}) {
		return nil
	}
	return t.asHalt(err)
}

// asHalt makes a halt of the source's refusal, and passes any other error on.
func (t *table) asHalt(err error) error {
	if change.IsHalt(err) || !sqldb.Refused(err) {
		return err
	}
	remedy := "fix that there, or in the source's tables"
	if sqldb.Denied(err) {
		remedy = "let the flow's account read every column, or list those that it may read under columns in a filter; " +
			"if the table has row-level security, give the account BYPASSRLS, since a hidden row would be taken for deleted"
	}
	return t.haltf("the source refuses to read it: %w; %s", err, remedy)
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

// poll carries the table's latest changes.
func (t *table) poll(ctx context.Context) error {
	for {
		err := t.tryPoll(ctx)
		if !errors.Is(err, errAltered) {
			return t.asHalt(err)
		}
		t.deepScanned = time.Time{} // a deep scan describes the table again
	}
}

func (t *table) tryPoll(ctx context.Context) error {
	cfg, began, before := t.flow.Source.Poll, time.Now(), t.index.Mark()
	deep := !t.copied || began.Sub(t.deepScanned) >= cfg.Overlap/deepScans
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
	} else {
		// With the row index's mark in the checkpoint, a copy that breaks off need not send its rows again.
		if err := t.sendPosition(); err != nil {
			return err
		}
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
		t.copied, t.deepScanned, t.mark, t.at.Marks[t.name] = true, began, now, now
	}
	if err := t.commit(); err != nil {
		return err
	}
	if deep || before != t.index.Mark() {
		return t.sendPosition()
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
			err = t.index.Delete(t.name, key, t.rows, row, t.at.Unindexed)
		} else {
			err = t.index.Put(t.name, key, t.rows, row, t.index.Digest(row[t.stamp]))
			if seen != nil {
				seen.Add(key)
				t.update(func(s *change.SourceState) { s.Copied++ })
			}
		}
		if err == nil && t.index.Full() {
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
		has, err := t.index.Has(t.name, key, t.index.Digest(row[t.stamp]))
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
	t.log.Warn("rows have come with timestamps older than the overlap, so the whole table is read again; raise overlap, or fix the writers' clocks",
		zap.String("table", t.name), zap.Int("rows", missed))
	_, err = t.scanAll(ctx, clock)
	return err
}

func (t *table) removeUnseen(seen *rowindex.Seen) error {
	if (len(t.cfg.Key) > 0 || t.partlyGranted) && seen.Repeats() { // otherwise the source enforces the key
		return t.haltf("two of its rows have the same %s, and would become one; name columns that are unique as key", cmp.Or(strings.Join(t.cfg.Key, ", "), "key"))
	} else if err := t.commit(); err != nil {
		return err
	}
	return t.index.Unseen(t.name, seen, func(keys [][]byte) error {
		for _, key := range keys {
			row, fits := t.rowOf(key)
			if !fits {
				return t.haltf("its key has other columns than the flow began with; put that back, or give the flow a new name and empty the target's table")
			} else if err := t.index.Delete(t.name, key, t.rows, row, false); err != nil {
				return err
			}
		}
		return t.commit()
	})
}

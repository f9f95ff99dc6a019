package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/storage"
)

// Target names a transaction by one of GTID, Position and Time.
type Target struct {
	GTID binlog.GTID `json:"gtid,omitzero"`
	// Position is in a node's binlog if Channel is set, or if its file is not the global log's.
	Position binlog.Position `json:"position,omitzero"`
	Channel  string          `json:"channel,omitempty"`
	Time     time.Time       `json:"time,omitzero"`
}

// IsGlobal reports whether the target is a position in the global log.
func (t Target) IsGlobal() bool {
	return t.Channel == "" && strings.HasPrefix(t.Position.File, storage.BaseName+".")
}

var timeLayouts = []string{"2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05 Z07:00", time.DateTime, "2006-01-02 15:04", time.DateOnly}

// ParseTarget reads a GTID, [CHANNEL:]FILE:POS, or a time, which is local unless it has a zone.
func ParseTarget(text string) (t Target, err error) {
	text = strings.TrimSpace(text)
	if t.GTID, err = binlog.ParseGTID(text); err == nil {
		return t, nil
	}
	for _, layout := range timeLayouts {
		if t.Time, err = time.ParseInLocation(layout, strings.Replace(strings.ToUpper(text), "T", " ", 1), time.Local); err == nil {
			return t, nil
		}
	}
	position := text
	if strings.Count(text, ":") == 2 {
		t.Channel, position, _ = strings.Cut(text, ":")
	}
	if t.Position, err = binlog.ParsePosition(position); err != nil {
		return t, fmt.Errorf("%q is not a GTID, a position such as global-bin.000001:157 or CHANNEL:binlog.000042:1874, or a time such as \"2026-01-31 14:00:00\"", text)
	}
	return t, nil
}

// Find returns the transaction that a target names. For a position it reads only the index.
func Find(ctx context.Context, log *storage.Log, t Target) (storage.Entry, error) {
	switch {
	case t.GTID.Number != 0:
		if _, executed := log.Head(); !executed.Contains(t.GTID) {
			return storage.Entry{}, fmt.Errorf("transaction %s is not in the global log; `binweave status` says how far each channel is merged", t.GTID)
		} else if log.Purged().Contains(t.GTID) {
			return storage.Entry{}, fmt.Errorf("transaction %s was purged from the global log, or lies before its channel's start", t.GTID)
		}
		return first(log, storage.NearGTID(t.GTID), "is "+t.GTID.String(), func(g *binlog.GTIDEvent) bool { return g.GTID == t.GTID })
	case !t.Time.IsZero():
		micros := t.Time.UnixMicro()
		return first(log, storage.NearTime(micros), "committed at or after "+t.Time.Format(time.RFC3339Nano), func(g *binlog.GTIDEvent) bool {
			committed, _ := g.FirstCommit()
			return committed >= micros
		})
	case t.IsGlobal():
		return atGlobal(log, t.Position)
	default:
		return atSource(ctx, log, t)
	}
}

func first(log *storage.Log, from storage.Seek, what string, match func(*binlog.GTIDEvent) bool) (storage.Entry, error) {
	r := NewEventReader(log, false)
	defer r.Close()
	for entry, err := range log.Entries(from) {
		var g binlog.GTIDEvent
		if err == nil {
			g, err = r.open(entry)
		}
		if err != nil || match(&g) {
			return entry, err
		}
	}
	return storage.Entry{}, fmt.Errorf("no transaction in the global log %s", what)
}

// ErrNoneLater marks a position of the log that lies after its last transaction.
var ErrNoneLater = errors.New("the global log has no transaction at or after")

// atGlobal finds the transaction that holds a position, or else the next.
func atGlobal(log *storage.Log, at binlog.Position) (storage.Entry, error) {
	files := log.Files()
	if i := slices.IndexFunc(files, func(f storage.File) bool { return f.Name == at.File }); i < 0 {
		return storage.Entry{}, fmt.Errorf("the global log has no file %s; `binweave inspect files` lists them", at.File)
	} else if at.Offset > files[i].Size {
		return storage.Entry{}, fmt.Errorf("%s is past the end of the file, which has %d bytes", at, files[i].Size)
	}
	for entry, err := range log.Entries(storage.NearPosition(at)) {
		if end := (binlog.Position{File: entry.Start.File, Offset: entry.Start.Offset + entry.Length}); err != nil || end.Compare(at) > 0 {
			return entry, err
		}
	}
	return storage.Entry{}, fmt.Errorf("%w %s", ErrNoneLater, at)
}

// atSource finds the transaction that holds a position of a node's binlog, or
// else the next in that file. It reads the whole index, since XA and other
// channels' files of the same name may lie anywhere.
func atSource(ctx context.Context, log *storage.Log, t Target) (storage.Entry, error) {
	nearest := map[string]storage.Entry{}
	for entry, err := range log.Entries(storage.FromStart()) {
		o := entry.Origin
		if err != nil {
			return entry, err
		}
		if o.Start.File != t.Position.File || o.Start.Offset+o.Length <= t.Position.Offset || t.Channel != "" && !strings.EqualFold(o.Channel, t.Channel) {
			continue
		}
		if best, ok := nearest[o.Channel]; !ok || o.Start.Offset < best.Origin.Start.Offset {
			nearest[o.Channel] = entry
		}
		if t.Channel != "" && o.Start.Offset <= t.Position.Offset || ctx.Err() != nil {
			return entry, ctx.Err()
		}
	}
	switch channels := slices.Sorted(maps.Keys(nearest)); len(channels) {
	case 0:
		return storage.Entry{}, fmt.Errorf("the global log has no transaction from %s or later in that file", strings.TrimPrefix(t.Channel+":"+t.Position.String(), ":"))
	case 1:
		return nearest[channels[0]], nil
	default:
		return storage.Entry{}, fmt.Errorf("channels %s each have a %s; name one, as in %s:%s", strings.Join(channels, ", "), t.Position.File, channels[0], t.Position)
	}
}

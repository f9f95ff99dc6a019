package inspect

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/storage"
)

// Transaction places a transaction in the global log and in its node's binlog.
type Transaction struct {
	GTID           binlog.GTID `json:"gtid"`
	File           string      `json:"file"`
	Position       int64       `json:"position"`
	Channel        string      `json:"channel"`
	SourceFile     string      `json:"source_file"`
	SourcePosition int64       `json:"source_position"`
	Time           time.Time   `json:"time"`
	Size           int64       `json:"size"`
	// Changes names what it does, each kind once. It holds no row or value.
	Changes []string `json:"changes"`
}

// maxChanges bounds the list of a transaction that touches very many tables.
const maxChanges = 100

// open reads the event that opens a transaction; r.Next then gives the others.
func (r *EventReader) open(entry storage.Entry) (g binlog.GTIDEvent, err error) {
	if err := r.Begin(entry); err != nil {
		return g, err
	}
	e, err := r.Next()
	if err == nil {
		err = g.Parse(e)
	}
	return g, damaged(entry, err)
}

func damaged(entry storage.Entry, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot read the transaction at %s: %w", entry.Start, err)
}

func (r *EventReader) describe(entry storage.Entry) (Transaction, error) {
	g, err := r.open(entry)
	committed, _ := g.FirstCommit()
	t := Transaction{
		GTID: g.GTID, File: entry.Start.File, Position: entry.Start.Offset, Size: entry.Length,
		Channel: entry.Origin.Channel, SourceFile: entry.Origin.Start.File, SourcePosition: entry.Origin.Start.Offset,
		Time: time.UnixMicro(committed).UTC(), Changes: []string{},
	}
	if err != nil {
		return t, err
	}
	var boundary binlog.Boundary
	for tables := (map[uint64]string{}); r.More(); {
		e, err := r.Next()
		if err != nil {
			return t, damaged(entry, err)
		}
		if change := changeOf(e, &boundary, tables); change != "" && len(t.Changes) < maxChanges && !slices.Contains(t.Changes, change) {
			t.Changes = append(t.Changes, change)
		}
	}
	return t, nil
}

var rowVerbs = map[binlog.Type]string{
	binlog.TypeWriteRows: "insert", binlog.TypeWriteRowsV1: "insert",
	binlog.TypeUpdateRows: "update", binlog.TypeUpdateRowsV1: "update", binlog.TypePartialUpdateRows: "update",
	binlog.TypeDeleteRows: "delete", binlog.TypeDeleteRowsV1: "delete",
}

// changeOf says what one event does, if anything.
func changeOf(e binlog.Event, boundary *binlog.Boundary, tables map[uint64]string) string {
	step, q, _ := boundary.Next(e) // the channel has checked every event
	if marker, ok := seqevent.ParseMarker(e); ok {
		if marker.After != 0 {
			return fmt.Sprintf("%s, after unlock %d", marker, marker.After)
		}
		return marker.String()
	}
	switch {
	case e.Type() == binlog.TypeTableMap:
		m, _ := binlog.ParseTableMap(e)
		tables[e.TableID()] = string(m.DB) + "." + string(m.Table)
	case e.Type().HoldsRows() && !e.IsPlaceholder():
		return rowVerbs[e.Type()] + " " + tables[e.TableID()]
	case step == binlog.StepAlone || step == binlog.StepStatement:
		// The statement's own text may hold values or a password's hash.
		words := []string{strings.ToLower(sqltext.Verb(q.SQL))}
		for _, o := range sqltext.Read(rowcodec.ToUTF8(q.SQL, q.ClientCollation()), string(q.DB), q.SQLMode()).Objects {
			words = append(words, o.String())
		}
		return strings.Join(words, " ")
	}
	return ""
}

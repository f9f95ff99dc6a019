// Package seqevent says what a lock or an unlock is: a row appended to a
// node's sequence table, and a marker in the global log.
//
// It knows nothing of which events may follow which; package merge does.
package seqevent

import (
	"encoding/json"
	"fmt"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/varint"
)

// The sequence table. Nothing in its schema reaches the global log.
const (
	Schema = sqltext.OwnDatabase
	Table  = "sequence_events"
)

// Action is what an event does to its unit.
type Action string

// The two actions.
const (
	Lock   Action = "lock"
	Unlock Action = "unlock"
)

// Unit is what one node can own: a database, or one table of it.
type Unit = sqltext.Object

// Event is one lock or unlock.
type Event struct {
	Seq    uint64 `json:"seq"`
	Action Action `json:"action"`
	Unit
	// After is the unlock that a lock follows, or 0 for a first claim.
	After uint64 `json:"after_seq"`
	Note  string `json:"note,omitempty"`
}

func (e Event) String() string { return fmt.Sprintf("%s %d of %s", e.Action, e.Seq, e.Unit) }

// AppendFields appends the event's form in binweave's own records:
//
//	seq | after_seq | action | db | table | note
func (e Event) AppendFields(b []byte) []byte {
	b = varint.Append(varint.Append(b, e.Seq), e.After)
	for _, text := range [...]string{string(e.Action), e.DB, e.Table, e.Note} {
		b = varint.AppendBytes(b, text)
	}
	return b
}

// ReadFields is the inverse of AppendFields.
func ReadFields(in *varint.Reader) Event {
	return Event{Seq: in.Uint(), After: in.Uint(), Action: Action(in.Bytes()), Unit: Unit{DB: string(in.Bytes()), Table: string(in.Bytes())}, Note: string(in.Bytes())}
}

// markerPrefix opens a marker's body and gives its version. JSON follows.
const markerPrefix = "binweave/1 "

// AppendMarker appends the event's form in the global log: an ignorable event,
// which replicas skip.
func (e Event) AppendMarker(dst []byte, h binlog.Header) []byte {
	text, _ := json.Marshal(e) // numbers and strings cannot fail
	return binlog.AppendEvent(dst, h, binlog.TypeIgnorable, binlog.FlagIgnorable, 0, []byte(markerPrefix), text)
}

// ParseMarker is the inverse of AppendMarker. It reports false for any other event.
func ParseMarker(marker binlog.Event) (e Event, ok bool) {
	body := marker.Body()
	n := len(markerPrefix)
	ok = marker.Type() == binlog.TypeIgnorable && len(body) > n &&
		string(body[:n]) == markerPrefix && json.Unmarshal(body[n:], &e) == nil
	return e, ok
}

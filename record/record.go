// Package record is what a channel hands to the merger through its relay
// queue, and the cursor that both derive from those records.
//
// The relay's format version covers this layout:
//
//	size u32 | kind u8 | flags u8 | GTID event size u16 | writes size u32 | detail size u32 |
//	source start u64 | source end u64 | hash u64 | GTID event | body | writes | detail
//
// An ordinary transaction has no detail, so it is never decoded or allocated for.
package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/relay"
	"github.com/binweave/binweave/seqevent"
)

// Kind says what a record stands for.
type Kind uint8

// The kinds.
const (
	// Start is a channel's first record: where it begins, and what lies before.
	Start Kind = iota + 1
	// Prior is a sequence event from before the channel's start.
	Prior
	// Source announces another binlog file or host.
	Source
	// Transaction is a whole transaction to merge.
	Transaction
	// Copy stands for a transaction that another channel supplies. What follows
	// it waits for the original.
	Copy
	// CopiedPrepare stands for the copy of an XA PREPARE, which nothing waits for.
	CopiedPrepare
	// Prepare notes an XA transaction whose rows are spooled.
	Prepare
	// Respool replaces a prepared transaction's spool, which a crash lost.
	Respool
	// Resume is the first record, in place of Start, of a channel that goes on
	// where a removed or renamed one ended.
	Resume
)

// Flags describe a transaction.
type Flags uint8

// The flags.
const (
	// Home marks a GTID that only this channel can supply.
	Home Flags = 1 << iota
	// Assigned marks a GTID that the channel made up.
	Assigned
	// DDL marks a transaction that no other may overlap on a replica.
	DDL
	// Blank marks a transaction that is to be emptied. It has no body, and its
	// spool is not to be read.
	Blank
	// Statement marks rows written in statement format.
	Statement
	// DropsDatabase and DropsTrigger say how far a write to a database reaches.
	DropsDatabase
	DropsTrigger
	// Mixed marks user data beside what must stay out of the global log.
	Mixed
)

// Writes lists what a transaction changes: a database and a table each, both
// ended by a zero byte, which no name holds. The table may be empty.
type Writes []byte

// Add appends one entry.
func (w Writes) Add(db, table []byte) Writes {
	return append(append(append(append(w, db...), 0), table...), 0)
}

// Cut splits off the first entry.
func (w Writes) Cut() (db, table []byte, rest Writes) {
	db, rest, _ = bytes.Cut(w, []byte{0})
	table, rest, _ = bytes.Cut(rest, []byte{0})
	return db, table, rest
}

// Record is one entry of a queue. Its slices point into the reader's buffer.
type Record struct {
	Kind  Kind
	Flags Flags
	// Start and End place it in the source's current file.
	Start, End int64
	// Hash identifies the transaction as the source wrote it.
	Hash uint64
	// Opening is GTIDEvent, parsed.
	Opening   binlog.GTIDEvent
	GTIDEvent binlog.Event
	// Body holds the events after the GTID event and after those in Detail.Spool.
	Body   []byte
	Writes Writes
	// Detail is never nil, and must not be changed.
	Detail *Detail
	size   int
}

// Detail holds what few records need.
type Detail struct {
	Spool relay.Spool `json:"spool,omitzero"`
	// Events are the sequence events that the transaction wrote.
	Events []seqevent.Event `json:"events,omitempty"`
	// Violation says why the transaction must not be merged unseen.
	Violation string `json:"violation,omitempty"`
	// XID names the XA transaction that the record prepares or ends.
	XID string `json:"xid,omitempty"`
	// Prepared is that transaction's first half.
	Prepared *Prepared `json:"prepared,omitempty"`
	Origin   *Origin   `json:"origin,omitempty"`
	Node     *Node     `json:"node,omitempty"`
	// Former is how far a channel since removed or renamed had come on the same node.
	Former *Cursor `json:"former,omitempty"`
	// File is the source's file from here on, and FileCreated is as in Cursor.
	File        string `json:"file,omitempty"`
	FileCreated uint32 `json:"file_created,omitempty"`
}

// Prepared is an XA transaction between its prepare and its end.
type Prepared struct {
	// GTID is the prepare's own, as the node knows it: zero if it had none.
	GTID binlog.GTID `json:"gtid"`
	// GTIDEvent opens the empty transaction that stands for the prepare. It is
	// nil if the prepare lies before the channel's start.
	GTIDEvent []byte          `json:"gtid_event,omitempty"`
	Start     binlog.Position `json:"start"`
	Length    int64           `json:"length"`
	// Spool is zero while the rows have yet to be fetched.
	Spool     relay.Spool      `json:"spool"`
	Flags     Flags            `json:"flags,omitempty"`
	Writes    Writes           `json:"writes,omitempty"`
	Events    []seqevent.Event `json:"events,omitempty"`
	Violation string           `json:"violation,omitempty"`
}

// Origin is where a channel began.
type Origin struct {
	Position binlog.Position `json:"position"`
	// FileCreated is as in Cursor.
	FileCreated uint32 `json:"file_created,omitempty"`
	// LastBefore is the last transaction before the start. It has no Start if the binlog held none.
	LastBefore TxnFingerprint `json:"witness,omitzero"`
	// Given is all that the node had executed before the start.
	Given *binlog.GTIDSet `json:"given"`
	// Baseline is the part of Given that no other channel supplies.
	Baseline *binlog.GTIDSet `json:"baseline"`
	// ByGTID is set if the start was given as a GTID set.
	ByGTID bool `json:"by_gtid,omitempty"`
	// Assigning is the UUID for transactions that come without a GTID.
	Assigning binlog.UUID `json:"assigning"`
	// Prepared holds the XA transactions that were open at the start, by XID.
	Prepared map[string]Prepared `json:"prepared,omitempty"`
}

// Node identifies a host.
type Node struct {
	ServerID uint32 `json:"server_id"`
	// UUID is zero while unknown.
	UUID binlog.UUID `json:"uuid"`
	// Address is set for a channel with standbys, and Promoted if the host then took writes and followed no other.
	Address  string `json:"address,omitempty"`
	Promoted bool   `json:"promoted,omitempty"`
	// Retention is how long it keeps its binlogs: 0 if for ever, or unknown.
	Retention time.Duration `json:"retention_ns,omitempty"`
	// FoldsCase is set if the names of its databases and tables ignore letter case. Files do not tell.
	FoldsCase bool `json:"folds_case,omitempty"`
}

// HeaderSize is the room that Open reserves.
const HeaderSize = 40

var le = binary.LittleEndian

// Open starts a record at the end of dst. The caller appends the body and
// then calls Close.
func Open(dst []byte, gtidEvent binlog.Event) []byte {
	start := len(dst)
	dst = append(append(dst, make([]byte, HeaderSize)...), gtidEvent...)
	le.PutUint16(dst[start+6:], uint16(len(gtidEvent)))
	return dst
}

// Close finishes the record that was opened at dst[start], from r's kind,
// flags, offsets, hash, writes and detail. r.Detail may be nil.
func Close(dst []byte, start int, r *Record) []byte {
	var detail []byte
	if r.Detail == nil {
		r.Detail = noDetail
	} else {
		detail = r.Detail.encode()
	}
	dst = append(append(dst, r.Writes...), detail...)
	b := dst[start:]
	r.size = len(b)
	le.PutUint32(b, uint32(len(b)))
	b[4], b[5] = byte(r.Kind), byte(r.Flags)
	le.PutUint32(b[8:], uint32(len(r.Writes)))
	le.PutUint32(b[12:], uint32(len(detail)))
	le.PutUint64(b[16:], uint64(r.Start))
	le.PutUint64(b[24:], uint64(r.End))
	le.PutUint64(b[32:], r.Hash)
	return dst
}

var (
	noDetail   = &Detail{}
	errDamaged = errors.New("the relay holds a damaged record; " + relay.Remedy)
)

// parse fills r from b, which is exactly one record.
func (r *Record) parse(b []byte) error {
	body := HeaderSize + int(le.Uint16(b[6:]))
	detail := len(b) - int(le.Uint32(b[12:]))
	writes := detail - int(le.Uint32(b[8:]))
	r.Kind, r.Flags, r.size = Kind(b[4]), Flags(b[5]), len(b)
	if body > writes || r.Kind < Start || r.Kind > Resume {
		return errDamaged
	}
	r.Start, r.End, r.Hash = int64(le.Uint64(b[16:])), int64(le.Uint64(b[24:])), le.Uint64(b[32:])
	r.GTIDEvent, r.Body, r.Writes, r.Detail = b[HeaderSize:body], b[body:writes], b[writes:detail], noDetail
	var err error
	if len(r.GTIDEvent) > 0 {
		err = r.Opening.Parse(r.GTIDEvent)
	}
	if detail < len(b) && err == nil {
		r.Detail = &Detail{}
		err = r.Detail.decode(b[detail:])
	}
	if err != nil {
		return fmt.Errorf("%w (%w)", errDamaged, err)
	}
	return nil
}

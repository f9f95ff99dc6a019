// Package binlogwriter writes binlog files as a MySQL node does, for the demo and for tests that need no server.
package binlogwriter

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/seqevent"
)

var le = binary.LittleEndian

// insert appends a statement that inserts one row, of at most eight columns. All tables have the same id.
func insert(dst []byte, h binlog.Header, table seqevent.Unit, types, metadata string, row ...[]byte) []byte {
	const tableID, exactLengths = 85, 1
	names := binlog.TableMap{DB: []byte(table.DB), Table: []byte(table.Table)}
	noNulls := []byte{0}
	dst = binlog.AppendTableMap(dst, h, tableID, exactLengths, names, []byte(types), []byte(metadata), noNulls)
	opened := binlog.OpenRows(dst, h, binlog.TypeWriteRows, tableID, binlog.Rows{Columns: len(types), After: []byte{1<<len(types) - 1}})
	return binlog.CloseRows(append(append(opened, noNulls...), slices.Concat(row...)...), len(dst), true)
}

// AppendRow appends an insert into a table whose one column is a LONGBLOB.
func AppendRow(dst []byte, h binlog.Header, table seqevent.Unit, value []byte) []byte {
	return insert(dst, h, table, "\xfc", "\x04", le.AppendUint32(nil, uint32(len(value))), value)
}

// AppendSequenceRow appends an insert into the sequence table.
func AppendSequenceRow(dst []byte, h binlog.Header, e seqevent.Event) []byte {
	text := func(s string) []byte { return append(le.AppendUint16(nil, uint16(len(s))), s...) }
	action := map[seqevent.Action]byte{seqevent.Lock: 1, seqevent.Unlock: 2}[e.Action]
	// BIGINT, ENUM, VARCHAR(64), VARCHAR(64), BIGINT, VARCHAR(255)
	return insert(dst, h, seqevent.Unit{DB: seqevent.Schema, Table: seqevent.Table}, "\x08\xfe\x0f\x0f\x08\x0f", "\xf7\x01\x00\x01\x00\x01\xfc\x03",
		le.AppendUint64(nil, e.Seq), []byte{action}, text(e.DB), text(e.Table), le.AppendUint64(nil, e.After), text(e.Note))
}

// Node writes one file.
type Node struct {
	file   *os.File
	header binlog.Header
	last   binlog.GTID
	// first is the number of the last transaction before the file.
	first int64
	// end counts the bytes in pending too.
	end     int64
	pending []byte
}

// Begin starts the file with a number in a folder, for a server whose last transaction so far is given.
func Begin(dir string, number int, serverID uint32, last binlog.GTID) (*Node, error) {
	n := &Node{header: binlog.Header{ServerID: serverID}, last: last, first: last.Number, end: binlog.FirstEvent, pending: []byte(binlog.Magic)}
	var before binlog.GTIDSet
	before.AddRange(last.Series, 1, last.Number)
	n.add(binlog.AppendFormat(nil, n.now(), n.end))
	n.add(binlog.AppendPreviousGTIDs(nil, n.now(), n.end, &before))
	err := os.MkdirAll(dir, 0o750)
	if err == nil {
		n.file, err = os.Create(filepath.Join(dir, binlog.FileName("binlog", number)))
	}
	if err != nil {
		return nil, err
	}
	return n, n.Flush()
}

func (n *Node) now() binlog.Header {
	n.header.Timestamp = uint32(time.Now().Unix())
	return n.header
}

func (n *Node) add(events []byte) {
	for len(events) > 0 {
		e := binlog.FirstOf(events)
		n.end += int64(len(e))
		e.Seal(n.end)
		n.pending, events = append(n.pending, e...), events[len(e):]
	}
}

func (n *Node) commit(body []byte) binlog.GTID {
	n.last.Number++
	g := binlog.GTIDEvent{Header: n.now(), GTID: n.last, LastCommitted: n.last.Number - n.first - 1, Sequence: n.last.Number - n.first}
	g.Stamp(time.Now().UnixMicro())
	n.add(g.Append(nil, n.end, int64(len(body))))
	n.add(body)
	return n.last
}

func (n *Node) transact(rows []byte) binlog.GTID {
	return n.commit(binlog.AppendXID(append(binlog.AppendQuery(nil, n.now(), "BEGIN"), rows...), n.now(), uint64(n.last.Number+1)))
}

// Define commits DDL.
func (n *Node) Define(sql string) binlog.GTID { return n.commit(binlog.AppendQuery(nil, n.now(), sql)) }

// Insert commits a row, as AppendRow writes one.
func (n *Node) Insert(table seqevent.Unit, value string) binlog.GTID {
	return n.transact(AppendRow(nil, n.now(), table, []byte(value)))
}

// Announce commits a lock or an unlock.
func (n *Node) Announce(e seqevent.Event) binlog.GTID {
	return n.transact(AppendSequenceRow(nil, n.now(), e))
}

// Flush writes what is committed to the file.
func (n *Node) Flush() error {
	_, err := n.file.Write(n.pending)
	n.pending = n.pending[:0]
	return err
}

// Close flushes too.
func (n *Node) Close() error { return errors.Join(n.Flush(), n.file.Close()) }

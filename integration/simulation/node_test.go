package simulation

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/demo/binlogwriter"
)

var le = binary.LittleEndian

// node writes binlog files as a MySQL server does, and shows them to its channel bit by bit.
type node struct {
	name   string
	uuid   binlog.UUID
	header binlog.Header
	// skew is how wrong its clock is, in microseconds.
	skew     int64
	fileSize int
	autoConf bool

	files    [][]byte
	size     int
	executed binlog.GTIDSet
	count    int64
	inFile   int64
	prepared []branch
	// expected is its transactions in the order that the global log must keep.
	expected []*transaction

	dir   string
	shown int
}

const epoch = 946684800 // where synctest's clock starts

func newNode(i int, random *rand.Rand) *node {
	n := &node{
		name: fmt.Sprint("n", i), uuid: binlog.UUID{byte(i + 1)}, header: binlog.Header{Timestamp: epoch, ServerID: uint32(i + 1)},
		skew: random.Int64N(200_000), fileSize: pick(random, 2<<10, 16<<10, 1<<30), autoConf: random.IntN(4) == 0,
	}
	n.startFile()
	return n
}

func (n *node) end() int64 { return int64(len(n.files[len(n.files)-1])) }

func (n *node) write(events []byte) {
	last := &n.files[len(n.files)-1]
	for n.size += len(events); len(events) > 0; {
		e := binlog.FirstOf(events)
		e.Seal(int64(len(*last) + len(e)))
		*last, events = append(*last, e...), events[len(e):]
	}
}

func (n *node) startFile() {
	n.files, n.size, n.inFile = append(n.files, []byte(binlog.Magic)), n.size+len(binlog.Magic), 0
	n.write(binlog.AppendFormat(nil, n.header, n.end()))
	n.write(binlog.AppendPreviousGTIDs(nil, n.header, n.end(), &n.executed))
}

// log commits a transaction at a true time, in milliseconds.
func (n *node) log(body []byte, at int) binlog.GTID {
	n.count++
	n.inFile++
	g := binlog.GTIDEvent{Header: n.header, GTID: binlog.GTID{Series: binlog.Series{UUID: n.uuid}, Number: n.count}, LastCommitted: n.inFile - 1, Sequence: n.inFile}
	g.Stamp(epoch*1e6 + int64(at)*1000 + n.skew)
	n.write(g.Append(nil, n.end(), int64(len(body))))
	n.write(body)
	n.executed.Add(g.GTID)
	if n.end() > int64(n.fileSize) {
		n.write(binlog.AppendRotate(nil, n.header, n.end(), binlog.Position{File: binlog.FileName("binlog", len(n.files)+1), Offset: binlog.FirstEvent}))
		n.startFile()
	}
	return g.GTID
}

func (n *node) plain(rows []byte) []byte {
	return binlog.AppendXID(append(binlog.AppendQuery(nil, n.header, "BEGIN"), rows...), n.header, uint64(n.count))
}

func (n *node) xaPrepare(b branch, onePhase bool) []byte {
	events := n.rows(binlog.AppendQuery(nil, n.header, "XA START "+b.xid), b.writes)
	body := make([]byte, 13)
	if onePhase {
		body[0] = 1
	}
	return binlog.AppendEvent(binlog.AppendQuery(events, n.header, "XA END "+b.xid), n.header, binlog.TypeXAPrepare, 0, 0, body)
}

// rowStart is where, in the body of its event, the value of a table's one LONGBLOB column starts.
const rowStart = 17

func (n *node) rows(dst []byte, writes []write) []byte {
	for _, w := range writes {
		dst = binlogwriter.AppendRow(dst, n.header, w.table, w.row)
	}
	return dst
}

func (n *node) sequenceRow(e seqevent.Event) []byte {
	return binlogwriter.AppendSequenceRow(nil, n.header, e)
}

// mount gives the node an empty folder.
func (n *node) mount(parent string) error {
	n.dir = filepath.Join(parent, n.name)
	old, _ := os.ReadDir(n.dir) // it is new if that fails
	err := os.MkdirAll(n.dir, 0o750)
	for _, entry := range old {
		err = errors.Join(err, os.Remove(filepath.Join(n.dir, entry.Name())))
	}
	if err == nil && n.autoConf {
		err = os.WriteFile(filepath.Join(n.dir, "auto.cnf"), []byte("[auto]\nserver-uuid="+n.uuid.String()+"\n"), 0o600)
	}
	return err
}

// show lets the folder hold the first size bytes of the node's files, which may end inside an event.
func (n *node) show(size int) error {
	start := 0
	for i, data := range n.files {
		if from, to := n.shown-start, min(size-start, len(data)); from < to {
			file, err := os.OpenFile(filepath.Join(n.dir, binlog.FileName("binlog", i+1)), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
			if err != nil {
				return err
			}
			_, err = file.Write(data[from:to])
			if err := errors.Join(err, file.Close()); err != nil {
				return err
			}
			n.shown = start + to
		}
		start += len(data)
	}
	return nil
}

package binlogserver_test

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/internal/mysql/binlog"
)

var le = binary.LittleEndian

const (
	nonBlocking = 1
	heartbeatV2 = 2
)

func (c session) send(payload []byte) {
	c.t.Helper()
	c.ResetSequence()
	check(c.t, c.WritePacket(append(make([]byte, 4), payload...)))
}

// reader connects as a client that is about to dump.
func (s *source) reader(settings ...string) session {
	c := s.connect("repl")
	c.do("SET " + strings.Join(append([]string{"@source_binlog_checksum = @@global.binlog_checksum"}, settings...), ", "))
	return c
}

func (c session) dump(id uint32, flags uint16, file string, offset int64) session {
	p := le.AppendUint16(le.AppendUint32([]byte{mysql.COM_BINLOG_DUMP}, uint32(offset)), flags)
	c.send(append(le.AppendUint32(p, id), file...))
	return c
}

func (c session) dumpGTID(id uint32, flags uint16, file, have string) session {
	p := le.AppendUint32(le.AppendUint16([]byte{mysql.COM_BINLOG_DUMP_GTID}, flags), id)
	p = le.AppendUint64(append(le.AppendUint32(p, uint32(len(file))), file...), 4)
	set := must(binlog.ParseGTIDSet(have)).Encode(nil)
	c.send(append(le.AppendUint32(p, uint32(len(set))), set...))
	return c
}

// event returns the next event, io.EOF for the EOF packet, or the error.
func (c session) event() (binlog.Event, error) {
	packet, err := c.ReadPacket()
	switch {
	case err != nil:
		return nil, err
	case packet[0] == mysql.ERR_HEADER:
		return nil, c.HandleErrorPacket(packet)
	case packet[0] == mysql.EOF_HEADER:
		return nil, io.EOF
	}
	return packet[1:], nil
}

// until names each event, but for a transaction's body, up to the one named last or an error.
func (c session) until(last string) (string, error) {
	var names []string
	for !slices.Contains(names, last) {
		e, err := c.event()
		if err != nil {
			return strings.Join(names, " "), err
		}
		if !e.Intact() {
			names = append(names, "bare")
			e = binlog.AddChecksum(nil, e)
		}
		switch e.Type() {
		case binlog.TypeRotate:
			to := strings.TrimPrefix(must(binlog.ParseRotate(e)).String(), "global-bin.00000")
			names = append(names, map[bool]string{true: "at=", false: "rotate="}[e.LogPos() == 0]+to)
		case binlog.TypeFormatDescription:
			names = append(names, map[bool]string{true: "format0", false: "format"}[e.LogPos() == 0])
		case binlog.TypePreviousGTIDs:
			names = append(names, "previous")
		case binlog.TypeGTID:
			var g binlog.GTIDEvent
			check(c.t, g.Parse(e))
			names = append(names, fmt.Sprint(g.GTID.String()[:1], g.GTID.Number))
		case binlog.TypeHeartbeat:
			names = append(names, fmt.Sprint("beat=", e.LogPos()))
		case binlog.TypeHeartbeatV2:
			names = append(names, fmt.Sprint("beat2=", binlog.HeartbeatOffset(e, 0)))
		}
	}
	return strings.Join(names, " "), nil
}

// streams checks a dump that ends with an EOF packet.
func (c session) streams(want string) {
	c.t.Helper()
	got, err := c.until("")
	equal(c.t, "the dump", fmt.Sprint(got, " ", err), want+" EOF")
}

func (c session) reaches(last string) string {
	c.t.Helper()
	got, err := c.until(last)
	check(c.t, err)
	return got
}

func (c session) endsWith(code uint16, words string) string {
	c.t.Helper()
	got, err := c.until("")
	refused(c.t, "the dump", err, code, words)
	c.isClosed()
	return got
}

func (c session) isClosed() {
	c.t.Helper()
	start := time.Now()
	if packet, err := c.ReadPacket(); err == nil || time.Since(start) >= c.ReadTimeout {
		c.t.Errorf("the connection is still open: %q, %v", packet, err)
	}
}

func TestDumpSequences(t *testing.T) {
	t.Parallel()
	s := serve(t)
	var end []int64 // of e1, e2, f1, the first file, e3, e4
	for _, gtid := range []string{east + ":1", east + ":2", west + ":1", "", east + ":3", east + ":4"} {
		if gtid == "" {
			s.rotate()
			end = append(end, int64(len(s.file(first))))
			continue
		}
		s.write(gtid)
		end = append(end, s.head().Offset)
	}
	const turn = " rotate=2:4 at=2:4 format previous "
	const all = "at=1:4 format previous e1 e2 f1" + turn + "e3 e4"

	for _, name := range []string{first, "", "\x00\x00\x00", first + "\x00", "./" + first} {
		s.reader().dump(7, nonBlocking, name, 4).streams(all)
	}
	s.reader().dump(0, 0, first, 4).streams(all)
	s.reader("@source_binlog_checksum = NULL", "@master_binlog_checksum = 'none'").dump(0, 0, first, 4).streams("bare " + all)
	s.reader().dump(0, 0, first, end[0]).streams(fmt.Sprintf("at=1:%d format0 e2 f1%se3 e4", end[0], turn))
	s.reader().dump(0, 0, first, end[3]).streams(fmt.Sprintf("at=1:%d format0 at=2:4 format previous e3 e4", end[3]))
	s.reader().dump(0, 0, second, end[5]).streams(fmt.Sprintf("at=2:%d format0", end[5]))

	s.reader().dumpGTID(0, 0, "", "").streams(all)
	s.reader().dumpGTID(0, 0, "\x00\x00\x00", east+":1-2,"+west+":1-7").streams("at=2:4 format previous e3 e4")
	s.reader().dumpGTID(0, 0, "", east+":2:4").streams(
		fmt.Sprintf("at=1:4 format previous e1 beat=%d f1%se3 beat=%d", end[1], turn, end[5]))
	s.reader().dumpGTID(0, heartbeatV2, "", east+":1-4").streams(
		fmt.Sprintf("at=1:4 format previous beat2=%d f1%sbeat2=%d", end[1], turn, end[5]))
	s.reader().dumpGTID(0, 0, second, east+":3").streams(fmt.Sprintf("at=2:4 format previous beat=%d e4", end[4]))

	idle := s.reader("@master_heartbeat_period = 1000000").dump(7, 0, second, end[5])
	idle.reaches(fmt.Sprint("beat=", end[5]))
	s.write(west + ":2")
	idle.reaches("f2")
	idle.reaches(fmt.Sprint("beat=", s.head().Offset))

	const fatal = mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG
	equal(t, "before the error", s.connect("repl").dump(0, 0, first, 4).endsWith(fatal, "can not handle replication events with the checksum"), "bare at=1:4")
	equal(t, "before the error", s.reader().dump(0, 0, first, 3).endsWith(fatal, "position < 4"), "")
	for _, name := range []string{third, "binlog.000001", "../" + filepath.Base(s.dir), "global-bin.1"} {
		equal(t, "before the error", s.reader().dump(0, 0, name, 4).endsWith(fatal, "Could not find first log file name"), "")
	}
	s.log.AddBaseline(must(binlog.ParseGTIDSet(west + ":10-20")))
	check(t, s.log.Commit())
	s.reader().dumpGTID(0, 0, "", east+":1-4").endsWith(fatal, "the missing transactions are '"+west+":10-20'")
}

func TestBaselineStopsAFollowerThatLacksIt(t *testing.T) {
	t.Parallel()
	s := serve(t)
	s.write(east + ":1")
	lacks, has := s.reader().dumpGTID(7, 0, "", ""), s.reader().dumpGTID(8, 0, "", west+":1-9")
	lacks.reaches("e1")
	s.log.AddBaseline(must(binlog.ParseGTIDSet(west + ":1-9")))
	s.write(west + ":10")
	equal(t, "before the error", lacks.endsWith(1236, "purged required binary logs"), "rotate=2:4")
	has.reaches("f10")
}

func TestDumpSendsTheFilesBytes(t *testing.T) {
	t.Parallel()
	s := serve(t)
	// Around the sizes of a read, of a write and of a packet.
	var sizes []int
	for size := 256<<10 - 8; size <= 256<<10+2; size++ {
		sizes = append(sizes, size, 23)
	}
	if !testing.Short() {
		sizes = append(sizes, 2*mysql.MaxPayloadLen-1)
	}
	s.add(east+":1", append(sizes, 100)...)
	s.write()
	c := s.reader().dump(0, 0, first, 4)
	must(c.event())
	for i, want := range eventsOf(s.file(first)) {
		if got, err := c.event(); err != nil || !slices.Equal(got, want) {
			t.Fatalf("event %d of %d bytes arrived as %d other bytes: %v", i, len(want), len(got), err)
		}
	}
	c.streams("")
}

func TestDamageIsNeverSent(t *testing.T) {
	t.Parallel()
	for _, size := range []int{100, 1 << 20} {
		s := serve(t)
		s.write(east + ":1")
		s.add(east+":2", size)
		s.write(east + ":3")
		file := must(os.OpenFile(filepath.Join(s.dir, first), os.O_WRONLY, 0))
		must(file.WriteAt([]byte("X"), int64(strings.LastIndex(string(s.file(first)), "abcdefg"))))
		check(t, file.Close())
		equal(t, "before the error", s.reader().dump(0, 0, first, 4).endsWith(1236, "the global log is damaged at "+first), "at=1:4 format previous e1 e2")
		s.connect("repl").fails("SHOW BINLOG EVENTS", mysql.ER_ERROR_WHEN_EXECUTING_COMMAND, "bad checksum")
	}
}

func TestDuplicateReplicaIsEvicted(t *testing.T) {
	t.Parallel()
	type replica struct {
		id   uint32
		uuid string
	}
	for _, c := range []struct {
		older, newer replica
		evicted      bool
	}{
		{replica{7, west}, replica{8, strings.ToUpper(west)}, true},
		{replica{7, ""}, replica{7, ""}, true},
		{replica{7, west}, replica{7, east}, false},
		{replica{7, west}, replica{7, ""}, false},
		{replica{7, ""}, replica{8, ""}, false},
	} {
		s := serve(t)
		start := func(r replica) session {
			reader := s.reader("@slave_uuid = '"+r.uuid+"'").dump(r.id, 0, first, 4)
			reader.reaches("previous")
			return reader
		}
		older, newer := start(c.older), start(c.newer)
		if c.evicted {
			older.endsWith(1236, "with the same server_uuid/server_id as this")
		}
		s.write(east + ":1")
		newer.reaches("e1")
		if !c.evicted {
			older.reaches("e1")
		}
	}
}

// flood commits more than the buffers of a connection hold.
func (s *source) flood() {
	if testing.Short() {
		s.Skip("it fills sockets with 24 MiB")
	}
	s.add(east+":1", slices.Repeat([]int{1 << 20}, 24)...)
	s.write()
}

func (s *source) dumps() int {
	admin := s.connect("admin")
	defer admin.Close()
	return strings.Count(rows(admin.do("SHOW PROCESSLIST")), "Binlog Dump")
}

func TestStuckReaderHoldsNobodyUp(t *testing.T) {
	t.Parallel()
	s := serve(t, func(o *binlogserver.Options) { o.WriteTimeout = time.Hour })
	s.flood()
	s.reader().dump(7, 0, first, 4).reaches("previous")
	s.reader().dump(8, 0, first, 4).reaches("previous")

	other := s.reader().dump(9, 0, first, 4)
	s.write(east + ":2")
	other.reaches("e2")
	equal(t, "dumps", s.dumps(), 3)

	// Its successor ends it, and so does the server's end.
	s.reader().dump(7, 0, first, s.head().Offset).reaches("format0")
	eventually(t, "the stuck reader is evicted", func() bool { return s.dumps() == 3 })
	s.stop()
}

func TestStuckReaderIsDropped(t *testing.T) {
	t.Parallel()
	s := serve(t, func(o *binlogserver.Options) { o.WriteTimeout = 100 * time.Millisecond })
	s.flood()
	patient := s.reader("net_write_timeout = 3600").dump(7, 0, first, 4)
	s.reader().dump(8, 0, first, 4)
	eventually(t, "the reader is dropped", func() bool { return s.logged.FilterMessageSnippet("took nothing").Len() > 0 })
	s.write(east + ":2")
	patient.reaches("e2")

	patient.Close()
	eventually(t, "a reader that left an idle log is forgotten", func() bool { return s.dumps() == 0 })
}

// backlog commits small transactions of four events each.
func (s *source) backlog(transactions int) {
	for i := range transactions {
		s.add(fmt.Sprint(east, ":", i+1), 100)
	}
	s.write()
}

// drain dumps all the log by GTID, and allocates nothing as it reads.
func (s *source) drain() int64 {
	c := s.reader().dumpGTID(0, 0, "", "")
	defer c.Close()
	return must(bufio.NewReaderSize(c.Conn.Conn.Conn, 256<<10).WriteTo(struct{ io.Writer }{io.Discard}))
}

// It counts the allocations of the whole process, and so runs alone.
func TestDumpAllocatesNothingPerEvent(t *testing.T) {
	const transactions = 25000
	s := serve(t)
	s.backlog(transactions)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	size := s.drain()
	runtime.ReadMemStats(&after)
	if count := after.Mallocs - before.Mallocs; size < s.head().Offset || count > transactions/10 {
		t.Errorf("%d allocations for %d transactions in %d bytes", count, transactions, size)
	}
}

func BenchmarkDump(b *testing.B) {
	const transactions = 250000
	s := serve(b)
	s.backlog(transactions)
	b.ReportAllocs()
	for b.Loop() {
		b.SetBytes(s.drain())
	}
	b.ReportMetric(float64(4*transactions*b.N)/b.Elapsed().Seconds(), "events/s")
}

package binlog

import (
	"bytes"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"
)

// theirs parses an event with go-mysql, as a second opinion.
func theirs(t tester, e Event) replication.Event {
	parser := replication.NewBinlogParser()
	parser.SetVerifyChecksum(true)
	_, err := parser.Parse(AppendFormat(nil, Header{}, FirstEvent))
	check(t, err)
	parsed, err := parser.Parse(e)
	check(t, err)
	return parsed.Event
}

func TestTransactionLengthCountsItself(t *testing.T) {
	var classic, tagged GTIDEvent
	check(t, classic.Parse(firstOfType(t, "8.4.2-all/binlog.000001", TypeGTID)))
	check(t, tagged.Parse(firstOfType(t, "8.4.2-tagged-gtid/binlog.000001", TypeTaggedGTID)))
	longTag := tagged // whose own size needs two bytes
	longTag.GTID = GTID{Series{UUID(bytes.Repeat([]byte{0xff}, 16)), strings.Repeat("t", 32)}, MaxGTIDNumber}
	longTag.LastCommitted, longTag.Sequence = 1<<40, 1<<62
	givenATag, restamped, made := classic, tagged, GTIDEvent{GTID: classic.GTID}
	givenATag.GTID.Tag = "ops"
	restamped.Stamp(1.7e15)
	made.Stamp(1.7e15 + 1)

	for name, g := range map[string]GTIDEvent{
		"classic": classic, "tagged": tagged, "long tag": longTag, "given a tag": givenATag, "restamped": restamped, "made": made,
	} {
		for _, edge := range []int64{251, 1 << 7, 1 << 14, 1 << 16, 1 << 21, 1 << 24, 1 << 28, 1 << 32, 1 << 35, 1 << 56} {
			for body := max(edge-200, 0); body <= edge; body++ {
				e := Event(g.Append([]byte("before"), 1<<32-10, body)[6:])
				var got GTIDEvent
				check(t, got.Parse(e))
				if got.Length != int64(len(e))+body || got.GTID != g.GTID || got.CommitTime != g.CommitTime ||
					got.LastCommitted != g.LastCommitted || got.Sequence != g.Sequence || int(e.LogPos()) != len(e)-10 || !e.Intact() {
					t.Fatalf("%s, %d bytes before a body of %d: got %+v", name, len(e), body, got)
				}
				if name == "long tag" || edge > 1<<35 {
					continue // go-mysql reads neither a size of two bytes nor integers of nine
				}
				other, ok := theirs(t, e).(*replication.GTIDEvent)
				if !ok {
					other = &theirs(t, e).(*replication.GtidTaggedLogEvent).GTIDEvent
				}
				if int64(other.TransactionLength) != got.Length || other.GNO != g.GTID.Number || int64(other.ImmediateCommitTimestamp) != g.CommitTime {
					t.Fatalf("%s, body of %d: go-mysql reads %+v", name, body, other)
				}
			}
		}
	}
}

func TestIntegerEncodings(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := uint64(1)<<rapid.IntRange(0, 64).Draw(t, "bits") + uint64(rapid.IntRange(-6, 1).Draw(t, "near"))
		in := Fields{Rest: appendSigned(appendVarint(appendPacked(nil, v), v), int64(v))}
		if in.Packed() != v || in.varint() != v || in.signed() != int64(v) || in.Short || len(in.Rest) > 0 {
			t.Fatalf("%d does not come back", v)
		}
	})
}

func TestHeartbeats(t *testing.T) {
	// As MySQL 8.4.2 sends it.
	if got := hex.EncodeToString(Event(AppendHeartbeat(nil, 1, Position{"binlog.000002", 727}, true)).Body()); got != "010d"+hex.EncodeToString([]byte("binlog.000002"))+"0203fcd70200" {
		t.Errorf("got %s", got)
	}
	for _, c := range []struct{ known, at int64 }{
		{4, 4}, {4, 3 << 30}, {1000, 900}, {1<<32 - 5, 1 << 32}, {1<<32 - 5, 1<<32 + 70}, {1<<32 + 70, 1<<32 + 70}, {5 << 30, 6 << 30}, {7 << 30, 8<<30 + 1},
	} {
		for _, v2 := range []bool{false, true} {
			e := Event(AppendHeartbeat([]byte{0}, 1, Position{"binlog.000002", c.at}, v2)[1:])
			if got := HeartbeatOffset(e, c.known); got != c.at || !e.Intact() || e.LogPos() != uint32(c.at) {
				t.Errorf("%+v, second version %v: got %d", c, v2, got)
			}
		}
	}
	if got := HeartbeatOffset(AppendHeartbeat(nil, 1, Position{"binlog.000002", 9 << 30}, true), 4); got != 9<<30 {
		t.Errorf("got %d", got)
	}
}

func TestFormatMatchesARealServer(t *testing.T) {
	const sizes = 2 + versionSize + 5
	ours := Event(AppendFormat(nil, Header{ServerID: 9}, FirstEvent))
	if f, err := ParseFormat(ours); err != nil || f != (Format{FormatVersion, 9, true, false}) {
		t.Errorf("got %+v, %v", f, err)
	}
	want := firstOfType(t, "8.4.2-all/binlog.000001", TypeFormatDescription).Body()[sizes:]
	copy(want[TypeWriteRowsV1-1:], []byte{8, 8, 8})
	if got := ours.Body()[sizes:]; !bytes.Equal(got, want) {
		t.Errorf("\n got %v\nwant %v", got, want)
	}
	ours[17] |= FlagInUse
	if f, err := ParseFormat(ours); err != nil || !f.InUse {
		t.Errorf("in use: got %+v, %v", f, err)
	}
	ours[0]++
	if _, err := ParseFormat(ours); !errors.Is(err, ErrChecksum) {
		t.Errorf("damaged: got %v", err)
	}
	for version, want := range map[string]error{"5.7.20-log": nil, "9.6.0": nil, "5.6.51": ErrUnsupported, "11.4.2-MariaDB-log": ErrUnsupported, "": ErrUnsupported} {
		if err := CheckVersion(version); !errors.Is(err, want) {
			t.Errorf("%q: got %v", version, err)
		}
	}
}

func TestTableMapsAndRowsAgreeWithGoMySQL(t *testing.T) {
	for _, path := range recordedFiles(t) {
		events := readEvents(t, path)
		for i, e := range events {
			if e.Type() != TypeTableMap {
				continue
			}
			e.SetTableID(0xa1a2a3a4a5a6)
			if !e.Intact() {
				t.Fatalf("%s: a new table id broke the checksum before %d", path, e.LogPos())
			}
			got, err := ParseTableMap(e)
			want := theirs(t, e).(*replication.TableMapEvent)
			if err != nil || !bytes.Equal(got.DB, want.Schema) || !bytes.Equal(got.Table, want.Table) || e.TableID() != want.TableID || want.TableID != 0xa1a2a3a4a5a6 {
				t.Fatalf("%s: got %s, %v", path, got, err)
			}
			if rows := events[i+1]; rows.Type().HoldsRows() && rows.IsPlaceholder() {
				t.Fatalf("%s: the rows before %d pass for a placeholder", path, rows.LogPos())
			}
		}
	}
	placeholder := []byte{0xff, 0xff, 0xff, 0, 0, 0, 1, 0, 2, 0, 0}
	for n := range len(placeholder) + 1 {
		if e := Event(AppendEvent(nil, Header{}, TypeWriteRows, 0, 0, placeholder[:n])); e.IsPlaceholder() != (n == len(placeholder)) {
			t.Errorf("with %d bytes, IsPlaceholder is %v", n, e.IsPlaceholder())
		}
	}
}

func payload(compression uint64, data []byte) Event {
	header := appendPacked([]byte{payloadCompression, byte(packedSize(compression))}, compression)
	return AppendEvent(nil, Header{}, TypePayload, 0, 0, header, []byte{payloadEnd}, data)
}

func TestUnpack(t *testing.T) {
	var u Unpacker
	unpack := func(e Event) (all []Event, err error) {
		err = u.Unpack(e, func(e Event) error {
			all = append(all, slices.Clone(e))
			return nil
		})
		return all, err
	}
	var want []Event
	var bare []byte
	for _, size := range []int{0, 2 << 20, 40 << 10, 9} {
		e := Event(AppendEvent(nil, Header{}, TypeRowsQuery, 0, 0, bytes.Repeat([]byte{byte(size)}, size)))
		want = append(want, slices.Clone(e))
		le.PutUint32(e[9:], uint32(len(e)-ChecksumSize))
		bare = append(bare, e[:len(e)-ChecksumSize]...)
	}
	encoder, err := zstd.NewWriter(nil)
	check(t, err)
	packed := encoder.EncodeAll(bare, nil)

	bad := []Event{payload(7, packed), payload(compressionZstd, bare), payload(compressionNone, bare[:len(bare)-1]), payload(compressionZstd, nil)}
	for n := 1; n < len(packed); n += 7 {
		bad = append(bad, payload(compressionZstd, packed[:n]))
	}
	for i, e := range bad {
		if _, err := unpack(e); !errors.Is(err, ErrMalformed) {
			t.Errorf("bad payload %d: got %v", i, err)
		}
	}
	for _, e := range []Event{payload(compressionZstd, packed), payload(compressionNone, bare)} {
		if got, err := unpack(e); err != nil || !bytes.Equal(slices.Concat(got...), slices.Concat(want...)) {
			t.Errorf("got %d other events, %v", len(got), err)
		}
	}

	recorded := firstOfType(t, "8.4.2-compressed/binlog.000001", TypePayload)
	got, err := unpack(recorded)
	check(t, err)
	if !slices.EqualFunc(got, theirs(t, recorded).(*replication.TransactionPayloadEvent).Events, func(a Event, b *replication.BinlogEvent) bool {
		return a.Intact() && bytes.Equal(a.Body(), b.RawData[HeaderSize:])
	}) {
		t.Error("go-mysql finds other events in a recorded payload")
	}
	stop := errors.New("stop")
	if err := u.Unpack(recorded, func(Event) error { return stop }); !errors.Is(err, stop) {
		t.Errorf("got %v", err)
	}
}

func TestPositions(t *testing.T) {
	got, err := ParsePosition(" my.bin.1000000 : 5000000000\r\n")
	if err != nil || got != (Position{"my.bin.1000000", 5e9}) || got.Compare(Position{"my.bin.999999", 6e9}) <= 0 {
		t.Errorf("got %v, %v", got, err)
	}
	for _, text := range []string{"", "binlog.000001", "binlog.000001:-4", "binlog.index:4", "binlog.1:4", ".000001:4", "binlog.000001:4:5"} {
		if _, err := ParsePosition(text); err == nil {
			t.Errorf("took %q", text)
		}
	}
}

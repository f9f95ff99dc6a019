package binlog

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

// Whatever is damaged, IntactRun vouches for no event that Intact would not.
func TestIntactRunAgreesWithIntact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var b []byte
		for _, body := range rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 0, 200), 1, 20).Draw(t, "bodies") {
			b = AppendEvent(b, Header{Timestamp: uint32(len(b))}, TypeQuery, 0, 0, body)
		}
		b = b[:len(b)-rapid.IntRange(0, 20).Draw(t, "cut")]
		for range rapid.IntRange(0, 2).Draw(t, "damaged bytes") {
			b[rapid.IntRange(0, len(b)-1).Draw(t, "at")] ^= rapid.ByteMin(1).Draw(t, "bits")
		}
		want := 0
		for e := FirstOf(b); len(e) >= HeaderSize+ChecksumSize; e = FirstOf(b[want:]) {
			want += len(e)
			if !e.Intact() {
				want = 0
				break
			}
		}
		before := bytes.Clone(b)
		if got := IntactRun(b); got != want || !bytes.Equal(b, before) {
			t.Fatalf("got %d, want %d; the bytes are as before: %v", got, want, bytes.Equal(b, before))
		}
	})
}

func BenchmarkIntactRun(b *testing.B) {
	var block []byte
	for n := 0; len(block) < 256<<10; n++ {
		block = AppendEvent(block, Header{}, TypeQuery, 0, 0, make([]byte, []int{56, 50, 40, 210, 8}[n%5]))
	}
	b.SetBytes(int64(len(block)))
	for b.Loop() {
		IntactRun(block)
	}
}

func TestScannerIntactAgreesWithIntact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var b []byte
		for _, body := range rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 1, 200), 1, 30).Draw(t, "bodies") {
			b = AppendEvent(b, Header{}, TypeQuery, 0, 0, body)
			if rapid.IntRange(0, 7).Draw(t, "damaged") == 7 {
				b[len(b)-ChecksumSize-1]++
			}
		}
		s := NewScanner(bytes.NewReader(b), rapid.IntRange(20, 2000).Draw(t, "block"))
		for e, err := s.Next(); err == nil; e, err = s.Next() {
			if rapid.IntRange(0, 4).Draw(t, "asks") > 0 && s.Intact(e) != e.Intact() {
				t.Fatalf("the scanner is wrong about %x", e)
			}
		}
	})
}

// Patching gives the checksum that sealing would, and never fixes a damaged event.
func TestPatchKeepsTheChecksum(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.OneOf(rapid.IntRange(8, 5000), rapid.IntRange(1<<22-40, 1<<22+5000)).Draw(t, "size")
		e := Event(AppendEvent(nil, Header{}, TypeWriteRows, 0, 4, bytes.Repeat([]byte{rapid.Byte().Draw(t, "filler")}, size)))
		damaged := rapid.Bool().Draw(t, "damaged")
		if damaged {
			e[rapid.IntRange(HeaderSize, len(e)-1).Draw(t, "at")]++
		}
		end, id := rapid.Int64Min(0).Draw(t, "end"), rapid.Uint64Max(1<<48-1).Draw(t, "id")
		e.SetTableID(id)
		e.Place(end)
		if e.Intact() == damaged || e.LogPos() != uint32(end) || e.TableID() != id {
			t.Fatalf("intact: %v, end %d, table %d", e.Intact(), e.LogPos(), e.TableID())
		}
	})
}

func BenchmarkPlace(b *testing.B) {
	e := Event(AppendEvent(nil, Header{}, TypeQuery, 0, 0, make([]byte, 56)))
	for n := int64(0); b.Loop(); n++ {
		e.Place(n)
	}
}

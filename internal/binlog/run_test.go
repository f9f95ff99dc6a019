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
			if want += len(e); !e.Intact() {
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

package varint

import (
	"testing"

	"pgregory.net/rapid"
)

func TestRoundTripAndEveryShorterPrefix(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		u, i, s := rapid.Uint64().Draw(t, "unsigned"), rapid.Int64().Draw(t, "signed"), rapid.String().Draw(t, "text")
		b := append(AppendBytes(Append(Append(nil, u), i), s), "end"...)
		for n := range len(b) + 1 {
			in := Reader{Rest: b[:n]}
			gotU, gotI, gotS, end := in.Uint(), in.Int(), in.Bytes(), in.Fixed(3)
			same := gotU == u && gotI == i && string(gotS) == s && string(end) == "end"
			if whole := n == len(b); in.Short == whole || same != whole || len(in.Rest) > 0 {
				t.Fatalf("%d of %d bytes: got %d, %d, %q, %q; short: %v", n, len(b), gotU, gotI, gotS, end, in.Short)
			}
		}
	})
}

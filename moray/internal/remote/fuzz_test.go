package remote

import (
	"bufio"
	"bytes"
	"testing"
)

// A frame is only as large as the bytes that have come, whatever length it claims.
func FuzzFrames(f *testing.F) {
	f.Add([]byte("b\x00c\x02{}t\x01x"))
	f.Add([]byte("t\x80\x80\x80\x80\x08")) // claims 2 GiB
	f.Fuzz(func(t *testing.T, data []byte) {
		l := &link{in: bufio.NewReader(bytes.NewReader(data))}
		for {
			kind, payload, err := l.read()
			if cap(payload) > 2*len(data)+2*window {
				t.Fatalf("%d bytes have made a buffer of %d", len(data), cap(payload))
			} else if err != nil {
				return
			} else if kind == frameHeartbeat || !bytes.Contains(data, payload) {
				t.Fatalf("frame %q with %q", kind, payload)
			}
		}
	})
}

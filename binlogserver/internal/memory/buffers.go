package memory

import (
	"sync"
	"sync/atomic"
)

const (
	// LargeBuffer is where larger reads and writes stop being cheaper.
	LargeBuffer = 256 << 10
	smallBuffer = 16 << 10
	// maxLargeBuffers serves 64 dumps at full speed, since each takes two.
	maxLargeBuffers = 128
)

var (
	largeBuffers = sync.Pool{New: func() any { return new([LargeBuffer]byte) }}
	smallBuffers = sync.Pool{New: func() any { return new([smallBuffer]byte) }}
	largeInUse   atomic.Int32
)

// GetBuffer returns a buffer for I/O. A client that stops reading keeps its buffers
// in use, so they are small once many large ones are.
func GetBuffer() []byte {
	if largeInUse.Add(1) <= maxLargeBuffers {
		return largeBuffers.Get().(*[LargeBuffer]byte)[:]
	}
	largeInUse.Add(-1)
	return smallBuffers.Get().(*[smallBuffer]byte)[:]
}

// PutBuffer takes back what GetBuffer returned.
func PutBuffer(b []byte) {
	if len(b) == smallBuffer {
		smallBuffers.Put((*[smallBuffer]byte)(b))
		return
	}
	largeInUse.Add(-1)
	largeBuffers.Put((*[LargeBuffer]byte)(b))
}

package memory

import "testing"

func TestLeasesShareABudget(t *testing.T) {
	budget := NewBudget(100, "Tests")
	first, second := budget.Lease(10), budget.Lease(10)
	resize := func(l *Lease, size int, fits bool) {
		t.Helper()
		before := l.Size()
		if err := l.Resize(size); (err == nil) != fits || err != nil && l.Size() != before {
			t.Fatalf("resizing from %d to %d gives %d, %v", before, size, l.Size(), err)
		}
	}
	resize(&first, 111, false)
	resize(&first, 110, true)
	resize(&second, 10, true) // its allowance
	resize(&second, 11, false)
	first.ShrinkTo(60)
	resize(&second, 60, true)
	first.ShrinkTo(0)
	second.ShrinkTo(0)
	resize(&second, 110, true)
}

func TestBuffersAreSmallWhileManyAreInUse(t *testing.T) {
	var held [][]byte
	for range maxLargeBuffers + 1 {
		held = append(held, GetBuffer())
	}
	if large, small := len(held[maxLargeBuffers-1]), len(held[maxLargeBuffers]); large != LargeBuffer || small != smallBuffer {
		t.Fatalf("the last two buffers have %d and %d bytes", large, small)
	}
	for _, b := range held {
		PutBuffer(b)
	}
	if n := largeInUse.Load(); n != 0 {
		t.Fatalf("%d are still counted", n)
	}
}

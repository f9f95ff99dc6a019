package rowcodec

import "github.com/binweave/binweave/internal/varint"

// maxDimensions is those of the widest VECTOR.
const maxDimensions = 16383

// Kinds of well-known binary. Each multiple kind is its part's plus three.
const (
	wkbPoint = iota + 1
	wkbLine
	wkbPolygon
	wkbCollection = 7
)

// checkGeometry accepts a shape as MySQL stores it: an SRID and little-endian
// well-known binary, or no bytes, which a column that was added NOT NULL has.
func checkGeometry(b []byte) error {
	if len(b) == 0 {
		return nil
	}
	r := wkb{varint.Reader{Rest: b}}
	r.Fixed(4)
	r.shape(0, 0)
	if r.Short || len(r.Rest) > 0 {
		return refuse(b, "is not a shape: an SRID and little-endian WKB")
	}
	return nil
}

// wkb sets Short for any fault.
type wkb struct{ varint.Reader }

func (r *wkb) count(least uint64) uint64 {
	n := littleEndian(r.Fixed(4))
	r.Short = r.Short || n < least
	return n
}

func (r *wkb) shape(want uint64, depth int) {
	order, kind := littleEndian(r.Fixed(1)), r.count(wkbPoint)
	if r.Short = r.Short || order != 1 || kind > wkbCollection || want != 0 && kind != want || depth > maxDepth; r.Short {
		return
	}
	switch kind {
	case wkbPoint:
		r.Fixed(16)
	case wkbLine:
		r.Fixed(16 * r.count(1))
	case wkbPolygon:
		for n := r.count(1); n > 0 && !r.Short; n-- {
			r.Fixed(16 * r.count(1))
		}
	case wkbCollection:
		for n := r.count(0); n > 0 && !r.Short; n-- {
			r.shape(0, depth+1)
		}
	default:
		for n := r.count(1); n > 0 && !r.Short; n-- {
			r.shape(kind-3, depth+1)
		}
	}
}

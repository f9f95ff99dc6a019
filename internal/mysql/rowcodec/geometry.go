package rowcodec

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
	r := wkb{rest: b}
	r.take(4)
	r.shape(0, 0)
	if r.bad || len(r.rest) > 0 {
		return refuse(b, "is not a shape: an SRID and little-endian WKB")
	}
	return nil
}

type wkb struct {
	rest []byte
	bad  bool
}

func (r *wkb) take(n uint64) (b []byte) {
	if r.bad = r.bad || n > uint64(len(r.rest)); !r.bad {
		b, r.rest = r.rest[:n], r.rest[n:]
	}
	return b
}

func (r *wkb) count(least uint64) uint64 {
	n := littleEndian(r.take(4))
	r.bad = r.bad || n < least
	return n
}

func (r *wkb) shape(want uint64, depth int) {
	order, kind := littleEndian(r.take(1)), r.count(wkbPoint)
	if r.bad = r.bad || order != 1 || kind > wkbCollection || want != 0 && kind != want || depth > maxDepth; r.bad {
		return
	}
	switch kind {
	case wkbPoint:
		r.take(16)
	case wkbLine:
		r.take(16 * r.count(1))
	case wkbPolygon:
		for n := r.count(1); n > 0 && !r.bad; n-- {
			r.take(16 * r.count(1))
		}
	case wkbCollection:
		for n := r.count(0); n > 0 && !r.bad; n-- {
			r.shape(0, depth+1)
		}
	default:
		for n := r.count(1); n > 0 && !r.bad; n-- {
			r.shape(kind-3, depth+1)
		}
	}
}

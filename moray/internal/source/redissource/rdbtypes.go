package redissource

// skipValue reports whether it knows a type, by its number in Redis's rdb.h.
func (f *rdb) skipValue(kind byte) bool {
	if f.version >= valkeyFormat && kind >= valkeyExpiringHash {
		return f.skipValkeyValue(kind)
	}
	field := func() { f.length(); f.strings(2) } // with its expiry
	switch kind {
	case 0, 9, 10, 11, 12, 13, 16, 17, 20, 23: // a string, or all elements packed into one
		f.stored()
	case 1, 2, 14: // list, set, list of ziplists
		f.strings(f.length())
	case 3: // sorted set with scores in text, whose length is 253 or more for NaN and the infinities
		f.each(func() {
			f.stored()
			if f.err == nil {
				if n := f.byte(); n < 253 {
					f.take(int(n))
				}
			}
		})
	case 4: // hash
		f.strings(2 * f.length())
	case 5: // sorted set
		f.each(func() { f.stored(); f.take(8) })
	case 7: // a module's
		f.length()
		f.moduleValues()
	case 18: // list of listpacks
		f.each(func() { f.length(); f.stored() })
	case 15, 19, 21, 26, 27:
		f.stream(kind)
	case 22: // hash whose fields expire
		f.each(field)
	case 24: // the same, after the earliest expiry
		f.take(8)
		f.each(field)
	case 25: // the same, packed
		f.take(8)
		f.stored()
	case 28:
		f.array()
	default:
		return false
	}
	return true
}

func (f *rdb) moduleValues() {
	for f.err == nil {
		switch f.length() {
		case 0:
			return
		case 1, 2:
			f.length()
		case 3:
			f.take(4)
		case 4:
			f.take(8)
		case 5:
			f.stored()
		default:
			f.err = errMalformed
		}
	}
}

// stream reads one. Each later type adds to the one before.
func (f *rdb) stream(kind byte) {
	const idSize, timeSize = 16, 8
	ids := func() { f.each(func() { f.take(idSize) }) }
	f.strings(2 * f.length())
	f.lengths(3)
	if kind >= 19 { // the length and the last id, then the first id, the last deleted and the number added
		f.lengths(5)
	}
	f.each(func() { // groups
		f.stored()
		f.lengths(2)
		if kind >= 19 {
			f.length()
		}
		f.each(func() { f.take(idSize + timeSize); f.length() }) // pending entries
		f.each(func() {                                          // consumers
			f.stored()
			f.take(timeSize)
			if kind >= 21 {
				f.take(timeSize)
			}
			ids()
		})
		if kind >= 27 { // entries handed back
			ids()
		}
	})
	if kind >= 26 { // what makes XADD idempotent, by producer
		f.lengths(2)
		f.each(func() {
			f.stored()
			f.each(func() { f.stored(); f.lengths(2) })
		})
		f.lengths(2)
	}
}

func (f *rdb) array() {
	count := f.length()
	if hasCursor := f.length() != 0; hasCursor {
		f.length()
	}
	f.times(count, func() {
		f.length()
		if tag := f.length(); tag == 1 || tag == 2 { // an integer or a float
			f.take(8)
		} else {
			f.stored()
		}
	})
}

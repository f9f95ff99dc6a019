package binlog

import (
	"cmp"
	"math"
	"slices"
)

// GTIDSet is a set of transactions, updated in place. The zero value is empty.
// Any number of goroutines may read a set that none changes.
type GTIDSet struct {
	runs []run // sorted by series; none is empty
}

// run is the part of a set that belongs to one series.
type run struct {
	Series
	spans []span // sorted, neither overlapping nor adjacent
}

type span struct{ first, last int64 }

func (s *GTIDSet) find(series *Series) (int, bool) {
	lo, hi := 0, len(s.runs)
	for lo < hi {
		mid := (lo + hi) / 2
		switch c := s.runs[mid].compare(series); {
		case c == 0:
			return mid, true
		case c < 0:
			lo = mid + 1
		default:
			hi = mid
		}
	}
	return lo, false
}

// reaching returns the index of the first span that ends at n or later.
func reaching(spans []span, n int64) int {
	i, _ := slices.BinarySearchFunc(spans, n, func(s span, n int64) int { return cmp.Compare(s.last, n) })
	return i
}

// Add puts g into the set. The zero GTID adds nothing.
func (s *GTIDSet) Add(g GTID) { s.AddRange(g.Series, g.Number, g.Number) }

// AddRange puts the numbers first to last of a series into the set.
func (s *GTIDSet) AddRange(series Series, first, last int64) {
	if first, last = max(first, 1), min(last, MaxGTIDNumber); first > last {
		return
	}
	at, ok := s.find(&series)
	if !ok {
		s.runs = slices.Insert(s.runs, at, run{series, []span{{first, last}}})
		return
	}
	spans := s.runs[at].spans
	if top := &spans[len(spans)-1]; top.last+1 == first {
		top.last = last
		return
	}
	i := reaching(spans, first-1)
	j := i
	for ; j < len(spans) && spans[j].first <= last+1; j++ {
		first, last = min(first, spans[j].first), max(last, spans[j].last)
	}
	s.runs[at].spans = slices.Replace(spans, i, j, span{first, last})
}

// AddSet puts all of o into the set.
func (s *GTIDSet) AddSet(o *GTIDSet) {
	for _, r := range o.runs {
		if at, ok := s.find(&r.Series); ok {
			s.runs[at].spans = normalize(slices.Concat(s.runs[at].spans, r.spans))
		} else {
			s.runs = slices.Insert(s.runs, at, run{r.Series, slices.Clone(r.spans)})
		}
	}
}

// normalize sorts spans and joins those that touch, in place.
func normalize(spans []span) []span {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	out := spans[:1]
	for _, sp := range spans[1:] {
		if top := &out[len(out)-1]; sp.first <= top.last+1 {
			top.last = max(top.last, sp.last)
		} else {
			out = append(out, sp)
		}
	}
	return out
}

// setOf builds a set from runs in any order, in n log n time.
func setOf(runs []run) *GTIDSet {
	slices.SortFunc(runs, func(a, b run) int { return a.compare(&b.Series) })
	s := &GTIDSet{}
	for _, r := range runs {
		if n := len(s.runs); n > 0 && s.runs[n-1].Series == r.Series {
			s.runs[n-1].spans = append(s.runs[n-1].spans, r.spans...)
		} else if len(r.spans) > 0 {
			s.runs = append(s.runs, r)
		}
	}
	for i := range s.runs {
		s.runs[i].spans = normalize(s.runs[i].spans)
	}
	return s
}

// Contains reports whether g is in the set.
func (s *GTIDSet) Contains(g GTID) bool {
	at, ok := s.find(&g.Series)
	if !ok {
		return false
	}
	spans := s.runs[at].spans
	if g.Number > spans[len(spans)-1].last {
		return false
	}
	return spans[reaching(spans, g.Number)].first <= g.Number
}

// Last returns the highest number that the set has of a series, or 0.
func (s *GTIDSet) Last(series Series) int64 {
	at, ok := s.find(&series)
	if !ok {
		return 0
	}
	spans := s.runs[at].spans
	return spans[len(spans)-1].last
}

// ContainsSet reports whether all of o is in the set.
func (s *GTIDSet) ContainsSet(o *GTIDSet) bool { return o.Minus(s).IsEmpty() }

// Minus returns what the set holds and o does not.
func (s *GTIDSet) Minus(o *GTIDSet) *GTIDSet {
	out := &GTIDSet{}
	for _, r := range s.runs {
		var holes []span
		if at, ok := o.find(&r.Series); ok {
			holes = o.runs[at].spans
		}
		var kept []span
		for _, sp := range r.spans {
			for i := reaching(holes, sp.first); i < len(holes) && holes[i].first <= sp.last; i++ {
				if holes[i].first > sp.first {
					kept = append(kept, span{sp.first, holes[i].first - 1})
				}
				sp.first = holes[i].last + 1
			}
			if sp.first <= sp.last {
				kept = append(kept, sp)
			}
		}
		if len(kept) > 0 {
			out.runs = append(out.runs, run{r.Series, kept})
		}
	}
	return out
}

// Filter returns a copy that holds only the series that keep accepts.
func (s *GTIDSet) Filter(keep func(Series) bool) *GTIDSet {
	out := &GTIDSet{runs: make([]run, 0, len(s.runs))}
	for _, r := range s.runs {
		if keep(r.Series) {
			out.runs = append(out.runs, run{r.Series, slices.Clone(r.spans)})
		}
	}
	return out
}

// Clone returns an independent copy.
func (s *GTIDSet) Clone() *GTIDSet { return s.Filter(func(Series) bool { return true }) }

// Series lists the series of which the set holds anything.
func (s *GTIDSet) Series() []Series {
	out := make([]Series, len(s.runs))
	for i, r := range s.runs {
		out[i] = r.Series
	}
	return out
}

// IsEmpty reports whether the set holds nothing.
func (s *GTIDSet) IsEmpty() bool { return len(s.runs) == 0 }

// HasTags reports whether the set holds a tagged GTID.
func (s *GTIDSet) HasTags() bool {
	return slices.ContainsFunc(s.runs, func(r run) bool { return r.Tag != "" })
}

// Count returns the number of transactions, or MaxInt64 if there are more.
func (s *GTIDSet) Count() int64 {
	var n int64
	for _, r := range s.runs {
		for _, sp := range r.spans {
			n += min(sp.last-sp.first+1, math.MaxInt64-n)
		}
	}
	return n
}

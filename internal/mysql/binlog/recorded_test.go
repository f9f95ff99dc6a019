package binlog

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// tester is what *testing.T, *testing.F and *rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(string, ...any)
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

const recordings = "../../../testdata/recorded/"

func recordedFiles(t tester) []string {
	paths, err := filepath.Glob(recordings + "*/binlog.0*")
	if len(paths) == 0 {
		t.Fatalf("no recorded binlogs: %v", err)
	}
	return paths
}

// readEvents returns a file's events, each with a checksum.
func readEvents(t tester, path string) (events []Event) {
	var checksums bool
	b, err := os.ReadFile(path)
	check(t, err)
	in := bytes.NewReader(b)
	check(t, ReadMagic(in))
	for s := NewScanner(in, 4096); ; {
		e, err := s.Next()
		if errors.Is(err, io.EOF) {
			return events
		}
		check(t, err)
		if e.Type() == TypeFormatDescription {
			format, err := ParseFormat(e)
			check(t, err)
			checksums = format.Checksums
		} else if !checksums {
			e = AddChecksum(nil, e)
		} else if !e.Intact() {
			t.Fatalf("%s: bad checksum before %d", path, e.LogPos())
		}
		events = append(events, slices.Clone(e))
	}
}

func firstOfType(t tester, file string, kind Type) Event {
	events := readEvents(t, recordings+file)
	return events[slices.IndexFunc(events, func(e Event) bool { return e.Type() == kind })]
}

// transactions splits events where the server did: at GTID events.
func transactions(events []Event) (all [][]Event) {
	for _, e := range events {
		switch t := e.Type(); {
		case t.OpensTransaction():
			all = append(all, []Event{e})
		case len(all) > 0 && t != TypeRotate && t != TypeStop:
			all[len(all)-1] = append(all[len(all)-1], e)
		}
	}
	return all
}

// steps returns the steps of a transaction, and checks that only the last ends it.
func steps(t tester, txn []Event) (all []Step) {
	var b Boundary
	visit := func(e Event) error {
		step, _, err := b.Next(e)
		all = append(all, step)
		return err
	}
	for _, e := range txn[1:] {
		if e.Type() == TypePayload {
			check(t, new(Unpacker).Unpack(e, visit))
		} else {
			check(t, visit(e))
		}
	}
	if slices.IndexFunc(all, Step.Ends) != len(all)-1 {
		t.Fatalf("the transaction whose GTID ends at %d has the steps %v", txn[0].LogPos(), all)
	}
	return all
}

func TestBoundaryEndsTransactionsWhereTheServerDid(t *testing.T) {
	seen := map[Step]bool{}
	for _, path := range recordedFiles(t) {
		events := readEvents(t, path)
		for _, txn := range transactions(events) {
			for _, step := range steps(t, txn) {
				seen[step] = true
			}
		}
	}
	for _, step := range []Step{StepBegin, StepXAStart, StepXAEnd, StepCommit, StepAlone, StepXAPrepare, StepXACommit, StepXARollback} {
		if !seen[step] {
			t.Errorf("no recorded event has step %d", step)
		}
	}
}

func TestRecordedEventsAreWrittenBackUnchanged(t *testing.T) {
	seen := map[Type]int{}
	same := func(path string, got, want Event) {
		t.Helper()
		seen[want.Type()]++
		if !bytes.Equal(got, want) {
			t.Fatalf("%s: %s\n got %x\nwant %x", path, want.Type(), got, want)
		}
	}
	start := func(e Event) int64 { return int64(e.LogPos()) - int64(len(e)) }
	for _, path := range recordedFiles(t) {
		events := readEvents(t, path)
		for _, txn := range transactions(events) {
			var g GTIDEvent
			want := txn[0]
			check(t, g.Parse(want))
			if want.Type() == TypeAnonymousGTID {
				g.GTID = GTID{Series{UUID: UUID{15: 7}}, 5}
				want[4], want[HeaderSize+16], want[HeaderSize+17] = byte(TypeGTID), 7, 5
				want.Seal(int64(want.LogPos()))
				seen[TypeAnonymousGTID]++
			}
			if seconds := g.CommitTime / 1e6; seconds < int64(g.Timestamp) || seconds > int64(g.Timestamp)+60 {
				t.Fatalf("%s: commit time %d for header time %d", path, g.CommitTime, g.Timestamp)
			}
			same(path, g.Append(nil, start(want), int64(len(slices.Concat(txn[1:]...)))), want)
		}
		for _, e := range events {
			switch e.Type() {
			case TypeRotate:
				next, err := ParseRotate(e)
				check(t, err)
				same(path, AppendRotate(nil, e.Header(), start(e), next), e)
			case TypePreviousGTIDs:
				set, err := DecodeGTIDSet(e.Body())
				check(t, err)
				if e.Body()[7] == 1 && !set.HasTags() {
					continue // MySQL 9.6 always uses the tagged form, which old clients cannot read
				}
				same(path, AppendPreviousGTIDs(nil, e.Header(), start(e), set), e)
			case TypeQuery:
				q, err := ParseQuery(e)
				check(t, err)
				again := Event(AppendQueryLike(nil, e, q, string(q.SQL)))
				again.Seal(int64(e.LogPos()))
				same(path, again, e)
			}
		}
	}
	for _, kind := range []Type{TypeGTID, TypeAnonymousGTID, TypeTaggedGTID, TypeRotate, TypePreviousGTIDs, TypeQuery} {
		if seen[kind] == 0 {
			t.Errorf("no %s was recorded", kind)
		}
	}
}

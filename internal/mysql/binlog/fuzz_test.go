package binlog

import (
	"bytes"
	"testing"
)

// sameForms checks that a set survives both of its forms.
func sameForms(t *testing.T, set *GTIDSet) {
	parsed, err := ParseGTIDSet(set.String())
	check(t, err)
	decoded, err := DecodeGTIDSet(set.Encode(nil))
	check(t, err)
	if !bytes.Equal(parsed.Encode(nil), set.Encode(nil)) || decoded.String() != set.String() || !set.Minus(parsed).IsEmpty() {
		t.Fatalf("%s became %s and %s", set, parsed, decoded)
	}
}

var seedSets = []string{"", uuidA + ":1-5:7,\n" + uuidB + ":9223372036854775806", uuidA + ":3:ops:1-2:_x:9"}

func FuzzGTIDSetText(f *testing.F) {
	for _, text := range seedSets {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if set, err := ParseGTIDSet(text); err == nil {
			sameForms(t, set)
		}
		_, _ = ParseGTID(text)
	})
}

func FuzzGTIDSetEncoding(f *testing.F) {
	for _, text := range seedSets {
		set, err := ParseGTIDSet(text)
		check(f, err)
		f.Add(set.Encode(nil))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if set, err := DecodeGTIDSet(b); err == nil {
			sameForms(t, set)
		}
	})
}

// FuzzEvent gives every event to every parser, whatever its type.
func FuzzEvent(f *testing.F) {
	seen := map[[2]int]bool{}
	for _, path := range recordedFiles(f) {
		events := readEvents(f, path)
		for _, e := range events {
			if kind := [2]int{int(e.Type()), min(len(e)/64, 3)}; !seen[kind] && len(e) < 1000 {
				seen[kind] = true
				f.Add([]byte(e))
			}
		}
	}
	f.Add(AppendHeartbeat(nil, 1, Position{"binlog.000001", 1 << 33}, true))
	f.Add(make([]byte, HeaderSize))
	var unpacker Unpacker
	f.Fuzz(func(t *testing.T, b []byte) {
		if len(b) < HeaderSize {
			return
		}
		e := Event(b)
		FirstOf(e)
		e.Intact()
		e.IsOnePhase()
		e.IsPlaceholder()
		HeartbeatOffset(e, 0)
		_, _ = ParseFormat(e)
		_, _ = ParseRotate(e)
		_, _ = ParseTableMap(e)
		_, _, _ = new(Boundary).Next(e)
		if e.HasTableID() {
			_, _, _ = e.TableID(), e.EndsStatement(), e.TableShape()
		}
		if q, err := ParseQuery(e); err == nil {
			_, _ = q.SQLMode(), q.XID()
			if again, err := ParseQuery(AppendQueryLike(nil, e, q, "BEGIN")); err != nil || string(again.SQL) != "BEGIN" {
				t.Fatalf("got %q, %v", again.SQL, err)
			}
		}
		if e.Type() == TypePayload {
			_ = unpacker.Unpack(e, func(inner Event) error {
				if !inner.Intact() {
					t.Fatalf("unpacked %x", inner)
				}
				return nil
			})
		}
		var g, again GTIDEvent
		if g.Parse(e) == nil && g.GTID.Number != 0 {
			written := g.Append(nil, FirstEvent, 100)
			check(t, again.Parse(written))
			if again.GTID != g.GTID || again.CommitTime != g.CommitTime || again.Length != 0 && again.Length != int64(len(written))+100 {
				t.Fatalf("%+v became %+v", g, again)
			}
		}
	})
}

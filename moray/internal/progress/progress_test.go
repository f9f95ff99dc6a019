package progress

import (
	"reflect"
	"slices"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
)

func gtid(server byte, n int64) binlog.GTID {
	return binlog.GTID{Series: binlog.Series{UUID: binlog.UUID{server}}, Number: n}
}

func markOf(ids ...binlog.GTID) Mark {
	var origins []change.Origin
	for _, id := range ids {
		origins = append(origins, change.Origin{Server: binlog.UUID{9}, GTID: id})
	}
	return MarkOf(origins)
}

func TestMarkBoundsEachSeries(t *testing.T) {
	if m := markOf(gtid(1, 5)); m.Origin.GTID != gtid(1, 5) || m.Bounds != nil {
		t.Errorf("the mark of one transaction is %+v", m)
	}
	m := markOf(gtid(1, 5), gtid(2, 1), gtid(1, 3), gtid(1, 8))
	if want := []binlog.GTID{gtid(1, 3), gtid(1, 8), gtid(2, 1), gtid(2, 1)}; !slices.Equal(m.Bounds, want) {
		t.Errorf("the bounds are %v, want %v", m.Bounds, want)
	}
	if back, err := Decode(m.Encode()); err != nil || !reflect.DeepEqual(back, m) {
		t.Errorf("%+v is read back as %+v: %v", m, back, err)
	}
}

func TestACommitIsAnEchoWholeOrNotAtAll(t *testing.T) {
	for last, want := range map[int64][2]bool{2: {false, false}, 5: {false, true}, 8: {true, false}} {
		echo, err := markOf(gtid(1, 3), gtid(1, 8)).IsEcho(func(o change.Origin) (bool, error) { return o.GTID.Number <= last, nil })
		if got := [2]bool{echo, change.IsHalt(err)}; got != want {
			t.Errorf("for a target that has up to %d, echo and halt are %v, want %v", last, got, want)
		}
	}
}

package alarm

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func TestAnAlarmKeepsItsStartAndIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		b, began := NewBoard(zap.New(core)), time.Now()
		b.Set(Disk, "", errors.New("full"))
		time.Sleep(time.Minute)
		b.Set(Disk, "", errors.New("still full"))
		if all := b.List(); len(all) != 1 || all[0].Message != "still full" || !all[0].Since.Equal(began) {
			t.Errorf("got %+v", all)
		}
		b.Set(Disk, "", nil)
		b.Set(Disk, "", nil)
		if all := b.List(); all == nil || len(all) != 0 || logs.Len() != 2 {
			t.Errorf("got %+v, and the log %v", all, logs.All())
		}
	})
}

func TestOrder(t *testing.T) {
	b := NewBoard(zap.NewNop())
	for _, a := range [][2]string{{Unmerged, "west"}, {Etcd, ""}, {Unmerged, "east"}, {Disk, ""}} {
		b.Set(a[0], a[1], errors.New(a[0]+" "+a[1]+";"))
	}
	listed := ""
	for _, a := range b.List() {
		listed += a.Message
	}
	if want := "disk ;etcd ;unmerged east;unmerged west;"; listed != want {
		t.Errorf("got %q, want %q", listed, want)
	}
	if a, raised := b.First(NoLeader, Unmerged, Etcd, Disk); !raised || a.Name != Etcd {
		t.Errorf("the first is %+v", a)
	}
	if a, raised := b.First(NoLeader); raised {
		t.Errorf("got %+v, which was never raised", a)
	}
}

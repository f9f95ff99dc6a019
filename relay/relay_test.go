package relay

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/testkit/faultfs"
)

func TestWait(t *testing.T) {
	const quota = 4 * window
	r := open(t, vfs.NewMem(), quota)
	defer r.Close()
	q, _ := reopen(t, r, "east")
	// These steps keep out of Pebble, whose goroutines live outside the fake clock.
	synctest.Test(t, func(t *testing.T) {
		q.consumed = make(chan struct{}, 1)
		waits := func(why string, want time.Duration) {
			t.Helper()
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			start := time.Now()
			if err := q.Wait(ctx); time.Since(start) != want || (err != nil) != (want == time.Hour) {
				t.Fatalf("%s: waited %v, want %v; %v", why, time.Since(start), want, err)
			}
		}
		readAfter := func(d time.Duration) {
			time.AfterFunc(d, func() { _, _ = q.Read(make([]byte, 1)) })
		}
		check(t, q.Append(make([]byte, window)))
		waits("within the window", 0)
		check(t, q.Append(make([]byte, 1)))
		readAfter(stallTimeout / 2)
		waits("ahead of a reader that moves", stallTimeout/2)
		check(t, q.Append(make([]byte, quota-window+1)))
		waits("past the quota", time.Hour)
		readAfter(time.Minute)
		waits("back at the quota, ahead of a reader that stops", time.Minute+stallTimeout)
		waits("stalled", 0)
		q.SetReaderBusy(true)
		waits("in line behind other queues", busyStallTimeout)
		q.SetReaderBusy(true)
		waits("still in line, and stalled", 0)
		readAfter(0)
		synctest.Wait()
		time.AfterFunc(time.Second+stallTimeout/2, func() { q.SetReaderBusy(false) })
		waits("in line, and then held up", time.Second+stallTimeout/2+stallTimeout) // stallTimeout counts from then
	})
}

func TestSpoolsCountTowardsTheQuotaButCannotBlockAnEmptyQueue(t *testing.T) {
	r := open(t, vfs.NewMem(), window)
	defer r.Close()
	q, _ := reopen(t, r, "east")
	s := spool(t, q, make([]byte, 2*window))
	check(t, q.Wait(t.Context()))
	check(t, q.Append([]byte{1}))
	synctest.Test(t, func(t *testing.T) {
		q.consumed = make(chan struct{}, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if q.Wait(ctx) == nil {
			t.Fatal("the writer went on past the quota")
		}
	})
	q.consumed = make(chan struct{}, 1)
	check(t, q.DropSpool(s))
	check(t, q.Wait(t.Context()))
	if empty := spool(t, q, nil); q.HasSpool(s) || q.HasSpool(Spool{}) || !q.HasSpool(empty) {
		t.Error("only the empty spool should exist")
	}
}

func TestWriterReaderAndMaintenanceSideBySide(t *testing.T) {
	r := open(t, vfs.NewMem(), 1<<30)
	defer r.Close()
	appended := make(chan struct{}, 1)
	q, _ := reopen(t, r, "east")
	q.appended = appended
	size := 24 << 20
	if testing.Short() {
		size = 4 << 20
	}
	want := newNoise().next(size)
	var got []byte
	ctx, done := context.WithCancel(t.Context())
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		for rest := want; len(rest) > 0 && err == nil; rest = rest[min(len(rest), 70001):] {
			if len(rest)%5 == 0 {
				q.stall()
			}
			err = q.Append(rest[:min(len(rest), 70001)])
		}
		return err
	})
	g.Go(func() error {
		defer done()
		for p := make([]byte, 50000); len(got) < len(want) && ctx.Err() == nil; {
			n, err := q.Read(p)
			got = append(got, p[:n]...)
			if err := errors.Join(err, q.Trim(int64(len(got)))); err != nil {
				return err
			}
			if n == 0 {
				select {
				case <-appended:
				case <-ctx.Done():
				}
			}
		}
		return nil
	})
	g.Go(func() (err error) {
		for ctx.Err() == nil && err == nil {
			err = r.maintain(t.Context())
		}
		return err
	})
	check(t, g.Wait())
	if !bytes.Equal(got, want) {
		t.Fatal("the reader got other bytes")
	}
}

func diskUse(t *testing.T, disk vfs.FS) (size int64) {
	names, err := disk.List("relay")
	check(t, err)
	for _, name := range names {
		if info, err := disk.Stat("relay/" + name); err == nil { // or deleted meanwhile
			size += info.Size()
		}
	}
	return size
}

func TestDiskIsGivenBack(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes 96 MiB")
	}
	const size = 2 * compactAfter
	for _, how := range []string{"trim", "drop spool", "drop channel"} {
		t.Run(how, func(t *testing.T) {
			disk := vfs.NewMem()
			r := open(t, disk, 1<<30)
			defer r.Close()
			q, _ := reopen(t, r, "east")
			var s Spool
			q.stall()
			if how == "drop spool" {
				s = spool(t, q, make([]byte, size))
			} else {
				check(t, q.Append(make([]byte, size)))
			}
			check(t, errors.Join(r.maintain(t.Context()), r.maintain(t.Context())))
			if used := diskUse(t, disk); used < size {
				t.Fatalf("only %d bytes reached the disk", used)
			}
			switch how {
			case "trim":
				for p := make([]byte, pageSize); q.read < size; {
					_, err := q.Read(p)
					check(t, err)
				}
				check(t, q.Trim(size))
			case "drop spool":
				check(t, q.DropSpool(s))
			case "drop channel":
				check(t, r.Drop("east"))
			}
			check(t, r.maintain(t.Context()))
			// Pebble deletes a file in the background, once its own jobs have let go of it.
			for deadline := time.Now().Add(20 * time.Second); diskUse(t, disk) > 1<<20; time.Sleep(time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("%d bytes are still in use", diskUse(t, disk))
				}
			}
		})
	}
}

func TestQueueThatKeepsUpStaysOffTheDisk(t *testing.T) {
	disk := vfs.NewMem()
	r := open(t, disk, 1<<30)
	q, _ := reopen(t, r, "east")
	p := make([]byte, pageSize)
	for i := range int64(10) {
		check(t, q.Append(p))
		check(t, r.maintain(t.Context()))
		_, err := q.Read(p)
		check(t, errors.Join(err, q.Trim((i+1)*pageSize)))
	}
	check(t, r.Close())
	if used := diskUse(t, disk); used >= pageSize {
		t.Fatalf("%d bytes reached the disk", used)
	}
}

func TestDropIsDurableAndSparesOtherChannels(t *testing.T) {
	disk := faultfs.New()
	r := open(t, disk, 1<<30)
	defer r.Close()
	names := []string{"eas", "east", "east2", "version"}
	var s Spool
	for _, name := range names {
		q, _ := reopen(t, r, name)
		s = spool(t, q, []byte(name[:3]))
		check(t, q.Append([]byte(name)))
	}
	check(t, errors.Join(r.maintain(t.Context()), r.maintain(t.Context()), r.Drop("east")))
	after := open(t, disk.Crash(0, 0), 1<<30)
	defer after.Close()
	for _, name := range names {
		q, survived := reopen(t, after, name, s)
		if kept := name != "east"; q.HasSpool(s) != kept || kept && string(survived) != name || !kept && len(survived) > 0 {
			t.Errorf("%s: %q survived; spool: %v", name, survived, q.HasSpool(s))
		}
	}
}

func TestFullDiskIsAnErrorAndNoHang(t *testing.T) {
	disk := faultfs.New()
	r := open(t, disk, 1<<30)
	q, _ := reopen(t, r, "east")
	disk.FailIf(func(op errorfs.Op) bool {
		return op.Kind == errorfs.OpFileWrite && (strings.HasSuffix(op.Path, ".sst") || strings.HasSuffix(op.Path, ".blob"))
	})
	check(t, q.Append(make([]byte, pageSize)))
	check(t, r.maintain(t.Context()))
	maintain := r.maintain(t.Context())
	q.stall()
	for i, err := range []error{maintain, q.Append(make([]byte, 64<<20)), r.Drop("west"), r.Close()} {
		if !errors.Is(err, faultfs.ErrInjected) {
			t.Errorf("step %d: %v", i, err)
		}
	}
}

func TestDamagedPageIsAnErrorWithARemedy(t *testing.T) {
	disk := faultfs.New()
	r := open(t, disk, 1<<30)
	q, _ := reopen(t, r, "east")
	check(t, errors.Join(q.Append(make([]byte, 8<<10)), r.Close()))
	names, err := disk.List("relay")
	check(t, err)
	for _, name := range names {
		if b, _ := disk.ReadFile("relay/" + name); strings.HasSuffix(name, ".blob") {
			b[100]++
			check(t, disk.WriteFile("relay/"+name, b))
		}
	}
	r = open(t, disk, 1<<30)
	defer r.Close()
	_, err = r.Stored("east", 0).Read(make([]byte, 1))
	if err == nil || !strings.Contains(err.Error(), "move the relay folder away") {
		t.Fatalf("got %v", err)
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	disk := vfs.NewMem()
	r := open(t, disk, 0)
	check(t, errors.Join(r.db.Set(versionKey, []byte("2"), pebble.NoSync), r.Close()))
	if _, err := Open(Options{FS: disk, Dir: "relay"}); err == nil || !strings.Contains(err.Error(), "format version 2") {
		t.Fatalf("got %v", err)
	}
}

package faultfs

import (
	"bytes"
	"errors"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// start returns a disk whose file "f" holds a synced "old", that file, and a way to fail the next operation.
func start(t *testing.T, seed uint64) (*FS, vfs.File, func(Fault)) {
	disk := Seeded(seed)
	if err := disk.WriteFile("f", []byte("old")); err != nil {
		t.Fatal(err)
	}
	return disk, must(disk.OpenReadWrite("f", "")), func(fault Fault) {
		disk.Inject(func(errorfs.Op) Fault { disk.Heal(); return fault })
	}
}

func TestFailedSyncIsNotMadeUpFor(t *testing.T) {
	for fault, read := range map[Fault]string{SyncForgets: "new", SyncDrops: "old"} {
		lost := 0
		for seed := range uint64(20) {
			disk, file, failNext := start(t, seed)
			must(file.WriteAt([]byte("new"), 0))
			failNext(fault)
			if !errors.Is(file.Sync(), syscall.EIO) || file.Sync() != nil {
				t.Fatal("the first sync must fail, and the second pass")
			}
			if string(must(disk.Crash(100, 0).ReadFile("f"))) == "old" {
				lost++
				if got := string(must(disk.ReadFile("f"))); got != read {
					t.Errorf("fault %d: read %q", fault, got)
				}
			}
		}
		if lost == 0 || lost == 20 {
			t.Errorf("fault %d lost the page %d times of 20", fault, lost)
		}
	}
}

func TestPowerCutKeepsOnlyWhatIsSynced(t *testing.T) {
	disk, file, _ := start(t, 0)
	page := bytes.Repeat([]byte{1}, pageSize)
	must(file.WriteAt(page, 0))
	if err := disk.Rename("f", "g"); err != nil {
		t.Fatal(err)
	}
	if got := must(disk.Crash(0, 0).ReadFile("f")); string(got) != "old" {
		t.Errorf("%d bytes survived", len(got))
	}
	if got := must(disk.Crash(100, 0).ReadFile("g")); !bytes.Equal(got, page) {
		t.Error("the page is lost")
	}
	torn := disk.Tear(1)
	if n := bytes.Count(must(torn.ReadFile(must(torn.List("."))[0])), page[:sectorSize]); n == 0 || n == pageSize/sectorSize {
		t.Errorf("a torn page has %d sectors", n)
	}
}

func TestFullDiskTakesWhatFitsInPlace(t *testing.T) {
	disk, file, failNext := start(t, 0)
	failNext(Full)
	if n, err := file.WriteAt(make([]byte, pageSize), 3); n != pageSize-3 || !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("wrote %d: %v", n, err)
	}
	if err := disk.Truncate("f", 2); err != nil || must(file.Stat()).Size() != 2 || string(must(disk.Crash(0, 0).ReadFile("f"))) != "old" {
		t.Errorf("Truncate must reach open files, and not sync: %v", err)
	}
}

package relay

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestSyncOutlastsAPowerCut(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	disk := vfs.NewCrashableMem()
	check(disk.MkdirAll("relay", 0o700))
	root, err := disk.OpenDir("")
	check(err)
	check(errors.Join(root.Sync(), root.Close()))

	var spools []Spool
	open := func(fs vfs.FS, offset int64) (q *Queue, held []byte) {
		r, err := Open(Options{FS: fs, Dir: "relay", Quota: 1 << 30})
		check(err)
		t.Cleanup(func() { check(r.Close()) })
		q, err = r.Queue("east", offset, make(chan struct{}, 1), func(in io.Reader) (int64, []Spool, error) {
			held, err = io.ReadAll(in)
			return offset + int64(len(held)), spools, err
		})
		check(err)
		return q, held
	}
	q, _ := open(disk, 0)
	var written []byte
	for i, size := range []int{10, 10, pageSize, 3 * pageSize, 1} {
		q.SetReaderBusy(i%2 == 0) // a reader that is expected, and never comes
		piece := bytes.Repeat([]byte{byte(i)}, size)
		written = append(written, piece...)
		check(errors.Join(q.Append(piece), q.Sync(t.Context())))
		if _, held := open(disk.CrashClone(vfs.CrashCloneCfg{}), 0); !bytes.Equal(held, written) {
			t.Fatalf("%d of %d synced bytes survive", len(held), len(written))
		}
	}

	// A prepared XA transaction's record is committed elsewhere, and its spool is not.
	w := q.NewSpool()
	check(w.Append([]byte("rows")))
	spool, err := w.Finish()
	check(errors.Join(err, q.Append([]byte("prepare"))))
	check(errors.Join(q.Trim(q.Written()), q.Sync(t.Context())))
	spools = []Spool{spool}
	if after, _ := open(disk.CrashClone(vfs.CrashCloneCfg{}), q.Written()); !after.HasSpool(spool) {
		t.Fatal("a synced spool is lost")
	}
}

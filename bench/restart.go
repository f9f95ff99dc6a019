package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/storage"
)

// restart times a start after kill -9, until a login succeeds, with a log of one backlog's size and of a hundred.
func (b *bench) restart() error {
	var times [2]samples
	var starts []func() error
	for i, size := range []int64{100 * b.size, b.size} {
		w, err := b.configure(nil)
		if err != nil {
			return err
		}
		defer w.close()
		if err := writeHollowLog(filepath.Join(w.dir, "data"), size); err != nil {
			return err
		}
		starts = append(starts, func() error {
			defer w.kill()
			err := w.start()
			times[i].add(time.Since(w.started).Seconds() * 1e3)
			if err != nil {
				return err
			}
			if n, err := countExecuted(w.conn); n != size/1e6 {
				return errors.Join(err, fmt.Errorf("the log has %d of %d transactions", n, size/1e6))
			}
			return nil
		})
	}
	// A start takes so little that it needs more rounds.
	err := b.repeat(starts[0], starts[1], starts[0], starts[1], starts[0], starts[1])
	if err == nil {
		b.add(figure{measure: "Restart with " + short(float64(b.size)/1e7) + " GB of log: against a hundredth", unit: "ms", ours: times[0], theirs: times[1], atMost: 1.5})
	}
	return err
}

// hollowDisk leaves holes in place of the large writes to binlog files, while *hollow is set.
type hollowDisk struct {
	vfs.FS
	hollow *bool
}

type hollowFile struct {
	vfs.File
	name   string
	hollow *bool
}

func (hollowDisk) Truncate(name string, size int64) error { return os.Truncate(name, size) }

func (d hollowDisk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := d.FS.Create(name, category)
	if err != nil || filepath.Base(filepath.Dir(name)) != "binlog" {
		return file, err
	}
	return hollowFile{file, name, d.hollow}, nil
}

func (f hollowFile) WriteAt(p []byte, offset int64) (int, error) {
	if *f.hollow {
		return len(p), os.Truncate(f.name, offset+int64(len(p)))
	}
	return f.File.WriteAt(p, offset)
}

// writeHollowLog makes a log with a true index, of which only the last 16 MB are on disk.
func writeHollowLog(dir string, size int64) error {
	hollow := true
	log, err := storage.Open(storage.Options{
		FS: hollowDisk{vfs.Default, &hollow}, Dir: filepath.Join(dir, "binlog"), IndexDir: filepath.Join(dir, "index"), MaxFileSize: 512 << 20,
	})
	if err != nil {
		return err
	}
	body := binlog.AppendQuery(nil, binlog.Header{}, "DO '"+string(make([]byte, 1e6))+"'")
	for n := int64(1); n*1e6 <= size && err == nil; n++ {
		hollow = n*1e6 < size-16e6 && hollow
		g := binlog.GTIDEvent{GTID: binlog.GTID{Series: binlog.Series{UUID: binlog.UUID{1}}, Number: n}}
		g.Stamp(n)
		log.Begin(&g, int64(len(body)), storage.Origin{})
		log.Append(body)
		if n%256 == 0 {
			err = log.Commit()
		}
	}
	return errors.Join(err, log.Commit(), log.Close())
}

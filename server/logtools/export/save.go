package export

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/statefile"
)

var errAnswer = errors.New("cannot read the answer to export; use the same version of binweave as the server")

// Save runs an export on a log, here or on a server, into a folder that is
// empty or absent. That gets all of the files or none.
func Save(ctx context.Context, log control.Caller, req Request, dir string, onProgress func(done, total int64)) (*Report, error) {
	dir = filepath.Clean(dir)
	inside, err := os.ReadDir(dir)
	exists, beside := err == nil, dir // it may be a mount point
	if errors.Is(err, fs.ErrNotExist) {
		beside = filepath.Dir(dir)
		err = os.MkdirAll(beside, 0o750)
	} else if len(inside) > 0 {
		return nil, fmt.Errorf("%s already holds %s; export into an empty folder", dir, inside[0].Name())
	}
	d := &draft{onProgress: onProgress}
	if err == nil {
		d.dir, err = os.MkdirTemp(beside, ".exporting-")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write to %s: %w", dir, err)
	}
	defer os.RemoveAll(d.dir)

	args, err := json.Marshal(req)
	if err == nil {
		err = log.Call(ctx, command, args, d.receive)
	}
	if err = errors.Join(err, d.closeFile()); err != nil {
		return nil, err
	} else if d.report == nil {
		return nil, errAnswer
	}
	if exists {
		err = d.moveFiles(dir)
	} else if err = statefile.SyncDirs(vfs.Default, d.dir); err == nil {
		err = os.Rename(d.dir, dir)
	}
	if err != nil {
		return nil, err
	}
	return d.report, statefile.SyncDirs(vfs.Default, beside)
}

// draft is the files under a hidden name.
type draft struct {
	dir        string
	onProgress func(done, total int64)
	names      []string
	file       *os.File
	report     *Report
}

func (d *draft) receive(row []byte) (err error) {
	if len(row) == 0 {
		return errAnswer
	}
	var p progress
	switch kind, rest := row[0], row[1:]; {
	case kind == rowFile && string(rest) == binlog.FileName(baseName, len(d.names)+1):
		d.names = append(d.names, string(rest))
		if err = d.closeFile(); err == nil {
			d.file, err = os.OpenFile(filepath.Join(d.dir, string(rest)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
		}
	case kind == rowBytes && d.file != nil:
		_, err = d.file.Write(rest)
	case kind == rowProgress && json.Unmarshal(rest, &p) == nil:
		d.onProgress(p.Done, p.Total)
	case kind != rowReport || json.Unmarshal(rest, &d.report) != nil:
		return errAnswer
	}
	return err
}

func (d *draft) closeFile() error {
	file := d.file
	d.file = nil
	if file == nil {
		return nil
	}
	return errors.Join(file.Sync(), file.Close())
}

func (d *draft) moveFiles(to string) error {
	for i, name := range d.names {
		if err := os.Rename(filepath.Join(d.dir, name), filepath.Join(to, name)); err != nil {
			for _, moved := range d.names[:i] {
				err = errors.Join(err, os.Remove(filepath.Join(to, moved)))
			}
			return err
		}
	}
	return nil
}

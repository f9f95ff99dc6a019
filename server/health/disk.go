package health

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A disk is nearly full when less than a tenth of it is free, unless that is still ampleSpace:
// at the default sizes, two full relays and four files of the log.
const ampleSpace = 10 << 30

// disk is the filesystem of a folder. As in df, its size leaves out what only root may use.
type disk struct {
	dir        string
	free, size int64
}

func (d disk) threshold() int64 { return min(d.size/10, ampleSpace) }

// fullestDisk returns the one that has the least room in proportion to its threshold.
func fullestDisk(dirs []string) (fullest disk, _ error) {
	for _, dir := range dirs {
		usage, err := vfs.Default.GetDiskUsage(dir)
		if errors.Is(err, fs.ErrNotExist) {
			continue // a mirror has no relay
		} else if err != nil {
			return fullest, fmt.Errorf("cannot tell how full the disk of %s is: %w; check that folder", dir, err)
		}
		d := disk{dir, int64(usage.AvailBytes), int64(usage.AvailBytes + usage.UsedBytes)}
		if fullest.size == 0 || float64(d.free)*float64(fullest.threshold()) < float64(fullest.free)*float64(d.threshold()) {
			fullest = d
		}
	}
	return fullest, nil
}

// fault asks a tenth more of a disk that was low, so that the alarm does not come and go with each file.
func (d disk) fault(wasLow bool) error {
	wanted := d.threshold()
	if wasLow {
		wanted += wanted / 10
	}
	if d.free >= wanted {
		return nil
	}
	return fmt.Errorf("the disk of %s is %d%% full, with %.1f MiB left; once it is full, merging stops and `binweave flush` is refused; "+
		"make room now with `binweave flush` and `binweave purge`, set retention.max_size, or enlarge the disk",
		d.dir, 100-d.free*100/d.size, float64(d.free)/(1<<20))
}

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// smallDisk is a filesystem that can really fill up. It is a tmpfs in the mount
// namespace of an idle process, which takes no privilege.
type smallDisk struct {
	t    *testing.T
	root string
	size int64
}

// onSmallDisk moves a server's data directory to a disk of its own.
func onSmallDisk(w *weave, mebibytes int64) smallDisk {
	t, dir := w.t, w.t.TempDir()
	var said strings.Builder
	cmd := exec.Command("unshare", "-Urm", "sh", "-c", `mount -t tmpfs -o size="$1"m small "$0" && mkdir "$0/data" && exec sleep 86400`, dir, fmt.Sprint(mebibytes))
	cmd.Stderr = &said
	holder, err := mysqltest.Spawn(cmd)
	d := smallDisk{t: t, size: mebibytes << 20}
	if err == nil {
		t.Cleanup(holder.Kill)
		d.root = fmt.Sprintf("/proc/%d/root%s", holder.Pid(), dir)
		err = mysqltest.Poll(func() (bool, error) {
			if holder.Exited() {
				return false, fmt.Errorf("%w: %s", holder.Wait(), &said)
			}
			_, err := os.Stat(filepath.Join(d.root, "data"))
			return err == nil, nil
		})
	}
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("this needs Linux with user namespaces: %v", err)
	}
	must(t, err)
	w.config["data_dir"] = filepath.Join(d.root, "data")
	return d
}

// fill takes all room that is left.
func (d smallDisk) fill() {
	file, err := vfs.Default.OpenReadWrite(filepath.Join(d.root, "filler"), vfs.WriteCategoryUnspecified)
	must(d.t, err)
	defer file.Close()
	for at, step := int64(0), d.size; step >= 512; {
		if file.Preallocate(at, step) == nil {
			at += step
		} else {
			step /= 2
		}
	}
}

func (d smallDisk) clear() { must(d.t, os.Remove(filepath.Join(d.root, "filler"))) }

func TestFullDiskStopsIngestionAndNotReaders(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	createTable(t, node, "shop")
	insert(t, node, "shop", 1, 10)
	w := configure(t, byGTID("east", node.Port))
	disk := onSmallDisk(w, 100)
	w.start()
	served := executed(t, node)
	w.waitFor(served)

	disk.fill()
	node.MustExec(t, "INSERT INTO shop.t VALUES (11, REPEAT('v', 100000))")
	wantWords(t, w.awaitAlarmNamed("disk"), "no space left", "global-bin.000001", "resumes by itself")
	wantWords(t, w.waitForState("east", "waiting").Error, "no space left")
	wantWords(t, w.refused("flush"), "no space left")
	replicas := []*server{w.feed(borrowServer(t))}
	must(t, replicas[0].WaitFor(served))

	// Another takes the reserve's room too, and the server is started on that disk.
	w.kill()
	disk.fill()
	w.start()
	w.awaitAlarmNamed("disk")
	replicas = append(replicas, w.feedByPosition(borrowServer(t)))
	must(t, replicas[1].WaitFor(served))
	w.wantUnmerged(lastGTID(t, node))

	disk.clear()
	w.awaitCalm()
	// This one fills the relay first.
	disk.fill()
	node.MustExec(t, "INSERT INTO shop.t VALUES (12, REPEAT('v', 20000000))")
	wantWords(t, w.awaitAlarmNamed("disk"), "no space left", "relay")
	disk.clear()
	insert(t, node, "shop", 13, 20)
	w.awaitCalm()
	for _, replica := range replicas {
		wantSameRows(t, replica, node, "shop")
	}
	wantEachOnce(t, transactions(t, w.logFiles()), executed(t, node))
}

func TestPurgeMakesRoomOnAFullDisk(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	createTable(t, node, "shop")
	w := configure(t, byGTID("east", node.Port))
	w.config["max_binlog_size"] = "1MiB"
	onSmallDisk(w, 64)
	w.start()
	node.MustExec(t, "ALTER TABLE shop.t ENGINE = BLACKHOLE")
	for range 6 {
		node.MustExec(t, strings.Split(strings.Repeat("INSERT INTO shop.t VALUES (1, REPEAT('v', 200000));", 50), ";")[:50]...)
	}
	w.awaitAlarmNamed("disk")
	eventually(t, "purging", func() bool { return run(t, "purge", w.status().Global.File, "--config", w.configFile()).exit == 0 })
	w.waitFor(executed(t, node))
}

package integration

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/servicetest"
)

func ensembleAt(kind string, port int) object {
	return object{"type": kind, "endpoints": []string{loopback(port)}, "lease": "4s"}
}

// standby prepares a worker that knows only the store.
func standby(t *testing.T, name string, store object) *worker {
	w := configureMoray(t)
	w.config = object{"data_dir": "./data", "worker": name, "store": store}
	return w
}

func (w *worker) waitToCarry(gtidSet string) {
	const name = "shop"
	w.t.Helper()
	w.waitUnhalted(fmt.Sprint(w.config["worker"], " applying ", gtidSet), func(flows []flowStatus) bool {
		return slices.ContainsFunc(flows, func(f flowStatus) bool {
			return f.Name == name && f.Worker == w.config["worker"] && f.State == "streaming" && contains(w.t, f.Position, gtidSet)
		})
	})
}

func (w *worker) waitToSee(other *worker) {
	w.t.Helper()
	eventually(w.t, "a worker joining", func() bool {
		return slices.Contains(decode[struct{ Workers []struct{ Name any } }](w.t, w.command("status", "--json")).Workers, struct{ Name any }{other.config["worker"]})
	})
}

func TestMorayStandbysWithEtcd(t *testing.T) {
	t.Parallel()
	testStandbys(t, func(*server) object { return ensembleAt("etcd", servicetest.Etcd(t).Port) })
}

func TestMorayStandbysWithMySQL(t *testing.T) {
	t.Parallel()
	testStandbys(t, func(target *server) object { return mysqlAt(target.Port).with("lease", "4s") })
}

func testStandbys(t *testing.T, storeFor func(target *server) object) {
	from, to := borrowServer(t), borrowServer(t)
	store := storeFor(to)
	openDiary(t, from, "shop")
	first, second, third := standby(t, "first", store), standby(t, "second", store), standby(t, "third", store)
	first.config["flows"] = []object{flowOf("shop", from, to).with("progress", "store").with("lua", "pass.lua")}
	first.writeFile("pass.lua", "function transform(c) return c end")
	first.start()
	load := newBackground(t)
	load.keepDiary(from, "shop")
	first.waitToCarry(executed(t, from))

	first.kill()
	must(t, os.Remove(filepath.Join(first.dir, "pass.lua")))
	second.start()
	second.waitToCarry(executed(t, from))

	third.start()
	second.waitToSee(third)
	must(t, syscall.Kill(second.process.Pid(), syscall.SIGSTOP))
	third.waitToCarry(executed(t, from))
	must(t, syscall.Kill(second.process.Pid(), syscall.SIGCONT))
	third.waitToSee(second)
	third.waitToCarry(executed(t, from))

	third.kill()
	load.finish()
	second.waitToCarry(executed(t, from))
	wantEqualRows(t, from, to, "shop")

	quiet := executed(t, to)
	third.start()
	second.waitToSee(third)
	time.Sleep(1500 * time.Millisecond) // several rounds, readings of the file and renewals
	if now := executed(t, to); now != quiet {
		t.Errorf("idle workers have taken the target from %s to %s", quiet, now)
	}
}

func TestMorayStandbyOnACopyOfTheDataDirectoryShutsTheFirstOut(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	openDiary(t, from, "shop")
	first, second := runMoray(t, flowOf("shop", from, to).with("progress", "store")), standby(t, "second", object{"type": "file"})
	first.wantCarried("shop", from, to, "shop")
	first.stop()
	must(t, os.CopyFS(filepath.Join(second.dir, "data"), os.DirFS(filepath.Join(first.dir, "data"))))
	first.start()
	load := newBackground(t)
	load.keepDiary(from, "shop")
	from.MustExec(t, "INSERT INTO shop.diary VALUES (-1)")
	first.waitFor("shop", executed(t, from))

	second.start()
	wantWords(t, first.waitForFlow("shop", "halting", func(f flowStatus) bool { return f.State == "halted" }).Error, "another process")
	second.waitToCarry(executed(t, from))
	second.stop()
	first.command("resume", "shop")
	load.finish()
	first.wantCarried("shop", from, to, "shop")
}

func TestMorayWorkersShareFlowsAndOutlastTheirStore(t *testing.T) {
	t.Parallel()
	from, to, etcd := borrowServer(t), borrowServer(t), servicetest.Etcd(t)
	store, dbs := ensembleAt("etcd", etcd.Port), []string{"a", "b", "c", "d"}
	first, second := standby(t, "first", store), standby(t, "second", store)
	var flows []object
	load := newBackground(t)
	for _, db := range dbs {
		openDiary(t, from, db)
		flows = append(flows, flowOfDB(db, from, to).withSink("workers", 1))
		load.keepDiary(from, db)
	}
	first.config["flows"] = flows
	wantShares := func(w *worker, want map[string]int) {
		t.Helper()
		written := executed(t, from)
		w.waitUnhalted(fmt.Sprint("sharing as ", want), func(flows []flowStatus) bool {
			got := map[string]int{}
			for _, f := range flows {
				if f.State == "streaming" && contains(t, f.Position, written) {
					got[f.Worker]++
				}
			}
			return maps.Equal(got, want)
		})
	}
	first.start()
	wantShares(first, map[string]int{"first": 4})
	second.start()
	wantShares(first, map[string]int{"first": 2, "second": 2})

	etcd.Kill()
	for _, w := range []*worker{first, second} {
		eventually(t, "the flows stopping", func() bool { return strings.Contains(w.stderr(), "no flow runs here until the store answers") })
	}
	etcd.Start()
	from.MustExec(t, "INSERT INTO a.diary VALUES (-1)")
	wantShares(first, map[string]int{"first": 2, "second": 2})

	first.stop()
	load.finish()
	wantShares(second, map[string]int{"second": 4})
	wantEqualRows(t, from, to, dbs...)
}

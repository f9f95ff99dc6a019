package integration

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/s3test"
)

// archived is a node, and a server that keeps no closed file on its disk.
type archived struct {
	*weave
	node  *server
	store *s3test.Store
	// gate, if set, takes the server's requests in the store's place.
	gate atomic.Pointer[func(http.ResponseWriter, *http.Request, http.Handler)]
	rows int
}

func configureArchived(t *testing.T, store *s3test.Store) *archived {
	a := &archived{node: borrowServer(t), store: store}
	gate := store.Gate(func(w http.ResponseWriter, r *http.Request, store http.Handler) {
		if handle := a.gate.Load(); handle != nil {
			(*handle)(w, r, store)
		} else {
			store.ServeHTTP(w, r)
		}
	})
	gate.Start()
	createTable(t, a.node, "shop")
	a.weave = configure(t, byGTID("east", a.node.Port))
	a.config["retention"] = object{"max_age": "1s", "grace_age": "0s"}
	a.config["archive"] = object{
		"endpoint": gate.URL, "bucket": s3test.Bucket, "prefix": t.Name(), "access_key": s3test.AccessKey, "secret_key": s3test.SecretKey,
	}
	return a
}

func (a *archived) intercept(handle func(http.ResponseWriter, *http.Request, http.Handler)) {
	a.gate.Store(&handle)
}

func (a *archived) restartWith(key string, value any) {
	a.stop()
	a.config["archive"] = a.config["archive"].(object).with(key, value)
	a.start()
}

// closeFiles adds rows to so many files, and closes each.
func (a *archived) closeFiles(n int) {
	for range n {
		insert(a.t, a.node, "shop", a.rows+1, a.rows+5)
		a.rows += 5
		a.waitFor(executed(a.t, a.node))
		a.command("flush")
	}
}

func (w *weave) awaitClosedFilesIn(location string) []keptFile {
	w.t.Helper()
	files := w.awaitFiles("closed files in "+location, func(files []keptFile) bool {
		return !slices.ContainsFunc(files[:len(files)-1], func(f keptFile) bool { return f.Location != location }) && (location != "archive" || len(w.files()) == 1)
	})
	return files[:len(files)-1]
}

// wantWholeInTheStore gives the objects to mysqlbinlog, as a person would.
func (a *archived) wantWholeInTheStore() {
	a.t.Helper()
	var paths []string
	dir, files := a.t.TempDir(), a.awaitClosedFilesIn("archive")
	for _, f := range files {
		paths = append(paths, filepath.Join(dir, f.File))
		placeFile(a.t, paths[len(paths)-1], a.store.Get(f.Object))
	}
	wantEachOnce(a.t, transactions(a.t, append(paths, a.files()...)), executed(a.t, a.node))
	if keys := a.store.Keys(a.t.Name() + "/"); len(keys) != 3*len(files) {
		a.t.Errorf("%d files have the objects %v", len(files), keys)
	}
}

func TestArchive(t *testing.T) {
	t.Parallel()
	store := s3test.Start(t)
	for name, test := range map[string]func(*testing.T, *archived){
		"seeding": archiveSeedsReplicasAndMirrors, "outage": archiveOutageCostsNothing, "refusals": archiveRefusals,
		"damage": archiveDamage, "kills": archiveSurvivesKills,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, configureArchived(t, store))
		})
	}
}

func archiveSeedsReplicasAndMirrors(t *testing.T, a *archived) {
	a.start()
	a.closeFiles(1)
	a.node.MustExec(t, "INSERT INTO shop.t VALUES (-1, REPEAT(RANDOM_BYTES(1000), 5000)), (-2, REPEAT(RANDOM_BYTES(1000), 400))")
	a.closeFiles(2)
	insert(t, a.node, "shop", 100, 101)
	a.waitFor(executed(t, a.node))
	a.wantWholeInTheStore()
	files := a.keptFiles()
	if at := a.locate(a.node.UUID + ":3"); at.File != files[0].File {
		t.Errorf("the first insert is at %+v", at)
	}
	wantWords(t, a.command("inspect", "files"), "location", "archive", "disk", files[0].Object)
	wantWords(t, fail(t, "inspect", "transactions", "--dir", a.dataDir()), "global-bin.000001 lies only in the archive", files[0].Object, "running server")
	wantSameRows(t, a.feed(borrowServer(t)), a.node, "shop")

	// A new mirror refers to the objects, and shares those of later files.
	mirror := mirrorOf(t, a.port)
	mirror.config["archive"] = a.config["archive"]
	mirror.start()
	mirror.wantCopyOf(a.weave)
	if got := mirror.awaitClosedFilesIn("archive"); !slices.Equal(got, files[:3]) {
		t.Errorf("the mirror has %v, want %v", got, files[:3])
	}
	mirror.stop()
	a.closeFiles(1)
	a.awaitClosedFilesIn("archive")
	mirror.start() // the source reads what it lacks from the store
	mirror.awaitFiles("the mirror archiving", func(files []keptFile) bool { return len(files) == 5 && files[3].Location == "both" })
	a.wantWholeInTheStore()

	// The source forgets all, which takes nothing from the mirror.
	a.config["retention"] = object{"max_age": "1s", "grace_reconnect": "0s"}
	a.restartWith("max_age", "1s")
	a.awaitFiles("forgetting", func(files []keptFile) bool { return len(files) == 1 })
	wantSameRows(t, mirror.feedByPosition(borrowServer(t)), a.node, "shop")

	mirror.stop()
	delete(mirror.config, "archive")
	mirror.start()
	wantWords(t, mirror.awaitAlarmNamed("retention"), "only in an archive", "binweave purge global-bin.000004")
}

func archiveOutageCostsNothing(t *testing.T, a *archived) {
	a.start()
	tail := a.feed(borrowServer(t))
	a.closeFiles(2)
	wantSameRows(t, tail, a.node, "shop")
	a.awaitClosedFilesIn("archive")

	// The store takes requests and never answers.
	a.intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
	a.restartWith("timeout", "1h")
	a.closeFiles(1)
	a.restartWith("timeout", "1s")
	wantWords(t, a.awaitAlarmNamed("archive"), "timeout", "check the store")
	late := a.feed(borrowServer(t))
	eventually(t, "a reader of the archive failing", func() bool { return strings.Contains(a.stderr(), "dump ended with an error") })

	a.intercept(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	a.closeFiles(1)
	wantWords(t, a.awaitAlarmNamed("retention"), "until they are archived")
	wantSameRows(t, tail, a.node, "shop")
	wantWords(t, a.refused("inspect", "transactions"), "cannot use the archive")
	must(t, late.ReplicationError())
	if len(a.files()) != 3 {
		t.Fatalf("the disk has %v", a.files())
	}

	a.gate.Store(nil)
	wantSameRows(t, late, a.node, "shop")
	a.wantWholeInTheStore()
	a.awaitCalm()
}

func archiveRefusals(t *testing.T, a *archived) {
	a.config["archive"] = a.config["archive"].(object).with("secret_key", "a-wrong-s3cret")
	a.start()
	wantWords(t, a.awaitAlarmNamed("archive"), "SignatureDoesNotMatch", "secret key")
	a.closeFiles(2)
	a.config["archive"] = a.config["archive"].(object).with("bucket", "absent")
	a.restartWith("secret_key", s3test.SecretKey)
	wantWords(t, a.awaitAlarmNamed("archive"), "absent", "create the bucket")
	a.awaitAlarmNamed("retention")
	a.wantExactly(executed(t, a.node))
	a.restartWith("bucket", s3test.Bucket)
	a.wantWholeInTheStore()
	if strings.Contains(a.stderr(), "s3cret") {
		t.Error("a secret is in the log")
	}
}

func archiveDamage(t *testing.T, a *archived) {
	limits := a.config["retention"]
	delete(a.config, "retention")
	a.start()
	a.closeFiles(2)
	files := a.awaitClosedFilesIn("both")
	insert(t, a.node, "shop", 100, 100)
	a.waitFor(executed(t, a.node))
	last := a.locate(lastGTID(t, a.node))

	// One object is lost before its file leaves the disk, and one file rots before it is archived.
	a.store.Delete(files[0].Object)
	path := a.files()[2]
	poke := func() {
		file, err := os.OpenFile(path, os.O_RDWR, 0)
		must(t, err)
		defer file.Close()
		_, err = file.WriteAt([]byte{^readFile(t, path)[last.Position+30]}, last.Position+30)
		must(t, err)
	}
	poke()
	a.command("flush")
	wantWords(t, a.awaitAlarmNamed("archive"), fmt.Sprintf("damaged at %s:%d", last.File, last.Position))
	poke()
	a.awaitClosedFilesIn("both")
	a.stop()
	a.config["retention"] = limits
	a.start()
	a.wantWholeInTheStore()

	sound := a.store.Get(files[1].Object)
	damaged, second := bytes.Clone(sound), a.locate(a.node.UUID+":10")
	damaged[second.Position+30] ^= 1
	a.store.Put(files[1].Object, damaged)
	replica := a.feed(borrowServer(t))
	wantReceiverStopped(t, replica, fmt.Sprintf("damaged at %s:%d", files[1].File, second.Position))
	a.store.Delete(files[1].Object)
	replica.MustExec(t, "STOP REPLICA", "START REPLICA")
	wantReceiverStopped(t, replica, "has no object", files[1].Object)
	oldest := a.store.Get(files[0].Object)
	a.store.Delete(files[0].Object)
	a.stop()
	a.start()
	wantWords(t, a.awaitAlarmNamed("archive_lost"), files[0].Object)
	a.store.Put(files[0].Object, oldest)
	a.store.Put(files[1].Object, sound)
	replica.MustExec(t, "STOP REPLICA", "START REPLICA")
	wantSameRows(t, replica, a.node, "shop")
}

// archiveSurvivesKills kills the server at each request that a file takes, after the store has carried that out.
func archiveSurvivesKills(t *testing.T, a *archived) {
	archive, limits := a.config["archive"], a.config["retention"]
	delete(a.config, "archive")
	delete(a.config, "retention")
	a.start()
	a.closeFiles(2)
	a.stop()
	a.config["archive"], a.config["retention"] = archive, limits
	kept := readFile(t, a.files()[0])
	for _, step := range []string{"GET", "PUT", "PUT", "GET .marks", "PUT", "GET .origins", "HEAD", "HEAD .origins"} {
		method, suffix, _ := strings.Cut(step, " ")
		var reached atomic.Bool
		a.intercept(func(w http.ResponseWriter, r *http.Request, store http.Handler) {
			if r.Method != method || !strings.Contains(r.URL.Path, "global-bin.000001") || !strings.HasSuffix(r.URL.Path, suffix) {
				store.ServeHTTP(w, r)
				return
			}
			store.ServeHTTP(httptest.NewRecorder(), r)
			reached.Store(true)
			<-r.Context().Done()
		})
		a.spawn()
		if err := mysqltest.Poll(func() (bool, error) { return reached.Load(), nil }); err != nil {
			t.Fatalf("%s: %v", step, err)
		}
		a.kill()
	}
	first := a.files()[0]
	a.gate.Store(nil)
	a.start()
	a.awaitClosedFilesIn("archive")

	// This is what a kill leaves between an eviction's commit and its deletion.
	a.kill()
	placeFile(t, first, kept)
	a.start()
	a.wantWholeInTheStore()
	wantSameRows(t, a.feedByPosition(borrowServer(t)), a.node, "shop")
}

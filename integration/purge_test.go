package integration

import (
	"net/http"
	"testing"

	"github.com/binweave/binweave/internal/testkit/s3test"
)

func TestPurgeKeepsWhatTheArchiveLacks(t *testing.T) {
	t.Parallel()
	a := configureArchived(t, s3test.Start(t))
	delete(a.config, "retention")
	a.start()
	a.closeFiles(2)
	first := len(a.awaitClosedFilesIn("both"))
	a.intercept(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	a.closeFiles(3)
	files := a.keptFiles()
	newest := files[len(files)-1].File
	wantOldest := func(w *weave, i int) {
		t.Helper()
		if got := w.keptFiles()[0].File; got != files[i].File {
			t.Fatalf("the log starts at %s, want %s", got, files[i].File)
		}
	}

	// A mirror purges for itself. This one has yet to find any of its files in the store.
	mirror := mirrorOf(t, a.port)
	mirror.config["archive"] = a.config["archive"]
	mirror.start()
	mirror.wantCopyOf(a.weave)
	for w, missing := range map[*weave]int{a.weave: first, mirror: 0} {
		words := []string{"nothing was purged", files[missing].File, files[first+2].File, "binweave purge --force " + newest}
		wantWords(t, w.refused("purge", newest), words...)
		for _, statement := range []string{"PURGE BINARY LOGS TO '" + newest + "'", "PURGE BINARY LOGS BEFORE '2100-01-01'"} {
			err := w.sql(statement)
			if err == nil {
				t.Fatalf("%s was not refused", statement)
			}
			wantWords(t, err.Error(), words...)
		}
		wantOldest(w, 0)
	}

	// What the archive has may go, though the store is down.
	a.command("purge", files[1].File)
	must(t, a.sql("PURGE BINARY LOGS TO '"+files[first].File+"'"))
	wantOldest(a.weave, first)
	a.command("purge", "--force", files[first+1].File)
	wantOldest(a.weave, first+1)

	a.gate.Store(nil)
	a.awaitClosedFilesIn("both")
	a.command("purge", newest)
	wantOldest(a.weave, len(files)-1)
}

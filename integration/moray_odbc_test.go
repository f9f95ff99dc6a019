//go:build interop

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

func TestInteropMorayGoesThroughODBC(t *testing.T) {
	t.Parallel()
	pg, prefix := servicetest.Postgres(t), filepath.Dir(filepath.Dir(mysqltest.RequireProgram(t, "isql", "psqlodbc")))
	end := func(kind string) object {
		return object{
			"type": kind, "dialect": "postgres", "user": servicetest.PostgresUser, "password": servicetest.PostgresPassword,
			"odbc": fmt.Sprintf("Driver=%s/lib/psqlodbcw.so;Server=%s;Port=%d;Database=%s", prefix, mysqltest.Host, pg.Port, servicetest.PostgresDatabase),
		}
	}
	w := configureMoray(t, polling(end("poll"), end("sql"), object{"table": "live.t", "timestamp": "at"}))
	w.writeConfig()
	wantWords(t, run(t, w.args("check")...).stdout, "built without ODBC")

	w.program = filepath.Join(t.TempDir(), "binweave")
	build := exec.Command("go", "build", "-tags", "odbc,netgo,osusergo,pebblegozstd", "-o", w.program, "../cmd/binweave")
	build.Env = append(os.Environ(), "CGO_ENABLED=1", "CGO_CFLAGS=-O2 -I"+prefix+"/include", "CGO_LDFLAGS=-L"+prefix+"/lib -Wl,-rpath,"+prefix+"/lib")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building with ODBC: %v\n%s", err, out)
	}
	pollEveryType(w, pg, "9999-12-31", end)

	// Kills, and sessions that the server ends, lose nothing; a refusal halts.
	pg.Exec("CREATE TABLE live.t (id int PRIMARY KEY, v int, at timestamptz DEFAULT now())")
	w.setFlows(polling(end("poll"), end("sql"), object{"table": "live.t", "timestamp": "at"}).with("name", "other"))
	for round := range 4 {
		pg.Exec("INSERT INTO live.t AS t SELECT n, 0 FROM generate_series(1, 3000) n ON CONFLICT (id) DO UPDATE SET v = t.v + 1, at = now()")
		if round%2 == 0 {
			pg.Exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE ANY (ARRAY['%\"at\"%', '%progress%', 'COMMIT']) AND pid <> pg_backend_pid()")
		} else {
			w.kill()
			w.start()
		}
		w.waitForPairs(pg, "SELECT id, v FROM live.t")
	}
	pg.Exec("ALTER TABLE copy.t ADD CHECK (v >= 0)", "UPDATE live.t SET v = -1, at = now() WHERE id = 1")
	wantWords(t, w.waitForFlow("other", "halting", func(f flowStatus) bool { return f.State == "halted" }).Error, "copy.t", "check constraint")
}

package randomsql_test

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/randomsql"
)

func TestSeedDecides(t *testing.T) {
	made := func(seed uint64) (all []string) {
		g := randomsql.New(seed, "d", mysqltest.V84)
		for range 3000 {
			all = append(all, g.Next()...)
		}
		return all
	}
	if first := made(1); !slices.Equal(first, made(1)) || slices.Equal(first, made(2)) {
		t.Error("the statements do not follow from the seed alone")
	}
}

// play runs steps, of which it leaves out those to lose, and counts what comes of the others.
func play(t *testing.T, server *mysqltest.Server, g *randomsql.Generator, steps int, lose func(step int) bool) (refused int, rows uint64) {
	conn, err := server.Connect()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	for i := range steps {
		for _, sql := range g.Next() {
			if lose(i) {
				break
			}
			result, err := conn.Execute(sql)
			var answer *mysql.MyError
			if err == nil {
				rows += result.AffectedRows
				continue
			} else if !errors.As(err, &answer) || answer.Code == mysql.ER_PARSE_ERROR {
				t.Fatalf("%v: %s\n%s", err, sql, server.ErrorLog())
			}
			t.Logf("%v: %.300s", err, strings.Join(strings.Fields(sql), " "))
			refused++
			break
		}
	}
	return refused, rows
}

func keepAll(int) bool { return false }

// BINWEAVE_SEED varies it.
func TestReplicaEndsEqual(t *testing.T) {
	const steps, db = 300, "odd `db"
	seed, _ := strconv.ParseUint(os.Getenv("BINWEAVE_SEED"), 10, 64)
	for _, version := range []string{mysqltest.V57, mysqltest.V96} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			source, replica := mysqltest.Start(t, mysqltest.Config{Version: version}), mysqltest.Start(t, mysqltest.Config{Version: version})
			if err := replica.Follow(mysqltest.Source{Port: source.Port}); err != nil {
				t.Fatal(err)
			}
			if refused, rows := play(t, source, randomsql.New(seed, db, version), steps, keepAll); refused > steps/20 || rows < steps {
				t.Errorf("%d of %d steps were refused, and %d rows written", refused, steps, rows)
			}
			if err := replica.WaitFor(source.MustValue(t, "SELECT @@global.gtid_executed")); err != nil {
				t.Fatal(err)
			}
			want, err := source.Checksums(db)
			got, replicaErr := replica.Checksums(db)
			if err := errors.Join(err, replicaErr); err != nil || len(want) < 2 || !maps.Equal(got, want) {
				t.Errorf("the replica has %v, and the source %v (%v)", got, want, err)
			}
		})
	}
}

func TestRecoversFromLostSteps(t *testing.T) {
	t.Parallel()
	server := mysqltest.Start(t, mysqltest.Config{Version: mysqltest.V57})
	g := randomsql.New(1, "d", mysqltest.V57)
	play(t, server, g, 100, func(step int) bool { return step >= 20 })
	early, _ := play(t, server, g, 200, keepAll)
	play(t, server, g, 600, keepAll)
	if late, _ := play(t, server, g, 200, keepAll); early < 20 || late > 10 {
		t.Errorf("of 200 steps, %d were refused just after the loss, and %d later", early, late)
	}
}

package sinktest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/pluginsink"
	"github.com/binweave/binweave/moray/internal/sink/redissink"
	"github.com/binweave/binweave/moray/internal/sink/sqlsink"
	"github.com/binweave/binweave/moray/internal/sqldb"
)

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts another program")
	}
}

func linkTo(address string) config.Link {
	return config.Link{Addresses: []string{address}, TLS: common.ChannelTLS{Mode: common.TLSDisabled}}
}

// wiped returns a target for each duty, from one that can be wiped.
func wiped(target Target) func(*testing.T) Target {
	return func(*testing.T) Target {
		target.Wipe()
		return target
	}
}

// addRow adds one in JSON.
func addRow(t *testing.T, rows map[string]string, document []byte) {
	var row struct {
		ID int
		V  string
	}
	if err := json.Unmarshal(document, &row); err != nil {
		t.Fatalf("%s: %v", document, err)
	}
	rows[fmt.Sprint(row.ID)] = row.V
}

func TestRedis(t *testing.T) {
	skipIfShort(t)
	s := servicetest.Redis(t, "")
	cfg := config.Sink{Link: linkTo(s.Addr()), Redis: config.RedisSink{Database: 2, Keys: []config.KeyRule{
		{Tables: []pattern.Pattern{{DB: "*", Table: "*"}}, Key: "t:{id}", Format: config.FormatJSON},
	}}}
	Run(t, wiped(Target{
		New: func() change.Sink { return redissink.New(cfg, t.TempDir()) },
		Rows: func() map[string]string {
			rows := map[string]string{}
			for _, key := range s.Do("SELECT 2", "KEYS *").([]any) {
				addRow(t, rows, []byte(s.Do("SELECT 2", fmt.Sprint("GET ", key)).(string)))
			}
			return rows
		},
		Refused: "\xff",
		Wipe:    func() { s.Do("FLUSHALL") },
	}))
}

// A script cannot run EVAL, so these batches go by MULTI.
func TestRedisRefusesPartOfAMulti(t *testing.T) {
	skipIfShort(t)
	for _, version := range []string{"", "6.2"} {
		s := servicetest.Redis(t, version)
		for _, c := range []struct {
			command, halt     string
			written, recorded int64
		}{
			{"SET other 1", "", 1, 1},
			{"LPUSH first x", "needs a new copy", 1, 0},
			{"NO-SUCH-COMMAND x", "the target refuses NO-SUCH-COMMAND", 0, 1},
		} {
			s.Do("FLUSHALL")
			test := &sinkTest{T: t, Target: Target{New: func() change.Sink { return redissink.New(config.Sink{Link: linkTo(s.Addr())}, t.TempDir()) }}}
			sink, txn := test.seize("a"), &change.Txn{ID: id(1)}
			for _, command := range []string{"SET first 1", "EVAL return 0", c.command} {
				txn.Commands = append(txn.Commands, change.Command{Args: bytes.Fields([]byte(command))})
			}
			test.must(sink.Write(t.Context(), []*change.Txn{txn}))
			_, err := test.await(sink, 1)
			sink.Close()
			if change.IsHalt(err) != (c.halt != "") || err != nil && (c.halt == "" || !strings.Contains(err.Error(), c.halt)) {
				t.Errorf("Redis %q, %s: got %v, want %q", version, c.command, err, c.halt)
			}
			if written, recorded := s.Do("EXISTS first"), s.Do("HEXISTS moray:progress:conform record"); written != c.written || recorded != c.recorded {
				t.Errorf("Redis %q, %s: the key and the record exist %d and %d times, want %d and %d", version, c.command, written, recorded, c.written, c.recorded)
			}
		}
	}
}

func postgresTarget(t *testing.T, s *servicetest.PostgresServer, db config.Database) Target {
	link := linkTo(s.Addr())
	link.User, link.Password = servicetest.PostgresUser, servicetest.PostgresPassword
	return Target{
		New: func() change.Sink {
			return sqlsink.New(sqldb.To(link, db), sqlsink.Options{Target: "postgres", Dir: t.TempDir()})
		},
		Rows:    func() map[string]string { return s.Pairs("SELECT id, v FROM conform.t") },
		Refused: "refused",
		Wipe: func() {
			s.Exec("DROP SCHEMA IF EXISTS moray, conform CASCADE", "CREATE SCHEMA conform", "CREATE TABLE conform.t (id bigint PRIMARY KEY, v text CHECK (v <> 'refused'))")
		},
	}
}

func TestPostgres(t *testing.T) {
	skipIfShort(t)
	Run(t, wiped(postgresTarget(t, servicetest.Postgres(t), config.Database{Dialect: config.DialectPostgres, Name: servicetest.PostgresDatabase})))
}

func TestFlowsMakeOneSchemaAtOnce(t *testing.T) {
	skipIfShort(t)
	s := servicetest.Postgres(t)
	target := postgresTarget(t, s, config.Database{Dialect: config.DialectPostgres, Name: servicetest.PostgresDatabase})
	for range 10 {
		s.Exec("DROP SCHEMA IF EXISTS moray, conform CASCADE")
		var flows errgroup.Group
		for i := range 6 {
			sink, table := target.New(), *Table
			table.Name = fmt.Sprint("t", i)
			flows.Go(func() error {
				defer sink.Close()
				if _, err := sink.Open(t.Context(), change.Claim{Flow: table.Name, Token: "first", Seize: true}); err != nil {
					return err
				}
				var l log
				l.add(false, change.Change{Op: change.Insert, Table: &table, After: row("1", "a")})
				if err := sink.Write(t.Context(), l.txns); err != nil {
					return err
				}
				_, err := sink.Done(t.Context(), 0)
				return err
			})
		}
		if err := flows.Wait(); err != nil {
			t.Fatal(err)
		}
		for i := range 6 {
			if rows := s.Pairs(fmt.Sprint("SELECT id, v FROM conform.t", i)); rows["1"] != "a" {
				t.Fatalf("table %d has %v", i, rows)
			}
		}
	}
}

func TestMySQLBySQL(t *testing.T) {
	s := mysqltest.Start(t, mysqltest.Config{})
	link, target := linkTo(s.Addr()), MySQL(t, s)
	link.User = "root"
	target.New = func() change.Sink {
		return sqlsink.New(sqldb.To(link, config.Database{Dialect: config.DialectMySQL}), sqlsink.Options{Target: "mysql", Dir: t.TempDir()})
	}
	Run(t, wiped(target))
}

func TestPlugin(t *testing.T) {
	skipIfShort(t)
	script, err := filepath.Abs("../../../../examples/sqlite_sink.py")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	sqlite := func(statements string) string {
		const program = "import sqlite3, sys\ndb = sqlite3.connect(sys.argv[1], isolation_level=None)\nfor sql in sys.argv[2].split('\\n'):\n  for row in db.execute(sql): print(row[0])"
		out, err := exec.Command("python3", "-c", program, filepath.Join(dir, "rows.db"), statements).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return string(out)
	}
	Run(t, wiped(Target{
		New: func() change.Sink {
			return pluginsink.New(config.Plugin{Command: []string{"python3", script, "rows.db"}, Dir: dir, Timeout: mysqltest.WaitLimit}, dir, zap.NewNop())
		},
		Rows: func() map[string]string {
			rows := map[string]string{}
			for line := range strings.Lines(sqlite("SELECT row FROM rows")) {
				addRow(t, rows, []byte(line))
			}
			return rows
		},
		Refused: "refused",
		Wipe: func() {
			sqlite("DROP TABLE IF EXISTS progress\nDROP TABLE IF EXISTS rows\nCREATE TABLE rows (name, key, row CHECK (row NOT LIKE '%refused%'), PRIMARY KEY (name, key))")
		},
	}))
}

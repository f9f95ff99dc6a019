package mysqltest

import (
	"errors"
	"maps"
	"strings"
	"testing"
)

func TestServerStartsEmptyAndSurvivesKill(t *testing.T) {
	for _, version := range Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			s := Start(t, Config{Version: version})
			if got := s.MustValue(t, "SELECT @@GLOBAL.gtid_executed"); got != "" {
				t.Fatalf("a new server has executed %q", got)
			}
			s.MustExec(t, "CREATE DATABASE d", "CREATE TABLE d.t (v INT)", "INSERT INTO d.t VALUES (7)")
			s.Kill()
			if err := s.Restart(); err != nil {
				t.Fatal(err)
			}
			got := s.MustValue(t, "SELECT CONCAT(v, ' ', @@GLOBAL.gtid_executed) FROM d.t")
			if want := "7 " + s.UUID + ":1-3"; got != want {
				t.Fatalf("after the restart: %q, want %q", got, want)
			}
		})
	}
}

func TestChecksumsTellTablesApart(t *testing.T) {
	t.Parallel()
	s := Start(t, Config{})
	sum := func(rows string) map[string]string {
		s.MustExec(t, "DROP DATABASE IF EXISTS d", "CREATE DATABASE d", "CREATE TABLE d.t (a TEXT, b TEXT)", "INSERT INTO d.t VALUES "+rows)
		sums, err := s.Checksums("d")
		if err != nil {
			t.Fatal(err)
		}
		return sums
	}
	base := sum("('a', 'b'), ('c', NULL)")
	if got := sum("('c', NULL), ('a', 'b')"); !maps.Equal(got, base) {
		t.Errorf("the order of rows counts: %v and %v", got, base)
	}
	for _, rows := range []string{"('ab', ''), ('c', NULL)", "('a', 'b'), ('c', 'NULL')", "('A', 'b'), ('c', NULL)"} {
		if maps.Equal(sum(rows), base) {
			t.Errorf("%s has the checksum of other rows", rows)
		}
	}
}

func TestMissingMySQLSaysHowToGetOne(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("PATH", t.TempDir())
	t.Setenv("BINWEAVE_MYSQL_DIR", "")
	if _, err := Find(""); !errors.Is(err, ErrNoMySQL) || !strings.Contains(err.Error(), "micromamba") {
		t.Fatalf("got %v", err)
	}
}

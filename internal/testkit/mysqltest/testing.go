package mysqltest

import (
	"errors"
	"os"
	"testing"
)

// Require returns MySQL of the given version ("" for the default). If there is
// none it skips the test, or fails it when the variable CI is set.
func Require(t testing.TB, version string) *Installation {
	t.Helper()
	SkipIfShort(t)
	inst, err := Find(version)
	if errors.Is(err, ErrNoMySQL) && os.Getenv("CI") == "" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	return inst
}

// Start is [Require] and [Launch], for a server that lasts as long as the test.
func Start(t testing.TB, cfg Config) *Server {
	t.Helper()
	Require(t, cfg.Version)
	s, err := Launch(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() && s.process.Exited() {
			t.Logf("the server at port %d is down; its log ends:\n%s", s.Port, s.ErrorLog())
		}
		s.Close()
	})
	return s
}

// MustExec is [Server.Exec] for a test.
func (s *Server) MustExec(t testing.TB, statements ...string) {
	t.Helper()
	if err := s.Exec(statements...); err != nil {
		t.Fatal(err)
	}
}

// MustQuery is [Server.Query] for a test.
func (s *Server) MustQuery(t testing.TB, query string) [][]string {
	t.Helper()
	rows, err := s.Query(query)
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

// MustValue is [Server.Value] for a test.
func (s *Server) MustValue(t testing.TB, query string) string {
	t.Helper()
	value, err := s.Value(query)
	if err != nil {
		t.Fatal(err)
	}
	return value
}

// SkipIfShort keeps a test that needs a server out of `make unit`.
func SkipIfShort(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("this needs a server")
	}
}

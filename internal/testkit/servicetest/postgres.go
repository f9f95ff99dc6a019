package servicetest

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// The one account of a PostgreSQL, and its database.
const (
	PostgresUser     = "moray"
	PostgresPassword = "it's; s3cret"
	PostgresDatabase = "postgres"
)

// PostgresServer is a PostgreSQL with a client.
type PostgresServer struct {
	*Server
	DB *sql.DB
}

// Postgres starts one.
func Postgres(t testing.TB) *PostgresServer {
	t.Helper()
	s := newServer(t)
	bin := filepath.Dir(mysqltest.RequireProgram(t, "postgres", "postgresql"))
	s.write("password", PostgresPassword)
	s.run(unprivileged(filepath.Join(bin, "initdb"), "-D", "data", "-U", PostgresUser, "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync")...)
	db, err := sql.Open("pgx", fmt.Sprintf(`host=%s port=%d user=%s password='it\'s; s3cret' dbname=%s timezone=UTC`, mysqltest.Host, s.Port, PostgresUser, PostgresDatabase))
	s.must(err)
	s.ready = func() bool { return db.Ping() == nil }
	s.command = unprivileged(filepath.Join(bin, "postgres"), "-D", "data", "-h", mysqltest.Host, "-p", strconv.Itoa(s.Port), "-k", "", "-F", "-c", "timezone=Asia/Shanghai")
	s.Start()
	t.Cleanup(func() {
		_ = db.Close()
		_ = s.process.Stop(os.Interrupt) // its children would outlive a kill for a moment, and write to the folder
	})
	return &PostgresServer{s, db}
}

// Exec runs statements.
func (s *PostgresServer) Exec(statements ...string) {
	s.t.Helper()
	for _, statement := range statements {
		if _, err := s.DB.Exec(statement); err != nil {
			s.t.Fatalf("%.200s: %v", statement, err)
		}
	}
}

// Pairs returns the second column of a query by the first, or nil if it fails.
func (s *PostgresServer) Pairs(query string) map[string]string {
	rows, err := s.DB.Query(query)
	if err != nil {
		return nil
	}
	defer rows.Close()
	pairs := map[string]string{}
	for rows.Next() {
		var key, value string
		s.must(rows.Scan(&key, &value))
		pairs[key] = value
	}
	s.must(rows.Err())
	return pairs
}

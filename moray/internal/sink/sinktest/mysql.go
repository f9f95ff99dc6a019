package sinktest

import (
	"testing"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/mysqlsink"
)

// MySQL empties a server, and returns it as a target.
func MySQL(t *testing.T, s *mysqltest.Server) Target {
	cfg := config.Sink{Type: config.TypeMySQL, MySQL: common.DefaultChannel("target"), Workers: 4}
	cfg.MySQL.Host, cfg.MySQL.Port, cfg.MySQL.User = mysqltest.Host, s.Port, "root"
	target := Target{
		New: func() change.Sink {
			return mysqlsink.New(mysqlsink.Options{Config: cfg, Conflict: func(change.Conflict) error { return nil }})
		},
		Rows: func() map[string]string {
			rows := map[string]string{}
			for _, r := range s.MustQuery(t, "SELECT id, v FROM conform.t") {
				rows[r[0]] = r[1]
			}
			return rows
		},
		Refused: "refused",
		Wipe: func() {
			s.MustExec(t, "DROP DATABASE IF EXISTS moray", "DROP DATABASE IF EXISTS conform", "CREATE DATABASE conform",
				"CREATE TABLE conform.t (id BIGINT PRIMARY KEY, v VARCHAR(20) NOT NULL CHECK (v <> 'refused')) CHARSET utf8mb4")
		},
	}
	target.Wipe()
	return target
}

//go:build interop

package interop

import (
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// MySQL 5.7 lacks the default collation of later versions, which their statements carry.
const collationOf57 = "--collation-server=utf8mb4_general_ci"

func TestReplicas(t *testing.T) {
	t.Parallel()
	for _, version := range mysqltest.Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			var flags []string
			if version == mysqltest.V57 {
				flags = []string{collationOf57}
			}
			s := newStory(t, flags...)
			replicas := map[string]*mysqltest.Server{
				"by GTID":     s.startReplica(version, "SOURCE_AUTO_POSITION=1"),
				"by position": s.startReplica(version, "SOURCE_LOG_FILE='"+s.end().file+"', SOURCE_LOG_POS=4"),
			}
			for name, replica := range replicas {
				s.readers = append(s.readers, reader{name: name, received: func() ([]change, error) { return applied(replica) }})
			}
			s.play()

			want, err := s.west.Checksums(orders, posts)
			must(t, err)
			for name, replica := range replicas {
				must(t, replica.WaitFor(s.executed()))
				if extra := replica.MustValue(t, "SELECT GTID_SUBTRACT(@@GLOBAL.gtid_executed, '"+s.executed()+"')"); extra != "" {
					t.Errorf("%s: no node wrote %s", name, extra)
				}
				got, err := replica.Checksums(orders, posts)
				must(t, err)
				if !maps.Equal(got, want) {
					t.Errorf("%s: the rows differ\nreplica: %v\nowner:   %v", name, got, want)
				}
			}
		})
	}
}

// startReplica leaves the connection at its defaults, except for the minute between two attempts.
func (s *story) startReplica(version, from string) *mysqltest.Server {
	s.t.Helper()
	replica := mysqltest.Start(s.t, mysqltest.Config{Version: version})
	statements := fmt.Sprintf("CHANGE REPLICATION SOURCE TO SOURCE_HOST='%s', SOURCE_PORT=%d, SOURCE_USER='%s', SOURCE_PASSWORD='%s', "+
		"SOURCE_CONNECT_RETRY=1, SOURCE_RETRY_COUNT=600, %s;START REPLICA", host, s.port, user, password, from)
	if replica.Is57() {
		statements = strings.NewReplacer("REPLICATION SOURCE", "MASTER", "SOURCE_", "MASTER_", "REPLICA", "SLAVE").Replace(statements)
	}
	replica.MustExec(s.t, strings.Split(statements, ";")...)
	return replica
}

// applied reads a replica's changes from its own binlog.
func applied(replica *mysqltest.Server) ([]change, error) {
	if err := replica.ReplicationError(); err != nil {
		return nil, err
	}
	file, end, err := replica.Position()
	if err != nil {
		return nil, err
	}
	text, err := exec.Command(replica.Tool("mysqlbinlog"), "--no-defaults", "--verbose", "--base64-output=decode-rows",
		fmt.Sprint("--stop-position=", end), filepath.Join(replica.DataDir, file)).Output()
	if err != nil {
		return nil, fmt.Errorf("reading the replica's %s: %w", file, err)
	}
	return parseVerbose(string(text))
}

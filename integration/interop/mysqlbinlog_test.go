//go:build interop

package interop

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// mysqlbinlog builds the command lines of one version.
type mysqlbinlog struct {
	*mysqltest.Installation
	port int
}

func (m mysqlbinlog) command(args ...string) []string {
	return slices.Concat([]string{
		m.Tool("mysqlbinlog"), "--no-defaults", "--host=" + host, "--port=" + strconv.Itoa(m.port), "--user=" + user, "--password=" + password,
		"--verify-binlog-checksum", "--verbose", "--base64-output=decode-rows",
	}, args)
}

func (m mysqlbinlog) byPosition(from point, args ...string) []string {
	return m.command(append(args, "--read-from-remote-server", "--start-position="+from.offset, from.file)...)
}

func (m mysqlbinlog) byGTID(from point, args ...string) []string {
	mode := "--read-from-remote-source=BINLOG-DUMP-GTIDS"
	if m.Is57() {
		mode = "--read-from-remote-master=BINLOG-DUMP-GTIDS"
	}
	return m.command(append(args, mode, "--exclude-gtids="+from.gtids, from.file)...)
}

// follower is a mysqlbinlog that stays connected. It ends with its connection, so it is started again.
func (s *story) follower(m mysqlbinlog, by string, command func(point, ...string) []string) reader {
	name := m.Version + " by " + by
	id := "--connection-server-id=" + strconv.Itoa(100+len(s.readers))
	p := newProcess(s.t, name)
	start := func(from point) { p.start(command(from, "--stop-never", id)...) }
	start(s.end())
	return reader{
		name: name,
		received: func() ([]change, error) {
			if err := p.alive(); err != nil {
				return nil, err
			}
			return parseVerbose(p.stdout())
		},
		resume: func(from point) {
			eventually(s.t, name+" ending with its connection", func() (bool, error) { return p.Exited(), nil })
			start(from)
		},
	}
}

func TestMysqlbinlog(t *testing.T) {
	t.Parallel()
	s := newStory(t, collationOf57)
	var versions []mysqlbinlog
	for _, version := range mysqltest.Versions {
		m := mysqlbinlog{mysqltest.Require(t, version), s.port}
		versions = append(versions, m)
		s.readers = append(s.readers, s.follower(m, "position", m.byPosition))
		s.readers = append(s.readers, s.follower(m, "GTID", m.byGTID))
	}
	from := s.end()
	s.play()

	for _, m := range versions {
		modes := map[string][]string{
			"by position": m.byPosition(from, "--to-last-log"),
			"by GTID":     m.byGTID(from, "--to-last-log"),
		}
		if !m.Is57() { // which cannot compress
			for _, algorithm := range []string{"zlib", "zstd"} {
				modes[algorithm] = m.byPosition(from, "--to-last-log", "--compression-algorithms="+algorithm)
			}
		}
		for name, command := range modes {
			t.Run(m.Version+" "+name, func(t *testing.T) {
				got, err := parseVerbose(runToEnd(t, command).stdout())
				must(t, err)
				must(t, startsLike(got, s.written))
				if len(got) != len(s.written) {
					t.Errorf("it read %d of %d changes", len(got), len(s.written))
				}
			})
		}
		t.Run(m.Version+" raw", func(t *testing.T) {
			copies := runToEnd(t, m.byPosition(point{file: from.file, offset: "4"}, "--to-last-log", "--raw")).dir
			for _, file := range s.ask("SHOW BINARY LOGS") {
				got, err := os.ReadFile(filepath.Join(copies, file["Log_name"]))
				must(t, err)
				want, err := os.ReadFile(filepath.Join(s.weave.dir, "data", "binlog", file["Log_name"]))
				must(t, err)
				want[inUseFlag] &^= 1
				if !bytes.Equal(got, want) {
					t.Errorf("the copy of %s differs; it has %d bytes, of %d", file["Log_name"], len(got), len(want))
				}
			}
		})
	}
}

// inUseFlag is the offset of the bit that marks an open file, which no source sends.
const inUseFlag = 21

func runToEnd(t *testing.T, command []string) *process {
	t.Helper()
	p := newProcess(t, "mysqlbinlog")
	p.start(command...)
	must(t, p.Wait())
	return p
}

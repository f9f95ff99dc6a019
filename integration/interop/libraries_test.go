//go:build interop

package interop

import (
	"slices"
	"strconv"
	"testing"
)

// printer is a reader for one of the programs in clients/.
func printer(name string, p *process) reader {
	return reader{name: name, received: func() ([]change, error) {
		if err := p.alive(); err != nil {
			return nil, err
		}
		return parseJSON(p.stdout())
	}}
}

// startLibrary starts one of the programs that share their arguments.
func (s *story) startLibrary(command []string, by, start string) *process {
	p := newProcess(s.t, "the client by "+by)
	serverID := strconv.Itoa(100 + len(s.readers))
	p.start(slices.Concat(command, []string{host, strconv.Itoa(s.port), user, password, serverID, by, start})...)
	return p
}

// playToLibrary plays the story to two copies of a program, one by GTID and one by position.
func (s *story) playToLibrary(command ...string) {
	s.t.Helper()
	from := s.end()
	for by, start := range map[string]string{"gtid": from.gtids, "position": from.file + ":" + from.offset} {
		s.readers = append(s.readers, printer("by "+by, s.startLibrary(command, by, start)))
	}
	s.play()
}

func TestPythonMySQLReplication(t *testing.T) {
	t.Parallel()
	newStory(t, "--binlog-row-metadata=FULL").playToLibrary(program("python/venv/bin/python"), program("python/client.py"))
}

func TestZongji(t *testing.T) {
	t.Parallel()
	newStory(t).playToLibrary("node", program("zongji/client.js"))
}

func TestGoMySQLCanal(t *testing.T) {
	t.Parallel()
	newStory(t).playToLibrary(program("canal"))
}

func TestGoMySQLCanalIsRefusedItsDump(t *testing.T) {
	t.Parallel()
	s := newStory(t)
	s.write(s.east, orders)
	s.waitForMerge()
	s.startLibrary([]string{program("canal")}, "dump", s.east.Tool("mysqldump")).wantRefusal(snapshotRefusal)
}

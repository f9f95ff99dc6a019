package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// asRoot is a channel whose account may do everything.
func asRoot(name string, port int) object {
	return byGTID(name, port).with("user", "root").with("password", "")
}

// managed is a server whose nodes rw1, rw2, … are set up for handoffs.
type managed struct {
	*weave
	nodes []*server
}

func channelOf(node int) string { return fmt.Sprint("rw", node+1) }

func manage(t *testing.T, nodes ...*server) *managed {
	t.Helper()
	return manageAllBut(t, []string{}, nodes...)
}

// manageAllBut is manage with unmanaged databases.
func manageAllBut(t *testing.T, unmanaged []string, nodes ...*server) *managed {
	t.Helper()
	var channels []object
	for i, node := range nodes {
		channels = append(channels, asRoot(channelOf(i), node.Port))
	}
	m := &managed{configure(t, channels...), nodes}
	m.config["unmanaged"] = unmanaged
	m.start()
	m.command("setup")
	return m
}

// refused runs a command that must fail, and returns all that it printed.
func (w *weave) refused(args ...string) string {
	w.t.Helper()
	out := run(w.t, append(args, "--config", w.configFile())...)
	if out.exit != 1 {
		w.t.Fatalf("binweave %v: exit status %d, want 1\n%s%s", args, out.exit, out.stdout, out.stderr)
	}
	return out.stdout + out.stderr
}

// writers names the nodes on which a table made by createTable takes a row, and leaves no row behind.
func (m *managed) writers(table string) string {
	m.t.Helper()
	var names []string
	for i, node := range m.nodes {
		var err error
		eventually(m.t, "a write that loses no deadlock to a changing fence", func() bool {
			err = node.Exec("BEGIN", "INSERT INTO "+table+" (id) VALUES (-1)", "ROLLBACK")
			return err == nil || !strings.Contains(err.Error(), "ERROR 1213")
		})
		if err == nil {
			names = append(names, channelOf(i))
		} else if text := err.Error(); !strings.Contains(text, "ERROR 3989") && !strings.Contains(text, "ERROR 1644") {
			m.t.Fatal(err)
		}
	}
	return strings.Join(names, " ")
}

func (m *managed) wantWriters(table, want string) {
	m.t.Helper()
	if got := m.writers(table); got != want {
		m.t.Fatalf("%s takes writes on %q, want %q", table, got, want)
	}
}

// converge waits until every node and replica has all that any node has, and compares their rows.
func (m *managed) converge(databases []string, replicas ...*server) {
	m.t.Helper()
	all := executed(m.t, m.nodes...)
	m.waitFor(all)
	for _, s := range append(replicas, m.nodes...) {
		must(m.t, s.WaitFor(all))
	}
	for _, s := range append(replicas, m.nodes[1:]...) {
		wantSameRows(m.t, s, m.nodes[0], databases...)
	}
}

// unsubscribe stops a node's applier, and returns what starts it again.
func unsubscribe(t *testing.T, node *server) (again func()) {
	node.MustExec(t, "STOP REPLICA SQL_THREAD FOR CHANNEL 'binweave'")
	return func() { node.MustExec(t, "START REPLICA FOR CHANNEL 'binweave'") }
}

func target(s *server) string { return "root:@" + mysqltest.Host + fmt.Sprint(":", s.Port) }

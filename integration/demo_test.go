package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

const demoLogs = "../server/demo/binlogs"

func demoChannels(t *testing.T) []object {
	dir, err := filepath.Abs(demoLogs)
	must(t, err)
	return []object{byFiles("east", filepath.Join(dir, "east")), byFiles("west", filepath.Join(dir, "west"))}
}

func demoGTIDs(t *testing.T) string {
	return gtidsOf(transactions(t, glob(t, demoLogs, "*/binlog.000001")))
}

func wantDemoRows(t *testing.T, s *server) {
	t.Helper()
	wantValue(t, s, "SELECT GROUP_CONCAT(CONCAT_WS(' ', id, item, state)) FROM shop.orders", "2 teapot shipped")
	wantValue(t, s, "SELECT GROUP_CONCAT(CONCAT_WS(' ', item, count)) FROM shop.stock", "teapot 9")
	wantValue(t, s, "SELECT COUNT(*) FROM stats.visits", "2")
}

func TestDemoShowsTheOrder(t *testing.T) {
	t.Parallel()
	out := succeed(t, "demo")
	wantWords(t, out, "global-bin.000001")
	order := regexp.MustCompile(`(?is)east[^\n]*insert[^\n]*orders.*east[^\n]*unlock.*west[^\n]*\block.*west[^\n]*delete[^\n]*orders`)
	if !order.MatchString(out) {
		t.Errorf("the demo does not show east's insert and unlock, then west's lock and delete:\n%s", out)
	}
}

func TestDemoServesARealReplica(t *testing.T) {
	t.Parallel()
	replica := borrowServer(t)
	port, err := mysqltest.ReservePort()
	must(t, err)
	out, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	must(t, err)
	defer out.Close()
	cmd := exec.Command(program, "demo", "--serve", "--listen", fmt.Sprintf("%s:%d", mysqltest.Host, port), "--http", mysqltest.Host+":0")
	cmd.Stdout = out
	demo, err := mysqltest.Spawn(cmd)
	must(t, err)
	defer demo.Kill()

	var statement []byte
	eventually(t, "the demo printing its statement", func() bool {
		if demo.Exited() {
			t.Fatalf("the demo exited: %v", demo.Wait())
		}
		statement = regexp.MustCompile(`CHANGE REPLICATION SOURCE TO[^;]*;`).Find(readFile(t, out.Name()))
		return statement != nil
	})
	replica.MustExec(t, string(statement), "START REPLICA")
	must(t, replica.WaitFor(demoGTIDs(t)))
	wantDemoRows(t, replica)
	eventually(t, "the database cart moving, with rows from both nodes", func() bool {
		must(t, replica.ReplicationError())
		rows, _ := replica.Value("SELECT COUNT(*) FROM cart.items WHERE item IN ('item 119.0', 'item 120.0')") // the table may be still to come
		return rows == "2"
	})
	must(t, demo.Stop(syscall.SIGTERM))
}

package integration

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

func TestAMajorVersionMayHaveTwoDigits(t *testing.T) {
	t.Parallel()
	const version = "26.7.0"
	node := borrowServer(t)
	createTable(t, node, "shop")
	insert(t, node, "shop", 1, 3)
	node.MustExec(t, "FLUSH BINARY LOGS")

	// The node's file, as such a server would describe it.
	file, dir := readFile(t, filepath.Join(node.DataDir, "binlog.000001")), t.TempDir()
	format := binlog.FirstOf(file[binlog.FirstEvent:])
	copy(format.Body()[2:], version+"\x00\x00\x00\x00")
	format.Seal(int64(format.LogPos()))
	placeFile(t, filepath.Join(dir, "binlog.000001"), file)

	w := configure(t, byFiles("east", dir))
	w.config["server_version"] = version
	w.start()
	wantSameRows(t, w.feed(borrowServer(t)), node, "shop")
	result, err := w.logIn(readerUser, readerPassword).Execute("SELECT CONCAT(VERSION() /*!260700 , ' now' */ /*!270000 , ' later' */)")
	must(t, err)
	if got, _ := result.GetString(0, 0); got != version+" now" {
		t.Errorf("got %q", got)
	}
	for _, client := range mysqltest.Versions {
		wantWords(t, mysqlbinlog(t, client, "--read-from-remote-server", "--host="+mysqltest.Host, fmt.Sprint("--port=", w.port),
			"--user="+mysqltest.ReplUser, "--password="+mysqltest.ReplPassword, "global-bin.000001"), "CREATE TABLE shop.t")
	}

	// A channel and a flow read such a server over a connection.
	to := borrowServer(t)
	runMoray(t, through(w.port, to).with("snapshot", false)).waitForEqualRows(node, to, "shop")
}

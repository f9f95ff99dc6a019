//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// The clients log in as user. copier may also read rows, which a CDC tool should not.
const (
	host     = mysqltest.Host
	user     = "cdc"
	copier   = "copier"
	password = "s3cret"
)

const configuration = `
listen: %[1]s:%[2]d
users:
  - {name: admin, password: %[3]s, role: admin}
  - {name: cdc, password: %[3]s}
  - {name: copier, password: %[3]s, read_data: true}
channels:
  - {name: east, host: %[1]s, port: %[4]d, user: %[6]s, password: %[7]s}
  - {name: west, host: %[1]s, port: %[5]d, user: %[6]s, password: %[7]s}
`

// cluster is two MySQL nodes and the binweave that merges them.
type cluster struct {
	t          *testing.T
	east, west *mysqltest.Server
	weave      *process
	port       int
}

// newCluster returns a cluster with an empty log. The flags go to both nodes.
func newCluster(t *testing.T, flags ...string) *cluster {
	t.Helper()
	node := func(own ...string) *mysqltest.Server {
		s := mysqltest.Start(t, mysqltest.Config{Flags: append(own, flags...)})
		s.MustExec(t, "SET sql_log_bin = 0", "GRANT SELECT, SHOW VIEW ON *.* TO "+mysqltest.ReplUser)
		return s
	}
	// Several of the clients cannot read a compressed transaction, so binweave must unpack west's.
	c := &cluster{t: t, east: node(), west: node("--binlog-transaction-compression=ON"), weave: newProcess(t, "binweave")}
	var err error
	c.port, err = mysqltest.ReservePort()
	must(t, err)
	text := fmt.Appendf(nil, configuration, host, c.port, password, c.east.Port, c.west.Port, mysqltest.ReplUser, mysqltest.ReplPassword)
	must(t, os.WriteFile(filepath.Join(c.weave.dir, "binweave.yaml"), text, 0o600))
	c.serve()
	return c
}

// serve starts binweave, and returns once it answers.
func (c *cluster) serve() {
	c.t.Helper()
	c.weave.start(program("binweave"), "serve")
	eventually(c.t, "binweave starting", func() (bool, error) {
		_, err := c.execute("SELECT 1")
		return err == nil, c.weave.alive()
	})
}

func (c *cluster) execute(statement string) (*mysql.Result, error) {
	conn, err := client.Connect(fmt.Sprintf("%s:%d", host, c.port), "admin", password, "")
	if err != nil {
		return nil, err
	}
	defer conn.Quit()
	return conn.Execute(statement)
}

// ask sends binweave a statement as its admin, and returns any rows.
func (c *cluster) ask(statement string) (rows []row) {
	c.t.Helper()
	result, err := c.execute(statement)
	if err != nil {
		c.t.Fatalf("%s: %v", statement, err)
	}
	if result.Resultset == nil {
		return nil
	}
	for i := range result.Values {
		rows = append(rows, row{})
		for name := range result.FieldNames {
			rows[i][name], err = result.GetStringByName(i, name)
			must(c.t, err)
		}
	}
	return rows
}

// point is a place in the global log, in both forms.
type point struct{ gtids, file, offset string }

func (c *cluster) end() point {
	c.t.Helper()
	status := c.ask("SHOW BINARY LOG STATUS")[0]
	return point{status["Executed_Gtid_Set"], status["File"], status["Position"]}
}

// executed is all that the nodes have written.
func (c *cluster) executed() string {
	c.t.Helper()
	const query = "SELECT @@GLOBAL.gtid_executed"
	return c.east.MustValue(c.t, "SELECT GTID_SUBTRACT(CONCAT_WS(',', @@GLOBAL.gtid_executed, '"+c.west.MustValue(c.t, query)+"'), '')")
}

// waitForMerge returns once the global log has all that the nodes have written.
func (c *cluster) waitForMerge() {
	c.t.Helper()
	set := c.executed()
	wait := "SELECT WAIT_FOR_EXECUTED_GTID_SET('" + set + "', " + strconv.Itoa(int(mysqltest.WaitLimit.Seconds())) + ") AS timed_out"
	if c.ask(wait)[0]["timed_out"] != "0" {
		c.t.Fatalf("%s was not merged: %v", set, c.ask("SHOW REPLICA STATUS"))
	}
}

// dumps counts the clients that are reading the log.
func (c *cluster) dumps() (n int) {
	c.t.Helper()
	for _, session := range c.ask("SHOW PROCESSLIST") {
		if session["Command"] == "Binlog Dump" || session["Command"] == "Binlog Dump GTID" {
			n++
		}
	}
	return n
}

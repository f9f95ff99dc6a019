package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// logIn opens a session on binweave's MySQL port, which ends with the test.
func (w *weave) logIn(user, password string) *client.Conn {
	w.t.Helper()
	conn, err := client.Connect(loopback(w.port), user, password, "")
	must(w.t, err)
	w.t.Cleanup(func() { conn.Close() })
	return conn
}

func TestOnlyReadDataReachesTheNodesTables(t *testing.T) {
	t.Parallel()
	node, to := borrowServer(t), borrowServer(t)
	createTable(t, node, "shop")
	node.MustExec(t, "CREATE TABLE shop.volatile (id INT PRIMARY KEY) ENGINE = MyISAM", "INSERT INTO shop.t VALUES (1, 'card 4111')")
	purge(t, node)
	w := configure(t, asRoot("rw1", node.Port))
	w.config["users"] = append(w.config["users"].([]object),
		object{"name": "unset", "password": "s3cret"}, object{"name": "written", "password": "s3cret", "read_data": false})
	w.start()
	w.waitFor(executed(t, node))

	for _, user := range []string{"unset", "written"} {
		conn := w.logIn(user, "s3cret")
		must(t, conn.SetDeadline(time.Now().Add(20*time.Second))) // a view that opens never ends
		result, err := conn.Execute(`BINWEAVE 'view open' '{"sessions": 1, "lock": [{"db": "shop", "table": "volatile"}]}'`)
		if err != nil || len(result.Values) != 1 {
			t.Fatalf("user %s has opened a view: %v", user, err)
		}
		wantWords(t, string(result.Values[0][0].AsString()), "refusal", "read_data: true")
		node.MustExec(t, "SET lock_wait_timeout = 1", "DELETE FROM shop.volatile")

		for statement, words := range map[string]string{
			"SELECT v FROM shop.t": "read_data",
			"SELECT (SELECT v FROM shop.t) FROM information_schema.engines":                      "read_data",
			`BINWEAVE 'view rows' '{"id": "", "args": {"table": {"db": "shop", "table": "t"}}}'`: "has ended",
			"BINWEAVE 'snapshot' '{}'":            "role: admin",
			"BINWEAVE 'passed on: snapshot' '{}'": "role: admin",
			"BINWEAVE 'verify' '{}'":              "role: admin",
			"BINWEAVE 'setup' 'true'":             "role: admin",
			"BINWEAVE 'handoff' '{}'":             "role: admin",
		} {
			_, err := conn.Execute(statement)
			if err == nil || !strings.Contains(err.Error(), words) {
				t.Errorf("%s as %s: %v, want %q", statement, user, err, words)
			}
		}
	}

	flow := through(w.port, to)
	moray := runMoray(t, flow.withSource("user", mysqltest.ReplUser).withSource("password", mysqltest.ReplPassword))
	wantWords(t, moray.waitForHalt("f", ""), "read_data: true")
	wantWords(t, run(t, moray.args("check")...).stdout, "f: source: error", "read_data: true")
	wantValue(t, to, "SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = 'shop'", "0")
	allowed := runMoray(t, flow.with("name", "g"))
	allowed.waitForEqualRows(node, to, "shop")
	wantWords(t, run(t, allowed.args("check")...).stdout, "g: source: ok")
}

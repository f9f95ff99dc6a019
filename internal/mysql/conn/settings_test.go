package conn_test

import (
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

func TestAnAccountWithoutPrivilegesGetsTheSameSessionOnAnyServer(t *testing.T) {
	for _, version := range mysqltest.Versions {
		t.Run(version, func(t *testing.T) {
			server := mysqltest.Start(t, mysqltest.Config{Version: version, Flags: []string{"--lc-time-names=de_DE"}})
			server.MustExec(t, "CREATE DATABASE d", "CREATE TABLE d.t (id INT PRIMARY KEY)", "INSERT INTO d.t VALUES (1), (2), (3)",
				"CREATE USER plain IDENTIFIED BY 'pw'", "GRANT SELECT, DELETE ON d.* TO plain",
				"SET GLOBAL autocommit = 0, GLOBAL sql_select_limit = 1, GLOBAL max_join_size = 1, GLOBAL sql_safe_updates = 1, GLOBAL time_zone = '+08:00', "+
					"GLOBAL sql_mode = 'ANSI', "+
					"GLOBAL init_connect = 'SET NAMES latin1, timestamp = 1'", "SET GLOBAL TRANSACTION ISOLATION LEVEL SERIALIZABLE, READ ONLY")
			session, err := client.Connect(server.Addr(), "plain", "pw", "")
			if err != nil {
				t.Fatal(err)
			}
			defer session.Quit()
			value := func(query string) string {
				result, err := session.Execute(query)
				if err != nil {
					t.Fatalf("%s: %v", query, err)
				}
				if result.Resultset == nil || len(result.Values) == 0 {
					return ""
				}
				text, _ := result.GetString(len(result.Values)-1, 0)
				return text
			}
			for _, statement := range (conn.Settings{LockWait: time.Second, Isolation: conn.ReadCommitted}).SQL() {
				value(statement)
			}
			for query, want := range map[string]string{
				"SELECT a.id FROM d.t a, d.t b ORDER BY 1":                  "3",
				"SELECT DATE_FORMAT(FROM_UNIXTIME(86400 * 60), '%M %H')":    "March 00",
				`SELECT CONCAT(CHAR_LENGTH("é"), UNIX_TIMESTAMP() > 86400)`: "11",
				"SELECT @@transaction_isolation":                            "READ-COMMITTED",
			} {
				if got := value(query); got != want {
					t.Errorf("%s gives %q, want %q", query, got, want)
				}
			}
			value("DELETE FROM d.t")
			if left := server.MustQuery(t, "SELECT id FROM d.t WHERE id = 1"); len(left) != 0 {
				t.Errorf("another session sees %v after the delete", left)
			}
		})
	}
}

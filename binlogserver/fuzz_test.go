package binlogserver_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver"
)

// FuzzSession checks that a statement, direct or prepared, gets a well-formed
// answer and leaves its connection usable.
func FuzzSession(f *testing.F) {
	for _, script := range clientStatements {
		for line := range strings.Lines(strings.ReplaceAll(script, "´", "`")) {
			f.Add(strings.TrimLeft(line, "\t~?"))
		}
	}
	for _, sql := range []string{
		"SELECT CONCAT(host, ':', port), o.* FROM binweave.owners o WHERE db IN (?, 'a') ORDER BY seq DESC LIMIT 1, 2",
		"SELECT -1.5, 2 * 3 < ?, 'a' LIKE 'A%' ESCAPE '|', DATE_ADD(NOW(), INTERVAL 1 YEAR), GTID_SUBTRACT('', '') LIMIT 1",
		"SET NAMES latin1 COLLATE latin1_bin, time_zone = '+01:00', @a = @@version, autocommit = DEFAULT",
		"SHOW VARIABLES WHERE Value IS NOT NULL AND NOT Variable_name = 'port'",
		"SHOW GRANTS FOR repl", "SHOW COUNT(*) WARNINGS", "USE binweave", "(SELECT 1) UNION TABLE t", "SHOW BINLOG EVENTS FROM 5 LIMIT 9",
	} {
		f.Add(sql)
	}
	s := serve(f, func(o *binlogserver.Options) { o.Owners = func() []binlogserver.Owner { return owners } })
	s.write(east + ":1")
	conn := s.connect("repl").Conn
	f.Fuzz(func(t *testing.T, sql string) {
		if upper := strings.ToUpper(sql); strings.Contains(upper, "KILL") || strings.Contains(upper, "WAIT_") {
			return // these may end the connection or keep it waiting
		}
		c := session{conn, t}
		c.outcome(sql, shape)
		if prepared, err := c.Prepare(sql); err == nil {
			if _, err := prepared.Execute(slices.Repeat([]any{1}, prepared.ParamNum())...); err != nil && ending(err) == "closed" {
				t.Fatal(err)
			}
		}
		c.send([]byte{mysql.COM_RESET_CONNECTION})
		must(c.ReadOKPacket())
	})
}

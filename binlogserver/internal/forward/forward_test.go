package forward

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"

	"github.com/binweave/binweave/binlogserver/internal/statement"
	"github.com/binweave/binweave/binlogserver/internal/wire"
)

func classify(t *testing.T, sql string) (*Query, error) {
	t.Helper()
	text, err := statement.Only(sql, 80400)
	if err != nil {
		t.Fatal(err)
	}
	tree, err := text.Parse()
	if err != nil {
		t.Fatal(err)
	}
	return Classify(text, tree, "shop")
}

func TestOnlyPlainReadsAreForwarded(t *testing.T) {
	for sql, refusal := range map[string]string{
		"SHOW CREATE TABLE orders":                     "",
		"SELECT UPPER(name) FROM orders":               "",
		"SELECT id FROM orders FOR UPDATE":             "read-only",
		"SELECT SLEEP(1) FROM orders":                  "the function SLEEP",
		"SELECT * FROM mysql.user":                     "system tables",
		"SELECT * FROM information_schema.processlist": "system tables",
		"SHOW TABLES FROM binweave":                    "binweave database",
	} {
		if _, err := classify(t, sql); (err == nil) != (refusal == "") || !strings.Contains(fmt.Sprint(err), refusal) {
			t.Errorf("%s: got %v, want %q", sql, err, refusal)
		}
	}
}

func TestTheMostTellingErrorOfSeveralNodesIsReturned(t *testing.T) {
	noDB, noTable := mysql.NewError(mysql.ER_BAD_DB_ERROR, "db"), mysql.NewError(mysql.ER_NO_SUCH_TABLE, "table")
	answers := map[string]error{"no-db": noDB, "no-table": noTable, "down": errUnreachable, "has-it": nil}
	for nodes, want := range map[string]error{
		"": ErrNoNode, "no-db": noDB, "no-db no-table no-db": noTable, "no-table down no-db": errUnreachable, "down no-db has-it": nil,
	} {
		if got := new(Session).each(strings.Fields(nodes), func(node string) error { return answers[node] }); !errors.Is(got, want) {
			t.Errorf("%s: got %v, want %v", nodes, got, want)
		}
	}
}

func TestAnswersAreJoinedAsOneNodeWouldGiveThem(t *testing.T) {
	q, err := classify(t, "SELECT DISTINCT engine FROM information_schema.tables ORDER BY table_rows DESC LIMIT 2")
	if err != nil {
		t.Fatal(err)
	}
	m, err := planMerge(q.tree.(*ast.SelectStmt))
	if err != nil {
		t.Fatal(err)
	}
	m.width, m.Head = 2, []wire.Column{{Type: mysql.MYSQL_TYPE_VAR_STRING}, {Type: mysql.MYSQL_TYPE_LONGLONG}}
	for _, row := range [][2]string{{"CSV", "2"}, {"InnoDB", "10"}, {"MyISAM", "9"}, {"InnoDB", "100"}} {
		m.Rows = append(m.Rows, wire.Row{[]byte(row[0]), []byte(row[1])})
	}
	if got := fmt.Sprintf("%s", m.finish().Rows); got != "[[InnoDB] [MyISAM]]" {
		t.Errorf("got %s", got)
	}
}

package mysqltest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
)

// Connect opens a session as root. The caller closes it.
func (s *Server) Connect() (*client.Conn, error) {
	return client.Connect(s.Addr(), "root", "", "", func(c *client.Conn) error {
		return c.SetCollation("utf8mb4_general_ci") // one that every version has
	})
}

// Exec runs the statements in order in one new session, and stops at the first error.
func (s *Server) Exec(statements ...string) error {
	conn, err := s.Connect()
	if err != nil {
		return err
	}
	defer conn.Quit()
	for _, statement := range statements {
		if _, err := conn.Execute(statement); err != nil {
			return fmt.Errorf("%.200s: %w", statement, err)
		}
	}
	return nil
}

// Script feeds SQL text to the mysql client, which knows DELIMITER and the like.
// The arguments go to the client: the name of a database to start in, say.
func (s *Server) Script(sql io.Reader, args ...string) error {
	cmd := exec.Command(s.Tool("mysql"), append([]string{
		"--no-defaults", "--host=" + Host, "--port=" + strconv.Itoa(s.Port), "--user=root",
		"--comments", "--default-character-set=utf8mb4", "--max-allowed-packet=1G",
	}, args...)...)
	cmd.Stdin = sql
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("mysql: %w: %s", err, out[max(0, len(out)-2000):])
	}
	return nil
}

func (s *Server) result(query string) (*mysql.Resultset, error) {
	conn, err := s.Connect()
	if err != nil {
		return nil, err
	}
	defer conn.Quit()
	result, err := conn.Execute(query)
	if err != nil {
		return nil, fmt.Errorf("%.200s: %w", query, err)
	}
	if result.Resultset == nil {
		return nil, fmt.Errorf("%.200s: not a query", query)
	}
	return result.Resultset, nil
}

func cells(result *mysql.Resultset) [][]string {
	rows := make([][]string, len(result.Values))
	for r, values := range result.Values {
		for c := range values {
			text := "NULL"
			if values[c].Type != mysql.FieldValueTypeNull {
				text, _ = result.GetString(r, c) // fails only for a cell that does not exist
			}
			rows[r] = append(rows[r], text)
		}
	}
	return rows
}

// Query returns a query's rows as text, with "NULL" for NULL.
func (s *Server) Query(query string) ([][]string, error) {
	result, err := s.result(query)
	if err != nil {
		return nil, err
	}
	return cells(result), nil
}

// Value returns the first column of a query's first row.
func (s *Server) Value(query string) (string, error) {
	rows, err := s.Query(query)
	if err != nil {
		return "", err
	}
	if len(rows) == 0 {
		return "", fmt.Errorf("%.200s: no rows", query)
	}
	return rows[0][0], nil
}

// Record returns a query's first row by column name, or nil if it has no rows.
func (s *Server) Record(query string) (map[string]string, error) {
	result, err := s.result(query)
	if err != nil || len(result.Values) == 0 {
		return nil, err
	}
	row, record := cells(result)[0], map[string]string{}
	for name, column := range result.FieldNames {
		record[name] = row[column]
	}
	return record, nil
}

// Checksums describes each table of the given databases, keyed by "db.table", by
// its row count and a hash of its column names and rows. The order of rows does
// not count. An argument of the form "db.table" stands for that table alone.
func (s *Server) Checksums(names ...string) (map[string]string, error) {
	tables, err := s.Query("SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = 'BASE TABLE'")
	if err != nil {
		return nil, err
	}
	sums := map[string]string{}
	for _, table := range tables {
		name := table[0] + "." + table[1]
		if !slices.Contains(names, table[0]) && !slices.Contains(names, name) {
			continue
		}
		result, err := s.result("SELECT * FROM " + identifier(table[0]) + "." + identifier(table[1]))
		if err != nil {
			return nil, err
		}
		sum := sha256.New()
		for _, field := range result.Fields {
			fmt.Fprintf(sum, "%q", field.Name)
		}
		slices.SortFunc(result.RowDatas, func(a, b mysql.RowData) int { return bytes.Compare(a, b) })
		for _, row := range result.RowDatas {
			sum.Write(row) // as on the wire, where each value carries its length
		}
		sums[name] = fmt.Sprintf("%d rows, hash %x", len(result.RowDatas), sum.Sum(nil)[:12])
	}
	return sums, nil
}

func identifier(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// Quote returns text as an SQL string literal.
func Quote(text string) string { return "'" + mysql.Escape(text) + "'" }

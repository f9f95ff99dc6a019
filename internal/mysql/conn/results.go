package conn

import "github.com/go-mysql-org/go-mysql/mysql"

// Affected runs a statement, and returns the number of rows that it has changed.
func (s *Session) Affected(statement string) (uint64, error) {
	var result mysql.Result
	err := s.stream(statement, &result, nil)
	return result.AffectedRows, err
}

// SparseRows is Rows for a caller that tells NULL from the empty string: a row lacks its columns that are NULL.
func (s *Session) SparseRows(query string) (rows []Row, err error) {
	var result mysql.Result
	err = s.stream(query, &result, func(cells [][]byte) error {
		row := Row{}
		for i, cell := range cells {
			if cell != nil {
				row[string(result.Fields[i].Name)] = string(cell)
			}
		}
		rows = append(rows, row)
		return nil
	})
	return rows, err
}

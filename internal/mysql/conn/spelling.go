package conn

import "strings"

var (
	oldWords   = strings.NewReplacer("CHANGE REPLICATION SOURCE", "CHANGE MASTER", "SOURCE_", "MASTER_", "REPLICA", "SLAVE")
	newColumns = strings.NewReplacer("Master", "Source", "Slave", "Replica")
)

// Spell puts the keywords of a replication statement, written as for MySQL 8.4, as the server knows them.
func (s *Session) Spell(keywords string) string {
	if s.Version < 80023 {
		return oldWords.Replace(keywords)
	}
	return keywords
}

// ReplicaStatus returns a row for each replication channel, with the column names of MySQL 8.4.
func (s *Session) ReplicaStatus() ([]Row, error) {
	rows, err := s.Rows(s.Spell("SHOW REPLICA STATUS"))
	for i, old := range rows {
		rows[i] = Row{}
		for name, value := range old {
			rows[i][newColumns.Replace(name)] = value
		}
	}
	return rows, err
}

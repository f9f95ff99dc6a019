package conn

import "strings"

// MySQL replaced the words master and slave by source and replica, in several releases.
// Callers write and read the words of MySQL 8.4, and this package translates them.
var (
	oldKeywords = strings.NewReplacer("CHANGE REPLICATION SOURCE", "CHANGE MASTER", "SOURCE_", "MASTER_", "REPLICAS", "SLAVE HOSTS", "REPLICA", "SLAVE")
	oldNames    = strings.NewReplacer("source", "master", "replica", "slave")
	newNames    = strings.NewReplacer("master", "source", "slave", "replica")
	newColumns  = strings.NewReplacer("Master", "Source", "Slave", "Replica")
)

// Spell puts the keywords of a replication statement, written as for MySQL 8.4, as the server knows them.
func (s *Session) Spell(keywords string) string {
	if s.Version < 80023 {
		return oldKeywords.Replace(keywords)
	}
	return keywords
}

// SpellName is Spell for the lower-case name of a variable or a plugin.
func (s *Session) SpellName(name string) string {
	if s.Version < 80026 {
		return oldNames.Replace(name)
	}
	return name
}

// GlobalVariables returns those of the named variables that the server has, in either spelling.
func (s *Session) GlobalVariables(names ...string) (Row, error) { return s.show("VARIABLES", names) }

// GlobalStatus is GlobalVariables for status variables, which it names in lower case.
func (s *Session) GlobalStatus(names ...string) (Row, error) { return s.show("STATUS", names) }

// show asks for both spellings, since a new server may run the old semi-sync plugin.
func (s *Session) show(kind string, names []string) (Row, error) {
	list, values := strings.Join(names, "', '"), Row{}
	err := s.Stream("SHOW GLOBAL "+kind+" WHERE Variable_name IN ('"+list+"', '"+oldNames.Replace(list)+"')", func(cells [][]byte) error {
		values[newNames.Replace(strings.ToLower(string(cells[0])))] = string(cells[1])
		return nil
	})
	return values, err
}

// BinlogStatus returns the end of the server's binlog and its filters, or nil if it writes none.
func (s *Session) BinlogStatus() (Row, error) {
	if s.Version < 80200 {
		return s.Row("SHOW MASTER STATUS")
	}
	return s.Row("SHOW BINARY LOG STATUS")
}

// ReplicaStatus returns a row for each replication channel, with the column names of MySQL 8.4.
func (s *Session) ReplicaStatus() ([]Row, error) { return s.respelledRows("SHOW REPLICA STATUS") }

// Replicas returns a row for each of the server's own replicas, with the column names of MySQL 8.4.
func (s *Session) Replicas() ([]Row, error) { return s.respelledRows("SHOW REPLICAS") }

func (s *Session) respelledRows(show string) ([]Row, error) {
	rows, err := s.Rows(s.Spell(show))
	for i, old := range rows {
		rows[i] = Row{}
		for name, value := range old {
			rows[i][newColumns.Replace(name)] = value
		}
	}
	return rows, err
}

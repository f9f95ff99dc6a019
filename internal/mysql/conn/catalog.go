package conn

import (
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// Databases lists the users' databases, sorted.
func (s *Session) Databases() ([]string, error) {
	all, err := s.Column("SHOW DATABASES")
	slices.Sort(all)
	return slices.DeleteFunc(all, func(db string) bool { return !sqltext.IsUserDatabase(db) }), err
}

// Tables lists a database's tables, sorted and without views.
func (s *Session) Tables(db string) ([]string, error) {
	all, err := s.Column("SHOW FULL TABLES FROM " + sqltext.QuoteName(db) + " WHERE Table_type = 'BASE TABLE'")
	slices.Sort(all)
	return all, err
}

// Contents lists the users' databases, each followed by its tables.
func (s *Session) Contents() (all []sqltext.Object, err error) {
	databases, err := s.Databases()
	for _, db := range databases {
		tables, err := s.Tables(db)
		if err != nil && !Failed(err, mysql.ER_BAD_DB_ERROR) {
			return nil, err
		}
		for _, table := range append([]string{""}, tables...) {
			all = append(all, sqltext.Object{DB: db, Table: table})
		}
	}
	return all, err
}

// Fold spells a unit as the server's binlog does.
func (s *Session) Fold(u sqltext.Object) sqltext.Object { return u.Fold(s.FoldsCase) }

package cluster

import (
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// Account is a user or a role, as one node defines it.
type Account struct {
	sqltext.Account
	// Definition is its SHOW CREATE USER, which holds its password's hash.
	Definition *sqltext.AccountStatement
	// Grants are the lines of its SHOW GRANTS, sorted, with a partial revoke after the grant that it limits.
	Grants []string
}

// Accounts reads a node's accounts in order of their names. It leaves out those
// that every server has from its installation, and those that channels log in with.
func (c *Cluster) Accounts(s *conn.Session) (all []Account, err error) {
	if err := s.Exec("/*!80017 SET print_identified_with_as_hex = 1 */"); err != nil {
		return nil, err
	}
	nodes := c.Nodes()
	rows, err := s.Rows("SELECT user AS user, host AS host FROM mysql.user ORDER BY 1, 2")
	for _, row := range rows {
		a := Account{Account: sqltext.Account{User: row["user"], Host: strings.ToLower(row["host"])}}
		isInstalled := a.Host == "localhost" && (a.User == "root" || strings.HasPrefix(a.User, "mysql."))
		if isInstalled || slices.ContainsFunc(nodes, func(n Node) bool { return n.LogsInAs(a.User) }) {
			continue
		}
		if err := a.read(s); conn.Failed(err, mysql.ER_CANNOT_USER, mysql.ER_NONEXISTING_GRANT) {
			continue // it has just been dropped
		} else if err != nil {
			return nil, err
		}
		all = append(all, a)
	}
	return all, err
}

func (a *Account) read(s *conn.Session) error {
	text, err := s.Value("SHOW CREATE USER " + a.String())
	if err != nil {
		return err
	}
	if a.Definition = sqltext.ReadAccountStatement([]byte(text), "", 0, a.Account); a.Definition == nil {
		return fmt.Errorf("cannot read the definition of account %s on %s", a, s)
	}
	a.Grants, err = s.Column("SHOW GRANTS FOR " + a.String())
	slices.Sort(a.Grants)
	return err
}

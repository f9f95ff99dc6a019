package seed

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/server/cluster"
)

// readAccounts returns the accounts of some nodes. Of an account that several have, the first node's counts.
func readAccounts(ctx context.Context, c *cluster.Cluster, nodes []snapshot.Node) (all []cluster.Account, _ error) {
	seen := map[sqltext.Account]bool{}
	for _, node := range nodes {
		accounts, err := readNodeAccounts(ctx, c, node)
		if err != nil {
			return nil, err
		}
		for _, a := range accounts {
			if !seen[a.Account] {
				seen[a.Account], all = true, append(all, a)
			}
		}
	}
	return all, nil
}

// mustHaveObjects fails if an account has privileges on a column or a routine that is gone. No statement can grant those again.
func mustHaveObjects(s *conn.Session, accounts []cluster.Account) error {
	for _, kind := range []struct{ grants, object string }{
		{"SELECT user AS user, host AS host, db AS db, table_name AS parent, column_name AS name FROM mysql.columns_priv",
			"SELECT 1 FROM information_schema.columns WHERE table_schema = %[1]s AND table_name = %[2]s AND column_name = %[3]s"},
		{"SELECT user AS user, host AS host, db AS db, routine_name AS name FROM mysql.procs_priv WHERE routine_type IN ('FUNCTION', 'PROCEDURE')",
			"SELECT 1 FROM information_schema.routines WHERE routine_schema = %[1]s AND routine_name = %[3]s"},
	} {
		rows, err := s.Rows(kind.grants)
		if err != nil {
			return err
		}
		for _, row := range rows {
			holder := sqltext.Account{User: row["user"], Host: row["host"]}
			if !slices.ContainsFunc(accounts, func(a cluster.Account) bool { return a.Account == holder }) {
				continue
			}
			found, err := s.Value(fmt.Sprintf(kind.object, sqltext.Quote(row["db"]), sqltext.Quote(row["parent"]), sqltext.Quote(row["name"])))
			if err != nil {
				return err
			} else if found == "" {
				return fmt.Errorf("cannot copy account %s of %s: it has privileges on %s of %s, which does not exist; revoke them",
					holder, s, row["name"], sqltext.Object{DB: row["db"], Table: row["parent"]})
			}
		}
	}
	return nil
}

// readNodeAccounts has a session of its own, since that of the snapshot would see the accounts as they were.
func readNodeAccounts(ctx context.Context, c *cluster.Cluster, node snapshot.Node) ([]cluster.Account, error) {
	s, err := conn.Connect(ctx, node.Endpoint)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	accounts, err := c.Accounts(s)
	if err != nil {
		return nil, err
	}
	return accounts, mustHaveObjects(s, accounts)
}

// accountsAt runs freeze, and returns the accounts that the nodes had at its instant. No transaction
// can hold accounts still, so they are read before and after. In between, a node that subscribes
// applies what was reissued of its own statements, or the new server would run those a second time.
func accountsAt(ctx context.Context, c *cluster.Cluster, nodes []snapshot.Node, subscribed bool, freeze func() error) ([]cluster.Account, error) {
	before, err := readAccounts(ctx, c, nodes)
	if err == nil && subscribed {
		ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
		defer cancel()
		err = c.Sync(ctx, nodes[0].Session, nodes[0].Session)
	}
	if err == nil {
		err = freeze()
	}
	if err != nil {
		return nil, err
	}
	after, err := readAccounts(ctx, c, nodes)
	if err == nil && !reflect.DeepEqual(before, after) {
		err = fmt.Errorf("an account %w", snapshot.ErrChanged)
	}
	return after, err
}

// accountStatements makes all accounts first, since grants name other accounts as roles. An account that the server has keeps its password.
func accountStatements(accounts []cluster.Account) (all []string) {
	for _, a := range accounts {
		all = append(all, sqltext.Words("CREATE USER IF NOT EXISTS", a.String(), a.Definition.Accounts[0].Auth, a.Definition.Options))
	}
	for _, a := range accounts {
		for _, line := range a.Grants {
			s := sqltext.ReadAccountStatement([]byte(line), "", 0, a.Account)
			if s == nil || s.Privileges.Object.Table == "" || s.Privileges.Routine || s.Privileges.Create {
				all = append(all, line)
			} else { // a grant outlasts its table
				all = append(all, sqltext.GrantOnMissingTable(s.Privileges, a.Account, "", s.Options, false)...)
			}
		}
	}
	for _, a := range accounts {
		if roles := a.Definition.DefaultRoles; roles != "" {
			all = append(all, "SET DEFAULT ROLE "+roles+" TO "+a.String())
		}
	}
	return all
}

package mysqlsource

import (
	"context"
	"errors"
	"fmt"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// Kinship is what a source and a target have in common.
type Kinship struct {
	// Same is set if they are one server.
	Same bool
	// Shared is the transactions that both have executed, and Logged those of them that the source can still send.
	Shared, Logged *binlog.GTIDSet
}

// Compare asks a source and a MySQL target who they are.
func Compare(ctx context.Context, source, target config.Channel) (k Kinship, err error) {
	from, err := variables(ctx, source, "server_uuid", "gtid_executed", "gtid_purged")
	if err != nil {
		return k, err
	}
	to, err := variablesAt(ctx, target, []string{"server_uuid", "gtid_executed"})
	if err != nil {
		return k, fmt.Errorf("target: %w", err)
	}
	var sets [3]*binlog.GTIDSet
	for i, text := range []string{from["gtid_executed"], from["gtid_purged"], to["gtid_executed"]} {
		if sets[i], err = binlog.ParseGTIDSet(text); err != nil {
			return k, err
		}
	}
	shared := sets[0].Minus(sets[0].Minus(sets[2]))
	return Kinship{from["server_uuid"] == to["server_uuid"], shared, shared.Minus(sets[1])}, nil
}

// Catalog is the users' tables that a source's account can see today.
type Catalog struct {
	FoldsCase bool
	Columns   map[sqltext.Object][]string
	// Cascading lists the tables whose rows a foreign key changes.
	Cascading []sqltext.Object
}

// ErrNoCatalog marks a source that shows no tables.
var ErrNoCatalog = errors.New("the source shows this account no table")

// ReadCatalog asks the source, or else one of its standbys.
func ReadCatalog(ctx context.Context, source config.Channel) (c Catalog, err error) {
	if v, err := variables(ctx, source, "version_comment"); err != nil {
		return c, err
	} else if v["version_comment"] == "binweave" {
		return c, ErrNoCatalog
	}
	var session *conn.Session
	for _, address := range source.Addresses() {
		if session, err = conn.Connect(ctx, source.At(address).Endpoint()); err == nil {
			break
		}
	}
	if err != nil {
		return c, err
	}
	defer session.Close()
	c = Catalog{FoldsCase: session.FoldsCase, Columns: map[sqltext.Object][]string{}}
	if err := session.Stream("SELECT table_schema, table_name, column_name FROM information_schema.columns", func(cells [][]byte) error {
		if o := (sqltext.Object{DB: string(cells[0]), Table: string(cells[1])}); sqltext.IsUserDatabase(o.DB) {
			c.Columns[o] = append(c.Columns[o], string(cells[2]))
		}
		return nil
	}); err != nil {
		return c, err
	} else if len(c.Columns) == 0 {
		return c, ErrNoCatalog
	}
	err = session.Stream("SELECT DISTINCT constraint_schema, table_name FROM information_schema.referential_constraints "+
		"WHERE update_rule IN ('CASCADE', 'SET NULL') OR delete_rule IN ('CASCADE', 'SET NULL') ORDER BY 1, 2", func(cells [][]byte) error {
		c.Cascading = append(c.Cascading, sqltext.Object{DB: string(cells[0]), Table: string(cells[1])})
		return nil
	})
	return c, err
}

package mysqlsource

import (
	"context"
	"errors"
	"fmt"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// Overlap is what a source and a target have in common.
type Overlap struct {
	// Same is set if they are one server.
	Same bool
	// Shared is the transactions that both have executed, and Logged those of them that the source can still send.
	Shared, Logged *binlog.GTIDSet
}

// Compare asks a source and a MySQL target who they are.
func Compare(ctx context.Context, source, target config.Channel) (k Overlap, err error) {
	from, err := connect(ctx, source)
	if err != nil {
		return k, err
	}
	defer from.Close()
	to, err := connectTo(ctx, target)
	if err != nil {
		return k, fmt.Errorf("target: %w", err)
	}
	defer to.Close()
	sent, err := from.Executed()
	if err != nil {
		return k, err
	}
	held, err := to.Executed()
	if err != nil {
		return k, fmt.Errorf("target: %w", err)
	}
	text, err := from.Value("SELECT @@GLOBAL.gtid_purged")
	if err != nil {
		return k, err
	}
	purged, err := binlog.ParseGTIDSet(text)
	if err != nil {
		return k, err
	}
	shared := sent.Minus(sent.Minus(held))
	return Overlap{from.UUID == to.UUID, shared, shared.Minus(purged)}, nil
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
	session, err := connect(ctx, source)
	if err != nil {
		return c, err
	}
	defer session.Close()
	if binweave, err := isBinweave(session); err != nil {
		return c, err
	} else if binweave {
		return c, ErrNoCatalog
	}
	c = Catalog{FoldsCase: session.FoldsCase, Columns: map[sqltext.Object][]string{}}
	err = session.Stream("SELECT table_schema, table_name, column_name FROM information_schema.columns", func(cells [][]byte) error {
		if o := (sqltext.Object{DB: string(cells[0]), Table: string(cells[1])}); sqltext.IsUserDatabase(o.DB) {
			c.Columns[o] = append(c.Columns[o], string(cells[2]))
		}
		return nil
	})
	if err != nil {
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

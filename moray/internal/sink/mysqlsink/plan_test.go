package mysqlsink

import (
	"testing"

	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/config"
)

func TestOnlyAHiddenColumnMayLackAValue(t *testing.T) {
	users := []pattern.Pattern{{DB: "shop", Table: "users"}}
	skipping, listing := []config.Filter{{Tables: users, SkipColumns: []string{"CARD"}}}, []config.Filter{{Tables: users, Columns: []string{"id"}}}
	for i, c := range []struct {
		opts          Options
		table, column string
		want          bool
	}{
		{Options{}, "users", "card", false},
		{Options{Shared: true}, "users", "card", true},
		{Options{Flow: config.Flow{Filters: skipping}}, "users", "card", true},
		{Options{Flow: config.Flow{Filters: skipping}}, "users", "amount", false},
		{Options{Flow: config.Flow{Filters: listing}}, "users", "card", true},
		{Options{Flow: config.Flow{Filters: listing}}, "users", "id", false},
		{Options{Flow: config.Flow{Filters: listing}}, "orders", "card", false},
		{Options{Flow: config.Flow{Filters: skipping, Renames: []config.Rename{{}}}}, "customers", "card", true},
	} {
		if got := New(c.opts).mayLack(&rowcodec.Table{DB: "shop", Name: c.table}, c.column); got != c.want {
			t.Errorf("case %d: %s may lack %s: %t", i, c.table, c.column, got)
		}
	}
}

package roster

import (
	"testing"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/flow"
	"github.com/binweave/binweave/moray/internal/store"
)

func TestASkipEndsWithItsFlowsSource(t *testing.T) {
	s := store.Open(config.Store{Type: config.TypeFile}, t.TempDir())
	defer s.Close()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	entry := func() *Entry {
		r, err := Read(t.Context(), s)
		must(err)
		return r.Entry("f")
	}
	id := binlog.GTID{Series: binlog.Series{UUID: binlog.UUID{1}}, Number: 7}
	must(PutCommand(t.Context(), s, "f", flow.Skip{GTID: id, Generation: "first"}))
	for _, step := range []struct {
		host, ddl string
		skips     bool
	}{{"db1", config.DDLApply, true}, {"db1", config.DDLIgnore, true}, {"db2", config.DDLIgnore, false}} {
		cfg := config.Flow{Name: "f", DDL: step.ddl, Source: config.Source{Type: config.TypeMySQL, MySQL: common.Channel{Host: step.host}}}
		must(entry().Publish(t.Context(), s, "f", Define(cfg)))
		if commands := entry().Commands; commands.SkipsFor("first").Contains(id) != step.skips || commands.SkipsFor("second").Contains(id) {
			t.Errorf("after %+v the orders are %+v", step, commands)
		}
	}
}

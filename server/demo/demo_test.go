package demo_test

import (
	"context"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/server"
	"github.com/binweave/binweave/server/demo"
)

func TestLiveNodesKeepTheRules(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	file, err := demo.Unpack(dir, "127.0.0.1:0", "", "s3cret")
	must(err)
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
		defer cancel()
		err = demo.Live(ctx, dir)
	})
	must(err)

	// A violation, or a lock without its unlock, would fail the merge.
	cfg, err := config.Load(file)
	must(err)
	out := filepath.Join(dir, "merged")
	must(server.Merge(t.Context(), *cfg, out, zap.NewNop(), func(int64, int64) {}))
	log, err := server.OpenReadOnly(out)
	must(err)
	defer log.Close()
	owners := ""
	for e, err := range merge.History(log) {
		must(err)
		if e.DB == "cart" && e.After != 0 {
			owners += " " + e.Channel
		}
	}
	if owners != " west east west" {
		t.Errorf("cart went to%s", owners)
	}
}

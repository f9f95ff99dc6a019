//go:build interop

package store

import (
	"strings"
	"testing"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/testkit/servicetest"
	"github.com/binweave/binweave/moray/internal/config"
)

func TestZooKeeper(t *testing.T) {
	server := servicetest.ZooKeeper(t)
	conform(t, ensemble(config.TypeZooKeeper, server))

	t.Run("account", func(t *testing.T) {
		as := func(password common.Secret) *Store {
			cfg := ensemble(config.TypeZooKeeper, server).at(server.Port)
			cfg.Ensemble.Prefix, cfg.Ensemble.User, cfg.Ensemble.Password = "/private", "moray", password
			return open(t, cfg, "")
		}
		must(t, as("right").Put(t.Context(), "a/b", []byte("v")))
		wantValue(t, as("right"), "a/b", []byte("v"))
		if _, err := as("wrong").Get(t.Context(), "a/b"); err == nil || !strings.Contains(err.Error(), "user and password") {
			t.Errorf("a wrong password gives %v", err)
		}
	})
}

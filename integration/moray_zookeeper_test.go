//go:build interop

package integration

import (
	"testing"

	"github.com/binweave/binweave/internal/ensembletest"
)

func TestMorayStandbysWithZooKeeper(t *testing.T) {
	t.Parallel()
	testStandbys(t, func(*server) object { return ensembleAt("zookeeper", ensembletest.ZooKeeper(t).Port) })
}

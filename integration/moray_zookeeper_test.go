//go:build interop

package integration

import (
	"testing"

	"github.com/binweave/binweave/internal/testkit/servicetest"
)

func TestMorayStandbysWithZooKeeper(t *testing.T) {
	t.Parallel()
	testStandbys(t, func(*server) object { return ensembleAt("zookeeper", servicetest.ZooKeeper(t).Port) })
}

package mysqlsink_test

import (
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/moray/internal/sink/sinktest"
)

func TestConformance(t *testing.T) {
	s := mysqltest.Start(t, mysqltest.Config{})
	sinktest.Run(t, func(t *testing.T) sinktest.Target { return sinktest.MySQL(t, s) })
}

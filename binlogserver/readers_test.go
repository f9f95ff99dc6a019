package binlogserver_test

import (
	"testing"
	"time"

	"github.com/binweave/binweave/binlogserver"
)

func TestAReadersLagCountsFromWhatItLacks(t *testing.T) {
	t.Parallel()
	s := serve(t, func(o *binlogserver.Options) { o.WriteTimeout = time.Hour })
	s.flood()
	age := time.Since(time.Unix(1700000000, 0)) // of that transaction
	reader := s.reader().dump(7, 0, first, 4)
	eventually(t, "the lag shows", func() bool {
		dumps := s.server.Dumps()
		return len(dumps) == 1 && dumps[0].ServerID == 7 && dumps[0].Behind >= age
	})
	s.write(east + ":2")
	reader.reaches("e2")
	eventually(t, "the lag ends", func() bool {
		return s.server.Dumps()[0].Behind == 0
	})
}

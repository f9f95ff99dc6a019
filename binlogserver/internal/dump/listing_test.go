package dump

import (
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

func TestDescribeGivesMySQLsInfoColumn(t *testing.T) {
	long := binlog.AppendQuery(nil, binlog.Header{}, "DROP TABLE t"+strings.Repeat(" ", 100))
	for want, event := range map[string][]byte{
		"BEGIN":               binlog.AppendQuery(nil, binlog.Header{}, "BEGIN"),
		"COMMIT /* xid=7 */":  binlog.AppendXID(nil, binlog.Header{}, 7),
		"binlog.000002;pos=4": binlog.AppendRotate(nil, binlog.Header{}, 0, binlog.Position{File: "binlog.000002", Offset: 4}),
		"DROP TABLE t...":     long[:len(long)-100], // the first block of a larger event
	} {
		if got, err := describe(event); err != nil || got != want {
			t.Errorf("got %q (%v), want %q", got, err, want)
		}
	}
}

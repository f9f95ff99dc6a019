package health

import (
	"testing"
	"time"

	"github.com/binweave/binweave/channel"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/merge"
)

func TestChannelLag(t *testing.T) {
	const s = time.Second
	now := time.Unix(1e9, 0)
	read := func(connected bool, age, delay time.Duration) channel.Status {
		return channel.Status{Connected: connected, Progress: channel.Progress{ReadUpTo: now.Add(-age), Delay: delay}}
	}
	queued := func(emptyAgo time.Duration) channel.Status {
		fetched := read(true, 0, 0)
		fetched.Position, fetched.MergedUpTo = binlog.Position{File: "bin.000001", Offset: 9}, now.Add(-emptyAgo)
		return fetched
	}
	for name, test := range map[string]struct {
		merged  merge.Status
		fetched channel.Status
		want    time.Duration
	}{
		"idle":                              {fetched: read(true, s, 0)},
		"keeping up":                        {fetched: read(true, s/2, s/100), want: s / 100},
		"a silent link":                     {fetched: read(true, 3*s, 0), want: 3 * s},
		"stuck in a backlog":                {fetched: read(true, 60*s, 8*s), want: 60 * s},
		"stopped in a backlog":              {fetched: read(false, 60*s, 59*s), want: 60 * s},
		"just stopped":                      {fetched: read(false, s, 0), want: s},
		"halted":                            {merge.Status{Oldest: now.Add(-9 * s)}, queued(10 * s), 9 * s},
		"a quiet node, in a stalled commit": {merge.Status{UpTo: now.Add(-time.Hour)}, queued(7 * s), 7 * s},
		"a busy node, in a stalled commit":  {merge.Status{UpTo: now.Add(-7 * s)}, queued(time.Hour), 7 * s},
	} {
		if got := ChannelLag(now, test.merged, test.fetched, s); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

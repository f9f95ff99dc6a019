package health

import (
	"time"

	"github.com/binweave/binweave/channel"
	"github.com/binweave/binweave/merge"
)

// heartbeatSlack is how late a heartbeat may be before the silence counts as lag.
const heartbeatSlack = 250 * time.Millisecond

// ChannelLag returns the age of the oldest transaction of a node that is not merged. Where that
// transaction is not known, it returns the greatest age that one can have. merged must be taken before fetched.
func ChannelLag(now time.Time, merged merge.Status, fetched channel.Status, heartbeat time.Duration) time.Duration {
	if !merged.Oldest.IsZero() {
		return now.Sub(merged.Oldest)
	}
	upTo := merged.UpTo
	if fetched.MergedUpTo.After(upTo) {
		upTo = fetched.MergedUpTo
	}
	if merged.Position != fetched.Position && !upTo.IsZero() { // the merger is paused, or has not finished its commit
		return now.Sub(upTo)
	}
	age := now.Sub(fetched.ReadUpTo)
	if fetched.Connected && age <= heartbeat+heartbeatSlack { // a live link would have brought anything newer
		return fetched.Delay
	}
	return age
}

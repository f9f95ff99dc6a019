package seqevent

import (
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// A forced unlock is written into the global log alone, so a log that is restored from an
// older copy cannot fetch it from any node. The lock that follows it is on a node, and its
// note ends by naming the last transaction of the lost owner that lay before the unlock.

const forcedAfter = "; unlocked after "

// WithForcedUnlock returns a lock whose note names the lost owner's last merged transaction.
func (e Event) WithForcedUnlock(last binlog.GTID) Event {
	e.Note += forcedAfter + last.String()
	return e
}

// ForcedUnlockAfter returns what WithForcedUnlock was given, and false for any other event.
func (e Event) ForcedUnlockAfter() (binlog.GTID, bool) {
	_, text, found := strings.Cut(e.Note, forcedAfter)
	if !found || e.Action != Lock {
		return binlog.GTID{}, false
	}
	last, err := binlog.ParseGTID(text)
	return last, err == nil
}

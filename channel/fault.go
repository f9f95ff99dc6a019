package channel

import (
	"errors"
	"fmt"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// fault is an error that halts a channel. Any other is retried.
type fault struct {
	error
	at binlog.Position // zero for the cursor's
	// An unconfirmed fault may come of a bad read or a race. It halts the channel
	// only if faults recur more than maxRepeats times with no progress between.
	unconfirmed bool
}

const maxRepeats = 2

func isFault(err error) bool { return errors.As(err, new(*fault)) }

func (f *fault) Unwrap() error { return f.error }

func halt(format string, args ...any) error { return haltAt(binlog.Position{}, format, args...) }

func haltAt(at binlog.Position, format string, args ...any) error {
	return &fault{error: fmt.Errorf(format, args...), at: at}
}

// suspectAt returns an unconfirmed fault.
func suspectAt(at binlog.Position, format string, args ...any) error {
	return &fault{error: fmt.Errorf(format, args...), at: at, unconfirmed: true}
}

var (
	// errStop is a visitor's answer once it has read enough, as fs.SkipAll is in a walk.
	errStop = errors.New("stop reading")
	// errNoFile marks a request for a file that the node does not have.
	errNoFile = errors.New("the node no longer has this binlog")
)

// Remedies that several faults share.
const (
	remedyPurged   = "restore the purged binlogs on the node; or reseed the replicas from the node, and add it under a new channel name with a start that matches"
	remedyDiverged = "the node lost the tail of its binlog, was reset, or is a stale primary; rebuild it from a replica under a new server_uuid, and add it as a new channel"
	remedyEarly    = "its writes were made without those, so rebuild it and promote a standby that has them; or, if the two cannot conflict, subscribe it to the global log by hand and start the channel again"
	remedyDamaged  = "check the file with mysqlbinlog --verify-binlog-checksum, and restore it from a good copy"
)

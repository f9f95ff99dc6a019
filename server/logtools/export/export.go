// Package export writes a part of the global log as binlog files of its own,
// for recovery to a point in time.
//
//   - Transactions keep their order, and each is whole and verified.
//   - A cut by time takes nothing that is stamped later, and nothing that follows
//     from what it leaves out.
//   - What the start lacks and the log no longer holds is an error, not a hole.
//     So is a stop by time up to which a channel is not known to be merged.
//   - Memory holds one event, and a few buffers.
//
// The files are made where the log is, and travel as rows that each begin with
// their kind. docs/recovery.md gives the rules.
package export

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/server/logtools/inspect"
	"github.com/binweave/binweave/storage"
)

const command = "export"

// The kinds of row.
const (
	rowFile     = 'f' // the name of the next file
	rowBytes    = 'b' // more of that file
	rowProgress = 'p' // JSON
	rowReport   = 'r' // JSON; the last row
)

// Request says which part to export. Without a start it is from the log's
// beginning, and without a stop to its end.
type Request struct {
	// After is what the server to recover has already, and From the first transaction to take.
	After *binlog.GTIDSet `json:"after,omitempty"`
	From  *inspect.Target `json:"from,omitempty"`
	Stop  *inspect.Target `json:"stop,omitempty"`
	// Inclusive takes the transaction, or the instant, that Stop names.
	Inclusive bool `json:"inclusive,omitempty"`
	// TrustClocks lets commit times alone order DDL and other nodes' use of its objects.
	TrustClocks bool `json:"trust_clocks,omitempty"`
	// AllowIncomplete turns the refusal of a stop by time that may leave a hole into warnings.
	AllowIncomplete bool `json:"allow_incomplete,omitempty"`
}

// Report says what an export holds.
type Report struct {
	Files        []string        `json:"files"`
	Transactions int64           `json:"transactions"`
	GTIDSet      *binlog.GTIDSet `json:"gtid_set"`
	// Needs is what a server must have before the files are replayed on it.
	Needs *binlog.GTIDSet `json:"needs"`
	// Stop is the transaction that the request's stop names, if any.
	Stop     *inspect.Transaction `json:"stop,omitempty"`
	Channels []Taken              `json:"channels"`
	HeldBack []Held               `json:"held_back"`
	Warnings []string             `json:"warnings"`
}

// Taken is one channel's part of an export. That of binweave itself has no name.
type Taken struct {
	Channel      string      `json:"channel"`
	Transactions int64       `json:"transactions"`
	LastGTID     binlog.GTID `json:"last_gtid"`
	LastTime     time.Time   `json:"last_time"`
}

// Held is transactions that lie within the stop, and are left out all the same.
type Held struct {
	Channel string          `json:"channel"`
	GTIDSet *binlog.GTIDSet `json:"gtid_set"`
	Reason  string          `json:"reason"`
}

// Channel is a source of the log.
type Channel struct {
	Name string
	// Lag says why the log may lack something that the node committed before the stop.
	// It is nil if the node has shown that the log does not.
	Lag error
}

// Channels asks the nodes whether the log has all that they committed up to a time.
type Channels func(ctx context.Context, until time.Time) []Channel

// Source is the log to export from.
type Source struct {
	Log *storage.Log
	// Channels is nil for a log that no server has open.
	Channels Channels
	// Offline is set for the output of a merge, which has all of the files that it was given.
	Offline bool
}

type progress struct{ Done, Total int64 }

// Handle adds the command to m.
func Handle(m control.Mux, source Source) {
	// It shows no more than a dump, so it needs no admin.
	m.HandleRaw(command, false, func(ctx context.Context, args []byte, emit func([]byte) error) error {
		var req Request
		if json.Unmarshal(args, &req) != nil {
			return errors.New("cannot read the arguments of export; use the same version of binweave as the server")
		}
		j := newJob(source, req, emit)
		defer j.in.Close()
		return j.run(ctx)
	})
}

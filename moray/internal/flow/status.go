package flow

import (
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// The states of a flow.
const (
	Connecting = "connecting"
	Copying    = "copying"
	Streaming  = "streaming"
	Halted     = "halted"
)

// Status is how a flow is doing. It stays the same while nothing happens.
type Status struct {
	State string `json:"state"`
	Error string `json:"error"`
	// HaltedAt is the transaction that a halted flow cannot get past, if one is the cause.
	HaltedAt binlog.GTID `json:"halted_at,omitzero"`
	// LagSeconds is the age of the oldest transaction that is not applied.
	LagSeconds float64 `json:"lag_seconds"`
	// Position is the checkpoint's, in the source's words: for MySQL a GTID set.
	Position string `json:"position"`
	// Generation changes when the flow begins anew without its checkpoint. A command is for one generation.
	Generation string `json:"generation,omitempty"`
	// These count since the process took the flow.
	Transactions int64 `json:"transactions"`
	Rows         int64 `json:"rows"`
	Conflicts    int64 `json:"conflicts"`
	Echoes       int64 `json:"echoes"`
	// While copying, CopiedRows of about EstimatedRows are read.
	CopiedRows    int64 `json:"copied_rows,omitempty"`
	EstimatedRows int64 `json:"estimated_rows,omitempty"`
}

// Commands is what operators have told a flow. They stay in force across restarts.
type Commands struct {
	// Skips holds the commands to leave a transaction out.
	Skips []Skip `json:"skips,omitempty"`
	// Retry is one to apply although it may have been applied in part. Each value counts once.
	Retry  Retry  `json:"retry,omitzero"`
	Rewind Rewind `json:"rewind,omitzero"`
}

// Skip is a command to leave a transaction out. A flow that begins anew may give the same GTID to
// something else, or be able to apply it, so the command is only for the generation that it was given to.
type Skip struct {
	GTID binlog.GTID
	// Generation is empty if the flow had none yet, or the command is older than generations.
	Generation string
}

func appliesTo(given, running string) bool { return given == "" || running == "" || given == running }

// SkipsFor returns the transactions that a generation leaves out. The generation is empty if it is not known.
func (o Commands) SkipsFor(generation string) *binlog.GTIDSet {
	set := &binlog.GTIDSet{}
	for _, skip := range o.Skips {
		if appliesTo(skip.Generation, generation) {
			set.Add(skip.GTID)
		}
	}
	return set
}

// Retry is a command to try a transaction again.
type Retry struct {
	Given time.Time   `json:"given"`
	GTID  binlog.GTID `json:"gtid"`
	// Generation is as for a Skip.
	Generation string `json:"generation,omitempty"`
}

// Rewind is a command to read the source again. A flow follows it once.
type Rewind struct {
	Given time.Time `json:"given"`
	// To is zero for the flow's start.
	To time.Time `json:"to,omitzero"`
}

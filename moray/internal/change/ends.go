package change

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// Sink is the end of a flow. One goroutine writes while another asks what is
// done. After any error it is only closed, and a new one is opened.
type Sink interface {
	// Open shuts out every earlier writer of the flow, and says what the target
	// has. The sink works until ctx ends.
	Open(ctx context.Context, claim Claim) (Held, error)
	// Write takes transactions in the source's order, and may return before they
	// are applied. It skips those that the target has.
	Write(ctx context.Context, txns []*Txn) error
	// Done waits until more than n of the transactions written are durable, with
	// all before them. It gives a failure once those before that are reported.
	Done(ctx context.Context, n int64) (Progress, error)
	// Close returns when nothing more can reach the target.
	Close()
}

// Claim is a process's right to write a flow. Like Held and Progress, it crosses a remote link as JSON.
type Claim struct {
	Flow string `json:"flow"`
	// Token is the same for as long as the process holds the flow. Unless Seize
	// is set, Open fails with ErrDeposed if another has opened the sink since.
	Token string `json:"token"`
	Seize bool   `json:"seize"`
	// Receipt is that of the checkpoint. Open fails if the target has lost what it stands for.
	Receipt json.RawMessage `json:"receipt,omitempty"`
	// Retry is a transaction to apply although it may have been applied in part.
	Retry binlog.GTID `json:"retry,omitzero"`
}

// Held is what a sink's targets have.
type Held struct {
	// All of them have All, and at least one has Any.
	All *binlog.GTIDSet `json:"all"`
	Any *binlog.GTIDSet `json:"any"`
	// Began reports whether a transaction has come from one of them. It is called by one goroutine.
	Began func(Origin) (bool, error) `json:"-"`
}

// Progress is how far a sink has come.
type Progress struct {
	// Count is of whole transactions, not parts, since Open.
	Count   int64           `json:"count"`
	Receipt json.RawMessage `json:"receipt,omitempty"`
}

// Source is the start of a flow.
type Source interface {
	// Run reads from a position, or from the beginning if that is nil, until it
	// fails or ctx ends. A transaction that it halts at may be left unfinished.
	Run(ctx context.Context, from []byte, out Outlet) error
	// State may be called from any goroutine.
	State() SourceState
	// Show returns a position as an operator knows it.
	Show(position []byte) string
}

// Start is what a source has to begin with.
type Start struct {
	// Dir is the flow's own folder on this machine.
	Dir  string
	Held Held
	// Skip holds transactions to send empty.
	Skip *binlog.GTIDSet
}

// Series returns the one in which a flow's source numbers what has no GTID.
func Series(flow, kind string) binlog.Series {
	return binlog.Series{UUID: uuid.NewSHA1(uuid.NameSpaceOID, []byte("moray/"+kind+"/"+flow))}
}

// Outlet is the rest of a flow, as its source sees it. It serves one goroutine.
type Outlet interface {
	// Send hands transactions over, and waits while the flow is full.
	Send(txns ...*Txn) error
	// Settle returns once the sinks have all that was sent, and the last
	// position sent is the checkpoint.
	Settle() error
}

// SourceState is a source's view of itself.
type SourceState struct {
	// Connected is set while changes can flow, and Trouble says why they cannot.
	Connected bool
	Trouble   error
	// CaughtUp is set if all that the source had when last heard is sent.
	CaughtUp bool
	// Copying is set during a snapshot, of which Copied rows out of about Estimated are sent.
	Copying           bool
	Copied, Estimated int64
	// Echoes counts the transactions that were left out because a Moray wrote them.
	Echoes int64
}

// Conflict is a change that did not fit the target, and what became of it.
type Conflict struct {
	Time  time.Time `json:"time"`
	Sink  string    `json:"sink,omitempty"`
	GTID  string    `json:"gtid"`
	Table string    `json:"table"`
	// Op is an operation, or ddl.
	Op      string `json:"op"`
	Cause   string `json:"cause"`
	Outcome string `json:"outcome"`
	// The rows are by column name, with nil for NULL. Found is the target's.
	Before map[string]*string `json:"before,omitempty"`
	After  map[string]*string `json:"after,omitempty"`
	Found  map[string]*string `json:"found,omitempty"`
	SQL    string             `json:"sql,omitempty"`
}

// OutcomeStopped is that of a conflict at which the flow has halted.
const OutcomeStopped = "stopped"

// ErrDeposed marks a flow that another process has taken.
var ErrDeposed = errors.New("another process has taken this flow over")

// ErrCommands is the refusal of a sink that takes only rows.
var ErrCommands = errors.New("the flow carries Redis's commands, which only one redis sink takes; give the sending flow's source tables, to make rows of the keys")

// ErrLost marks a target that lacks what a receipt stands for.
var ErrLost = errors.New("has lost")

// Lost returns the halt for ErrLost.
func Lost(target string, lost *binlog.GTIDSet) error {
	return Haltf(binlog.GTID{}, "", "the target at %s %w %s, which it had applied, as after a restore or a failover; "+
		"`binweave moray rewind` to a time before that brings them again", target, ErrLost, lost)
}

// HaltError is a fault that will not pass until someone fixes it. Any other error is tried again.
type HaltError struct {
	// ID and Table are set as far as they are known.
	ID    binlog.GTID
	Table string
	Err   error
	// Instead, if set, ends the remedy of a Skippable halt in a flow that cannot skip the transaction.
	Instead string
}

// ErrSkippable marks a halt at a row that a target refuses, whose text then offers `binweave moray skip`.
var ErrSkippable = errors.New("the transaction can be skipped")

type skippableError struct{ error }

func (e skippableError) Unwrap() []error { return []error{e.error, ErrSkippable} }

// Skippable marks a halt, or the cause of one, with ErrSkippable.
func Skippable(err error) error {
	if halt, halts := errors.AsType[*HaltError](err); halts {
		halt.Err = skippableError{halt.Err}
		return err
	}
	return skippableError{err}
}

// IsHalt reports whether there is a HaltError in an error.
func IsHalt(err error) bool {
	_, halts := errors.AsType[*HaltError](err)
	return halts
}

// Haltf returns a HaltError whose text gives the cause and the remedy.
func Haltf(id binlog.GTID, table, format string, args ...any) error {
	return &HaltError{ID: id, Table: table, Err: fmt.Errorf(format, args...)}
}

func (h *HaltError) Error() string {
	text := h.Err.Error()
	if errors.Is(h.Err, ErrSkippable) {
		text += ", or " + cmp.Or(h.Instead, "`binweave moray skip` the transaction")
	}
	if h.Table != "" {
		text = "table " + h.Table + ": " + text
	}
	if h.ID.Number != 0 {
		text = "at " + h.ID.String() + ": " + text
	}
	return text
}

func (h *HaltError) Unwrap() error { return h.Err }

// Finding is what a look at a source or a target has shown.
type Finding struct {
	// Part is source, lua, sink, or sink NAME.
	Part    string `json:"part"`
	Level   string `json:"level"`
	Message string `json:"message"`
}

// Values of Finding.Level.
const (
	LevelOK      = "ok"
	LevelWarning = "warning"
	LevelError   = "error"
)

// Findings gathers those of one part.
type Findings []Finding

// Addf adds one.
func (f *Findings) Addf(level, format string, args ...any) {
	*f = append(*f, Finding{Level: level, Message: fmt.Sprintf(format, args...)})
}

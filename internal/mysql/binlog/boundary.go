package binlog

import "bytes"

// Step is the part that an event plays in its transaction.
type Step uint8

// The steps. Those from StepCommit on end the transaction.
const (
	StepWithin     Step = iota // rows, their table maps, savepoints, a statement's context
	StepBegin                  // BEGIN
	StepStatement              // any other statement inside BEGIN or XA START
	StepXAStart                // XA START
	StepXAEnd                  // XA END
	StepCommit                 // an XID event, COMMIT or ROLLBACK
	StepAlone                  // a statement outside BEGIN: DDL
	StepXAPrepare              // the prepare event, which also ends XA COMMIT … ONE PHASE
	StepXACommit               // XA COMMIT of what an earlier transaction prepared
	StepXARollback             // XA ROLLBACK of the same
)

// Ends reports whether the transaction is complete after the step.
func (s Step) Ends() bool { return s >= StepCommit }

// Boundary finds the end of one transaction. Start with the zero value after
// the GTID event, and pass it each further event, compressed ones unpacked.
type Boundary struct {
	begun bool
}

// Next classifies e, and returns its statement if it has one.
func (b *Boundary) Next(e Event) (Step, Query, error) {
	switch e.Type() {
	case TypeXID:
		return StepCommit, Query{}, nil
	case TypeXAPrepare:
		return StepXAPrepare, Query{}, nil
	case TypeQuery, TypeExecuteLoadQuery:
		q, err := ParseQuery(e)
		return b.statement(q.SQL), q, err
	default:
		return StepWithin, Query{}, nil
	}
}

// statement goes by exact text, as a replica does: the server writes these
// statements itself, whatever the client typed.
func (b *Boundary) statement(sql []byte) Step {
	starts := func(prefix string) bool { return bytes.HasPrefix(sql, []byte(prefix)) }
	switch {
	case string(sql) == "BEGIN":
		b.begun = true
		return StepBegin
	case string(sql) == "COMMIT" || string(sql) == "ROLLBACK":
		return StepCommit
	case starts("XA START "):
		b.begun = true
		return StepXAStart
	case starts("XA END "):
		return StepXAEnd
	case starts("XA COMMIT "):
		return StepXACommit
	case starts("XA ROLLBACK "):
		return StepXARollback
	case !b.begun:
		return StepAlone
	case starts("SAVEPOINT ") || starts("ROLLBACK TO "):
		return StepWithin
	default:
		return StepStatement
	}
}

// XID returns the identifier in an XA statement. The server always spells it
// X'gtrid',X'bqual',format, so equal identifiers have equal text.
func (q Query) XID() string {
	return string(q.SQL[bytes.LastIndexByte(q.SQL, ' ')+1:])
}

// IsOnePhase reports whether a prepare event stands for XA COMMIT … ONE PHASE.
func (e Event) IsOnePhase() bool { return len(e.Body()) > 0 && e.Body()[0] != 0 }

// Package schema knows what each table looked like at each point of a log.
package schema

import (
	"context"
	"errors"

	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/ddl"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/store"
)

var errUnwritten = errors.New("unwritten")

// Options says where a history lies.
type Options struct {
	Store  store.Values
	Folder string
	// FoldsCase is set if the source logs rows under names in lower case.
	FoldsCase bool
	// Given defines tables that are met before any CREATE: the output of mysqldump --no-data, say.
	Given config.Document
}

// History is the definitions at one point, and the stored changes that led there. It serves one goroutine.
type History struct{}

// Open returns the definitions as they were at a version, of which 0 has none.
// Later versions are replaced as the log is read again.
func Open(ctx context.Context, opts Options, version int) (*History, error) { return nil, errUnwritten }

// Version names the present point, all of which is stored.
func (h *History) Version() int { return 0 }

// Apply follows a statement. Only the store can make it fail: a table whose
// DDL it cannot follow becomes unknown, and keeps the reason for Table to give.
func (h *History) Apply(ctx context.Context, s *change.Statement) error { return errUnwritten }

// Table returns the version of a table that a table map stands for. The result
// holds until the next Apply. An unknown or contradicted definition is a *change.HaltError.
func (h *History) Table(ctx context.Context, tableMap binlog.Event) (*change.Table, error) {
	return nil, errUnwritten
}

// TriggerTable names the table of a trigger that the history has seen made.
func (h *History) TriggerTable(db, trigger string) (table string, known bool) { return "", false }

// Rewrite returns a statement with other names for the databases and tables in
// it, and in its DB and Objects. An Object without a Table is a database.
func Rewrite(s *change.Statement, rename func(ddl.Object) ddl.Object) *change.Statement { return s }

// Narrow returns what of a statement concerns the objects to keep, or nil if
// nothing does. It fails for one that would bring in rows from a table that is not kept.
func Narrow(s *change.Statement, keep func(ddl.Object) bool) (*change.Statement, error) {
	return s, nil
}

// ForTarget returns a statement as a copy of the source must run it: without
// the START TRANSACTION of a logged CREATE TABLE … SELECT, and with an event disabled.
func ForTarget(s *change.Statement) *change.Statement { return s }

// Action is what a statement does.
type Action struct {
	// Verb is CREATE, ALTER, DROP, RENAME, TRUNCATE, ANALYZE and so on.
	Verb string
	// Noun is DATABASE, TABLE, INDEX, VIEW, TRIGGER, PROCEDURE, FUNCTION, EVENT,
	// LIBRARY, or empty for the rest: accounts, tablespaces, FLUSH.
	Noun string
	// Name is that of a trigger, routine or event.
	Name      string
	Temporary bool
	// Empties is set if it removes rows: DROP TABLE or DATABASE, TRUNCATE, and both for a partition.
	Empties bool
	// Moves lists, in order, the tables that get other names.
	Moves [][2]ddl.Object
	// Exchanges is set for EXCHANGE PARTITION.
	Exchanges bool
}

// Describe says what a statement does.
func Describe(s *change.Statement) Action { return Action{} }

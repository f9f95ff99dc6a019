package sqldb

import (
	"context"
	"database/sql/driver"
	"errors"
	"testing"

	"github.com/binweave/binweave/moray/internal/config"
)

// breaking is a driver's connector, connection and transaction, whose link is broken by the first statement.
type breaking struct{}

func (b breaking) Connect(context.Context) (driver.Conn, error) { return b, nil }
func (breaking) Driver() driver.Driver                          { return nil }
func (b breaking) Begin() (driver.Tx, error)                    { return b, nil }
func (breaking) Prepare(string) (driver.Stmt, error)            { return nil, driver.ErrBadConn }
func (breaking) Commit() error                                  { return driver.ErrBadConn }
func (breaking) Rollback() error                                { return driver.ErrBadConn }
func (breaking) Close() error                                   { return nil }

func TestALinkThatBreaksInATransactionFailsIt(t *testing.T) {
	s, err := Open(t.Context(), breaking{}, config.DialectDb2)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if _, err := s.Begin(t.Context()); err != nil {
		t.Fatal(err)
	}
	defer s.End()
	if _, err := s.ExecContext(t.Context(), "DELETE FROM t"); !errors.Is(err, driver.ErrBadConn) {
		t.Errorf("the statement ends with %v", err)
	}
}

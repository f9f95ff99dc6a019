//go:build !odbc

package sqldb

import (
	"database/sql/driver"
	"errors"

	"github.com/binweave/binweave/moray/internal/config"
)

func odbcConnector(config.Link, config.Database) (driver.Connector, error) {
	return nil, errors.New("this binweave is built without ODBC; build one with `make build-odbc`, which needs a C compiler and unixODBC")
}

func odbcState(error) string { return "" }

//go:build odbc

package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"strings"

	"github.com/alexbrainman/odbc"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/moray/internal/config"
)

// dataSource is a driver.Connector.
type dataSource struct {
	driver driver.Driver
	text   common.Secret
}

func (d dataSource) Driver() driver.Driver { return d.driver }

func (d dataSource) Connect(context.Context) (driver.Conn, error) {
	return d.driver.Open(string(d.text))
}

func odbcConnector(link config.Link, db config.Database) (driver.Connector, error) {
	pool, err := sql.Open("odbc", "") // only for the package's driver, which has its environment
	if err != nil {
		return nil, err
	}
	defer pool.Close()
	text := strings.TrimRight(string(db.ODBC), "; ")
	for _, pair := range [][2]string{{"UID", link.User}, {"PWD", string(link.Password)}} {
		if value := pair[1]; strings.ContainsAny(value, ";{}= ") {
			text += ";" + pair[0] + "={" + strings.ReplaceAll(value, "}", "}}") + "}"
		} else if value != "" {
			text += ";" + pair[0] + "=" + value
		}
	}
	return dataSource{pool.Driver(), common.Secret(text)}, nil
}

func odbcState(err error) string {
	if e, ok := errors.AsType[*odbc.Error](err); ok && len(e.Diag) > 0 {
		return e.Diag[0].State
	}
	return ""
}

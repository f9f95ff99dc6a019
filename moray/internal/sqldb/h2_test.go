//go:build interop

package sqldb_test

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"os/exec"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/sinktest"
	"github.com/binweave/binweave/moray/internal/sink/sqlsink"
	"github.com/binweave/binweave/moray/internal/source/pollsource"
	"github.com/binweave/binweave/moray/internal/sqldb"
)

const keys = `information_schema.key_column_usage k JOIN information_schema.table_constraints t USING (constraint_schema, constraint_name)`

// standIns has, for each dialect, H2's mode, views with the columns of the vendor's catalog, and a table of the vendor's types.
var standIns = map[string]struct {
	mode       string
	statements []string
}{
	config.DialectDb2: {"DB2", []string{
		"CREATE SCHEMA SYSCAT",
		`CREATE VIEW SYSCAT.TRIGGERS (TABSCHEMA, TABNAME, TRIGNAME, TRIGEVENT) AS
		SELECT event_object_schema, event_object_table, trigger_name, LEFT(event_manipulation, 1) FROM information_schema.triggers`,
		`CREATE VIEW SYSCAT.COLUMNS (TABSCHEMA, TABNAME, COLNAME, COLNO, TYPENAME, CODEPAGE, LENGTH, SCALE, KEYSEQ) AS
		SELECT table_schema, table_name, column_name, ordinal_position,
		  DECODE(data_type, 'NUMERIC', 'DECIMAL', 'BINARY VARYING', 'VARCHAR', 'CHARACTER VARYING', 'VARCHAR', 'DOUBLE PRECISION', 'DOUBLE', 'BINARY LARGE OBJECT', 'BLOB', data_type),
		  CASE WHEN data_type LIKE 'CHAR%' THEN 1208 ELSE 0 END, COALESCE(numeric_precision, 0), COALESCE(numeric_scale, datetime_precision, 0),
		  (SELECT k.ordinal_position FROM ` + keys + ` WHERE t.constraint_type = 'PRIMARY KEY' AND k.table_schema = c.table_schema AND k.table_name = c.table_name AND k.column_name = c.column_name)
		FROM information_schema.columns c`,
		"CREATE TABLE LIVE.T (ID INTEGER NOT NULL, B VARCHAR(9) FOR BIT DATA NOT NULL, D DECIMAL(31, 9), F DOUBLE, V VARCHAR(9), DT DATE, AT TIMESTAMP, PRIMARY KEY (ID, B))",
	}},
	config.DialectOracle: {"Oracle", []string{
		`CREATE VIEW ALL_TAB_COLUMNS (OWNER, TABLE_NAME, COLUMN_NAME, COLUMN_ID, DATA_TYPE, DATA_PRECISION, DATA_SCALE) AS
		SELECT table_schema, table_name, column_name, ordinal_position,
		  DECODE(data_type, 'NUMERIC', 'NUMBER', 'BINARY VARYING', 'RAW', 'TIMESTAMP', 'TIMESTAMP(6)', 'DOUBLE PRECISION', 'BINARY_DOUBLE', 'BINARY LARGE OBJECT', 'BLOB', data_type),
		  numeric_precision, COALESCE(numeric_scale, datetime_precision) FROM information_schema.columns`,
		`CREATE VIEW ALL_CONSTRAINTS (OWNER, TABLE_NAME, CONSTRAINT_NAME, CONSTRAINT_TYPE) AS
		SELECT table_schema, table_name, constraint_name, LEFT(constraint_type, 1) FROM information_schema.table_constraints`,
		`CREATE VIEW ALL_CONS_COLUMNS (OWNER, CONSTRAINT_NAME, COLUMN_NAME, POSITION) AS
		SELECT table_schema, constraint_name, column_name, ordinal_position FROM information_schema.key_column_usage`,
		`CREATE VIEW ALL_TRIGGERS (TABLE_OWNER, TABLE_NAME, TRIGGER_NAME, TRIGGERING_EVENT, STATUS) AS
		SELECT event_object_schema, event_object_table, trigger_name, event_manipulation, 'ENABLED' FROM information_schema.triggers`,
		"CREATE SCHEMA COPY",
		"CREATE TABLE LIVE.T (ID NUMBER(9), B RAW(9), D NUMBER(31, 9), F BINARY_DOUBLE, V VARCHAR2(9), DT DATE, AT TIMESTAMP, PRIMARY KEY (ID, B))",
	}},
}

type h2 struct {
	*testing.T
	db   *sql.DB
	open sqldb.Opener
}

func startH2(t *testing.T, dialect string) *h2 {
	h := &h2{T: t}
	port, err := mysqltest.ReservePort()
	h.must(err)
	java := append(servicetest.Java(t, "com.h2database:h2:2.5.252"), "testdata/Bridge.java", fmt.Sprint(port), "jdbc:h2:mem:test;DB_CLOSE_DELAY=-1;MODE="+standIns[dialect].mode)
	process, err := mysqltest.Spawn(exec.Command(java[0], java[1:]...))
	h.must(err)
	t.Cleanup(process.Kill)
	connector := bridge(fmt.Sprint(mysqltest.Host, ":", port))
	h.db, h.open = sql.OpenDB(connector), func(ctx context.Context) (*sqldb.Session, error) { return sqldb.Open(ctx, connector, dialect) }
	h.must(mysqltest.Poll(func() (bool, error) { return h.db.Ping() == nil, nil }))
	h.exec(append([]string{"CREATE SCHEMA LIVE"}, standIns[dialect].statements...)...)
	return h
}

func (h *h2) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *h2) exec(statements ...string) {
	h.Helper()
	for _, statement := range statements {
		_, err := h.db.Exec(statement)
		h.must(err)
	}
}

// pairs returns nil for a table that is not there.
func (h *h2) pairs(query string) map[string]string {
	rows, err := h.db.Query(query)
	if err != nil {
		return nil
	}
	defer rows.Close()
	all := map[string]string{}
	for rows.Next() {
		var key, value string
		h.must(rows.Scan(&key, &value))
		all[key] = value
	}
	return all
}

// copying is the outlet of a flow that writes the schema LIVE to the schema COPY.
type copying struct {
	ctx     context.Context
	sink    change.Sink
	written int64
}

func (c *copying) Send(txns ...*change.Txn) error {
	if txns[0].Position != nil {
		return nil
	}
	renamed := *txns[0].Changes[0].Table
	renamed.DB = "copy"
	for i := range txns[0].Changes {
		txns[0].Changes[i].Table = &renamed
	}
	c.written++
	return c.sink.Write(c.ctx, txns)
}

func (c *copying) Settle() error {
	_, err := c.sink.Done(c.ctx, c.written-1)
	return err
}

func (h *h2) pollIntoCopy() {
	ctx, stop := context.WithCancel(h.Context())
	defer stop()
	sink := sqlsink.New(h.open, sqlsink.Options{Target: "H2", Dir: h.TempDir()})
	defer sink.Close()
	held, err := sink.Open(ctx, change.Claim{Flow: "poll", Seize: true})
	h.must(err)
	flow := config.Flow{Name: "poll", Source: config.Source{Poll: config.Poll{
		Tables: []config.PolledTable{{Schema: "live", Name: "t", Timestamp: "at"}}, Interval: 20 * time.Millisecond, Overlap: time.Second, Compare: time.Second,
	}}}
	ended, start := make(chan error, 1), change.Start{Dir: h.TempDir(), Held: held}
	go func() {
		ended <- pollsource.New(flow, h.open, start, zap.NewNop()).Run(ctx, nil, &copying{ctx: ctx, sink: sink})
	}()
	const query = "SELECT ID, CONCAT_WS(' ', RAWTOHEX(CAST(B AS VARBINARY)), D, F, CAST(V AS VARCHAR), DT, AT) FROM "
	for _, statement := range []string{
		"INSERT INTO LIVE.T VALUES (1, X'00FF', -0.123456789, 0.1, 'é''', DATE '2026-01-02', LOCALTIMESTAMP), (2, X'01', 1234567890123456789012.123456789, NULL, NULL, NULL, NULL)",
		"UPDATE LIVE.T SET V = 'new', AT = LOCALTIMESTAMP", "DELETE FROM LIVE.T WHERE ID = 1",
	} {
		h.exec(statement)
		h.must(mysqltest.Poll(func() (bool, error) {
			if len(ended) > 0 {
				return false, <-ended
			}
			want := h.pairs(query + "LIVE.T")
			return len(want) > 0 && maps.Equal(h.pairs(query+"COPY.T"), want), nil
		}))
	}
	stop()
	<-ended
}

func TestInteropDialectsOnH2(t *testing.T) {
	for dialect := range standIns {
		t.Run(dialect, func(t *testing.T) {
			h := startH2(t, dialect)
			h.pollIntoCopy()
			wipe := func() {
				h.exec("DROP SCHEMA IF EXISTS MORAY CASCADE", "DROP TABLE IF EXISTS MORAY_PROGRESS", "DROP SCHEMA IF EXISTS CONFORM CASCADE", "CREATE SCHEMA CONFORM",
					"CREATE TABLE CONFORM.T (ID BIGINT PRIMARY KEY, V VARCHAR(80) CHECK (V <> 'refused'))")
			}
			sinktest.Run(t, func(t *testing.T) sinktest.Target {
				wipe()
				return sinktest.Target{
					New:  func() change.Sink { return sqlsink.New(h.open, sqlsink.Options{Target: "H2", Dir: t.TempDir()}) },
					Rows: func() map[string]string { return h.pairs("SELECT ID, V FROM CONFORM.T") }, Refused: "refused", Wipe: wipe,
				}
			})
		})
	}
}

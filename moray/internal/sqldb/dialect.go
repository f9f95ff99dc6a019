package sqldb

import (
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/moray/internal/config"
)

// Dialect is how one kind of database spells things.
type Dialect struct {
	Name string
	// quote surrounds a name, and fold is what becomes of one that lacks quotes.
	quote string
	fold  func(string) string
	// settings begin a session.
	settings []string
	// catalog takes a schema and a table. For each column it gives the name, type, precision, scale, and place in the primary key or 0.
	// The type of a generated column ends in "computed". PostgreSQL's adds Detail.ID, and Table.Inherited as 0 or 1.
	catalog string
	// triggers takes the same, and is described in effects.go.
	triggers string
	// Clock gives the session's time, as text.
	Clock string
	// identity gives text that no other database would, and as 0 or 1 a Session's foldsCase, noPad and Replica.
	// Without it, only the database's address tells it from others.
	identity string
	// createSchema has %s for the name, and is empty where there is no need or no way.
	createSchema string
	// oneRow is a table with one row, and is set if an upsert is a MERGE.
	oneRow string
	// Progress is the name of the table of flows' records.
	Progress [2]string
}

const timeFormat = "'YYYY-MM-DD HH24:MI:SS.FF6'"

// postgresSettings replace what the server, the database or the role may have set.
var postgresSettings = []string{
	// Values have one text each.
	"SET TIME ZONE 'UTC'", "SET DateStyle = 'ISO, YMD'", "SET IntervalStyle = postgres", "SET extra_float_digits = 3", "SET bytea_output = hex",
	"SET standard_conforming_strings = on", "SET array_nulls = on", "SET xmloption = content",
	// A policy that would hide rows fails the statement instead. A poll would take those rows for deleted.
	"SET row_security = off",
	// A copy of a large table is one long statement, and a batch waits for nothing but locks.
	"SET statement_timeout = 0", "SET idle_in_transaction_session_timeout = 0", "SET lock_timeout = '15s'",
	"SET default_transaction_isolation = 'read committed'",
}

var dialects = map[string]*Dialect{
	config.DialectPostgres: {
		Name: config.DialectPostgres, quote: `"`, fold: strings.ToLower,
		settings: postgresSettings, triggers: postgresTriggers,
		// A negative scale shows as its 11 bits without a sign.
		catalog: `SELECT c.column_name::text, c.data_type::text || CASE c.is_generated WHEN 'ALWAYS' THEN ' computed' ELSE '' END,
  COALESCE(c.numeric_precision, c.character_maximum_length, 0)::int,
  COALESCE((c.numeric_scale # 1024) - 1024, c.datetime_precision, 0)::int,
  COALESCE((SELECT array_position(k.conkey, c.ordinal_position::smallint) FROM pg_constraint k WHERE k.contype = 'p' AND k.conrelid = t.oid), 0),
  t.oid::text || '.' || c.ordinal_position::text, (t.relkind <> 'p' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = t.oid))::int
FROM information_schema.columns c JOIN pg_namespace n ON n.nspname = c.table_schema JOIN pg_class t ON t.relnamespace = n.oid AND t.relname = c.table_name
WHERE c.table_schema = ? AND c.table_name = ? ORDER BY c.ordinal_position`,
		identity: "SELECT pg_postmaster_start_time()::text || current_database(), 0, 0, (current_setting('session_replication_role') = 'replica')::int",
		Clock:    "SELECT LOCALTIMESTAMP::text", createSchema: "CREATE SCHEMA %s", Progress: [2]string{"moray", "progress"},
	},
	config.DialectMySQL: {
		Name: config.DialectMySQL, quote: "`", fold: strings.ToLower,
		settings: conn.Settings{SQLMode: "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION", LockWait: 15 * time.Second}.SQL(), triggers: mysqlTriggers,
		catalog: `SELECT c.column_name, CONCAT(c.data_type, IF(c.data_type LIKE '%int' AND c.column_type LIKE '%unsigned%', ' unsigned', ''), IF(c.extra LIKE '% GENERATED%', ' computed', '')),
  COALESCE(c.numeric_precision, c.character_maximum_length, 0), COALESCE(c.numeric_scale, c.datetime_precision, 0),
  COALESCE((SELECT k.ordinal_position FROM information_schema.key_column_usage k WHERE k.constraint_name = 'PRIMARY'
    AND k.table_schema = c.table_schema AND k.table_name = c.table_name AND k.column_name = c.column_name), 0)
FROM information_schema.columns c WHERE c.table_schema = ? AND c.table_name = ? ORDER BY c.ordinal_position`,
		identity: "SELECT @@server_uuid, @@lower_case_table_names > 0, COUNT(*), 0 FROM information_schema.collations WHERE collation_name = '" + noPadCollation + "'",
		Clock:    "SELECT NOW(6)", createSchema: "CREATE DATABASE %s", Progress: [2]string{"moray", "sql_progress"},
	},
	config.DialectDb2: {
		Name: config.DialectDb2, quote: `"`, fold: strings.ToUpper, triggers: db2Triggers,
		catalog: `SELECT COLNAME, CASE WHEN CODEPAGE = 0 AND TYPENAME IN ('CHARACTER', 'VARCHAR', 'LONG VARCHAR') THEN 'VARBINARY' ELSE TYPENAME END,
  LENGTH, SCALE, COALESCE(KEYSEQ, 0)
FROM SYSCAT.COLUMNS WHERE TABSCHEMA = ? AND TABNAME = ? ORDER BY COLNO`,
		Clock: "SELECT TO_CHAR(CURRENT TIMESTAMP, " + timeFormat + ") FROM SYSIBM.SYSDUMMY1", createSchema: "CREATE SCHEMA %s",
		oneRow: "SYSIBM.SYSDUMMY1", Progress: [2]string{"MORAY", "PROGRESS"},
	},
	config.DialectOracle: {
		Name: config.DialectOracle, quote: `"`, fold: strings.ToUpper, triggers: oracleTriggers,
		settings: []string{"ALTER SESSION SET TIME_ZONE = '+00:00' NLS_NUMERIC_CHARACTERS = '.,' NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' " +
			"NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF' NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF'"},
		catalog: `SELECT c.COLUMN_NAME, CASE c.DATA_TYPE WHEN 'DATE' THEN 'ORACLE DATE' ELSE c.DATA_TYPE END, COALESCE(c.DATA_PRECISION, 0), COALESCE(c.DATA_SCALE, 0),
  COALESCE((SELECT p.POSITION FROM ALL_CONSTRAINTS k JOIN ALL_CONS_COLUMNS p ON p.OWNER = k.OWNER AND p.CONSTRAINT_NAME = k.CONSTRAINT_NAME
    WHERE k.CONSTRAINT_TYPE = 'P' AND k.OWNER = c.OWNER AND k.TABLE_NAME = c.TABLE_NAME AND p.COLUMN_NAME = c.COLUMN_NAME), 0)
FROM ALL_TAB_COLUMNS c WHERE c.OWNER = ? AND c.TABLE_NAME = ? ORDER BY c.COLUMN_ID`,
		Clock: "SELECT TO_CHAR(LOCALTIMESTAMP, " + timeFormat + ") FROM DUAL", oneRow: "DUAL",
		// A schema is an account there, so the table is the account's own.
		Progress: [2]string{"", "MORAY_PROGRESS"},
	},
}

// Quote returns a name, of which a first part may be empty, as a statement needs it.
func (d *Dialect) Quote(parts ...string) string {
	var quoted []string
	for _, part := range parts {
		if part != "" {
			quoted = append(quoted, d.quote+strings.ReplaceAll(part, d.quote, d.quote+d.quote)+d.quote)
		}
	}
	return strings.Join(quoted, ".")
}

package pollsource

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/config"
)

func (t *table) sqlName() string { return t.session.Quote(t.found.DB, t.found.Name) }

// readNothing runs a query that finds no row, but takes the locks and needs the privileges of one that does.
func (t *table) readNothing(ctx context.Context, from string) error {
	err := t.session.QueryRowContext(ctx, "SELECT 1 FROM "+from+" WHERE 1 = 0").Scan(new(int))
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	return err
}

var errAltered = errors.New("the table was altered")

// lockDefinition keeps DDL off the table until the transaction ends, and returns errAltered unless the table is
// as it was described. Otherwise a column that has taken another's name meanwhile would be read as that other.
func (t *table) lockDefinition(ctx context.Context) error {
	if err := t.readNothing(ctx, t.sqlName()); err != nil {
		return err
	}
	found, err := t.session.Describe(ctx, t.cfg.Schema, t.cfg.Name)
	if err == nil && !reflect.DeepEqual(found, t.found) {
		return errAltered
	}
	return err
}

// each reads the key and the wanted columns of some rows.
func (t *table) each(ctx context.Context, where string, wanted func(column int) bool, visit func(key []byte, row rowcodec.Row) error) error {
	var reads []string
	var places []int
	var cells []any
	for i, detail := range t.found.Details {
		if wanted(i) || slices.Contains(t.rows.Key, i) {
			reads, places, cells = append(reads, detail.Read), append(places, i), append(cells, new(sql.Null[string]))
		}
	}
	// The check is part of the query, so that it sees the very rows that are read.
	var repeated sql.Null[string]
	if t.found.Inherited {
		reads, cells = append(reads, t.repeatedKey(where)), append(cells, &repeated)
	}
	if t.session.Name == config.DialectPostgres {
		if _, err := t.session.Begin(ctx); err != nil {
			return err
		}
		defer t.session.End() // it only reads
		if err := t.lockDefinition(ctx); err != nil {
			return err
		}
	}
	rows, err := t.session.QueryContext(ctx, "SELECT "+strings.Join(reads, ", ")+" FROM "+t.sqlName()+where)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(cells...); err != nil {
			return err
		} else if repeated.Valid {
			return t.haltf("with the tables that inherit from it, it has two rows with the key %s, which would become one; change one of them, or name columns that are unique as key", repeated.V)
		}
		row := make(rowcodec.Row, len(t.rows.Columns))
		for n, i := range places {
			row[i] = valueOf(&t.rows.Columns[i], cells[n].(*sql.Null[string]))
		}
		var key []byte
		for _, i := range t.rows.Key {
			if row[i].Kind == rowcodec.Null {
				return t.haltf("a row has NULL in %s, which is in its key; give it a value, or name another key", t.rows.Columns[i].Name)
			}
			key = append(binary.AppendUvarint(key, uint64(len(row[i].Bytes))), row[i].Bytes...)
		}
		if err := visit(key, row); err != nil {
			return err
		}
	}
	return rows.Err()
}

// repeatedKey is an expression for a key that one of the chosen rows shares with any other row, or NULL.
// PostgreSQL enforces a key within each table, and not across the tables that inherit from it.
func (t *table) repeatedKey(where string) string {
	var names []string
	for _, i := range t.rows.Key {
		names = append(names, t.session.Quote(t.rows.Columns[i].Name))
	}
	return fmt.Sprintf("(SELECT ROW(%s)::text FROM %s WHERE (%[1]s) IN (SELECT %[1]s FROM %[2]s%[3]s) GROUP BY %[1]s HAVING count(*) > 1 LIMIT 1)",
		strings.Join(names, ", "), t.sqlName(), where)
}

// valueOf gives what Db2 and Oracle spell in ways of their own as MySQL does.
func valueOf(c *rowcodec.Column, cell *sql.Null[string]) rowcodec.Value {
	text := cell.V
	switch digits := strings.TrimPrefix(text, "-"); {
	case !cell.Valid:
		return rowcodec.Value{Kind: rowcodec.Null}
	case c.Type == rowcodec.Decimal && strings.HasPrefix(digits, "."):
		text = strings.Replace(text, ".", "0.", 1)
	case c.Type == rowcodec.TinyInt && text == "true":
		text = "1"
	case c.Type == rowcodec.TinyInt && text == "false":
		text = "0"
	}
	return rowcodec.Value{Kind: rowcodec.Text, Bytes: []byte(text)}
}

// rowOf returns a row with only a key, as each has written it.
func (t *table) rowOf(key []byte) (_ rowcodec.Row, fits bool) {
	row := make(rowcodec.Row, len(t.rows.Columns))
	for _, i := range t.rows.Key {
		n, size := binary.Uvarint(key)
		if size <= 0 {
			return nil, false
		}
		row[i], key = rowcodec.Value{Kind: rowcodec.Text, Bytes: key[size:][:n]}, key[size:][n:]
	}
	return row, len(key) == 0
}

// stampOf returns the zero time for NULL, and for what is no time, such as infinity.
func (t *table) stampOf(row rowcodec.Row) time.Time {
	stamp, _ := time.Parse(time.DateTime, string(row[t.stamp].Bytes))
	return stamp
}

// isDeleted reports a flag that is set: to anything but NULL, zeros, or a word for no.
func (t *table) isDeleted(row rowcodec.Row) bool {
	return t.flag >= 0 && !slices.Contains([]string{"", "n", "no", "f", "false"}, string(bytes.ToLower(bytes.Trim(row[t.flag].Bytes, "0.-: "))))
}

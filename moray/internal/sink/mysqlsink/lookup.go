package mysqlsink

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/rowformat"
)

// foundRow is a row of the target that a change has met.
type foundRow struct {
	shown map[string]*string
	// These are for ConflictNewest. unchanged is set if the row is as the source
	// had it before, and order compares its version with the change's.
	unchanged bool
	order     int
}

// query is SQL about one table. The first error sticks.
type query struct {
	*layout
	err error
}

func (q *query) name(column int) string { return sqltext.QuoteName(q.Columns[column].Name) }

func (q *query) literal(column int, v rowcodec.Value) string {
	text, err := q.Columns[column].AppendLiteral(nil, v)
	if q.err == nil {
		q.err = err
	}
	return string(text)
}

// entry is the condition for having a row's entry in an index. It is never met if that is unknown.
func (q *query) entry(x *index, row rowcodec.Row) string {
	var terms []string
	for _, p := range x.parts {
		if row[p.column].Kind != rowcodec.Packed {
			return "FALSE"
		}
		name, value := q.name(p.column), q.literal(p.column, row[p.column])
		if p.prefix > 0 {
			name, value = fmt.Sprintf("LEFT(%s, %d)", name, p.prefix), fmt.Sprintf("LEFT(%s, %d)", value, p.prefix)
		}
		terms = append(terms, name+" = "+value)
	}
	return strings.Join(terms, " AND ")
}

// equal is the condition for having all the values that a row shows.
func (q *query) equal(row rowcodec.Row) string {
	terms := []string{"TRUE"}
	for i, v := range row {
		c := &q.Columns[i]
		switch {
		case v.Kind != rowcodec.Packed && v.Kind != rowcodec.Null || c.Generated:
		case v.Kind == rowcodec.Packed && (c.Type == rowcodec.Geometry || c.Type == rowcodec.Vector || isText(c)):
			terms = append(terms, fmt.Sprintf("CAST(%s AS BINARY) <=> x'%x'", q.name(i), v.Bytes))
		default:
			terms = append(terms, q.name(i)+" <=> "+q.literal(i, v))
		}
	}
	return strings.Join(terms, " AND ")
}

// findRow finds and locks the row that has another's entry in an index, unless that is the row which own identifies.
func (r *resolution) findRow(x *index, row, own rowcodec.Row) (*foundRow, error) {
	e, q := &r.edit, query{layout: r.edit.layout}
	var list []string
	for i, c := range q.Columns {
		format := "LEFT(CAST(%s AS CHAR), 200) AS c%d"
		if rowformat.IsBinary(&c) {
			format = "CONCAT('0x', HEX(LEFT(%s, 100))) AS c%d"
		} else if c.Type == rowcodec.Bit {
			format = "%s + 0 AS c%d"
		}
		list = append(list, fmt.Sprintf(format, q.name(i), i))
	}
	if q.policy.Policy == config.ConflictNewest {
		var version rowcodec.Value
		if e.op == change.Delete {
			version = e.before[q.version]
		} else {
			version = e.result(q.version)
		}
		if !present(version) {
			return nil, change.Haltf(r.txn.ID, q.String(), "the change lacks the column %s, which the policy newest compares; "+
				"set binlog_row_image=FULL on the source, and choose another policy until the flow has passed it", q.policy.Column)
		}
		list = append(list, q.equal(e.before)+" AS unchanged", fmt.Sprintf("IFNULL((%[1]s > %[2]s) - (%[1]s < %[2]s), (%[2]s IS NULL) - (%[1]s IS NULL)) AS ord",
			q.name(q.version), q.literal(q.version, version)))
	}
	where := q.entry(x, row)
	if own != nil && q.Key != nil {
		where += " AND NOT (" + q.entry(&q.unique[0], own) + ")"
	} else if own != nil {
		where += " AND NOT (" + q.equal(own) + ")"
	}
	if q.err != nil {
		return nil, change.Haltf(r.txn.ID, q.String(), "cannot search for the row of a conflict: %w; `binweave moray skip` the transaction", q.err)
	}
	found, err := r.firstInUTC(q.layout, "SELECT "+strings.Join(list, ", ")+" FROM "+q.sqlName()+" WHERE "+where+" LIMIT 1 FOR UPDATE")
	if found == nil {
		return nil, err
	}
	s := &foundRow{shown: map[string]*string{}, unchanged: found["unchanged"] == "1"}
	s.order, _ = strconv.Atoi(found["ord"]) // absent is as 0
	for i, c := range q.Columns {
		s.shown[c.Name] = nil
		if value, ok := found["c"+strconv.Itoa(i)]; ok {
			s.shown[c.Name] = &value
		}
	}
	return s, nil
}

// firstInUTC returns the first row of a query about a table, without its NULLs. Literals and the conflict log have a TIMESTAMP in UTC.
func (s *session) firstInUTC(l *layout, sql string) (conn.Row, error) {
	zoned := slices.ContainsFunc(l.Columns, func(c rowcodec.Column) bool { return c.Type == rowcodec.Timestamp })
	if zoned {
		if err := s.Exec(useUTC); err != nil {
			return nil, err
		}
	}
	rows, err := s.Rows(sql)
	if zoned {
		if failed := s.Exec(useServerZone); failed != nil {
			return nil, failed
		}
	}
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	return rows[0], nil
}

// describe names a row by its first few values.
func describe(l *layout, row rowcodec.Row) string {
	var terms []string
	shown := l.Show(row)
	for _, c := range l.Columns {
		if value, ok := shown[c.Name]; ok && value != nil {
			terms = append(terms, c.Name+"="+strconv.Quote(*value))
		}
	}
	return "(" + strings.Join(slices.Clip(terms[:min(len(terms), 6)]), ", ") + ")"
}

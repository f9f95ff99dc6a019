package mysqlsink

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/mysql/table"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

// layout is a table as the target has it. Its Key is that of the first of unique, if that identifies every row.
type layout struct {
	rowcodec.Table
	// create is its definition, without what changes as rows are written.
	create     string
	collations []string
	mapOptions rowcodec.MapOptions
	unique     []index
	// primary is set if Key is the primary key, by which alone the server finds a row.
	primary bool
	// uniqueOnExpression is set if a unique key is on an expression.
	uniqueOnExpression bool
	// recomputed indexes the stored generated columns in steps, if the server may compute them otherwise than the source did.
	recomputed [][]int
	// required indexes the columns that are NOT NULL and have no default. A row event that lacks one gives it zero or ''.
	required []int
	// transactional is set if a rollback undoes its rows.
	transactional bool
	policy        config.Conflict
	// version indexes the column that ConflictNewest compares.
	version int
	// links are its ends of foreign keys, and linked is shared with all tables that those reach.
	links  []index
	linked *linkedTables
}

// index is columns whose values must be unique, or by which rows rely on each other.
type index struct {
	// space is the same for both ends of a foreign key.
	space uint64
	parts []part
	// cascades is set for the parent's end of a foreign key that changes its children, by operation.
	cascades [change.Delete + 1]bool
}

type part struct {
	column int
	// prefix is how many characters count, or 0 for all.
	prefix int
}

var (
	autoIncrement = regexp.MustCompile(` AUTO_INCREMENT=\d+`)
	transactional = regexp.MustCompile(`(?m)^\)(?: /\*.*?\*/)?(?: TABLESPACE \S+)? ENGINE=(?i:InnoDB|RocksDB|ndbcluster|BLACKHOLE)\b`)
)

func (l *layout) sqlName() string { return sqltext.QuoteName(l.DB, l.Name) }

func showCreate(s *session, sqlName string) (string, error) {
	row, err := s.Row("SHOW CREATE TABLE " + sqlName)
	create := row["Create Table"] + row["Create View"]
	options := strings.LastIndex(create, "\n)") + 1
	return create[:options] + autoIncrement.ReplaceAllString(create[options:], ""), err
}

// check fails, as something to try again, if another session has changed the table.
func (l *layout) check(s *session) error {
	create, err := showCreate(s, l.sqlName())
	if conn.Gone(err) || err == nil && create != l.create {
		return fmt.Errorf("another session has changed table %s on the target", l)
	}
	return err
}

// readLayout describes a table. The definition is read first, so check notices DDL that comes between.
func readLayout(s *session, db, name string) (_ *layout, err error) {
	l := &layout{Table: rowcodec.Table{DB: db, Name: name}}
	if l.create, err = showCreate(s, l.sqlName()); err != nil {
		return nil, err
	} else if !strings.HasPrefix(l.create, "CREATE TABLE") {
		return nil, change.Haltf(binlog.GTID{}, l.String(), "on the target this is a view; put a table in its place")
	}
	l.transactional = transactional.MatchString(l.create)
	columns, err := s.Rows("SHOW FULL COLUMNS FROM " + l.sqlName())
	if err != nil {
		return nil, err
	}
	if s.Version >= 80000 {
		l.recomputed = table.CorrectionSteps(l.create)
	}
	for i, row := range columns {
		charset, _, _ := strings.Cut(row["Collation"], "_")
		c, err := rowcodec.Declare(row["Type"], charset)
		if err != nil {
			return nil, change.Haltf(binlog.GTID{}, l.String(), "column %s of the target: %w", row["Field"], err)
		}
		extra := row["Extra"]
		c.Name, c.Nullable = row["Field"], row["Null"] == "YES"
		c.Generated = strings.Contains(extra, "VIRTUAL GENERATED") || strings.Contains(extra, "STORED GENERATED")
		// An ENUM's default is its first member.
		if _, hasDefault := row["Default"]; !hasDefault && !c.Nullable && !c.Generated && c.Type != rowcodec.Enum && !strings.Contains(extra, "auto_increment") {
			l.required = append(l.required, i)
		}
		l.Columns, l.collations = append(l.Columns, c), append(l.collations, row["Collation"])
		l.mapOptions.Add(&c, row["Type"], extra, i == 0 && row["Key"] == "PRI")
	}
	return l, l.readKeys(s)
}

func (l *layout) readKeys(s *session) error {
	parts, err := s.Rows("SHOW INDEX FROM " + l.sqlName()) // the primary key comes first, then those without NULL
	for _, p := range parts {
		if p["Non_unique"] != "0" {
			continue
		} else if p["Seq_in_index"] == "1" {
			l.unique = append(l.unique, index{space: hashText(l.DB, l.Name, p["Key_name"])})
		}
		prefix, _ := strconv.Atoi(p["Sub_part"]) // NULL is as 0
		x := &l.unique[len(l.unique)-1]
		x.parts = append(x.parts, part{l.Find(p["Column_name"]), prefix})
	}
	onExpression := func(x index) bool { return slices.ContainsFunc(x.parts, func(p part) bool { return p.column < 0 }) }
	l.uniqueOnExpression, l.unique = slices.ContainsFunc(l.unique, onExpression), slices.DeleteFunc(l.unique, onExpression)
	if len(l.unique) > 0 && !slices.ContainsFunc(l.unique[0].parts, func(p part) bool { return l.Columns[p.column].Nullable }) {
		for _, p := range l.unique[0].parts {
			l.Key = append(l.Key, p.column)
		}
		l.primary = parts[0]["Key_name"] == "PRIMARY"
	}
	return err
}

package integration

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/randomsql"
)

// unlikeTarget has other defaults than any source in all that could change a value.
var unlikeTarget = []string{"--default-time-zone=+08:00", "--sql-mode=TRADITIONAL,ANSI_QUOTES", "--character-set-server=gbk", "--auto-increment-increment=3"}

// Each script in testdata/moray is played in a database of its own, under each row image.
func TestMorayCarriesScriptsByStreamAndBySnapshot(t *testing.T) {
	t.Parallel()
	for _, version := range mysqltest.Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			source, target := startServer(t, version), startServer(t, version, unlikeTarget...)
			w := configureMoray(t, flowOf("stream", source, target))
			w.env = []string{"TZ=Europe/Berlin"}
			w.start()
			var dbs []string
			for _, file := range glob(t, "testdata/moray", "*.sql") {
				script, err := os.ReadFile(file)
				must(t, err)
				for _, image := range []string{"full", "minimal", "noblob"} {
					db := strings.TrimSuffix(filepath.Base(file), ".sql") + "_" + image
					text := fmt.Sprintf("SET NAMES utf8mb4, binlog_row_image = %s; CREATE DATABASE %s CHARSET utf8mb4; USE %[2]s; %s", image, db, script)
					dbs = append(dbs, db)
					if source.Is57() {
						text = createdBySelect.ReplaceAllString(text, "")
					}
					if err := source.Script(strings.NewReader(text)); err != nil {
						t.Fatalf("%s: %v", db, err)
					}
				}
			}
			w.waitFor("stream", executed(t, source))
			wantSameDatabases(t, source, target, dbs...)
			wantValue(t, target, "SELECT GROUP_CONCAT(DISTINCT status LIKE '%DISABLED') FROM information_schema.events", "1")

			w.stop()
			must(t, target.Reset())
			w.setFlows(flowOf("copy", source, target).with("snapshot", true))
			w.start()
			w.waitFor("copy", executed(t, source))
			wantSameDatabases(t, source, target, dbs...)
		})
	}
}

// createdBySelect finds the lines about tables that MySQL 5.7 cannot make while GTIDs are on.
var createdBySelect = regexp.MustCompile(`(?m)^.*\b(keyless|copied)\b.*$`)

func TestMorayCarriesRandomSchemasAndValues(t *testing.T) {
	t.Parallel()
	for i, version := range mysqltest.Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			source, streamed, copied := startServer(t, version), startServer(t, version, unlikeTarget...), startServer(t, version, unlikeTarget...)
			flows := []object{flowOf("stream", source, streamed), flowOf("copy", source, copied).with("snapshot", true)}
			w := runMoray(t, flows[0])
			dice := random(t, i)
			dbs := []string{"full", "minimal", "noblob"}
			var play []func()
			copying := false
			for _, image := range dbs {
				conn, err := source.Connect()
				must(t, err)
				defer conn.Close()
				_, err = conn.Execute("SET binlog_row_image = " + image)
				must(t, err)
				steps := randomsql.New(dice.Uint64(), image, version)
				play = append(play, func() {
					next := steps.Next
					if copying { // some DDL ends a snapshot, by design
						next = steps.NextRows
					}
					for _, statement := range next() {
						_, _ = conn.Execute(statement) // what the server refuses is not logged
					}
				})
			}
			const steps = 600
			for step := range steps {
				play[step%len(play)]()
				switch step {
				case steps / 3:
					w.kill()
				case steps / 2:
					w.setFlows(flows...)
					w.start()
					copying = true
				case steps * 2 / 3:
					w.waitFor("copy", executed(t, source))
					copying = false
				}
			}
			w.waitFor("stream", executed(t, source))
			wantSameDatabases(t, source, streamed, dbs...)
			w.waitFor("copy", executed(t, source))
			wantSameDatabases(t, source, copied, dbs...)
		})
	}
}

// wantSameDatabases compares the definitions, and every value bit for bit.
func wantSameDatabases(t *testing.T, source, target *server, dbs ...string) {
	t.Helper()
	want, got := describeDatabases(t, source, dbs), describeDatabases(t, target, dbs)
	if len(want) == 0 {
		t.Fatalf("the source has nothing in %v", dbs)
	}
	all := maps.Clone(want)
	maps.Copy(all, got)
	for name := range all {
		if got[name] != want[name] {
			t.Errorf("%s differs\ntarget: %.3000s\nsource: %.3000s", name, got[name], want[name])
		}
	}
	if t.Failed() {
		t.FailNow()
	}
}

// These may differ between equal tables. The columns' collations are compared apart.
var incidental = regexp.MustCompile(` AUTO_INCREMENT=\d+| (CHARACTER SET|COLLATE) \w+`)

func describeDatabases(t *testing.T, s *server, dbs []string) map[string]string {
	t.Helper()
	conn, err := s.Connect()
	must(t, err)
	defer conn.Close()
	query := func(sql string) (rows [][]string) {
		result, err := conn.Execute(sql)
		if err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
		for r := range result.RowNumber() {
			row := make([]string, result.ColumnNumber())
			for c := range row {
				row[c], err = result.GetString(r, c)
				must(t, err)
			}
			rows = append(rows, row)
		}
		return rows
	}
	_, err = conn.Execute("SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = ''")
	must(t, err)
	quote := func(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
	found, in := map[string]string{}, "_schema IN ('"+strings.Join(dbs, "', '")+"')"
	for _, kind := range []string{
		"routine_schema, routine_name, routine_definition, sql_mode FROM information_schema.routines WHERE routine",
		"trigger_schema, trigger_name, event_object_table, action_order, action_statement FROM information_schema.triggers WHERE trigger",
		"event_schema, event_name, event_definition FROM information_schema.events WHERE event",
		"table_schema, table_name, view_definition FROM information_schema.views WHERE table",
	} {
		for _, row := range query("SELECT " + kind + in) {
			found[kind[:5]+" "+row[0]+"."+row[1]] = fmt.Sprint(row[2:])
		}
	}
	for _, table := range query("SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = 'BASE TABLE' AND table" + in) {
		name := quote(table[0]) + "." + quote(table[1])
		found["the definition of "+name] = incidental.ReplaceAllString(query("SHOW CREATE TABLE " + name)[0][1], "")
		var values []string
		for _, column := range query("SHOW FULL COLUMNS FROM " + name) {
			found["the collation of "+name+"."+column[0]] = column[2]
			value := quote(column[0])
			if strings.HasPrefix(column[1], "float") { // which prints six digits
				value += " + 0e0"
			} else if strings.HasPrefix(column[1], "vector") {
				value = "HEX(" + value + ")"
			}
			values = append(values, "IFNULL(IF(LENGTH(CONCAT("+value+")) > 30, SHA2("+value+", 224), HEX(CONCAT("+value+"))), 'NULL')")
		}
		found["the rows of "+name] = fmt.Sprint(query("SELECT CONCAT_WS(',', " + strings.Join(values, ", ") + ") FROM " + name + " ORDER BY 1"))
	}
	return found
}

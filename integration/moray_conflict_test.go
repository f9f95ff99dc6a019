package integration

import (
	"fmt"
	"slices"
	"testing"
)

func TestMorayResolvesConflictsByPolicy(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	// Rows are id, version, a unique key and who wrote them.
	want := map[string]string{
		"ignore":    "1:1:a:target 2:9:b:target 5:5:e:source 7:1:g:target",
		"overwrite": "1:5:a:source 2:5:b:source 3:5:c:source 5:5:e:source 8:5:g:source",
		"newest":    "1:5:a:source 2:9:b:target 3:5:c:source 5:9:e:target 6:9:f:target 8:5:g:source",
	}
	var policies []object
	from.MustExec(t, "CREATE DATABASE d")
	for policy := range want {
		from.MustExec(t, "USE d", "CREATE TABLE `"+policy+"` (id INT PRIMARY KEY, version INT, k CHAR(1) UNIQUE, who CHAR(6))",
			"INSERT INTO `"+policy+"` VALUES (3, 1, 'c', 'source'), (4, 1, 'd', 'source'), (5, 1, 'e', 'source'), (6, 1, 'f', 'source')")
		policies = append(policies, object{"tables": "d." + policy, "policy": policy})
		if policy == "newest" {
			policies[len(policies)-1]["column"] = "version"
		}
	}
	from.MustExec(t, "USE d", "CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES overwrite (id) ON DELETE CASCADE)")
	w := runMoray(t, flowOf("f", from, to).withSink("conflicts", policies))
	w.waitFor("f", executed(t, from))
	for policy := range want {
		table := "d.`" + policy + "`"
		to.MustExec(t, "INSERT INTO "+table+" VALUES (1, 1, 'a', 'target'), (2, 9, 'b', 'target'), (7, 1, 'g', 'target')",
			"DELETE FROM "+table+" WHERE id IN (3, 4)", "UPDATE "+table+" SET version = 9, who = 'target' WHERE id IN (5, 6)")
		if policy == "overwrite" {
			to.MustExec(t, "INSERT INTO d.child VALUES (1)")
		}
		if policy == "newest" {
			to.MustExec(t, "DELETE FROM d.newest WHERE id = 7")
		}
		from.MustExec(t, "BEGIN", "INSERT INTO "+table+" VALUES (1, 5, 'a', 'source'), (2, 5, 'b', 'source'), (8, 5, 'g', 'source')",
			"UPDATE "+table+" SET version = 5 WHERE id IN (3, 5)", "DELETE FROM "+table+" WHERE id IN (4, 6)", "COMMIT")
	}
	w.waitFor("f", executed(t, from))
	for policy, rows := range want {
		wantValue(t, to, "SELECT GROUP_CONCAT(CONCAT_WS(':', id, version, k, who) ORDER BY id SEPARATOR ' ') FROM d.`"+policy+"`", rows)
	}
	wantValue(t, to, "SELECT COUNT(*) FROM d.child", "1")

	var logged []string
	for _, c := range decode[[]struct {
		Table, Op, Outcome   string
		Before, After, Found map[string]string
	}](t, w.command("conflicts", "f", "--json")) {
		if c.Table == "d.newest" {
			logged = append(logged, fmt.Sprint(c.Op, " ", c.Before["id"], "/", c.After["id"], "/", c.Found["id"], " ", c.Outcome))
		}
	}
	if wantLog := []string{
		"insert /1/1 overwritten", "insert /2/2 kept the newer row", "update 3/3/ inserted", "update 5/5/5 kept the newer row",
		"delete 4// ignored", "delete 6//6 kept the newer row",
	}; !slices.Equal(logged, wantLog) {
		t.Errorf("the conflict log has\n%q, want\n%q", logged, wantLog)
	}

	// None of these could be resolved so that the target ends as the source, or as another site.
	for _, c := range []struct{ table, there, change, cause, rows string }{
		{"newest", "(20, 1, 'x', 'target')", "INSERT INTO d.newest VALUES (21, 2, 'x', 'source')", "versions of one row", "21:2:x:source"},
		{"newest", "(20, 9, 'y', 'target')", "UPDATE d.newest SET id = 20, version = 3 WHERE id = 21", "versions of one row", "20:3:x:source"},
		{"overwrite", "(20, 8, 'y', 'target')", "INSERT INTO d.overwrite (id, version) VALUES (20, 2)", "only part", "20:2"},
	} {
		to.MustExec(t, "INSERT INTO d."+c.table+" VALUES "+c.there)
		from.MustExec(t, "SET binlog_row_image = "+map[string]string{"newest": "FULL", "overwrite": "MINIMAL"}[c.table], c.change)
		wantWords(t, w.waitForHalt("f", lastGTID(t, from)), "d."+c.table, c.cause)
		wantValue(t, to, "SELECT who FROM d."+c.table+" WHERE id = 20", "target")
		to.MustExec(t, "DELETE FROM d."+c.table+" WHERE id = 20")
		w.command("resume", "f")
		w.waitPast("f", executed(t, from))
		wantValue(t, to, "SELECT GROUP_CONCAT(CONCAT_WS(':', id, version, k, who)) FROM d."+c.table+" WHERE id >= 20", c.rows)
	}
}

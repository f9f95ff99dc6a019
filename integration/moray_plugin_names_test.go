package integration

import "testing"

func TestMorayExamplePluginKeepsTablesApart(t *testing.T) {
	t.Parallel()
	source := borrowServer(t)
	source.MustExec(t, "CREATE DATABASE a", "CREATE DATABASE `a.b`", "CREATE TABLE a.`b.c` (id INT PRIMARY KEY)", "CREATE TABLE `a.b`.c (id INT PRIMARY KEY)",
		"INSERT INTO a.`b.c` VALUES (1)", "INSERT INTO `a.b`.c VALUES (1), (2)", "TRUNCATE a.`b.c`")
	w := configureMoray(t, object{"name": "plugged", "source": mysqlAt(source.Port), "sink": object{"type": "plugin", "command": []string{"python3", "sink.py", "rows.db"}}})
	w.writeFile("sink.py", examplePlugin(t))
	w.start()
	w.waitFor("plugged", executed(t, source))
	if got := rowsOfPlugin(w, "`a.b`.c"); len(got) != 2 {
		t.Errorf("the plugin has %q, want two rows", got)
	}
}

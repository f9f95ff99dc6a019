package integration

import (
	"strings"
	"testing"
)

func TestMoraySurvivesItsPlugins(t *testing.T) {
	t.Parallel()
	source, target := borrowServer(t), borrowServer(t)
	createTable(t, source, "shop")
	insert(t, source, "shop", 1, 3)
	steady, example := flowOf("steady", source, target), examplePlugin(t)
	plugged := steady.with("name", "plugged").with("sink", object{"type": "plugin", "command": []string{"python3", "sink.py", "rows.db"}, "watch": "sink.py", "timeout": "3s"})
	w := runMoray(t, steady)
	w.waitFor("steady", executed(t, source))
	w.writeFile("sink.py", example)
	w.setFlows(steady, plugged)
	w.waitFor("plugged", executed(t, source))

	rows := 3
	for _, fault := range []struct{ line, state, words string }{
		{`sys.exit("out of cheese")`, "connecting", "exit status 1, after saying: out of cheese"},
		{`print("hello", flush=True)`, "halted", `has printed "hello"`},
		{`print("{}", flush=True)`, "halted", `has printed "{}"`},
		{`__import__("time").sleep(600)`, "connecting", "silent for 3s"},
	} {
		const call = "sink.write(request)"
		w.writeFile("sink.py", strings.Replace(example, call, call+"; "+fault.line, 1))
		before := w.waitForFlow("plugged", "streaming", func(f flowStatus) bool { return f.State == "streaming" }).Position
		rows++
		insert(t, source, "shop", rows, rows)
		w.waitForLog(strings.ReplaceAll(fault.words, `"`, `\"`))
		if f := w.waitForFlow("plugged", "failing", func(f flowStatus) bool { return f.State == fault.state && strings.Contains(f.Error, fault.words) }); f.Position != before {
			t.Errorf("the flow has moved from %s to %s past a fault", before, f.Position)
		}
		w.waitPast("steady", executed(t, source))
		w.writeFile("sink.py", example)
		w.command("resume", "plugged")
		w.waitPast("plugged", executed(t, source))
		if got := rowsOfPlugin(w, "shop.t"); len(got) != rows {
			t.Fatalf("the plugin has %q, want %d rows", got, rows)
		}
	}

	w.setFlows(steady)
	w.poll("the flow going", func(flows []flowStatus) bool { return len(flows) == 1 })
	source.MustExec(t, "TRUNCATE shop.t")
	w.wantCarried("steady", source, target, "shop")
	w.setFlows(steady, plugged)
	w.waitFor("plugged", executed(t, source))
	if got := rowsOfPlugin(w, "shop.t"); len(got) != 0 || strings.Count(w.stderr(), `took the flow	{"flow": "steady"}`) != 1 {
		t.Errorf("after TRUNCATE the plugin has %q, and the log is:\n%s", got, w.stderr())
	}
}

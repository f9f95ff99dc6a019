package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// wantUsable does as a newcomer does with a program, in an empty folder: the demo, and then init and serve for two nodes.
func wantUsable(t *testing.T, binweave string) {
	dir := t.TempDir()
	command := func(args ...string) *exec.Cmd {
		cmd := exec.Command(binweave, args...)
		cmd.Dir = dir
		return cmd
	}
	output := func(args ...string) string {
		t.Helper()
		out, err := command(args...).CombinedOutput()
		if err != nil {
			t.Fatalf("binweave %s: %v\n%s", args, err, out)
		}
		return string(out)
	}
	wantWords(t, output("demo"), "The merged order", "global-bin.000001")
	wantWords(t, output("version"), "binweave ", "go1.")
	output("init")
	output("init", "--moray")
	wantWords(t, output("moray", "check"), "there is no flow to check")
	if out, err := command("init").CombinedOutput(); err == nil || !strings.Contains(string(out), "there already") {
		t.Errorf("a second init gives %v: %s", err, out)
	}

	east, west, replica, port, web := borrowServer(t), borrowServer(t), borrowServer(t), freePort(t), freePort(t)
	for name, node := range map[string]*server{"east": east, "west": west} {
		createTable(t, node, name)
		insert(t, node, name, 1, 3)
	}
	file := filepath.Join(dir, "binweave.yaml")
	text := strings.NewReplacer(
		"#  - {", "  - {", "# retention", "retention", "127.0.0.1:3307", loopback(port), "127.0.0.1:8307", loopback(web),
		"user: binweave, password: s3cret", "user: "+mysqltest.ReplUser+", password: "+mysqltest.ReplPassword,
		"db1, port: 3306", strings.Replace(east.Addr(), ":", ", port: ", 1), "db2, port: 3306", strings.Replace(west.Addr(), ":", ", port: ", 1),
	).Replace(string(readFile(t, file)))
	must(t, os.WriteFile(file, []byte(text), 0o600))
	passwords := regexp.MustCompile(`password: (\w{26}),`).FindAllStringSubmatch(text, -1)
	if len(passwords) != 2 || passwords[0][1] == passwords[1][1] {
		t.Fatalf("init has not given each user a password of its own:\n%s", text)
	}
	serve, _ := spawn(t, command("serve"))
	wantWords(t, awaitSite(t, web).want(200, "", "GET /", ""), "main.js")
	must(t, replica.Follow(mysqltest.Source{Port: port, User: "repl", Password: passwords[0][1]}))
	must(t, replica.WaitFor(executed(t, east, west)))
	wantSameRows(t, replica, east, "east")
	wantSameRows(t, replica, west, "west")
	wantWords(t, output("status"), "east", "west", "streaming")
	must(t, serve.Stop(syscall.SIGTERM))
}

// BINWEAVE_INSTALLED may list further programs to try, as PATH lists folders.
func TestInitGivesAWorkingStart(t *testing.T) {
	t.Parallel()
	for _, binweave := range append(filepath.SplitList(os.Getenv("BINWEAVE_INSTALLED")), program) {
		t.Run(binweave, func(t *testing.T) { wantUsable(t, binweave) })
	}
}

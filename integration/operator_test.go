package integration

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// sql runs statements on the server as its admin, and stops at the first error.
func (w *weave) sql(statements ...string) error {
	conn, err := client.Connect(fmt.Sprintf("%s:%d", mysqltest.Host, w.port), "admin", "admin-s3cret", "")
	if err != nil {
		return err
	}
	defer conn.Close()
	return execute(conn, statements...)
}

// shell is what the mysql client prints for a statement, vertically.
func (w *weave) shell(statement string) string {
	w.t.Helper()
	out, err := exec.Command(mysqltest.Require(w.t, "").Tool("mysql"), "--no-defaults", "--host="+mysqltest.Host, fmt.Sprint("--port=", w.port),
		"--user=admin", "--password=admin-s3cret", "--vertical", "--execute="+statement).CombinedOutput()
	if err != nil {
		w.t.Fatalf("%s: %v\n%s", statement, err, out)
	}
	return string(out)
}

func changeSource(name string, port int) string {
	return fmt.Sprintf("CHANGE REPLICATION SOURCE TO SOURCE_HOST='%s', SOURCE_PORT=%d, SOURCE_USER='%s', SOURCE_PASSWORD='%s', SOURCE_AUTO_POSITION=1 FOR CHANNEL '%s'",
		mysqltest.Host, port, mysqltest.ReplUser, mysqltest.ReplPassword, name)
}

func TestChannelsAreRunBySQL(t *testing.T) {
	t.Parallel()
	east, west := borrowServer(t), borrowServer(t)
	createTable(t, east, "east")
	createTable(t, west, "west")
	w := serve(t)
	replica := w.feed(borrowServer(t))
	must(t, w.sql(changeSource("east", east.Port), "start replica for channel \"EAST\"",
		fmt.Sprintf("change master to master_host=\"%s\", /* old */ master_port=%d, master_user='%s', master_password='%s' for channel 'west'",
			mysqltest.Host, west.Port, mysqltest.ReplUser, mysqltest.ReplPassword), "START SLAVE"))
	w.wantExactly(executed(t, east, west))
	wantWords(t, w.shell("SHOW REPLICA STATUS FOR CHANNEL 'east'"), "Replica_IO_Running: Yes", "Source_UUID: "+east.UUID, "Retrieved_Gtid_Set: "+executed(t, east))

	// A stopped channel stays stopped across a restart, and a running one runs.
	must(t, w.sql("STOP REPLICA FOR CHANNEL 'west'"))
	insert(t, west, "west", 1, 1)
	w.kill()
	insert(t, east, "east", 1, 1)
	w.start()
	w.waitFor(executed(t, east))
	w.waitForState("west", "stopped")
	w.wantUnmerged(lastGTID(t, west))
	info, err := os.Stat(filepath.Join(w.dir, "data", "channels.json"))
	must(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("the file with the channels' passwords has mode %v", info.Mode())
	}

	// Neither a reset nor a removal makes a channel repeat or skip.
	must(t, w.sql("RESET REPLICA FOR CHANNEL 'west'", "START REPLICA FOR CHANNEL 'west'"))
	w.wantExactly(executed(t, east, west))
	must(t, w.sql("STOP REPLICA FOR CHANNEL 'west'", "RESET REPLICA ALL FOR CHANNEL 'west'"))
	insert(t, west, "west", 2, 3)
	w.stop()
	w.start()
	if got := w.status().Channels; len(got) != 1 {
		t.Fatalf("after removing west, the channels are %+v", got)
	}
	must(t, w.sql(changeSource("renamed", west.Port), "START REPLICA", "FLUSH BINARY LOGS"))
	w.wantExactly(executed(t, east, west))
	wantSameRows(t, replica, west, "west")
	wantSameRows(t, replica, east, "east")

	wantWords(t, fmt.Sprint(w.sql(changeSource("twice", east.Port))), "east", "same")
	wantWords(t, fmt.Sprint(w.sql("STOP REPLICA FOR CHANNEL 'east'", "CHANGE MASTER TO MASTER_LOG_FILE='binlog.000001', MASTER_LOG_POS=4, MASTER_AUTO_POSITION=0 FOR CHANNEL 'east'")), "repeat")
	if text := w.stderr() + w.shell("SHOW REPLICA STATUS"); strings.Contains(text, mysqltest.ReplPassword) {
		t.Errorf("a password is shown in: %s", text)
	}
}

func TestChannelsAreRunByCommands(t *testing.T) {
	t.Parallel()
	east, west := borrowServer(t), borrowServer(t)
	createTable(t, east, "east")
	createTable(t, west, "west")
	w := serve(t, byGTID("west", west.Port))
	define := func(verb, password string, flags ...string) {
		t.Helper()
		cmd := exec.Command(program, append([]string{"channel", verb, "east", "--password-stdin", "--config", w.configFile()}, flags...)...)
		cmd.Stdin = strings.NewReader(password + "\r\n")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("channel %s: %v\n%s", verb, err, out)
		}
	}
	define("add", `wrong'"\`, "--host", mysqltest.Host, "--port", fmt.Sprint(east.Port), "--user", mysqltest.ReplUser)
	wantWords(t, w.waitForRetry("east"), "denied")
	wantWords(t, fail(t, "channel", "remove", "east", "--config", w.configFile()), "east", "stop it first")
	w.command("channel", "stop", "east")
	define("change", mysqltest.ReplPassword)
	w.command("channel", "start", "east")
	w.wantExactly(executed(t, east, west))

	// From a connection to the node's files, and on from the same place.
	w.command("channel", "stop", "east")
	insert(t, east, "east", 1, 3)
	w.command("channel", "change", "east", "--binlog-dir", east.DataDir)
	w.command("channel", "start", "east")
	w.wantExactly(executed(t, east, west))
	wantWords(t, w.command("channel", "list"), east.DataDir)

	// A configured channel stays removed until its entry is edited.
	w.command("channel", "stop", "west")
	w.command("channel", "remove", "west")
	insert(t, west, "west", 1, 3)
	w.stop()
	w.start()
	wantWords(t, fail(t, "channel", "start", "west", "--config", w.configFile()), "no channel", "east")
	w.stop()
	w.config["channels"] = []object{byPosition("west", west.Port)}
	w.start()
	w.wantExactly(executed(t, east, west))

	w.command("purge", strings.TrimSpace(w.command("flush")))
	if files := w.files(); len(files) != 1 || filepath.Base(files[0]) != "global-bin.000002" {
		t.Errorf("after a flush and a purge, the files are %v", files)
	}
}

func TestStoppedOwnerStillAnswersForItsSchemas(t *testing.T) {
	t.Parallel()
	east, west := borrowServer(t), borrowServer(t)
	createSequenceTable(t, east, west)
	west.MustExec(t, "SET sql_log_bin = 0", "CREATE DATABASE shop", "CREATE TABLE shop.t (stale INT)", "SET sql_log_bin = 1")
	east.MustExec(t, lock(1, "shop", 0), "CREATE DATABASE shop", "CREATE TABLE shop.t (fresh INT)", "CREATE DATABASE only_east")
	w := serve(t, asRoot("west", west.Port), asRoot("east", east.Port))
	w.waitFor(executed(t, east))
	nowhere, err := mysqltest.ReservePort()
	must(t, err)
	must(t, w.sql("STOP REPLICA FOR CHANNEL 'east'", changeSource("new", nowhere)))
	for range 2 {
		wantWords(t, w.shell("DESC shop.t; SHOW DATABASES"), "fresh", "only_east")
		w.stop()
		w.start()
	}

	refuses := func(why string) {
		t.Helper()
		for _, sql := range []string{"DESC shop.t", "SHOW DATABASES", "SELECT table_name FROM information_schema.tables"} {
			wantWords(t, fmt.Sprint(w.sql(sql)), "east", why)
		}
	}
	w.command("channel", "change", "east", "--binlog-dir", east.DataDir)
	refuses("reads files")
	w.command("channel", "remove", "east")
	refuses("removed")

	// A node that cannot be asked does not keep the others' schemas from a CDC tool.
	other := serve(t, asRoot("west", west.Port), byFiles("east", t.TempDir()))
	wantWords(t, other.shell("SHOW DATABASES"), "shop")
}

func TestPurgeCommandStopsAtAFileThatIsBeingRead(t *testing.T) {
	t.Parallel()
	east := borrowServer(t)
	w := serve(t, byGTID("east", east.Port))
	w.command("flush")
	// The file is larger than the sockets' buffers, so a reader that takes nothing stays in it.
	east.MustExec(t, "CREATE DATABASE big", "CREATE TABLE big.t (id INT PRIMARY KEY, b LONGBLOB)", "INSERT INTO big.t VALUES (1, REPEAT('x', 32 << 20))")
	w.waitFor(executed(t, east))
	newest := strings.TrimSpace(w.command("flush"))

	reader, err := client.Connect(fmt.Sprintf("%s:%d", mysqltest.Host, w.port), "admin", "admin-s3cret", "")
	must(t, err)
	defer reader.Close()
	must(t, execute(reader, "SET @source_binlog_checksum = 'CRC32'"))
	reader.ResetSequence()
	const dumpFrom4AsServer7 = "\x12\x04\x00\x00\x00\x00\x00\x07\x00\x00\x00"
	must(t, reader.WritePacket(append(make([]byte, 4), dumpFrom4AsServer7+"global-bin.000002"...)))
	_, err = reader.ReadPacket()
	must(t, err)

	wantWords(t, fail(t, "purge", newest, "--config", w.configFile()), "global-bin.000002 was not purged", "1 out of 2")
	if files := w.files(); len(files) != 2 {
		t.Errorf("the files are %v, want the one that is being read and the newest", files)
	}
}

func TestCommandSaysThatTheServerIsFull(t *testing.T) {
	t.Parallel()
	w := configure(t)
	w.config["max_connections"] = 1
	w.start()
	open := 0
	eventually(t, "five admins", func() bool {
		if conn, err := client.Connect(fmt.Sprintf("%s:%d", mysqltest.Host, w.port), "admin", "admin-s3cret", ""); err == nil {
			t.Cleanup(func() { conn.Close() })
			open++
		}
		return open == 5
	})
	wantWords(t, fail(t, "flush", "--config", w.configFile()), "Too many connections", "raise max_connections")
}

func TestOwnersByCommandSQLAndHTTP(t *testing.T) {
	t.Parallel()
	port, err := mysqltest.ReservePort()
	must(t, err)
	hash := exec.Command(program, "hash-password")
	hash.Stdin = strings.NewReader("pr0xy\n")
	hashed, err := hash.Output()
	must(t, err)
	w := configure(t, demoChannels(t)...)
	w.config["http"] = fmt.Sprintf("%s:%d", mysqltest.Host, port)
	w.config["users"] = append(w.config["users"].([]object), object{"name": "proxy", "password_hash": strings.TrimSpace(string(hashed))})
	w.start()
	w.waitFor(demoGTIDs(t))

	wantOwners(w, "shop west", "shop.stock east")
	wantWords(t, w.shell("SELECT channel FROM binweave.owners WHERE db = 'shop' AND tbl = 'stock'"), "channel: east")
	for _, c := range []struct{ login, path, want string }{
		{"", "/healthz", "200 OK ok"},
		{"proxy:pr0xy@", "/api/owners/shop/orders", `200 OK {"db":"shop","table":"","channel":"west","seq":3`},
		{"admin:admin-s3cret@", "/api/owners/shop/stock", `200 OK {"db":"shop","table":"stock","channel":"east","seq":5`},
		{"proxy:pr0xy@", "/api/owners/stats", "404"},
		{"proxy:wrong@", "/api/owners", "401"},
		{"admin:@", "/api/owners", "401"},
		{"", "/api/owners", "401"},
	} {
		answer, err := http.Get(fmt.Sprintf("http://%s%s%s", c.login, w.config["http"], c.path))
		must(t, err)
		body, err := io.ReadAll(answer.Body)
		must(t, err)
		answer.Body.Close()
		if got := answer.Status + " " + string(body); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s%s: got %s, want %s", c.login, c.path, got, c.want)
		}
	}
}

// owners maps each unit, written DB or DB.TABLE, to its channel.
func (w *weave) owners() map[string]string {
	w.t.Helper()
	all := map[string]string{}
	for _, o := range decode[[]sequenceRow](w.t, w.command("owners", "--json")) {
		all[strings.TrimSuffix(o.DB+"."+o.Table, ".")] = o.Channel
	}
	return all
}

// wantOwners compares with lines of the form "DB[.TABLE] CHANNEL".
func wantOwners(w *weave, lines ...string) {
	w.t.Helper()
	want := map[string]string{}
	for _, line := range lines {
		at := strings.LastIndex(line, " ")
		want[line[:at]] = line[at+1:]
	}
	if got := w.owners(); fmt.Sprint(got) != fmt.Sprint(want) {
		w.t.Fatalf("the owners are %v, want %v", got, want)
	}
}

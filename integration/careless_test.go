package integration

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// TestACarelessDBA runs random statements and handoffs on three nodes whose links lag. Afterwards a replica
// must have applied the whole log, and each node must equal it in all but what a halt or an alarm accounts for.
//
// BINWEAVE_SEEDS is how many seeds run, from BINWEAVE_SEED on. A seed fixes the DBA's dice, and not the servers' timing.
func TestACarelessDBA(t *testing.T) {
	t.Parallel()
	first, count := number(t, cmp.Or(os.Getenv("BINWEAVE_SEED"), "1")), number(t, cmp.Or(os.Getenv("BINWEAVE_SEEDS"), "3"))
	var servers []*server
	for range 4 {
		servers = append(servers, startServer(t, ""))
	}
	var ran, equal, statements, handoffs int
	for seed := first; seed < first+count; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			ran++
			d := newDBA(t, seed, servers)
			t.Cleanup(func() {
				if t.Failed() || count == 1 {
					t.Logf("the DBA's work:\n%s", strings.Join(d.diary, "\n"))
				}
			})
			d.work(60)
			causes := d.judge()
			t.Logf("%d statements, %d handoffs; %s", len(d.deeds), d.moved, cmp.Or(strings.Join(causes, "; "), "no halt or alarm"))
			statements, handoffs = statements+len(d.deeds), handoffs+d.moved
			if len(causes) == 0 && !t.Failed() {
				equal++
			}
		})
	}
	t.Logf("%d of %d seeds ended with no halt or alarm, and all servers equal; the nodes took %d statements and %d handoffs", equal, ran, statements, handoffs)
	if ran >= 30 && equal < ran/4 {
		t.Error("too few seeds were compared in full")
	}
}

// newDBA empties the servers, and makes a cluster of three and a replica of the fourth.
func newDBA(t *testing.T, seed int64, servers []*server) *dba {
	var resets errgroup.Group
	for _, s := range servers {
		resets.Go(func() error { return emptyServer(s) })
	}
	must(t, resets.Wait())
	d := &dba{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), strays: []float64{0, 0.02, 0, 0.3, 0}[seed%5]}
	d.creators, d.split, d.joined = map[string]int{}, map[string]bool{}, suspects{}
	var channels []object
	for node, s := range servers[:3] {
		d.uplinks = append(d.uplinks, proxyTo(t, s.Port))
		channels = append(channels, asRoot(channelOf(node), d.uplinks[node].Port))
	}
	d.managed = &managed{configure(t, channels...), servers[:3]}
	d.start()
	d.command("setup")
	d.replica = d.feed(servers[3])
	for _, s := range servers {
		session, err := s.Connect()
		must(t, err)
		t.Cleanup(func() { session.Close() })
		_, err = session.Execute("SET lock_wait_timeout = 10, innodb_lock_wait_timeout = 10")
		must(t, err)
		d.sessions = append(d.sessions, session)
	}
	var err error
	d.admin, err = client.Connect(loopback(d.port), "admin", "admin-s3cret", "")
	must(t, err)
	t.Cleanup(func() { d.admin.Close() })
	return d
}

func emptyServer(s *server) error {
	statements := []string{"STOP REPLICA", "SET sql_log_bin = 0", "DROP USER IF EXISTS u0, u1, u2"}
	// A view under READ ONLY would keep another database from being dropped.
	databases, err := s.Query("SELECT schema_name FROM information_schema.schemata_extensions WHERE options <> ''")
	for _, db := range databases {
		statements = append(statements, "ALTER SCHEMA "+db[0]+" READ ONLY = 0")
	}
	if err == nil {
		err = s.Exec(statements...)
	}
	if err != nil {
		return err
	}
	return s.Reset()
}

// report is what the status says of a cluster.
type report struct {
	Global struct {
		GTIDSet string `json:"gtid_set"`
	}
	Channels []struct {
		channelStatus
		HaltedAt string `json:"halted_at"`
	}
	Alarms []struct{ Name, Subject, Message string }
}

func (d *dba) report() report {
	rows, err := queryLines(d.admin, "BINWEAVE 'status' '{}'")
	must(d.t, err)
	return decode[report](d.t, rows[0])
}

func (r report) alarm(name string, node int) string {
	for _, a := range r.Alarms {
		if a.Name == name && a.Subject == channelOf(node) {
			return a.Message
		}
	}
	return ""
}

// stuck returns why a channel will merge no more: it has halted, or waits for one that has.
func (r report) stuck(node int) string {
	switch c := r.Channels[node]; {
	case c.State == "halted":
		return c.Error
	case c.State == "waiting" && strings.Contains(c.WaitingFor, "which is halted"):
		return c.WaitingFor
	}
	return ""
}

// applierError returns the error that has stopped a server's applier, or "".
func (d *dba) applierError(server int) (code, text string) {
	result, err := d.sessions[server].Execute("SHOW REPLICA STATUS")
	must(d.t, err)
	if running, _ := result.GetStringByName(0, "Replica_SQL_Running"); running == "Yes" {
		return "", ""
	}
	code, _ = result.GetStringByName(0, "Last_SQL_Errno")
	text, _ = result.GetStringByName(0, "Last_SQL_Error")
	return code, text
}

// triggerInWrongSchema stops an applier at a RENAME until binweave has dropped the table's fence triggers.
const triggerInWrongSchema = "1435"

// settle waits until each channel has merged all or is stuck, and each server has applied all or has failed to.
func (d *dba) settle() (r report) {
	var pending string
	err := mysqltest.Poll(func() (bool, error) {
		var written []int64
		for node := range d.nodes {
			written = append(written, d.written(node))
		}
		r = d.report()
		for node, last := range written {
			pending = "merging " + channelOf(node)
			if last > 0 && !d.has(r.Global.GTIDSet, node, last) && r.stuck(node) == "" {
				return false, nil
			}
		}
		for server := range d.sessions {
			if contains(d.t, d.executed(server), r.Global.GTIDSet) {
				continue
			}
			code, text := d.applierError(server)
			passes := code == triggerInWrongSchema && server < len(d.nodes) && r.stuck(server) == ""
			pending = fmt.Sprintf("server %d applying the log (%s)", server+1, text)
			if code == "" || passes {
				return false, nil
			}
		}
		return true, nil
	})
	if err != nil {
		d.t.Fatalf("%s: %v; the status is %+v", pending, err, r)
	}
	return r
}

func (d *dba) has(set string, node int, number int64) bool {
	return contains(d.t, set, fmt.Sprint(d.nodes[node].UUID, ":", number))
}

// deedOf returns the statement that a GTID stands for. It has no names if the DBA did not run it.
func (d *dba) deedOf(gtid string) deed {
	uuid, text, _ := strings.Cut(gtid, ":")
	for _, x := range d.deeds {
		if d.nodes[x.node].UUID == uuid && x.after < number(d.t, text) && number(d.t, text) <= x.last {
			return x
		}
	}
	return deed{sql: gtid}
}

// columnCharset is spelled in several ways for one collation, since MySQL logs CREATE TABLE … AS SELECT in words of its own.
var columnCharset = regexp.MustCompile(` (CHARACTER SET|COLLATE) \w+`)

// contents describes all that the DBA can have made on a server, by name. It leaves out the fences, and where an event runs.
func (d *dba) contents(server int) (all map[string]string) {
	read := func() error {
		all = map[string]string{}
		for _, query := range []string{
			"SELECT schema_name, default_collation_name FROM information_schema.schemata WHERE schema_name LIKE 'd_'",
			"SELECT CONCAT(table_schema, '.', table_name), table_type FROM information_schema.tables WHERE table_schema LIKE 'd_'",
			"SELECT CONCAT(table_schema, '.', table_name), column_name, collation_name FROM information_schema.columns " +
				"JOIN information_schema.tables USING (table_schema, table_name) WHERE table_schema LIKE 'd_' AND table_type = 'BASE TABLE' ORDER BY 1, 2",
			"SELECT CONCAT(table_schema, '.', table_name), view_definition FROM information_schema.views WHERE table_schema LIKE 'd_'",
			"SELECT CONCAT(trigger_schema, '.', trigger_name), event_object_table, event_manipulation, action_timing, action_statement " +
				"FROM information_schema.triggers WHERE trigger_schema LIKE 'd_' AND trigger_name NOT LIKE 'binweave_fence_%'",
			"SELECT CONCAT(event_schema, '.', event_name), definer, event_definition, starts, event_comment FROM information_schema.events",
			"SELECT CONCAT(routine_schema, '.', routine_name), routine_definition FROM information_schema.routines WHERE routine_schema LIKE 'd_'",
			"SELECT user, 'ACCOUNT', HEX(authentication_string), account_locked, max_user_connections FROM mysql.user WHERE user LIKE 'u_'",
		} {
			rows, err := queryLines(d.sessions[server], query)
			if err != nil {
				return err
			}
			for _, row := range rows {
				name, text, _ := strings.Cut(row, "\t")
				var details []string
				if text == "BASE TABLE" {
					details = []string{"SHOW CREATE TABLE ", "SELECT * FROM "}
				} else if strings.HasPrefix(text, "ACCOUNT") {
					details = []string{"SHOW GRANTS FOR "}
				}
				for _, detail := range details {
					lines, err := queryLines(d.sessions[server], detail+name)
					if err != nil {
						return err
					}
					slices.Sort(lines)
					text += "\n" + columnCharset.ReplaceAllString(strings.Join(lines, "\n"), "")
				}
				all[name] += text
			}
		}
		return nil
	}
	var failed error // a changing fence can deadlock a reader
	if err := mysqltest.Poll(func() (bool, error) { failed = read(); return failed == nil, nil }); err != nil {
		d.t.Fatal(failed)
	}
	return all
}

// suspects holds the names in which a node has an excuse to differ. A database stands for all that is in it.
type suspects map[string]bool

func (s suspects) add(names ...string) {
	for _, name := range names {
		s[name] = true
	}
}

func (s suspects) has(name string) bool {
	db, _, _ := strings.Cut(name, ".")
	return s[name] || s[db]
}

// meets reports whether two sets have an object in common, or one has its database.
func (s suspects) meets(other suspects) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(s)), other.has) || slices.ContainsFunc(slices.Collect(maps.Keys(other)), s.has)
}

// spread adds what DDL has tied to a suspect: copies, views, triggers, new names, and both ends of foreign keys.
func (s suspects) spread(deeds []deed) {
	for before := -1; before != len(s); {
		before = len(s)
		for _, x := range deeds {
			if !strings.HasPrefix(x.sql, "INSERT") && !strings.HasPrefix(x.sql, "GRANT") && slices.ContainsFunc(x.names, s.has) {
				s.add(x.names...)
			}
		}
	}
}

var (
	failedGTID   = regexp.MustCompile(`transaction '([-0-9a-f]+:\d+)'`)
	anyName      = regexp.MustCompile(`\b[du]\d(\.\w+)?\b`)
	clashingName = regexp.MustCompile(`so its (d\d[.\w]*) may differ`)
)

// judge compares each node with the replica, and returns the halts and alarms that excuse a difference.
func (d *dba) judge() (causes []string) {
	replica := len(d.nodes)
	r := d.settle()
	if code, text := d.applierError(replica); d.brokeForeignKey(code, text) {
		eventually(d.t, "the alarm subscription on a node that stops too", func() bool {
			r = d.report()
			return strings.Contains(r.alarm("subscription", 0)+r.alarm("subscription", 1)+r.alarm("subscription", 2), "error ")
		})
		return []string{"rows have raced across a foreign key between two owners"}
	} else if code != "" {
		d.t.Fatalf("the replica has stopped: %v", d.replica.ReplicationError())
	}
	want := d.contents(replica)
	for node := range d.nodes {
		excused := suspects{}
		causes = slices.Concat(causes, d.excuseHalt(r, node, excused), d.excuseClashes(node, excused))
		excused.spread(d.deeds)
		causes = append(causes, d.excuseApplier(r, node, excused)...)
		got := d.contents(node)
		names := maps.Clone(got)
		maps.Copy(names, want)
		for _, name := range slices.Sorted(maps.Keys(names)) {
			if got[name] != want[name] && !excused.has(name) {
				d.t.Errorf("%s differs on %s, and no halt or alarm accounts for that\nnode:    %s\nreplica: %s", name, channelOf(node), got[name], want[name])
			}
		}
	}
	return causes
}

// brokeForeignKey reports an applier that has stopped at rows of a foreign key between two owners. Such rows
// have no right order, which is why `binweave check` calls that key an error.
func (d *dba) brokeForeignKey(code, text string) bool {
	match := failedGTID.FindStringSubmatch(text)
	d.joined.spread(d.deeds)
	return match != nil && slices.Contains([]string{"1032", "1451", "1452"}, code) && slices.ContainsFunc(d.deedOf(match[1]).names, d.joined.has) &&
		strings.Contains(run(d.t, "check", "--config", d.configFile()).stdout, "foreign key")
}

// excuseHalt accepts a halt that names its statement's object, for what the node has written since.
func (d *dba) excuseHalt(r report, node int, excused suspects) []string {
	cause := r.stuck(node)
	if cause == "" {
		return nil
	}
	if at := r.Channels[node].HaltedAt; r.Channels[node].State == "halted" {
		names := suspects{}
		x := d.deedOf(at)
		names.add(x.names...)
		names.spread(d.deeds) // a trigger may have written the table
		named := suspects{}
		named.add(anyName.FindAllString(cause, -1)...)
		if !named.meets(names) {
			d.t.Errorf("the halt names nothing of %s: %s", x.sql, cause)
		}
		_, cause, _ = strings.Cut(cause, at+" ")
		cause, _, _ = strings.Cut(cause, "; ")
		cause += " (" + x.sql + ")"
	}
	for _, x := range d.deeds {
		if x.node == node && !d.has(r.Global.GTIDSet, node, x.last) {
			excused.add(x.names...)
		}
	}
	return []string{channelOf(node) + " " + cause}
}

// excuseClashes accepts the objects that the node's alarm ddl_clash names. The merger's notes tell whether that is still to come.
func (d *dba) excuseClashes(node int, excused suspects) (causes []string) {
	notes, err := filepath.Glob(filepath.Join(d.dataDir(), "skipped", channelOf(node), "*.clash.txt"))
	must(d.t, err)
	var found [][]string
	eventually(d.t, "the alarm ddl_clash naming each clash", func() bool {
		found = clashingName.FindAllStringSubmatch(d.report().alarm("ddl_clash", node), -1)
		return len(found) >= len(notes)
	})
	for _, match := range found {
		excused.add(match[1])
		causes = append(causes, channelOf(node)+" has a clash on "+match[1])
	}
	return causes
}

// excuseApplier accepts that a node stops at a change of something in which it has an excuse to differ,
// once an alarm gives the error. The node may then differ in all that it has not applied.
func (d *dba) excuseApplier(r report, node int, excused suspects) []string {
	applied := d.executed(node)
	if contains(d.t, applied, r.Global.GTIDSet) {
		return nil
	}
	code, text := d.applierError(node)
	if match := failedGTID.FindStringSubmatch(text); match != nil && code != triggerInWrongSchema {
		x := d.deedOf(match[1])
		if d.brokeForeignKey(code, text) {
			excused.add(slices.Collect(maps.Keys(d.joined))...)
		}
		// binweave's own statements, such as a fence trigger or a GRANT, may only miss their table or database.
		isOwn := x.names == nil && (code == "1146" || code == "1049") && len(excused) > 0
		touched := suspects{}
		touched.add(x.names...)
		if !isOwn && (!touched.meets(excused) || x.names[0][0] == 'u' || strings.HasPrefix(x.sql, "CREATE DATABASE")) {
			d.t.Fatalf("%s has stopped at %s, and no halt or clash accounts for that: %v", channelOf(node), x.sql, d.nodes[node].ReplicationError())
		}
		eventually(d.t, "the alarm subscription giving error "+code, func() bool { return strings.Contains(d.report().alarm("subscription", node), code) })
	} else if r.stuck(node) == "" {
		d.t.Fatalf("%s does not apply the log: %s", channelOf(node), text)
	}
	for _, x := range d.deeds {
		// An account statement takes effect under GTIDs of binweave's own, which follow the statement's.
		if !d.has(applied, x.node, x.last) || x.names[0][0] == 'u' {
			excused.add(x.names...)
		}
	}
	excused.spread(d.deeds)
	return []string{channelOf(node) + " has stopped with error " + code}
}

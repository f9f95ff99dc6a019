// Package preflight checks that nodes can be merged and can hand
// databases to each other, and sets them up for that.
package preflight

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/channel"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/server/cluster"
	"github.com/binweave/binweave/server/cluster/handoff"
)

// The levels of a finding.
const (
	// LevelError marks what can lose data or stop a command.
	LevelError   = "error"
	LevelWarning = "warning"
)

// Finding is something wrong with a node.
type Finding struct {
	Channel string `json:"channel"`
	Level   string `json:"level"`
	Topic   string `json:"topic"`
	Problem string `json:"problem"`
	// Fix is SQL to run on the node. What SQL cannot do stands in it as a comment.
	Fix string `json:"fix"`
}

// minRetention is the outage of binweave that a node's binlogs should outlast.
const minRetention = 24 * time.Hour

// nodeCheck is the check of one node.
type nodeCheck struct {
	cluster.Node
	session   *conn.Session
	variables map[string]string
	databases []string
	accounts  *nodeAccounts
	findings  []Finding
}

func (n *nodeCheck) report(level, topic, fix, problem string, args ...any) {
	n.findings = append(n.findings, Finding{n.Name, level, topic, fmt.Sprintf(problem, args...), fix})
}

// Check examines every node. With fanIn it leaves out what only handoffs,
// snapshots and verification need. The mover is nil while no server runs.
func Check(ctx context.Context, c *cluster.Cluster, mover *handoff.Mover, fanIn bool) (findings []Finding) {
	var all []*nodeCheck
	var workers sync.WaitGroup
	for _, node := range c.Nodes() {
		n := &nodeCheck{Node: node}
		all = append(all, n)
		workers.Go(func() {
			if err := n.examine(ctx, c, mover, fanIn); err != nil {
				n.report(LevelError, "connection", "", "%v", err)
			}
		})
	}
	workers.Wait()
	checkOwners(c, all)
	checkAccounts(all)
	if !fanIn {
		checkData(ctx, c, all)
	}
	for i, n := range all {
		n.compare(c, all[:i])
		findings = append(findings, n.findings...)
	}
	return findings
}

// checkData reports what setup would copy between the nodes, and what would stop it.
func checkData(ctx context.Context, c *cluster.Cluster, all []*nodeCheck) {
	x, err := planExchange(ctx, c)
	defer x.close()
	if err != nil {
		x.report(x.nodes[0].Name, LevelError, "", "cannot compare the nodes' data: %v", err)
	}
	for _, n := range all {
		for _, f := range x.findings {
			if f.Channel == n.Name {
				n.findings = append(n.findings, f)
			}
		}
	}
}

func (n *nodeCheck) examine(ctx context.Context, c *cluster.Cluster, mover *handoff.Mover, fanIn bool) (err error) {
	if n.Trouble != "" {
		n.report(LevelError, "channel", "", "%s", n.Trouble)
	}
	if err := c.Diverged(n.Name); err != nil {
		n.report(LevelError, "diverged", "", "%v", err)
	}
	if n.Host == "" {
		n.report(LevelWarning, "connection", "", "the channel reads files, so its node is not checked or fenced, and takes no handoff")
		return nil
	}
	if !fanIn {
		n.failover(ctx, c)
	}
	if n.session, err = conn.Connect(ctx, n.Endpoint()); err != nil {
		return err
	}
	defer n.session.Close()
	variables := map[string]string{}
	if err := n.session.Stream("SHOW GLOBAL VARIABLES", func(c [][]byte) error { variables[string(c[0])] = string(c[1]); return nil }); err != nil {
		return err
	}
	n.variables = variables
	n.settings(fanIn)

	needed := conn.ToMerge
	if !fanIn {
		needed = slices.Concat(needed, conn.ToHandOff, conn.ToSnapshot, conn.ToVerify)
	}
	missing, grant, err := n.session.Lacks(needed...)
	if missing != "" && err == nil {
		n.report(LevelError, "privileges", grant, "the channel's account lacks %s", missing)
	}
	if missing != "" || err != nil {
		return err
	}
	if fanIn && c.Config.AllowBinlogFilters {
		return nil
	}
	if err := n.filters(); err != nil || fanIn {
		return err
	}
	if err := n.history(c); err != nil {
		return err
	}
	if err := n.subscription(c); err != nil {
		return err
	}
	if n.databases, err = n.session.Databases(); err != nil {
		return err
	}
	if err := n.readAccounts(c); err != nil {
		return err
	}
	if err := n.application(mover); err != nil {
		return err
	}
	return n.fences(mover)
}

// set returns the SQL that changes a variable for good.
func (n *nodeCheck) set(name, value string) string {
	if n.session.Version < 80000 {
		return fmt.Sprintf("SET GLOBAL %s = %s; /* and in my.cnf */", name, value)
	}
	return fmt.Sprintf("SET PERSIST %s = %s;", name, value)
}

func (n *nodeCheck) stepsToGTIDs() []string {
	modes := []string{"OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"}
	steps := []string{n.set("enforce_gtid_consistency", "ON")}
	for _, mode := range modes[slices.Index(modes, n.variables["gtid_mode"])+1:] {
		steps = append(steps, n.set("gtid_mode", mode))
	}
	return steps
}

func (n *nodeCheck) setOwnServerID() string {
	uuid := n.session.UUID
	return n.set("server_id", fmt.Sprint(1<<24|int(uuid[1])<<16|int(uuid[2])<<8|int(uuid[3])))
}

func restart(option string) string { return "/* put " + option + " in my.cnf, and restart */" }

func (n *nodeCheck) settings(fanIn bool) {
	forHandoffs := map[bool]string{false: LevelError, true: LevelWarning}[fanIn]
	want := func(level, topic, name, value, fix, why string) {
		if got := n.variables[name]; got != value {
			n.report(level, topic, cmp.Or(fix, n.set(name, value)), "%s is %s, not %s: %s", name, got, value, why)
		}
	}
	want(LevelError, "format", "log_bin", "ON", restart("log_bin"), "there is nothing to merge")
	want(forHandoffs, "format", "binlog_format", "ROW", "", "statements hide the tables that they write; open sessions keep their format")
	want(LevelError, "durability", "sync_binlog", "1", "", "after a power cut the node may lack transactions that replicas have")
	want(LevelError, "durability", "innodb_flush_log_at_trx_commit", "1", "", "after a power cut the node's tables may lack what its binlog has")

	want(forHandoffs, "gtid", "gtid_mode", "ON", strings.Join(n.stepsToGTIDs(), " "), "handoffs, snapshots and verification go by GTID")
	if name, kept := channel.Retention(n.variables); kept > 0 && kept < minRetention {
		n.report(LevelError, "retention", n.set(name, "604800"), "%s keeps binlogs for only %s: a longer outage of binweave loses transactions", name, kept)
	}
	if fanIn {
		return
	}
	updates := n.session.SpellName("log_replica_updates")
	want(LevelError, "format", updates, "ON", restart(updates), "the node's own standbys miss what it applies, and its channel may fail to reconnect")
	want(LevelWarning, "settings", "read_only", "OFF", "", "the node cannot become an owner")
}

func (n *nodeCheck) filters() error {
	status, err := n.session.BinlogStatus()
	if conn.Failed(err, mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR) {
		n.report(LevelWarning, "filters", "SET sql_log_bin = 0; GRANT REPLICATION CLIENT ON *.* TO "+n.session.Account+";",
			"without REPLICATION CLIENT, binweave cannot tell whether the binlog leaves databases out")
		return nil
	}
	if status["Binlog_Do_DB"]+status["Binlog_Ignore_DB"] != "" {
		n.report(LevelError, "filters", "/* take binlog-do-db and binlog-ignore-db out of my.cnf, and restart */", "the binlog leaves databases out")
	}
	return err
}

// history looks for what the node wrote before it had GTIDs.
func (n *nodeCheck) history(c *cluster.Cluster) error {
	const purge = "/* to do without it, run FLUSH BINARY LOGS and PURGE BINARY LOGS TO the newest file; `binweave setup` then copies the data */"
	unclaimed, err := c.Unclaimed(n.session)
	switch {
	case err != nil || n.variables["gtid_mode"] != "ON":
		return err
	case !unclaimed.IsEmpty() && n.session.Version < 80000:
		n.report(LevelError, "gtid", "/* rebuild it from a snapshot of another node */", "MySQL 5.7 cannot learn the GTIDs that were given to its writes from before gtid_mode=ON")
	case !unclaimed.IsEmpty():
		n.report(LevelError, "gtid", "SET GLOBAL gtid_purged = "+sqltext.Quote("+"+unclaimed.String())+";",
			"the node does not know the GTIDs that were given to its writes from before gtid_mode=ON")
	case c.Log == nil || n.Trouble != "":
		var file string
		if file, err = firstAnonymous(n.session); file != "" {
			n.report(LevelWarning, "gtid", purge, "%s holds writes from before gtid_mode=ON, which the node sends to a new channel only under gtid_mode=ON_PERMISSIVE", file)
		}
	}
	return err
}

// firstAnonymous names a binlog that starts with a transaction without a GTID. A change of gtid_mode starts a new one.
func firstAnonymous(s *conn.Session) (string, error) {
	files, err := s.Column("SHOW BINARY LOGS")
	for _, file := range files {
		if event, err := s.Row("SHOW BINLOG EVENTS IN " + sqltext.Quote(file) + " LIMIT 2, 1"); err != nil {
			return "", err
		} else if event["Event_type"] == "Anonymous_Gtid" {
			return file, nil
		}
	}
	return "", err
}

func (n *nodeCheck) subscription(c *cluster.Cluster) error {
	const runSetup = "/* run `binweave setup` */"
	s := n.session
	switch columns, err := sequenceColumns(s); {
	case err != nil:
		return err
	case columns == "":
		n.report(LevelWarning, "setup", strings.Join(sequenceTable, "; ")+";", "there is no sequence table, which `binweave setup` makes")
	case !strings.HasPrefix(columns, wantedColumns):
		n.report(LevelError, "setup", "DROP TABLE binweave.sequence_events; "+runSetup, "the sequence table has the columns %s, not %s", columns, wantedColumns)
	}
	link, err := c.Subscription(s)
	if err == nil {
		err = n.applier(link)
	}
	if err != nil {
		return err
	}
	if link == nil {
		if err := mustReach(c.Config, s, n.Host); err != nil {
			n.report(LevelError, "setup", "", "%v", err)
		}
		n.report(LevelWarning, "setup", runSetup, "the node does not subscribe to the global log, so it cannot become an owner")
		return nil
	}
	which := " FOR CHANNEL " + sqltext.Quote(link.Channel) + ";"
	if link.Stopped || link.Trouble != "" && c.Log != nil {
		n.report(LevelError, "subscription", s.Spell("START REPLICA")+which, "the node does not apply the global log: %s", link.Trouble)
	}
	if link.Status["Auto_Position"] != "1" || link.Status["SQL_Delay"] != "0" {
		n.report(LevelError, "subscription", s.Spell("STOP REPLICA")+which+" "+s.Spell("CHANGE REPLICATION SOURCE TO SOURCE_AUTO_POSITION = 1, SOURCE_DELAY = 0")+which+" "+s.Spell("START REPLICA")+which,
			"the node must follow the global log by GTID and without delay")
	}
	return nil
}

func (n *nodeCheck) applier(link *cluster.Subscription) error {
	faults, err := cluster.ApplierFaults(n.session, link)
	for _, f := range faults {
		fix := "/* take " + f.Options + " out of my.cnf, and restart */"
		if f.Variable != "" {
			fix = n.set(f.Variable, f.Value)
		}
		n.report(LevelError, "filters", fix, "the node would take over with rows missing: %s", f.Problem)
	}
	return err
}

func (n *nodeCheck) fences(mover *handoff.Mover) error {
	if mover == nil {
		return nil
	}
	gaps, err := mover.Gaps(n.session, true)
	for _, gap := range gaps {
		if gap.Surplus {
			n.report(LevelError, "fence", fmt.Sprintf("/* hand what it owns there to %s again, which lifts the fence */", n.Name), "the node is fenced from what it owns in %s", gap.DB)
		} else {
			n.report(LevelError, "fence", "SET sql_log_bin = 0; "+strings.Join(gap.Statements, "; ")+";", "the node can write in %s what it does not own", gap.DB)
		}
	}
	return err
}

// compare checks what must differ between nodes, and what must not.
func (n *nodeCheck) compare(c *cluster.Cluster, earlier []*nodeCheck) {
	if n.variables == nil {
		return
	}
	earlier = slices.DeleteFunc(slices.Clone(earlier), func(other *nodeCheck) bool { return other.variables == nil })
	sharing := func(name string) string {
		if i := slices.IndexFunc(earlier, func(other *nodeCheck) bool { return other.variables[name] == n.variables[name] }); i >= 0 {
			return "node " + earlier[i].Name
		}
		return ""
	}
	id, other := n.variables["server_id"], sharing("server_id")
	if id == fmt.Sprint(c.Config.ServerID) {
		other = "binweave"
	}
	if other != "" {
		n.report(LevelError, "ids", n.setOwnServerID(),
			"server_id is %s, as on %s: a server drops transactions that carry its own", id, other)
	}
	if other := sharing("server_uuid"); other != "" {
		n.report(LevelError, "ids", "/* delete auto.cnf in the data directory, and restart */", "server_uuid is the same as on %s: their GTIDs clash", other)
	}
	if len(earlier) == 0 {
		return
	}
	const folding = "lower_case_table_names"
	if first := earlier[0]; first.variables[folding] != n.variables[folding] {
		n.report(LevelError, "case", "/* initialize the node again with "+folding+"="+first.variables[folding]+" */",
			"%s is %s, and %s on node %s: they would disagree on which table a name means", folding, n.variables[folding], first.variables[folding], first.Name)
	} else if first.session.Version/100 != n.session.Version/100 {
		n.report(LevelWarning, "version", "/* upgrade the older node */",
			"it runs MySQL %s, and node %s runs %s: the older may not understand what the newer writes", n.variables["version"], first.Name, first.variables["version"])
	}
}

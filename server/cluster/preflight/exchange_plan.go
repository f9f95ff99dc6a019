package preflight

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/snapshot"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/server/cluster"
)

const (
	// drainWait bounds the wait for the log to show which databases a node's binlog creates.
	drainWait = 5 * time.Second
	// maxEmptyTransactions is the most GTIDs that MySQL 5.7 is told of, by one commit each.
	maxEmptyTransactions = 100_000
)

// participant is a node in an exchange.
type participant struct {
	cluster.Node
	session   *conn.Session
	executed  *binlog.GTIDSet
	databases []string
	// drained is set if the log has all of executed.
	drained bool
	objects map[object]bool
	journal journal
}

// exchange is the plan for copying each node's data to the others, which comes before the first
// subscription if the global log cannot bring that data. Check reports the findings, and Setup carries it out.
type exchange struct {
	cluster *cluster.Cluster
	nodes   []*participant
	// reason says why the log will not do, and is empty if it will.
	reason string
	// shared lists the nodes of each object that several have, and pooled the tables whose rows are put together.
	shared   map[object][]*participant
	pooled   map[object]bool
	findings []Finding
}

func (x *exchange) report(channel, level, fix, problem string, args ...any) {
	x.findings = append(x.findings, Finding{channel, level, "data", fmt.Sprintf(problem, args...), fix})
}

func (x *exchange) close() {
	for _, n := range x.nodes {
		n.session.Close()
	}
}

// planExchange changes nothing. The caller closes the plan, also after an error.
func planExchange(ctx context.Context, c *cluster.Cluster) (*exchange, error) {
	x := &exchange{cluster: c, shared: map[object][]*participant{}, pooled: map[object]bool{}}
	absent := map[string]error{}
	var subscribed []string
	for _, node := range c.Nodes() {
		if node.Host == "" {
			continue
		}
		subscribes, err := x.add(ctx, node)
		if err != nil {
			absent[node.Name] = err
		}
		// A member stays one while it is down, or its promoted standby has yet to subscribe.
		if subscribes || c.Merger != nil && c.Merger.IsMember(node.Name) {
			subscribed = append(subscribed, node.Name)
		}
	}
	if len(subscribed) > 0 {
		x.checkLatecomers(subscribed)
		return x, nil
	}
	if len(x.nodes) == 0 || len(x.nodes)+len(absent) < 2 {
		return x, nil
	}
	if err := x.findReason(ctx, len(absent) > 0); err != nil || x.reason == "" {
		return x, err
	}
	for _, name := range slices.Sorted(maps.Keys(absent)) {
		x.report(name, LevelError, "", "the nodes must copy each other's data, and this one cannot take part: %v", absent[name])
	}
	if x.isCopied() || x.reportLeftovers() {
		return x, nil
	}
	x.report(x.nodes[0].Name, LevelWarning, "/* run `binweave setup` while the server runs */",
		"%s, so setup will copy each node's databases to the others, which need the disk space", x.reason)
	return x, x.findObstacles()
}

func (x *exchange) add(ctx context.Context, node cluster.Node) (subscribes bool, _ error) {
	s, err := conn.Connect(ctx, node.Endpoint())
	if err != nil {
		return false, err
	}
	n := &participant{Node: node, session: s}
	link, err := x.cluster.Subscription(s)
	if err == nil {
		n.databases, err = s.Databases()
	}
	if err == nil {
		n.executed, err = s.Executed()
	}
	if err == nil && link == nil {
		n.journal, err = readJournal(s)
	}
	if err != nil {
		s.Close()
		return link != nil, err
	}
	x.nodes = append(x.nodes, n)
	return link != nil, nil
}

// checkLatecomers looks at a cluster that has begun, where a subscription fails if a node lacks what the log no longer has.
func (x *exchange) checkLatecomers(subscribed []string) {
	if x.cluster.Log == nil {
		return
	}
	for _, n := range x.nodes {
		if missing := x.cluster.Log.Purged().Minus(n.executed); !missing.IsEmpty() && !slices.Contains(subscribed, n.Name) {
			x.report(n.Name, LevelError, "/* remove its channel, add an empty server that is seeded by `binweave snapshot`, and import this node's databases there */",
				"the node cannot subscribe, since it lacks %s, which the global log does not hold", missing)
		}
	}
}

// findReason looks for data that a node would not get by replaying the global log, or that would stop the replay.
func (x *exchange) findReason(ctx context.Context, someAbsent bool) error {
	if slices.ContainsFunc(x.nodes, func(n *participant) bool { return n.journal.gtids != nil || len(n.journal.objects) > 0 }) {
		x.reason = "an earlier setup has begun to copy data"
		return nil
	}
	c := x.cluster
	drainCtx, cancel := context.WithTimeout(ctx, drainWait)
	defer cancel()
	for _, n := range x.nodes {
		n.drained = c.Log != nil && n.Trouble == "" && x.unmergedAnonymous(n) == "" && c.Merged(drainCtx, n.Name, n.executed) == nil
		purged, err := x.purged(n)
		if err != nil {
			return err
		}
		if someAbsent && !purged.IsEmpty() || slices.ContainsFunc(x.nodes, func(other *participant) bool { return !other.executed.ContainsSet(purged) }) {
			x.reason = fmt.Sprintf("the global log lacks the oldest transactions of %s", n.Name)
			return nil
		}
	}
	var scan writerScan
	if c.Log != nil {
		scan = newWriterScan(c)
		if err := scan.toEnd(ctx); err != nil {
			return err
		}
	}
	for _, n := range x.nodes {
		for _, db := range n.databases {
			if x.reason = x.whyNotReplayed(n, db, scan.creations[n.session.Fold(sqltext.Object{DB: db}).DB]); x.reason != "" {
				return nil
			}
		}
	}
	return nil
}

// unmergedAnonymous names a binlog whose writes have no GTIDs, unless the log has taken such writes of the node.
// No GTID set tells whether a copy holds them. It returns "" while no server runs, and if the account may not look.
func (x *exchange) unmergedAnonymous(n *participant) string {
	c := x.cluster
	if c.Log == nil || slices.ContainsFunc(c.Head().Series(), func(s binlog.Series) bool { return s.UUID == n.Assigned }) {
		return ""
	}
	file, _ := firstAnonymous(n.session) // the check of privileges reports that account
	return file
}

// purged returns the GTIDs of a node that the global log does not hold, or will not.
func (x *exchange) purged(n *participant) (*binlog.GTIDSet, error) {
	if n.drained {
		return n.executed.Minus(n.executed.Minus(x.cluster.Log.Purged())), nil
	}
	text, err := n.session.Value("SELECT @@GLOBAL.gtid_purged")
	if err != nil {
		return nil, err
	}
	return binlog.ParseGTIDSet(text)
}

// whyNotReplayed takes one of a node's databases, and the statements in the log that create it.
func (x *exchange) whyNotReplayed(n *participant, db string, creations []creation) string {
	for _, other := range x.nodes {
		has := slices.Contains(other.databases, db)
		if !has && len(creations) == 0 && (n.drained || x.cluster.Log == nil && n.executed.IsEmpty()) {
			return fmt.Sprintf("the binlog of %s does not create its database %s", n.Name, db)
		}
		if has && other != n && slices.ContainsFunc(creations, func(c creation) bool {
			return c.channel == n.Name && !c.conditional && !other.executed.Contains(c.gtid)
		}) {
			return fmt.Sprintf("%s and %s have each created database %s", n.Name, other.Name, db)
		}
	}
	return ""
}

// isCopied reports whether an earlier setup has copied all rows to all nodes.
func (x *exchange) isCopied() bool {
	return !slices.ContainsFunc(x.nodes, func(n *participant) bool { return n.journal.gtids == nil })
}

func (x *exchange) reportLeftovers() (found bool) {
	for _, n := range x.nodes {
		if n.journal.gtids != nil || len(n.journal.objects) > 0 {
			x.report(n.Name, LevelError, n.journal.undo(), "an interrupted setup has left incomplete copies of other nodes' data here; the originals are intact")
			found = true
		}
	}
	return found
}

func (x *exchange) findObstacles() error {
	holders, all := map[object][]*participant{}, &binlog.GTIDSet{}
	for _, n := range x.nodes {
		objects, broken, err := inventory(n.session)
		if err != nil {
			return err
		}
		n.objects = objects
		all.AddSet(n.executed)
		for o := range objects {
			holders[o] = append(holders[o], n)
		}
		for _, o := range broken {
			x.report(n.Name, LevelError, "DROP VIEW "+o.sqlName()+";", "%s refers to something that is gone, so no other node could create it", o)
			delete(holders, o)
		}
	}
	hasPrograms := false
	for _, o := range slices.SortedFunc(maps.Keys(holders), compareObjects) {
		hasPrograms = hasPrograms || o.kind != snapshot.KindDatabase && o.kind != snapshot.KindTable
		if views := holders[object{snapshot.KindView, o.db, o.name}]; o.kind == snapshot.KindTable && len(views) > 0 {
			x.report(views[0].Name, LevelError, "/* rename or drop the view */", "view %s.%s has the name of a table on %s", o.db, o.name, holders[o][0].Name)
		}
		if len(holders[o]) > 1 {
			x.shared[o] = holders[o]
		}
	}
	for _, n := range x.nodes {
		if err := x.checkNode(n, all, hasPrograms); err != nil {
			return err
		}
	}
	return x.compareShared()
}

func (x *exchange) checkNode(n *participant, all *binlog.GTIDSet, hasPrograms bool) error {
	s := n.session
	needed := slices.Concat(conn.ToSnapshot, []string{"CREATE", "INSERT", "REFERENCES", "SUPER"})
	if hasPrograms {
		needed = append(needed, "CREATE VIEW", "CREATE ROUTINE")
		if s.Version >= 80016 { // for those that root has defined
			needed = append(needed, "SYSTEM_USER")
		}
	}
	missing, grant, err := s.Lacks(needed...)
	if err != nil {
		return err
	} else if missing != "" {
		x.report(n.Name, LevelError, grant, "to copy data, the channel's account needs %s", missing)
	}
	settings, err := s.GlobalVariables("gtid_mode", "super_read_only")
	if err != nil {
		return err
	}
	if settings["gtid_mode"] != "ON" {
		x.report(n.Name, LevelError, "", "to copy data, the node needs gtid_mode=ON")
	}
	if settings["super_read_only"] == "ON" {
		x.report(n.Name, LevelError, "SET GLOBAL super_read_only = OFF;", "super_read_only keeps the other nodes' data out")
	}
	if file := x.unmergedAnonymous(n); file != "" {
		x.report(n.Name, LevelError, "/* stop binweave, run FLUSH BINARY LOGS and PURGE BINARY LOGS TO the newest file, and start binweave with an empty data_dir */",
			"%s holds writes from before gtid_mode=ON, which the others would get both by the copy and by the log", file)
	}
	if len(n.Standbys) > 0 {
		x.report(n.Name, LevelError, "/* take standbys out of its channel; after setup, clone them from the node and list them again */",
			"the copy is not logged, so the node's standbys would lack it")
	}
	if count := all.Minus(n.executed).Count(); s.Version < 80000 && !n.executed.IsEmpty() && count > maxEmptyTransactions {
		x.report(n.Name, LevelError, "/* upgrade the nodes; or back up their binlogs, stop binweave, run RESET MASTER on each, and start binweave with an empty data_dir */",
			"MySQL 5.7 needs one commit for each of the other nodes' %d GTIDs, and setup makes at most %d", count, maxEmptyTransactions)
	}
	return nil
}

// compareShared reports each object of which the nodes have different copies, since setup overwrites none.
func (x *exchange) compareShared() error {
	for _, o := range slices.SortedFunc(maps.Keys(x.shared), compareObjects) {
		nodes := x.shared[o]
		difference, pooled, err := compareCopies(o, nodes)
		if err != nil {
			return err
		}
		var names []string
		for _, n := range nodes {
			names = append(names, n.Name)
		}
		x.pooled[o] = pooled
		if pooled {
			x.report(names[0], LevelWarning, "", "%s is on %s: each gets the others' rows, and keeps its own where two have one key", o, strings.Join(names, " and "))
		}
		if difference == "" {
			continue
		}
		for _, n := range nodes[1:] {
			fix := "/* make them alike, or drop it on all nodes but one */"
			switch o.kind {
			case snapshot.KindDatabase:
				fix = "/* give it the same character set, collation and encryption on each, with ALTER DATABASE */"
			case snapshot.KindTable:
				fix = "RENAME TABLE " + o.sqlName() + " TO " + sqltext.QuoteName(o.db, o.name+"_"+n.Name) + "; /* or make them alike */"
			}
			x.report(n.Name, LevelError, fix, "%s is on %s with different %s, and setup overwrites nothing", o, strings.Join(names, " and "), difference)
		}
	}
	return nil
}

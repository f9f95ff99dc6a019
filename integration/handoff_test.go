package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// cluster plays the user's scheduler: it knows who owns what, and moves ownership.
type cluster struct {
	t      *testing.T
	nodes  []*server
	seq    int
	holder map[string]*server // by database
	tables []*ownedTable
}

type ownedTable struct {
	db, name string // name is DB.TABLE

	sync.Mutex // held during a write, and during a move: the fence
	owner      *server
	takenOut   bool // it does not move with its database
	writes     int
}

// claim makes a database of three tables, owned by the node.
func (c *cluster) claim(db string, node *server) {
	c.seq++
	node.MustExec(c.t, lock(c.seq, db, 0), "CREATE DATABASE "+db)
	c.holder[db] = node
	for i := range 3 {
		table := &ownedTable{db: db, name: fmt.Sprintf("%s.t%d", db, i), owner: node}
		node.MustExec(c.t, "CREATE TABLE "+table.name+" (id INT PRIMARY KEY, step INT)", "INSERT INTO "+table.name+" VALUES (0, 0)")
		c.tables = append(c.tables, table)
	}
}

func (c *cluster) pass(unit string, from, to *server, tables ...*ownedTable) {
	for _, table := range tables {
		table.Lock()
		defer table.Unlock()
		table.owner = to
	}
	c.seq += 2
	from.MustExec(c.t, unlock(c.seq-1, unit))
	must(c.t, to.WaitFor(lastGTID(c.t, from)))
	to.MustExec(c.t, lock(c.seq, unit, c.seq-1))
}

func (c *cluster) moveDatabase(db string, to *server) {
	moving := slices.DeleteFunc(slices.Clone(c.tables), func(table *ownedTable) bool { return table.db != db || table.takenOut })
	c.pass(db, c.holder[db], to, moving...)
	c.holder[db] = to
}

func (c *cluster) moveTable(table *ownedTable, to *server) {
	c.pass(table.name, table.owner, to, table)
	table.takenOut = to != c.holder[table.db]
}

func (c *cluster) otherThan(node *server, rnd *rand.Rand) *server {
	return c.nodes[(slices.Index(c.nodes, node)+1+rnd.IntN(len(c.nodes)-1))%len(c.nodes)]
}

// write counts one step in row 0, and deletes another row or, if it is absent,
// inserts it. Applied out of order, these leave other rows or stop a replica.
func (table *ownedTable) write(sessions map[*server]*client.Conn, id int) error {
	table.Lock()
	defer table.Unlock()
	table.writes++
	conn := sessions[table.owner]
	if err := execute(conn, "BEGIN", "UPDATE "+table.name+" SET step = step + 1 WHERE id = 0"); err != nil {
		return err
	}
	deleted, err := conn.Execute(fmt.Sprintf("DELETE FROM %s WHERE id = %d", table.name, id))
	if err != nil {
		return err
	}
	if deleted.AffectedRows == 1 {
		return conn.Commit()
	}
	return execute(conn, fmt.Sprintf("INSERT INTO %s VALUES (%d, %d)", table.name, id, table.writes), "COMMIT")
}

func execute(conn *client.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := conn.Execute(statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

func session(t *testing.T, s *server) *client.Conn {
	t.Helper()
	conn, err := s.Connect()
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// The nodes subscribe to one binweave, the hub. A new owner waits for the unlock to
// come back from there, so the hub never sees a lock early. A second binweave, the
// witness, reads the same nodes over links of its own and often does. The replica
// follows the witness, and the nodes themselves are the hub's replicas.
func TestOwnershipMovesAmongThreeNodes(t *testing.T) {
	t.Parallel()
	// West does not log what it applies, so its channels must not ask for others' GTIDs.
	east, west, north := borrowServer(t), startServer(t, "", "--log-replica-updates=OFF"), borrowServer(t)
	nodes, names := []*server{east, west, north}, []string{"east", "west", "north"}
	native := borrowServer(t)
	var hubLinks, witnessLinks []*mysqltest.Proxy
	var hubChannels, witnessChannels []object
	for i, node := range nodes {
		hubLinks, witnessLinks = append(hubLinks, proxyTo(t, node.Port)), append(witnessLinks, proxyTo(t, node.Port))
		hubChannels = append(hubChannels, byGTID(names[i], hubLinks[i].Port))
		witnessChannels = append(witnessChannels, byGTID(names[i], witnessLinks[i].Port))
		must(t, native.Follow(mysqltest.Source{Channel: names[i], Port: witnessLinks[i].Port, File: "binlog.000001", Position: 4}))
	}
	hub, observer := serve(t, hubChannels...), serve(t, witnessChannels...)
	// With commit order off, only the log's own clocks keep the workers in order.
	replica := observer.feed(startServer(t, "", "--replica-parallel-workers=8", "--replica-preserve-commit-order=OFF"))
	for _, node := range nodes {
		createSequenceTable(t, node)
		must(t, native.WaitFor(lastGTID(t, node)))
		must(t, replica.WaitFor(lastGTID(t, node)))
	}
	for _, node := range nodes {
		hub.feed(node)
	}
	c := &cluster{t: t, nodes: nodes, holder: map[string]*server{}}
	c.claim("shop", east)
	c.claim("crm", north)
	east.MustExec(t, "CREATE TABLE shop.price (id INT PRIMARY KEY, cents INT)", "INSERT INTO shop.price VALUES (1, 0)")
	for _, s := range []*server{native, replica, east, west, north} {
		must(t, s.WaitFor(executed(t, nodes...)))
	}

	// One move with only west's link open, seen by native replication and by the witness alike.
	witnessLinks[0].Hold()
	witnessLinks[2].Hold()
	east.MustExec(t, "UPDATE shop.price SET cents = 100")
	c.moveDatabase("shop", west)
	west.MustExec(t, "UPDATE shop.price SET cents = 200")
	must(t, native.WaitFor(lastGTID(t, west)))
	observer.waitForState("west", "waiting")
	witnessLinks[0].Release()
	witnessLinks[2].Release()
	wantSameRows(t, replica, west, "shop")
	wantValue(t, replica, "SELECT cents FROM shop.price", "200")
	must(t, native.WaitFor(executed(t, nodes...)))
	must(t, native.ReplicationError())
	wantValue(t, native, "SELECT cents FROM shop.price", "100") // every GTID, no error, and the old price
	must(t, native.Reset())

	// Now many moves, under writes and faults.
	load := newBackground(t)
	links := slices.Concat(hubLinks, witnessLinks)
	for _, link := range links {
		load.disturb(link)
	}
	for _, table := range c.tables {
		sessions := map[*server]*client.Conn{east: session(t, east), west: session(t, west), north: session(t, north)}
		load.repeat(40*time.Millisecond, func(rnd *rand.Rand, _ int) error { return table.write(sessions, 1+rnd.IntN(5)) })
	}
	rnd := random(t, 0)
	uncut := func(link *mysqltest.Proxy) bool { return link.Cuts() == 0 }
	for move := 0; move < 40 || slices.ContainsFunc(links, uncut); move++ {
		time.Sleep(upTo(rnd, 100*time.Millisecond))
		if table := c.tables[rnd.IntN(len(c.tables))]; rnd.IntN(2) == 0 {
			c.moveDatabase(table.db, c.otherThan(c.holder[table.db], rnd))
		} else {
			c.moveTable(table, c.otherThan(table.owner, rnd))
		}
	}
	load.finish()

	all := executed(t, nodes...)
	for _, w := range []*weave{hub, observer} {
		w.wantExactly(all)
		merged := steps(t, w.files())
		for _, table := range c.tables {
			wantCountTo(t, table.name, merged[table.name], table.writes)
		}
		if got := sequence(w); len(got) != c.seq {
			t.Errorf("inspect sequence lists %d events, of %d", len(got), c.seq)
		}
	}
	for _, follower := range []*server{replica, east, west, north} {
		must(t, follower.WaitFor(all))
		for _, table := range c.tables {
			wantSameRows(t, follower, table.owner, table.name)
		}
	}
}

func TestStatusSaysWhatALockWaitsFor(t *testing.T) {
	t.Parallel()
	east, west, north := borrowServer(t), borrowServer(t), borrowServer(t)
	link := proxyTo(t, east.Port)
	w := serve(t, byGTID("east", link.Port), byGTID("west", west.Port), byGTID("north", north.Port))
	createSequenceTable(t, east, west)
	east.MustExec(t, lock(100, "shop", 0))
	w.waitFor(executed(t, east, west))

	link.Hold()
	east.MustExec(t, unlock(4711, "shop"))
	west.MustExec(t, lock(4800, "shop", 4711))
	early := lastGTID(t, west)
	createTable(t, west, "shop")
	wantWords(t, w.waitForState("west", "waiting").WaitingFor, "unlock", "4711", "shop")
	wantWords(t, w.command("status"), "waiting", "unlock", "4711", "shop")

	// Only that channel waits, and a restart does not lose its place in the queue.
	createTable(t, north, "stats")
	w.waitFor(executed(t, north))
	w.kill()
	w.start()
	w.waitForState("west", "waiting")
	w.wantUnmerged(early)

	link.Release()
	w.wantExactly(executed(t, east, west, north))
	if c := w.waitForState("west", "streaming"); c.WaitingFor != "" {
		t.Errorf("a streaming channel waits for %q", c.WaitingFor)
	}
	wantSequence(t, sequence(w), "100 lock shop east", "4711 unlock shop east", "4800 lock shop west")
}

// Subscribed nodes' files hold blanked copies of each other's sequence events.
func TestCopiesInSubscribedNodesFilesAreDropped(t *testing.T) {
	t.Parallel()
	east, west := borrowServer(t), borrowServer(t)
	channels := []object{byFiles("east", east.DataDir), byFiles("west", west.DataDir)}
	w := serve(t, channels...)
	c := &cluster{t: t, holder: map[string]*server{}}
	createSequenceTable(t, w.feed(east), w.feed(west))
	c.claim("shop", east)
	for _, to := range []*server{west, east, west} {
		c.moveDatabase("shop", to)
		to.MustExec(t, "UPDATE shop.t0 SET step = step + 1")
	}
	wantSameRows(t, east, west, "shop")

	// The second server finds originals and copies side by side from the start.
	for _, w := range []*weave{w, serve(t, channels[1], channels[0])} {
		w.wantExactly(executed(t, east, west))
		wantCountTo(t, "shop.t0", steps(t, w.files())["shop.t0"], 3)
		wantSequence(t, sequence(w), "1 lock shop east", "2 unlock shop east", "3 lock shop west",
			"4 unlock shop west", "5 lock shop east", "6 unlock shop east", "7 lock shop west")
	}
}

// One server poses as 32 nodes in turn, each taking over a database from the last.
func TestThirtyTwoChannels(t *testing.T) {
	t.Parallel()
	const n = 32
	node, root := startServer(t, ""), t.TempDir()
	createSequenceTable(t, node)
	var channels []object
	var gtids []string
	var heldBack []byte
	for i := 1; i <= n; i++ {
		statements := []string{lock(2*i, "shop", 2*i-1)}
		if i == 1 {
			statements = []string{lock(2, "shop", 0), "CREATE DATABASE shop",
				"CREATE TABLE shop.t (id INT PRIMARY KEY, step INT)", "INSERT INTO shop.t VALUES (0, 0)"}
		}
		statements = append(statements, "UPDATE shop.t SET step = step + 1", unlock(2*i+1, "shop"))
		node.MustExec(t, fmt.Sprintf("SET GLOBAL server_id = %d", 100+i), "RESET BINARY LOGS AND GTIDS", "FLUSH BINARY LOGS")
		for j, statement := range statements {
			gtids = append(gtids, fmt.Sprintf("%08d-0000-0000-0000-000000000000:%d", i, j+1))
			node.MustExec(t, "SET gtid_next = '"+gtids[len(gtids)-1]+"'", statement)
		}
		node.MustExec(t, "FLUSH BINARY LOGS")
		name := fmt.Sprint("rw", i)
		channels = append(channels, byFiles(name, root+"/"+name))
		placeFile(t, root+"/"+name+"/binlog.000001", readFile(t, node.DataDir+"/binlog.000001"))
		if writes := readFile(t, node.DataDir+"/binlog.000002"); i == 1 {
			heldBack = writes
		} else {
			placeFile(t, root+"/"+name+"/binlog.000002", writes)
		}
	}

	w := serve(t, channels...)
	w.waitUntil("all but the first channel waiting", func(s status) bool {
		return len(slices.DeleteFunc(slices.Clone(s.Channels), func(c channelStatus) bool { return c.State != "waiting" })) == n-1
	})
	placeFile(t, root+"/rw1/binlog.000002", heldBack)
	all := strings.Join(gtids, ",")
	w.wantExactly(all)
	wantCountTo(t, "shop.t", steps(t, w.files())["shop.t"], n)
	wantSameRows(t, w.feed(borrowServer(t)), node, "shop")
}

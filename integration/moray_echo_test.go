package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

func TestMorayCountsEchoesOrCarriesThem(t *testing.T) {
	t.Parallel()
	a, b := borrowServer(t), borrowServer(t)
	openDiary(t, a, "c1")
	hop := func(from, to *server, db, as string) object {
		return flowOfDB(db, from, to).with("name", as).with("rename", []object{{"from": db, "to": as}})
	}
	w := runMoray(t, hop(a, b, "c1", "c2"), hop(b, a, "c2", "c3").with("echo", "none"), hop(b, a, "c2", "c4"))
	w.waitForFlow("c3", "carrying the row", func(f flowStatus) bool { return f.Rows == 1 && f.Echoes == 0 })
	w.waitForFlow("c4", "counting three echoes", func(f flowStatus) bool { return f.Echoes == 3 && f.Transactions == 0 })
	wantValue(t, a, "SELECT GROUP_CONCAT(n) FROM c3.diary", "0")
	wantWords(t, w.command("status"), "c4: transactions left out as echoes: 3")
}

// A flow that starts again rewrites all its progress rows, also those that no transaction has used.
func TestMorayReadsOnWhenAFlowIntoItsSourceRestarts(t *testing.T) {
	t.Parallel()
	a, b, c := borrowServer(t), borrowServer(t), borrowServer(t)
	first := runMoray(t, flowOf("first", a, b))
	readers := runMoray(t, flowOf("onward", b, c), flowOf("back", b, a))
	first.waitForFlow("first", "streaming", func(f flowStatus) bool { return f.State == "streaming" })
	// The restarts come before any transaction, after DDL, and after rows.
	for n, statements := range [][]string{{"CREATE DATABASE chain", "CREATE TABLE chain.diary (n INT)"}, {"INSERT INTO chain.diary VALUES (1)"}, {"INSERT INTO chain.diary VALUES (2)"}} {
		first.stop()
		first.setFlows(flowOf("first", a, b).withSink("workers", 3-n))
		first.start()
		a.MustExec(t, statements...)
		first.waitForEqualRows(a, b, "chain")
		logged := executed(t, b)
		b.MustExec(t, fmt.Sprint("CREATE DATABASE later", n)) // bookkeeping alone moves no checkpoint
		readers.waitFor("onward", logged)
		readers.waitFor("back", logged)
	}
	for _, s := range []*server{a, b, c} {
		wantValue(t, s, "SELECT GROUP_CONCAT(n ORDER BY n) FROM chain.diary", "1,2")
	}
}

func TestMorayHaltsAtAMarkThatItCannotRead(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	openDiary(t, from, "shop")
	w := runMoray(t, flowOf("f", from, to), flowOf("back", to, from))
	w.waitForFlow("back", "streaming", func(f flowStatus) bool { return f.State == "streaming" })
	from.MustExec(t, "INSERT INTO moray.progress VALUES ('other', 1, '', '', '')")
	for mark, words := range map[string]string{"scribble": "`binweave moray skip` it", `{"version":99}`: "a newer binweave"} {
		from.MustExec(t, "UPDATE moray.progress SET mark = '"+mark+"' WHERE flow = 'other'")
		halted := w.waitForFlow("f", "halting at "+mark, func(f flowStatus) bool { return f.State == "halted" && strings.Contains(f.Error, words) })
		wantWords(t, halted.Error, "moray.progress", "whether the transaction is an echo")
		w.command("skip", "f", halted.HaltedAt)
	}
	from.MustExec(t, "INSERT INTO shop.diary VALUES (1)")
	w.waitPast("f", executed(t, from))
	wantValue(t, to, diary, "0,1")
}

const diary = "SELECT GROUP_CONCAT(n ORDER BY n) FROM shop.diary"

// A standby is promoted without the last transaction, which the other site got in one commit with an earlier one.
func TestMorayHaltsAtACommitThatIsAnEchoInPart(t *testing.T) {
	t.Parallel()
	old, standby, far := borrowServer(t), borrowServer(t), borrowServer(t)
	openDiary(t, old, "shop")
	must(t, standby.Follow(mysqltest.Source{Port: old.Port}))
	w := runMoray(t, flowOf("out", old, far))
	w.waitFor("out", executed(t, old))
	w.stop()
	old.MustExec(t, "INSERT INTO shop.diary VALUES (1)")
	must(t, standby.WaitFor(executed(t, old)))
	must(t, standby.Promote())
	old.MustExec(t, "INSERT INTO shop.diary VALUES (2)")
	lost := lastGTID(t, old)
	// Whether two transactions share a commit is up to timing, so this one is made by hand.
	mark := fmt.Sprintf(`{"version":1,"state":{"origin":{"server":%q,"gtid":"%[1]s:4"},"bounds":["%[1]s:4",%q]}}`, old.UUID, lost)
	far.MustExec(t, "BEGIN", "UPDATE moray.progress SET mark = '"+mark+"' WHERE slot = 1", "INSERT INTO shop.diary VALUES (1), (2)", "COMMIT")
	mixed := lastGTID(t, far)

	port := freePort(t)
	sender, receiver := linked(flowOf("linked", far, standby), port, port)
	runMoray(t, receiver)
	w.setFlows(flowOf("direct", far, standby), sender, flowOfDB("other", far, standby))
	w.start()
	for _, name := range []string{"direct", "linked"} {
		wantWords(t, w.waitForHalt(name, mixed), "has "+old.UUID+":4", "lacks "+lost)
	}
	w.waitPast("other", mixed)
	wantValue(t, standby, diary, "0,1")
}

func TestMorayMarksACommitWithAllThatItHolds(t *testing.T) {
	t.Parallel()
	from, to := borrowServer(t), borrowServer(t)
	openDiary(t, from, "shop")
	for n := range 50 {
		from.MustExec(t, fmt.Sprintf("INSERT INTO shop.diary VALUES (%d)", n))
	}
	runMoray(t, flowOf("f", from, to).withSink("workers", 1)).wantCarried("f", from, to, "shop")
	wantValue(t, to, "SELECT COALESCE(m->>'$.state.bounds[1]', m->>'$.state.origin.gtid') "+
		"FROM (SELECT CONVERT(mark USING utf8mb4) AS m FROM moray.progress WHERE slot = 1) x", lastGTID(t, from))
}

func TestMorayJoinsTwoSitesBySQL(t *testing.T) {
	t.Parallel()
	east, west := borrowServer(t), borrowServer(t)
	for _, site := range []*server{east, west} {
		site.MustExec(t, "CREATE DATABASE shop", "CREATE TABLE shop.diary (id INT PRIMARY KEY, n INT)")
	}
	flow := func(name string, from, to *server) object {
		return flowOf(name, from, to).with("sink", mysqlAt(to.Port).with("type", "sql").with("dialect", "mysql")).with("ddl", "ignore")
	}
	w := runMoray(t, flow("westward", east, west))
	east.MustExec(t, "INSERT INTO shop.diary VALUES (1, 1)")
	w.waitFor("westward", executed(t, east))
	w.stop()
	east.MustExec(t, "UPDATE shop.diary SET n = 2") // an echo of the insert would undo this
	west.MustExec(t, "INSERT INTO shop.diary VALUES (2, 3)")
	written := executed(t, west)
	w.setFlows(flow("eastward", west, east))
	w.start()
	w.waitFor("eastward", written)
	wantValue(t, east, diary, "2,3")
	w.setFlows(flow("westward", east, west), flow("eastward", west, east))
	w.waitForFlow("westward", "leaving out the echo", func(f flowStatus) bool { return f.Echoes == 1 && f.Rows == 1 })
	wantValue(t, west, diary, "2,3")
}

func twoSinks(name string, from, one, two *server, routes ...object) object {
	return object{"name": name, "source": mysqlAt(from.Port), "routes": routes, "sinks": []object{mysqlAt(one.Port).with("name", "one"), mysqlAt(two.Port).with("name", "two")}}
}

func TestMorayHaltsAtAnEchoThatAnotherSinkLacks(t *testing.T) {
	t.Parallel()
	hub, one, two := borrowServer(t), borrowServer(t), borrowServer(t)
	openDiary(t, hub, "shop")
	w := runMoray(t, twoSinks("down", hub, one, two, object{"tables": "shop.*", "to": []string{"one", "two"}}), flowOf("up", one, hub))
	w.waitForEqualRows(hub, one, "shop")
	one.MustExec(t, "INSERT INTO shop.diary VALUES (1)")
	w.haltsWith("down", "an echo for the sink one, and new to the sink two")
	wantValue(t, hub, diary, "0,1")
	wantValue(t, one, diary, "0,1")
}

func TestMorayTargetsOfOneFlowCanBeMerged(t *testing.T) {
	t.Parallel()
	old, one, two := borrowServer(t), borrowServer(t), borrowServer(t)
	openDiary(t, old, "shop")
	openDiary(t, old, "hr")
	w := runMoray(t, twoSinks("split", old, one, two, object{"tables": "shop.*", "to": "one"}, object{"tables": "hr.*", "to": "two"}))
	w.waitFor("split", executed(t, old))
	w.stop()
	replica := serve(t, byGTID("one", one.Port), byGTID("two", two.Port)).feed(borrowServer(t))
	must(t, replica.WaitFor(executed(t, one)+","+executed(t, two)))
	wantEqualRows(t, old, replica, "shop", "hr")
}

func TestMorayFallsQuietWithItsStoreOnItsSource(t *testing.T) {
	t.Parallel()
	source, cache := borrowServer(t), servicetest.Redis(t, "")
	source.MustExec(t, "CREATE DATABASE shop", "CREATE TABLE shop.t (id INT PRIMARY KEY)", "INSERT INTO shop.t VALUES (1)")
	written := executed(t, source)
	w := configureMoray(t, object{"name": "f", "source": mysqlAt(source.Port), "sink": redisAt(cache.Port)})
	w.config["store"] = mysqlAt(source.Port)
	w.start()
	w.waitFor("f", written)
	eventually(t, "the source falling quiet", func() bool {
		before := executed(t, source)
		time.Sleep(2500 * time.Millisecond) // more than two checkpoints
		return executed(t, source) == before
	})
	wantReply(t, cache, "1", "HGET shop:t:1 id")
}

func TestMorayKnowsARedisEchoAfterARestart(t *testing.T) {
	t.Parallel()
	east, west := servicetest.Redis(t, "", "appendonly yes", "appendfsync always"), servicetest.Redis(t, "")
	var workers []*worker
	// The second flow changes the id that the first has seen its target with.
	for _, flow := range []object{redisFlow(west.Port, east.Port), redisFlow(east.Port, west.Port)} {
		w := runMoray(t, flow.withSource("copy", "never"))
		w.waitForFlow("cache", "streaming", func(f flowStatus) bool { return f.State == "streaming" && f.Position != "" })
		workers = append(workers, w)
	}
	back := workers[0]
	eventually(t, "the id being noted", func() bool {
		return strings.Contains(fmt.Sprint(east.Do("HGET moray:progress:cache known")), east.Info("master_replid"))
	})
	back.stop()
	east.Do("INCR once", "SET brief 1 EX 9000")
	eventually(t, "the keys arriving", func() bool { return west.Do("GET brief") == "1" })
	east.Kill()
	east.Start()
	west.Do("SET last 1")
	back.start()
	eventually(t, "the flow back catching up", func() bool { return east.Do("GET last") == "1" })
	wantReply(t, east, "1", "GET once")
	wantWords(t, back.stderr(), "keys with an expiry go between two sites")
}

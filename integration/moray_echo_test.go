package integration

import (
	"fmt"
	"strings"
	"testing"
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
	wantValue(t, to, "SELECT GROUP_CONCAT(n ORDER BY n) FROM shop.diary", "0,1")
}

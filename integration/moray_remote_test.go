package integration

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/bank"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

// linked returns a flow as two, of which the first dials one port and the second listens on another.
func linked(flow object, dial, listen int) (sender, receiver object) {
	end := object{"type": "remote", "password": linkPassword}
	return flow.with("sink", end.with("address", loopback(dial))), object{"name": flow["name"], "source": end.with("listen", listen), "sink": flow["sink"]}
}

func lineTo(t *testing.T, port int, roundTrip time.Duration) *mysqltest.Line {
	line, err := mysqltest.NewLine(port, roundTrip)
	must(t, err)
	t.Cleanup(line.Close)
	return line
}

func (w *worker) waitForLog(words string) {
	w.t.Helper()
	eventually(w.t, "the log saying "+words, func() bool { return strings.Contains(w.stderr(), words) })
}

func TestMorayKeepsABankAcrossALongLine(t *testing.T) {
	t.Parallel()
	source, target, port := borrowServer(t), borrowServer(t), freePort(t)
	line := lineTo(t, port, 30*time.Millisecond)
	proxy := proxyTo(t, line.Port)
	source.MustExec(t, "CREATE DATABASE bank")
	openBank(t, source, "bank.a", "bank.keyless")
	from, to := linked(flowOf("dr", source, target).with("snapshot", true), proxy.Port, port)
	sender, receiver := runMoray(t, from), runMoray(t, to)
	sender.waitFor("dr", executed(t, source))
	sender.command("check")

	c := newCrowd(t)
	c.transfer(source, "bank.a", "bank.keyless")
	c.loop(source, 30*time.Millisecond, reshape("bank"))
	c.audit(target, bank.Audit("bank.a"), bank.Audit("bank.keyless"))
	line.SpoilAfter(2000)
	receiver.waitForLog("bytes were changed on the way")
	sender.waitForLog("bytes were changed on the way")
	for range 3 {
		killAtRandom(t, 2, target, sender, receiver)
		sender.waitFor("dr", executed(t, source))
		proxy.Cut()
	}
	c.stop()
	source.MustExec(t, "CREATE TABLE bank.large (id INT PRIMARY KEY, v LONGTEXT)", "INSERT INTO bank.large SELECT id, REPEAT(id, 20e6 / (SELECT COUNT(*) FROM bank.a) / LENGTH(id)) FROM bank.a")
	sender.waitFor("dr", executed(t, source))
	wantSameDatabases(t, source, target, "bank")

	// A halt shows at both ends, and either can skip.
	for _, w := range []*worker{sender, receiver} {
		target.MustExec(t, "DELETE FROM bank.large ORDER BY id LIMIT 1")
		source.MustExec(t, "DELETE FROM bank.large ORDER BY id LIMIT 1")
		wantWords(t, sender.waitForHalt("dr", lastGTID(t, source)), "the receiver", "bank.large", "the row is not there")
		receiver.waitForHalt("dr", lastGTID(t, source))
		w.command("skip", "dr")
		sender.waitPast("dr", executed(t, source))
	}
	receiver.waitForFlow("dr", "streaming", func(f flowStatus) bool { return f.State == "streaming" })
	wantWords(t, fail(t, receiver.args("rewind", "dr", "--to", "start")...), "rewind the sending flow")
}

func TestMorayLinkAdmitsOnlyItsOwn(t *testing.T) {
	t.Parallel()
	source, target, port := servicetest.Redis(t, ""), servicetest.Redis(t, ""), freePort(t)
	source.Do("SET a 1")
	dir, openssl := t.TempDir(), mysqltest.RequireProgram(t, "openssl", "openssl")
	certify := func(name, ca string) object {
		args := []string{"req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=" + name, "-keyout", name + ".key", "-out", name + ".pem", "-addext", "subjectAltName=IP:" + mysqltest.Host}
		if ca != name {
			args = append(args, "-CA", ca+".pem", "-CAkey", ca+".key")
		}
		cmd := exec.Command(openssl, args...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return object{"ca": dir + "/ours.pem", "cert": dir + "/" + name + ".pem", "key": dir + "/" + name + ".key"}
	}
	certify("ours", "ours")
	certify("theirs", "theirs")
	from, to := linked(redisFlow(source.Port, target.Port), port, port)
	certified := func(flow object, end string, keys object) object {
		section := flow[end].(object).with("tls", keys)
		delete(section, "password")
		return flow.with(end, section)
	}
	certifiedTo := certified(to, "source", certify("receiver", "ours"))
	for _, bad := range []struct {
		from, to object
		words    string
	}{
		{from.withSink("password", "another "+linkPassword), to, "do not accept each other"},
		{from.with("name", "other"), to, "give both the same name"},
		{certified(from, "sink", certify("stranger", "theirs")), certifiedTo, "do not accept each other"},
		{from, certifiedTo, "do not accept each other"},
	} {
		receiver, sender := runMoray(t, bad.to), runMoray(t, bad.from)
		for _, w := range []*worker{sender, receiver} {
			w.poll("a refusal", func(flows []flowStatus) bool { return len(flows) == 1 && strings.Contains(flows[0].Error, bad.words) })
		}
		sender.stop()
		receiver.stop()
		wantReply(t, target, "0", "DBSIZE")
	}
	runMoray(t, certifiedTo)
	w := runMoray(t, certified(from, "sink", certify("sender", "ours")))
	source.Do("INCR a")
	w.waitForEqualKeys(source, target)
}

func TestMorayJoinsTwoSitesByLinks(t *testing.T) {
	t.Parallel()
	east, west, eastPort, westPort := borrowServer(t), borrowServer(t), freePort(t), freePort(t)
	leavesEast, reachesWest := linked(flowOf("westward", east, west), westPort, westPort)
	leavesWest, reachesEast := linked(flowOf("eastward", west, east), eastPort, eastPort)
	inEast, inWest := runMoray(t, leavesEast, reachesEast), runMoray(t, leavesWest, reachesWest)
	east.MustExec(t, "CREATE DATABASE shop", "CREATE TABLE shop.keyless (n INT)", "INSERT INTO shop.keyless VALUES (1)")
	inEast.waitFor("westward", executed(t, east))
	west.MustExec(t, "INSERT INTO shop.keyless VALUES (2)")
	inWest.waitFor("eastward", executed(t, west))
	inEast.waitFor("westward", executed(t, east))
	for _, site := range []*server{east, west} {
		wantValue(t, site, "SELECT GROUP_CONCAT(n ORDER BY n) FROM shop.keyless", "1,2")
	}
}

package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

// waitForTrouble returns once a flow says some words, and checks that it has shown no password.
func (w *worker) waitForTrouble(name, words string) {
	w.t.Helper()
	f := w.waitForFlow(name, "saying "+words, func(f flowStatus) bool { return strings.Contains(f.Error, words) })
	if f.Transactions > 0 || strings.Contains(f.Error+w.stderr(), "s3cret") {
		w.t.Errorf("flow %s has applied something, or has shown a password: %+v", name, f)
	}
}

func TestMorayReachesRedisAndSentinelByTLS(t *testing.T) {
	t.Parallel()
	cert, key := servicetest.SelfSigned(t)
	stranger, _ := servicetest.SelfSigned(t)
	// Redis asks each client of that port for a certificate.
	secure := func(port int) []string {
		return []string{fmt.Sprint("tls-port ", port), "tls-cert-file " + cert, "tls-key-file " + key, "tls-ca-cert-file " + cert, "tls-replication yes", "user moray on >s3cret ~* &* +@all"}
	}
	from, to, watch := freePort(t), freePort(t), freePort(t)
	source, target := servicetest.Redis(t, "", secure(from)...), servicetest.Redis(t, "", secure(to)...)
	servicetest.Sentinel(t, source, secure(watch)...).Do(fmt.Sprint("SENTINEL MONITOR secure ", mysqltest.Host, " ", from, " 1"))
	source.Do(everyType("copied:", true)...)

	keys := object{"ca": cert, "cert": cert, "key": key}
	account := object{"user": "moray", "password": "s3cret", "tls": keys}
	flow := object{
		"name": "cache", "sink": account.with("type", "redis").with("address", loopback(to)),
		"source": account.with("type", "redis").with("sentinel", account.with("addresses", loopback(watch)).with("master", "secure")),
	}
	w := runMoray(t, flow)
	w.waitForEqualKeys(source, target)
	source.Do(everyType("streamed:", true)...)
	w.waitForEqualKeys(source, target)

	w.setFlows(flow.with("name", "stranger").withSink("tls", keys.with("ca", stranger)), flow.with("name", "guess").withSink("password", "no s3cret"))
	w.waitForTrouble("stranger", "unknown authority")
	w.waitForTrouble("guess", "correct user and password")
}

func TestMorayReachesSQLDatabasesByTLS(t *testing.T) {
	t.Parallel()
	cert, key := servicetest.SelfSigned(t)
	stranger, _ := servicetest.SelfSigned(t)
	pg, target := servicetest.Postgres(t), startServer(t, "", "--ssl-cert="+cert, "--ssl-key="+key, "--ssl-ca="+cert)
	target.MustExec(t, "CREATE USER moray IDENTIFIED BY 's3cret' REQUIRE X509", "GRANT ALL ON *.* TO moray")
	pg.Exec("CREATE SCHEMA live", "CREATE TABLE live.t (id int PRIMARY KEY, v text, at timestamptz DEFAULT now())", "INSERT INTO live.t VALUES (1, 'one')")
	sink := mysqlAt(target.Port).with("type", "sql").with("dialect", "mysql").with("user", "moray").with("password", "s3cret")
	flow := polling(postgresAt("poll", pg).with("tls", object{"ca": cert}), sink.with("tls", object{"ca": cert, "cert": cert, "key": key}),
		object{"table": "live.t", "timestamp": "at"})
	w := runMoray(t, flow)
	w.waitForTrouble("poll", "refused TLS") // it must not go on in the clear

	pg.Exec("ALTER SYSTEM SET ssl_cert_file = '"+cert+"'", "ALTER SYSTEM SET ssl_key_file = '"+key+"'", "ALTER SYSTEM SET ssl = on", "SELECT pg_reload_conf()")
	arrives := func(flow string) {
		t.Helper()
		w.waitForFlow(flow, "carrying the row", func(f flowStatus) bool { return f.Rows == 1 && f.State == "streaming" })
		const sessions = "SELECT ssl, '' FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'moray'"
		if got := fmt.Sprint(pg.Pairs(sessions)); got != "map[true:]" {
			t.Errorf("whether the sessions of flow %s have TLS: %s", flow, got)
		}
	}
	arrives("poll")
	wantValue(t, target, "SELECT CONCAT(id, v) FROM copy.t", "1one")

	w.setFlows(
		flow.with("name", "offered").withSource("tls", object{"mode": "preferred"}).with("rename", []object{{"from": "live", "to": "other"}}),
		flow.with("name", "odd_source").withSource("tls", object{"ca": stranger}),
		flow.with("name", "odd_sink").withSink("tls", object{"ca": stranger, "mode": "verify_ca"}),
	)
	w.waitForTrouble("odd_source", "unknown authority")
	w.waitForTrouble("odd_sink", "unknown authority")
	arrives("offered")
	wantValue(t, target, "SELECT CONCAT(id, v) FROM other.t", "1one")
}

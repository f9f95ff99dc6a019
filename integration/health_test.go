package integration

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

// healthView is what the status says of lags and readers.
type healthView struct {
	Channels []struct {
		Lag          float64 `json:"lag_seconds"`
		Subscription struct {
			State string
			Lag   float64 `json:"lag_seconds"`
		}
	}
	Readers []struct{ Name, Channel string }
}

func (w *weave) health() healthView {
	w.t.Helper()
	return decode[healthView](w.t, w.command("status", "--json"))
}

// withMetrics gives a server an HTTP port, from its next start. The function waits for lines of its metrics.
func (w *weave) withMetrics() (await func(lines ...string)) {
	port := freePort(w.t)
	w.config["http"] = port
	return func(lines ...string) {
		w.t.Helper()
		var scraped string
		defer func() { wantWords(w.t, scraped, lines...) }()
		eventually(w.t, "the metrics", func() bool {
			scraped = site{w.t, "http://" + loopback(port)}.want(http.StatusOK, "", "GET /metrics", "")
			for _, line := range lines {
				if !strings.Contains(scraped, line) {
					return false
				}
			}
			return true
		})
	}
}

// watched is a cluster in which rw1 owns shop, and rw2 owns blog.
type watched struct {
	*managed
	awaitMetrics func(lines ...string)
}

func watch(t *testing.T, a, b *server) watched {
	m := watched{managed: &managed{configure(t, asRoot("rw1", a.Port), asRoot("rw2", b.Port)), []*server{a, b}}}
	m.awaitMetrics = m.withMetrics()
	m.start()
	m.command("setup")
	createTable(t, a, "shop")
	createTable(t, b, "blog")
	m.converge([]string{"shop", "blog"})
	m.awaitWriters("shop.t", "rw1")
	return m
}

// throughTheFence writes in shop on rw2, as docs/alarms.md says to.
func (m watched) throughTheFence(logged int, statement string) {
	node := m.nodes[1]
	eventually(m.t, statement, func() bool {
		line := []string{"SET sql_log_bin = 0"}
		if node.Is57() {
			for _, trigger := range node.MustQuery(m.t, "SHOW TRIGGERS FROM shop") {
				line = append(line, "DROP TRIGGER IF EXISTS shop."+trigger[0])
			}
		} else {
			line = append(line, "ALTER SCHEMA shop READ ONLY = 0")
		}
		return node.Exec(append(line, fmt.Sprint("SET sql_log_bin = ", logged), statement)...) == nil
	})
}

// awaitHealth waits until both nodes are seen to apply the log, and no alarm is left.
func (m watched) awaitHealth() {
	m.t.Helper()
	m.converge([]string{"shop", "blog"})
	eventually(m.t, "both subscriptions streaming", func() bool {
		c := m.health().Channels
		return c[0].Subscription.State == "streaming" && c[1].Subscription.State == "streaming"
	})
	m.awaitCalm()
}

func TestAClusterShowsItsTroubles(t *testing.T) {
	t.Parallel()
	m := watch(t, borrowServer(t), borrowServer(t))
	m.awaitHealth()
	m.anApplierStopsAtAnError()
	m.anApplierLags()
	m.aSubscriptionGoes()
	m.aNodeDiverges()
	m.aChannelStopsAndCatchesUp()
	m.readersAreToldApart()
}

func TestSubscriptionsOnMySQL57(t *testing.T) {
	t.Parallel()
	m := watch(t, startServer(t, "5.7"), startServer(t, "5.7"))
	m.anApplierStopsAtAnError()
	m.theAccountMayNotAsk()
}

func (m watched) theAccountMayNotAsk() {
	t, a, b := m.t, m.nodes[0], m.nodes[1]
	b.MustExec(t, "SET sql_log_bin = 0", "CREATE USER merger", "GRANT REPLICATION SLAVE ON *.* TO merger")
	m.stop()
	m.config["channels"] = []object{asRoot("rw1", a.Port), asRoot("rw2", b.Port).with("user", "merger")}
	m.start()
	m.awaitChannelAlarm("subscription", "lacks the privileges REPLICATION CLIENT")
	b.MustExec(t, "SET sql_log_bin = 0", "GRANT REPLICATION CLIENT ON *.* TO merger")
	m.awaitChannelAlarm("subscription", "")
}

func (m watched) anApplierStopsAtAnError() {
	t, a, b := m.t, m.nodes[0], m.nodes[1]
	m.throughTheFence(0, "INSERT INTO shop.t VALUES (1, 'stray')")
	insert(t, a, "shop", 1, 3)
	m.awaitChannelAlarm("subscription", "Error_code: 1062")
	said := m.standing().alarm("subscription")
	wantWords(t, m.command("status"), "Alarm subscription rw2", "error 1062", "shop.t")
	m.awaitMetrics(`binweave_alarm{alarm="subscription",subject="rw2"} 1`, `binweave_subscription_state{channel="rw2",state="stopped"} 1`,
		`binweave_subscription_lag_seconds{channel="rw1"} 0`+"\n")

	m.throughTheFence(0, "DELETE FROM shop.t WHERE id = 1")
	_, start, _ := strings.Cut(said, "run there: ")
	b.MustExec(t, start)
	m.awaitHealth()
}

func (m watched) anApplierLags() {
	t, a, b := m.t, m.nodes[0], m.nodes[1]
	reader, err := b.Connect()
	must(t, err)
	defer reader.Close()
	_, err = reader.Execute("LOCK TABLES shop.t READ")
	must(t, err)
	insert(t, a, "shop", 4, 4)
	written := time.Now()
	m.awaitChannelAlarm("subscription", "node rw2 lags behind the global log, and lacks 1 of its transactions; look in SHOW PROCESSLIST")

	m.stop()
	m.start()
	eventually(t, "the node's lag going on from where it was", func() bool {
		least := time.Since(written).Truncate(time.Millisecond).Seconds()
		return m.health().Channels[1].Subscription.Lag >= least
	})
	_, err = reader.Execute("UNLOCK TABLES")
	must(t, err)
	m.awaitHealth()
}

func (m watched) aSubscriptionGoes() {
	m.nodes[0].MustExec(m.t, "STOP REPLICA FOR CHANNEL 'binweave'", "RESET REPLICA ALL FOR CHANNEL 'binweave'")
	m.awaitChannelAlarm("subscription", "node rw1 no longer subscribes")
	insert(m.t, m.nodes[1], "blog", 1, 2)
	m.command("setup")
	m.awaitHealth()
}

func (m watched) aNodeDiverges() {
	m.throughTheFence(1, "INSERT INTO shop.t VALUES (100, 'stray')")
	m.waitForState("rw2", "halted")
	m.command("resolve", "rw2", "--skip")
	dir := filepath.Join(m.dataDir(), "skipped", "rw2")
	wantWords(m.t, m.awaitAlarmNamed("diverged"), "node rw2", dir)
	m.awaitMetrics(`binweave_alarm{alarm="diverged",subject="rw2"} 1`)
	m.throughTheFence(0, "DELETE FROM shop.t WHERE id = 100")
	must(m.t, os.RemoveAll(dir))
	m.awaitHealth()
}

func (m watched) aChannelStopsAndCatchesUp() {
	t, a, b := m.t, m.nodes[0], m.nodes[1]
	m.command("channel", "stop", "rw2")
	insert(t, b, "blog", 3, 3)
	written := time.Now()
	wantTrueLag := func() float64 {
		t.Helper()
		least := time.Since(written).Truncate(time.Millisecond).Seconds()
		if lag := m.health().Channels[1].Lag; lag < least {
			t.Fatalf("the lag is %v seconds, though a transaction has waited for %v", lag, least)
		}
		return least
	}
	eventually(t, "the transaction growing old", func() bool { return wantTrueLag() > 2 })
	m.stop()
	m.start()
	wantTrueLag()

	// rw2 applies these without a pause, and so never tells its channel that it is idle.
	a.MustExec(t, "TRUNCATE shop.t")
	load := newBackground(t)
	load.count(a, "shop")
	m.command("channel", "start", "rw2")
	m.waitFor(lastGTID(t, b))
	eventually(t, "the lag ending", func() bool { return m.health().Channels[1].Lag == 0 })
	load.finish()
	m.awaitHealth()
}

func (m watched) readersAreToldApart() {
	replica := m.feed(borrowServer(m.t))
	name := fmt.Sprintf("%s (server id %s)", mysqltest.Host, replica.MustValue(m.t, "SELECT @@server_id"))
	eventually(m.t, "the readers showing", func() bool { return fmt.Sprint(m.health().Readers) == "[{"+name+" } {rw1 rw1} {rw2 rw2}]" })
	wantWords(m.t, m.command("status"), name)
	m.awaitMetrics(`binweave_reader_lag_seconds{kind="replica",reader="rw2"}`, `binweave_reader_lag_seconds{kind="replica",reader="`+name+`"}`)
}

func TestAlarmBeforeTheDiskIsFull(t *testing.T) {
	t.Parallel()
	w := configure(t)
	disk, awaitMetrics := onSmallDisk(w, 64), w.withMetrics()
	w.start()
	w.awaitCalm()

	usage, err := vfs.Default.GetDiskUsage(disk.root)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(disk.root, "filler"), make([]byte, int64(usage.AvailBytes)-disk.size*7/100), 0o600))
	wantWords(t, w.awaitAlarmNamed("disk_space"), "% full", "binweave purge")
	awaitMetrics(`binweave_alarm{alarm="disk_space",subject=""} 1`, "binweave_disk_size_bytes 6.7108864e+07")
	w.command("flush")
	w.command("purge", w.status().Global.File)
	disk.clear()
	w.awaitCalm()
}

func TestAlarmBeforeACertificateExpires(t *testing.T) {
	t.Parallel()
	cert, key := servicetest.SelfSigned(t) // for an hour
	w := configure(t, byGTID("east", freePort(t)).with("tls", object{"mode": "verify_ca", "ca": cert}))
	w.config["tls"] = object{"cert": cert, "key": key}
	awaitMetrics := w.withMetrics()
	w.start()
	wantWords(t, w.command("status"), "Alarm certificate tls.cert", "restart binweave", "Alarm certificate channels.east.tls.ca", cert)
	awaitMetrics(`binweave_alarm{alarm="certificate",subject="tls.cert"} 1`, `binweave_certificate_expiry_timestamp_seconds{certificate="tls.cert"}`)

	// The server's own has ten years. A channel reads its files anew, so it needs no restart.
	w.stop()
	delete(w.config, "tls")
	w.start()
	w.awaitAlarmNamed("certificate")
	must(t, os.WriteFile(cert, readFile(t, filepath.Join(w.dataDir(), "tls", "server-cert.pem")), 0o600))
	w.awaitCalm()
}

func TestAlarmBeforeTheCertificateOfANodeExpires(t *testing.T) {
	t.Parallel()
	// Any server that speaks MySQL's protocol will do as the node.
	cert, key := servicetest.SelfSigned(t)
	node := configure(t)
	node.config["tls"] = object{"cert": cert, "key": key}
	node.start()
	w := serve(t, byGTID("east", node.port).with("tls", object{"mode": "verify_identity", "ca": cert}))
	eventually(t, "the alarm", func() bool { return strings.Contains(w.command("status"), "Alarm certificate channels.east.host") })
}

func TestAChainOfMirrorsShowsADeadHead(t *testing.T) {
	t.Parallel()
	head := serve(t)
	middle := mirrorOf(t, head.port)
	last := mirrorOf(t, middle.port)
	awaitMetrics := last.withMetrics()
	middle.start()
	last.start()
	last.wantCopyOf(head)
	last.awaitCalm()

	head.kill()
	last.awaitChannelAlarm("source", "cannot copy "+loopback(head.port))
	awaitMetrics(`binweave_alarm{alarm="source",subject=""} 1`, "binweave_ready 0")
	middle.command("promote")
	last.awaitCalm()
	last.wantCopyOf(middle)
}

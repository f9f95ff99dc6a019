package integration

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// forEachConsole runs a test on the HTTP port of a server, and on that of a Moray worker.
func forEachConsole(t *testing.T, test func(t *testing.T, s site, port int, process *mysqltest.Process)) {
	t.Run("server", func(t *testing.T) {
		t.Parallel()
		w, port := configure(t), freePort(t)
		w.config["http"], w.config["users"] = loopback(port), consoleUsers
		w.start()
		test(t, awaitSite(t, port), port, w.process)
	})
	t.Run("Moray", func(t *testing.T) {
		t.Parallel()
		w, port := configureMoray(t), freePort(t)
		w.config["http"], w.config["users"] = loopback(port), consoleUsers
		w.start()
		test(t, awaitSite(t, port), port, w.process)
	})
}

func TestAnUnfinishedHTTPBodyIsClosed(t *testing.T) {
	t.Parallel()
	forEachConsole(t, func(t *testing.T, _ site, port int, _ *mysqltest.Process) {
		var waiting []net.Conn
		for _, route := range []string{"POST /api/session", "POST /api/handoffs", "GET /healthz"} {
			conn, err := net.Dial("tcp", loopback(port))
			must(t, err)
			defer conn.Close()
			must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
			_, err = io.WriteString(conn, route+" HTTP/1.1\r\nHost: h\r\nContent-Type: application/json\r\nContent-Length: 100\r\n\r\n{")
			must(t, err)
			waiting = append(waiting, conn)
		}
		for _, conn := range waiting {
			_, err := io.ReadAll(conn)
			must(t, err)
		}
	})
}

// elsewhere dials from a second loopback address.
var elsewhere = &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}

// wantThrottled guesses in parallel from elsewhere. guess reports whether it was told that
// its password is wrong. logIn uses the right one, from the usual address, while that goes on.
func wantThrottled(t *testing.T, guess func() bool, logIn func()) {
	const guesses = 100
	var answered atomic.Int64
	var guessing sync.WaitGroup
	began := time.Now()
	for range guesses {
		guessing.Go(func() {
			if guess() {
				answered.Add(1)
			}
		})
	}
	eventually(t, "the first guesses", func() bool { return answered.Load() >= 5 })
	for range 10 {
		logIn()
	}
	guessing.Wait()
	if allowed := 5 + int64(time.Since(began)/time.Second); answered.Load() > allowed {
		t.Fatalf("%d of %d guesses were answered, and %d may be", answered.Load(), guesses, allowed)
	}
}

func TestWrongPasswordsAreThrottled(t *testing.T) {
	t.Parallel()
	t.Run("MySQL port", func(t *testing.T) {
		t.Parallel()
		w := serve(t)
		wantThrottled(t, func() bool {
			_, err := client.ConnectWithDialer(context.Background(), "tcp", loopback(w.port), "admin", "guess", "", elsewhere.DialContext)
			return err != nil && strings.Contains(err.Error(), "using password")
		}, func() { w.logIn("admin", "admin-s3cret") })
	})
	forEachConsole(t, func(t *testing.T, s site, _ int, _ *mysqltest.Process) {
		web := &http.Client{Transport: &http.Transport{DialContext: elsewhere.DialContext, DisableKeepAlives: true}}
		var turn atomic.Int64
		wantThrottled(t, func() bool {
			r, _ := http.NewRequest(http.MethodPost, s.url+"/api/session", strings.NewReader(`{"user": "admin", "password": "guess"}`))
			r.Header.Set("Content-Type", "application/json")
			if turn.Add(1)%2 == 0 {
				r, _ = http.NewRequest(http.MethodGet, s.url+"/api/status", nil)
				r.SetBasicAuth("admin", "guess")
			}
			response, err := web.Do(r)
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusUnauthorized
		}, func() { s.want(http.StatusOK, "admin", "GET /api/status", "") })
	})
}

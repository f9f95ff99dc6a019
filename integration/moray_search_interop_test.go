//go:build interop

package integration

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/binweave/binweave/internal/testkit/servicetest"
)

// searchCase is a flow from a database of its own, which is named like the flow, to a server that cases share.
type searchCase struct {
	*testing.T
	name   string
	source *server
	search *servicetest.SearchServer
	flow   object
}

func (c *searchCase) exec(statements ...string) {
	c.Helper()
	c.source.MustExec(c.T, append([]string{"USE " + c.name}, statements...)...)
}

func (c *searchCase) wantIDs(w *worker, index, want string) {
	c.Helper()
	w.waitPast(c.name, executed(c.T, c.source))
	if got := strings.Join(slices.Sorted(maps.Keys(c.search.Documents(index))), " "); got != want {
		c.Fatalf("index %s has the documents %.200q, want %q", index, got, want)
	}
}

// intercept puts a proxy before the server, which passes on each request that a function does not answer.
func (c *searchCase) intercept(answer func(r *http.Request, body []byte) (status int)) {
	onward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: c.search.Addr()})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // the server says what is wrong with a part
		if status := answer(r, body); status != 0 {
			w.WriteHeader(status)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		onward.ServeHTTP(w, r)
	}))
	c.Cleanup(front.Close)
	c.flow = c.flow.withSink("url", front.URL)
}

func testSearch(t *testing.T, search *servicetest.SearchServer, more map[string]func(*searchCase)) {
	cases := map[string]func(*searchCase){
		"late": searchRequestIsDelayed, "truncated": searchTableIsTruncated, "twins": searchKeepsTablesApart, "moved": searchAliasIsMoved, "refused": searchRefusesRequests,
	}
	maps.Copy(cases, more)
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			source := borrowServer(t)
			source.MustExec(t, "CREATE DATABASE "+name, "CREATE TABLE "+name+".t (id INT PRIMARY KEY, v TEXT)")
			sink := object{"type": "elasticsearch", "url": "http://" + search.Addr()}
			if search.Secured {
				sink = sink.with("user", servicetest.SearchUser).with("password", servicetest.SearchPassword)
			}
			test(&searchCase{t, name, source, search, object{"name": name, "source": mysqlAt(source.Port), "sink": sink}})
		})
	}
}

func TestInteropMorayAndOpenSearch(t *testing.T) {
	t.Parallel()
	testSearch(t, servicetest.OpenSearch(t), nil)
}

func TestInteropMorayAndElasticsearch(t *testing.T) {
	t.Parallel()
	testSearch(t, servicetest.Elasticsearch(t), map[string]func(*searchCase){"rights": searchAccountHasFewRights})
}

func searchRequestIsDelayed(c *searchCase) {
	c.search.Call(http.MethodPut, "/late.t", `{"settings": {"index.gc_deletes": "1ms"}}`)
	var held atomic.Pointer[[2]string]
	c.intercept(func(r *http.Request, body []byte) int {
		if r.URL.Path == "/_bulk" && held.CompareAndSwap(nil, &[2]string{r.URL.RequestURI(), string(body)}) {
			return http.StatusGatewayTimeout
		}
		return 0
	})
	c.exec("INSERT INTO t VALUES (1, 'deleted later'), (2, 'old')")
	w := runMoray(c.T, c.flow)
	c.wantIDs(w, "late.t", "1 2")
	c.exec("DELETE FROM t WHERE id = 1", "UPDATE t SET v = 'new'")
	c.wantIDs(w, "late.t", "2")
	time.Sleep(500 * time.Millisecond) // the server's clock for gc_deletes moves five times a second
	c.search.Call(http.MethodPost, held.Load()[0], held.Load()[1])
	c.wantIDs(w, "late.t", "2")
	wantWords(c.T, string(c.search.Documents("late.t")["2"]), "new")
}

func searchTableIsTruncated(c *searchCase) {
	c.search.Call(http.MethodPut, "/truncated.t/_doc/any", `{"v": "written by hand"}`)
	c.search.Call(http.MethodPut, fmt.Sprint("/truncated.t/_doc/timed?version_type=external&version=", time.Now().UnixNano()), `{"v": "written by another tool"}`)
	other := borrowServer(c.T)
	other.MustExec(c.T, "CREATE DATABASE truncated", "CREATE TABLE truncated.t (id INT PRIMARY KEY, v TEXT)", "INSERT INTO truncated.t VALUES (0, 'written by another flow')")
	c.exec(insertMany(c.name, 6000))
	w := runMoray(c.T, c.flow, c.flow.with("name", "neighbour").with("source", mysqlAt(other.Port)))
	w.waitFor("neighbour", executed(c.T, other))
	w.waitFor(c.name, executed(c.T, c.source))
	w.kill()
	w.start()
	c.exec("TRUNCATE t", "INSERT INTO t VALUES (7, '')")
	c.wantIDs(w, "truncated.t", "0 7 any timed")
	c.exec("DROP DATABASE truncated")
	c.wantIDs(w, "truncated.t", "0 any timed")
}

func searchKeepsTablesApart(c *searchCase) {
	c.exec("CREATE TABLE users LIKE t", "INSERT INTO users VALUES (1, 'lower')")
	w := runMoray(c.T, c.flow)
	c.wantIDs(w, "twins.users", "1")
	w.kill()
	c.exec("CREATE TABLE Users LIKE t", "TRUNCATE Users", "INSERT INTO Users VALUES (1, 'upper')")
	end := executed(c.T, c.source)
	w.start()
	f := w.waitForFlow(c.name, "halting", func(f flowStatus) bool { return f.State == "halted" || contains(c.T, f.Position, end) })
	if !strings.Contains(f.Error, "table twins.Users: it would share the index twins.users with twins.users") || f.HaltedAt != "" {
		c.Fatalf("the status is %+v", f)
	}
	wantWords(c.T, string(c.search.Documents("twins.users")["1"]), "lower")
	w.setFlows(c.flow.with("rename", []object{{"from": "twins.Users", "to": "twins.upper"}}))
	c.wantIDs(w, "twins.upper", "1")

	// An index is free again once its table is gone.
	c.exec("DROP TABLE users", "CREATE TABLE USERS LIKE t", "INSERT INTO USERS VALUES (2, '')")
	c.wantIDs(w, "twins.users", "2")
}

func searchAliasIsMoved(c *searchCase) {
	c.search.Call(http.MethodPut, "/moved-1", `{"aliases": {"moved.t": {}}}`)
	c.search.Call(http.MethodPut, "/moved-2", "")
	c.exec("INSERT INTO t VALUES (1, '')")
	w := runMoray(c.T, c.flow)
	c.wantIDs(w, "moved-1", "1")
	c.search.Call(http.MethodPost, "/_aliases", `{"actions": [{"remove": {"index": "moved-1", "alias": "moved.t"}}, {"add": {"index": "moved-2", "alias": "moved.t"}}]}`)
	c.exec("INSERT INTO t VALUES (2, ''), (3, '')", "DELETE FROM t WHERE id = 3")
	c.wantIDs(w, "moved-2", "2")
	c.exec("TRUNCATE t")
	c.wantIDs(w, "moved-2", "")
	c.wantIDs(w, "moved-1", "1")
}

func searchRefusesRequests(c *searchCase) {
	c.intercept(func(_ *http.Request, body []byte) int {
		if len(body) > 5000 {
			return http.StatusRequestEntityTooLarge
		}
		return 0
	})
	c.exec("INSERT INTO t VALUES (1, REPEAT('x', 3000)), (2, REPEAT('x', 3000)), (3, REPEAT('x', 3000))")
	w := runMoray(c.T, c.flow)
	w.waitFor(c.name, executed(c.T, c.source))
	c.search.Call(http.MethodPut, "/refused.t/_settings", `{"index.blocks.write": true}`)
	c.exec("INSERT INTO t VALUES (4, '')")
	if f := w.waitForHaltWith(c.name, "403"); f.HaltedAt != "" || strings.Contains(f.Error, "skip") {
		c.Errorf("the flow offers to skip a transaction: %+v", f)
	}
	c.search.Call(http.MethodPut, "/refused.t/_settings", `{"index.blocks.write": null}`)
	w.command("resume", c.name)
	c.wantIDs(w, "refused.t", "1 2 3 4")
}

func searchAccountHasFewRights(c *searchCase) {
	c.exec("INSERT INTO t VALUES (1, '')", "TRUNCATE t", "INSERT INTO t VALUES (2, '')")
	w := runMoray(c.T, c.flow.withSink("user", servicetest.SearchWriter))
	w.waitForHaltWith(c.name, "needs to read, write and manage")
	w.setFlows(c.flow)
	c.wantIDs(w, "rights.t", "2")
	w.kill()
	w.start()
	c.exec("INSERT INTO t VALUES (3, '')")
	c.wantIDs(w, "rights.t", "2 3")
	if aliases := string(c.search.Call(http.MethodGet, "/rights.t/_alias", "")); strings.Count(aliases, "moray-") != 1 {
		c.Errorf("the index has the aliases %s", aliases)
	}
}

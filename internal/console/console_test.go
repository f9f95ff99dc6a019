package console

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/status"
)

var errUnknown = errors.New("no such flow")

func overviewOf(parts ...status.Part) Overview { return Overview{Program: ProgramMoray, Parts: parts} }

func newTestConsole(parts ...status.Part) *Console {
	c := New(Options{
		Users:    []config.User{{Name: "admin", Password: "admin-pw", Role: config.RoleAdmin}, {Name: "viewer", Password: "viewer-pw"}},
		Overview: func(context.Context) Overview { return overviewOf(parts...) }, Unknown: errUnknown, Logger: zap.NewNop(),
	})
	c.Handle("POST /api/{outcome}", func(r *Request) (any, error) {
		return "done", map[string]error{"unknown": errUnknown, "busy": errors.New("busy")}[r.PathValue("outcome")]
	})
	return c
}

// ask sends JSON as a user, whose password follows from the name. headers are names and values in turn.
func ask(c *Console, user, route, body string, headers ...string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	r, w := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/json")
	if user != "" {
		r.SetBasicAuth(user, user+"-pw")
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	c.ServeHTTP(w, r)
	return w
}

func TestWhoMayDoWhat(t *testing.T) {
	c := newTestConsole()
	for _, test := range []struct {
		user, route string
		headers     []string
		want        int
	}{
		{"", "GET /healthz", nil, http.StatusOK},
		{"", "GET /readyz", nil, http.StatusServiceUnavailable},
		{"", "GET /api/overview", nil, http.StatusUnauthorized},
		{"stranger", "GET /api/overview", nil, http.StatusUnauthorized},
		{"viewer", "GET /api/overview", nil, http.StatusOK},
		{"viewer", "GET /api/history?after=yesterday", nil, http.StatusBadRequest},
		{"viewer", "POST /api/fine", nil, http.StatusForbidden},
		{"admin", "POST /api/fine", nil, http.StatusOK},
		{"admin", "POST /api/fine", []string{"Content-Type", "text/plain"}, http.StatusUnsupportedMediaType},
		{"admin", "POST /api/fine", []string{"Sec-Fetch-Site", "cross-site"}, http.StatusForbidden},
		{"admin", "POST /api/unknown", nil, http.StatusNotFound},
		{"admin", "POST /api/busy", nil, http.StatusConflict},
	} {
		if got := ask(c, test.user, test.route, "", test.headers...); got.Code != test.want {
			t.Errorf("%+v: got %d %s", test, got.Code, got.Body)
		}
	}
}

func TestSessionLastsUntilTheLogout(t *testing.T) {
	c := newTestConsole()
	if got := ask(c, "", "POST /api/session", `{"user": "viewer", "password": "wrong"}`); got.Code != http.StatusUnauthorized {
		t.Fatalf("a wrong password gave %d", got.Code)
	}
	cookie, _, _ := strings.Cut(ask(c, "", "POST /api/session", `{"user": "viewer", "password": "viewer-pw"}`).Header().Get("Set-Cookie"), ";")
	if got := ask(c, "", "GET /api/session", "", "Cookie", cookie).Body.String(); got != `{"user":"viewer","admin":false}`+"\n" {
		t.Errorf("the session is %s", got)
	}
	ask(c, "", "DELETE /api/session", "", "Cookie", cookie)
	if got := ask(c, "", "GET /api/session", "", "Cookie", cookie); got.Code != http.StatusUnauthorized {
		t.Errorf("after the logout: %d", got.Code)
	}
}

func TestOverviewAndMetrics(t *testing.T) {
	flow := status.Part{Kind: status.KindFlow, Name: "f", State: status.Halted, From: "db1", Error: "a row", Transactions: 30, Rows: 7}
	c, now := newTestConsole(flow, status.Part{Kind: status.KindReplica, Name: "f"}), time.Now()
	c.history.add(overviewOf(status.Part{Kind: status.KindFlow, Name: "f", Transactions: 25}), now)
	c.history.add(overviewOf(flow), now.Add(2*time.Second))
	for _, test := range []struct{ user, route, want string }{
		{"admin", "GET /api/overview", `"parts":[` +
			`{"error":"a row","from":"db1","kind":"flow","lag_seconds":0,"name":"f","position":"","rate":2.5,"rows":7,"state":"halted","transactions":30},` +
			`{"kind":"replica","lag_seconds":0,"name":"f","position":"","rate":0,"state":"","transactions":0}]`},
		{"viewer", "GET /api/overview", `"error":"only an admin is shown why"`},
		{"", "GET /metrics", `binweave_flow_state{flow="f",state="halted"} 1`},
		{"", "GET /metrics", `binweave_flow_state{flow="f",state="paused"} 0`},
		{"", "GET /metrics", `binweave_flow_rows_total{flow="f"} 7`},
	} {
		if got := ask(c, test.user, test.route, "").Body.String(); !strings.Contains(got, test.want) {
			t.Errorf("%s lacks %s:\n%s", test.route, test.want, got)
		}
	}
}

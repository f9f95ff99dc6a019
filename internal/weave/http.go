package weave

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/password"
	"github.com/binweave/binweave/seqevent"
)

// serveHTTP answers until ctx ends.
func (s *server) serveHTTP(ctx context.Context, listener net.Listener) error {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /api/owners", s.authenticated(func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, s.owners()) }))
	routes.HandleFunc("GET /api/owners/{db}", s.authenticated(s.replyOwner))
	routes.HandleFunc("GET /api/owners/{db}/{table}", s.authenticated(s.replyOwner))
	web := &http.Server{Handler: routes, ReadHeaderTimeout: s.cfg.HandshakeTimeout, IdleTimeout: time.Minute, ErrorLog: zap.NewStdLog(s.logger)}
	defer context.AfterFunc(ctx, func() { _ = web.Close() })()
	if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// authenticated asks for one of the configured users.
func (s *server) authenticated(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if name, password, ok := r.BasicAuth(); !ok || !s.admits(name, password) {
			w.Header().Set("WWW-Authenticate", `Basic realm="binweave", charset="UTF-8"`)
			reply(w, http.StatusUnauthorized, map[string]string{"error": "log in as one of the configured users"})
			return
		}
		next(w, r)
	}
}

func (s *server) admits(name, given string) bool {
	i := slices.IndexFunc(s.cfg.Users, func(u config.User) bool { return u.Name == name })
	if i < 0 {
		return false
	}
	user := s.cfg.Users[i]
	if user.PasswordHash != "" {
		hash, err := password.Parse(string(user.PasswordHash))
		return err == nil && hash.Verify(given)
	}
	return subtle.ConstantTimeCompare([]byte(given), []byte(user.Password)) == 1
}

func (s *server) replyOwner(w http.ResponseWriter, r *http.Request) {
	unit := seqevent.Unit{DB: r.PathValue("db"), Table: r.PathValue("table")}
	all := s.owners()
	for _, table := range []string{unit.Table, ""} {
		if i := slices.IndexFunc(all, func(o Owner) bool { return o.DB == unit.DB && o.Table == table }); i >= 0 {
			reply(w, http.StatusOK, all[i])
			return
		}
	}
	reply(w, http.StatusNotFound, map[string]string{"error": unit.String() + " has never been locked"})
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has left
}

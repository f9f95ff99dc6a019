// Package console is the HTTP side of a server and of a Moray worker: the page,
// its JSON API, the metrics and the health checks. docs/console.md lists the routes.
//
//   - Only the page itself, the metrics and the health checks need no account.
//   - Only an admin changes anything, and never at another site's request.
//   - The page loads nothing from elsewhere, and may not be framed.
package console

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/password"
)

//go:embed page/*.html page/*.css page/*.js page/*.svg
var page embed.FS

// The limits of a connection.
const (
	maxHeaderBytes = 8 << 10
	headerTimeout  = 10 * time.Second
	// readTimeout is for a whole request, with its body.
	readTimeout  = 20 * time.Second
	writeTimeout = 30 * time.Second
	idleTimeout  = 50 * time.Second
)

// Options is what a console shows, and to whom.
type Options struct {
	Users []config.User
	TLS   config.TLS
	// Throttle counts wrong passwords. It may be shared with other ports, or nil.
	Throttle *password.Throttle
	// Overview returns how the program is doing now.
	Overview func(context.Context) Overview
	// Unknown marks a route's fault as being about a name that no channel or flow has.
	Unknown error
	Logger  *zap.Logger
}

// Console is an http.Handler that its program adds routes to.
type Console struct {
	opts        Options
	routes      *http.ServeMux
	auth        *authenticator
	history     history
	connections connections
}

// New returns one with the routes that both programs have.
func New(opts Options) *Console {
	c := &Console{opts: opts, routes: http.NewServeMux(), auth: newAuthenticator(opts), connections: connections{working: map[net.Conn]bool{}}}
	files, _ := fs.Sub(page, "page") // it is embedded
	c.routes.Handle("GET /", http.FileServerFS(files))
	c.routes.Handle("GET /metrics", metrics(opts.Overview))
	c.routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	c.routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if !opts.Overview(r.Context()).Ready {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	c.routes.HandleFunc("POST /api/session", c.auth.logIn)
	c.routes.HandleFunc("DELETE /api/session", c.auth.logOut)
	c.Handle("GET /api/session", func(r *Request) (any, error) { return r.Account, nil })
	c.Handle("GET /api/overview", c.overview)
	c.Handle("GET /api/history", func(r *Request) (any, error) {
		after, err := time.Parse(time.RFC3339, cmp.Or(r.URL.Query().Get("after"), time.Time{}.Format(time.RFC3339)))
		return c.history.after(after), Invalid(err)
	})
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
		c.Handle(method+" /api/", func(r *Request) (any, error) {
			return nil, NotFoundf("there is no route %s %s here", r.Method, r.URL.Path)
		})
	}
	return c
}

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
	if err := new(http.CrossOriginProtection).Check(r); err != nil {
		refuse(w, http.StatusForbidden, "a page of another site has sent this request")
		return
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxBody)
	c.routes.ServeHTTP(w, r)
}

// Serve answers until ctx ends, and then returns nil.
func (c *Console) Serve(ctx context.Context, listener net.Listener) error {
	g, ctx := errgroup.WithContext(ctx)
	web := &http.Server{
		Handler: c, ErrorLog: zap.NewStdLog(c.opts.Logger), MaxHeaderBytes: maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout, ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: c.connections.add, ConnState: c.connections.changed,
		Protocols: new(http.Protocols),
	}
	web.Protocols.SetHTTP1(true) // HTTP/2 would allow hundreds of requests on each connection
	g.Go(func() error {
		c.history.record(ctx, c.opts.Overview)
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = web.Shutdown(grace) // the rest is closed next
		return web.Close()
	})
	g.Go(func() (err error) {
		if tls := c.opts.TLS; tls.Cert != "" {
			err = web.ServeTLS(listener, tls.Cert, tls.Key)
		} else {
			err = web.Serve(listener)
		}
		if errors.Is(err, http.ErrServerClosed) {
			return nil
		}
		return fmt.Errorf("http: %w", err)
	})
	return g.Wait()
}

// Listen opens the address of a key of the configuration.
func Listen(key, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; stop what uses that address, or change %s in the configuration", err, key)
	}
	return listener, nil
}

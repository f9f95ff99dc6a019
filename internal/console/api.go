package console

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strconv"
	"time"

	"go.uber.org/zap"
)

const maxBody = 256 << 10

// MaxEntries is the highest limit that a query may name.
const MaxEntries = 1000

// Request is one of a user who has logged in.
type Request struct {
	*http.Request
	Account Account
	asked   any
}

// Audit has what is asked logged with the request. It must hold no password.
func (r *Request) Audit(asked any) { r.asked = asked }

// Redact returns a flow's error, which may quote a row, to an admin only.
func (r *Request) Redact(fault string) string {
	if fault == "" || r.Account.Admin {
		return fault
	}
	return "only an admin is shown why"
}

// statusError is a fault that has a status of its own. Any other is a 409: the request is understood, and cannot be done now.
type statusError struct {
	error
	status int
}

// NotFoundf returns a fault with status 404.
func NotFoundf(format string, args ...any) error {
	return statusError{fmt.Errorf(format, args...), http.StatusNotFound}
}

// Invalid returns a fault with status 400, or nil for none.
func Invalid(err error) error {
	if err == nil {
		return nil
	}
	return statusError{err, http.StatusBadRequest}
}

// Decode reads a JSON body, which may be empty, and refuses fields that the value lacks.
func (r *Request) Decode(value any) error {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(value); err != nil && !errors.Is(err, io.EOF) {
		return Invalid(fmt.Errorf("the body is not the JSON that this route takes: %w", err))
	}
	return nil
}

var errNotAdmin = statusError{errors.New("this needs a user with role: admin"), http.StatusForbidden}

// MustBeAdmin is for a route that shows rows.
func (r *Request) MustBeAdmin() error {
	if !r.Account.Admin {
		return errNotAdmin
	}
	return nil
}

// Limit returns how many entries the query asks for.
func (r *Request) Limit() (int, error) {
	const usual = 100
	if !r.URL.Query().Has("limit") {
		return usual, nil
	}
	n, err := strconv.Atoi(r.URL.Query().Get("limit"))
	if err != nil || n < 1 || n > MaxEntries {
		return 0, Invalid(fmt.Errorf("limit is a whole number from 1 to %d", MaxEntries))
	}
	return n, nil
}

// Handle adds a route, whose answer is JSON. Any method but GET needs an admin, and is logged.
func (c *Console) Handle(pattern string, answer func(*Request) (any, error)) {
	c.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		account, err := c.auth.identify(r)
		changes := r.Method != http.MethodGet && r.Method != http.MethodHead
		switch {
		case err != nil:
			if r.Header.Get(pageHeader) == "" { // a browser would ask by itself, in front of the page's own form
				w.Header().Set("WWW-Authenticate", `Basic realm="binweave", charset="UTF-8"`)
			}
			refuseLogin(w, err)
			return
		case changes && !account.Admin:
			c.opts.Logger.Warn("refused a change to a user who is no admin", zap.String("user", account.Name), zap.String("request", r.Method+" "+r.URL.EscapedPath()))
			refuse(w, errNotAdmin.status, errNotAdmin.Error())
			return
		case r.Method == http.MethodPost && !hasAPIContentType(r):
			refuse(w, http.StatusUnsupportedMediaType, needContentType)
			return
		}
		request := &Request{Request: r, Account: account}
		body, err := c.run(w, request, answer)
		if changes {
			c.opts.Logger.Info("a request over HTTP", zap.String("user", account.Name), zap.String("request", r.Method+" "+r.URL.EscapedPath()),
				zap.Any("asked", request.asked), zap.Bool("failed", err != nil))
		}
		if known, ok := errors.AsType[statusError](err); ok {
			refuse(w, known.status, err.Error())
		} else if err != nil && errors.Is(err, c.opts.Unknown) {
			refuse(w, http.StatusNotFound, err.Error())
		} else if err != nil {
			refuse(w, http.StatusConflict, err.Error())
		} else {
			reply(w, http.StatusOK, body)
		}
	})
}

// run computes the answer to a user's request, which may take any time, as a handoff does.
func (c *Console) run(w http.ResponseWriter, r *Request, answer func(*Request) (any, error)) (any, error) {
	defer c.connections.protect(r.Request)()
	// Setting a deadline fails only on a closed connection, as the write then will.
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Time{})
	defer func() { _ = control.SetWriteDeadline(time.Now().Add(writeTimeout)) }()
	return answer(r)
}

const needContentType = "send the header Content-Type: application/json"

// hasAPIContentType reports a type that no form can send, nor a script of another site without asking first.
func hasAPIContentType(r *http.Request) bool {
	kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // one that cannot be read is none
	return kind == "application/json" || kind == "application/yaml"
}

func refuse(w http.ResponseWriter, status int, why string) {
	reply(w, status, map[string]string{"error": why})
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has left
}

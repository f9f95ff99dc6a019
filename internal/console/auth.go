package console

import (
	"cmp"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/password"
)

const (
	// pageHeader marks the page's own requests.
	pageHeader   = "X-Console"
	sessionLife  = 12 * time.Hour
	mostSessions = 1000
	// maxLoginBody bounds what is read from a client without an account.
	maxLoginBody = 4 << 10
)

// Account is a user who has logged in.
type Account struct {
	Name  string `json:"user"`
	Admin bool   `json:"admin"`
}

type session struct {
	Account
	token string
	ends  time.Time
}

// door knows the users, and the sessions that they have opened since the process started.
type door struct {
	users    []config.User
	logger   *zap.Logger
	throttle *password.Throttle
	// cookie is this process's own name for it, since a browser sends a host's cookies to all its ports.
	cookie string

	mu sync.Mutex
	// sessions has the oldest first.
	sessions []session
}

var (
	errNotLoggedIn   = errors.New("log in as one of the configured users")
	errWrongPassword = errors.New("the user or the password is wrong")
)

// refuseLogin answers a request whose user is not known.
func refuseLogin(w http.ResponseWriter, err error) {
	if errors.Is(err, password.ErrThrottled) {
		w.Header().Set("Retry-After", "5")
		refuse(w, http.StatusTooManyRequests, err.Error())
		return
	}
	refuse(w, http.StatusUnauthorized, err.Error())
}

func newDoor(opts Options) *door {
	return &door{users: opts.Users, logger: opts.Logger, throttle: cmp.Or(opts.Throttle, &password.Throttle{}), cookie: "binweave-" + rand.Text()[:8]}
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

func (d *door) admit(r *http.Request, name, given string) (Account, error) {
	var ok bool
	i := slices.IndexFunc(d.users, func(u config.User) bool { return u.Name == name })
	if i >= 0 && d.users[i].PasswordHash != "" {
		hash, err := password.Parse(string(d.users[i].PasswordHash))
		ok = err == nil && hash.Verify(given)
	} else if i >= 0 {
		ok = same(given, string(d.users[i].Password))
	}
	if err := d.throttle.Admit(r.Context(), r.RemoteAddr, name, ok); err != nil {
		return Account{}, err
	}
	if !ok {
		if i < 0 {
			name = "" // it may be a password in the wrong field
		}
		d.logger.Warn("refused a login over HTTP", zap.String("user", name), zap.String("client", r.RemoteAddr))
		return Account{}, errWrongPassword
	}
	return Account{name, d.users[i].Role == config.RoleAdmin}, nil
}

// find returns the index of a request's session, or -1. The caller holds the lock.
func (d *door) find(r *http.Request) int {
	cookie, err := r.Cookie(d.cookie)
	if err != nil {
		return -1
	}
	return slices.IndexFunc(d.sessions, func(s session) bool { return same(s.token, cookie.Value) && time.Now().Before(s.ends) })
}

func (d *door) identify(r *http.Request) (Account, error) {
	if name, given, ok := r.BasicAuth(); ok {
		return d.admit(r, name, given)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if i := d.find(r); i >= 0 {
		return d.sessions[i].Account, nil
	}
	return Account{}, errNotLoggedIn
}

func (d *door) setCookie(w http.ResponseWriter, r *http.Request, token string, life time.Duration) {
	http.SetCookie(w, &http.Cookie{Name: d.cookie, Value: token, Path: "/", MaxAge: int(life.Seconds()), HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteStrictMode})
}

func (d *door) logIn(w http.ResponseWriter, r *http.Request) {
	var given struct{ User, Password string }
	r.Body = http.MaxBytesReader(w, r.Body, maxLoginBody)
	if !isDeliberate(r) {
		refuse(w, http.StatusUnsupportedMediaType, notDeliberate)
		return
	} else if (&Request{Request: r}).Decode(&given) != nil { // the decoder's words could quote the password
		refuse(w, http.StatusBadRequest, "send user and password, as JSON")
		return
	}
	account, err := d.admit(r, given.User, given.Password)
	if err != nil {
		refuseLogin(w, err)
		return
	}
	s := session{account, rand.Text(), time.Now().Add(sessionLife)}
	d.mu.Lock()
	d.sessions = append(d.sessions[max(len(d.sessions)+1-mostSessions, 0):], s)
	d.mu.Unlock()
	d.setCookie(w, r, s.token, sessionLife)
	reply(w, http.StatusOK, account)
}

func (d *door) logOut(w http.ResponseWriter, r *http.Request) {
	d.mu.Lock()
	if i := d.find(r); i >= 0 {
		d.sessions = slices.Delete(d.sessions, i, i+1)
	}
	d.mu.Unlock()
	d.setCookie(w, r, "", -time.Second)
	reply(w, http.StatusOK, struct{}{})
}

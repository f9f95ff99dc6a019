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
	pageHeader  = "X-Console"
	sessionLife = 12 * time.Hour
	maxSessions = 1000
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

// authenticator knows the users, and the sessions that they have opened since the process started.
type authenticator struct {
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

func newAuthenticator(opts Options) *authenticator {
	return &authenticator{users: opts.Users, logger: opts.Logger, throttle: cmp.Or(opts.Throttle, &password.Throttle{}), cookie: "binweave-" + rand.Text()[:8]}
}

func equalSecrets(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

func (a *authenticator) checkPassword(r *http.Request, name, given string) (Account, error) {
	var ok bool
	i := slices.IndexFunc(a.users, func(u config.User) bool { return u.Name == name })
	if i >= 0 && a.users[i].PasswordHash != "" {
		hash, err := password.Parse(string(a.users[i].PasswordHash))
		ok = err == nil && hash.Verify(given)
	} else if i >= 0 {
		ok = equalSecrets(given, string(a.users[i].Password))
	}
	if err := a.throttle.Admit(r.Context(), r.RemoteAddr, name, ok); err != nil {
		return Account{}, err
	}
	if !ok {
		if i < 0 {
			name = "" // it may be a password in the wrong field
		}
		a.logger.Warn("refused a login over HTTP", zap.String("user", name), zap.String("client", r.RemoteAddr))
		return Account{}, errWrongPassword
	}
	return Account{name, a.users[i].Role == config.RoleAdmin}, nil
}

// find returns the index of a request's session, or -1. The caller holds the lock.
func (a *authenticator) find(r *http.Request) int {
	cookie, err := r.Cookie(a.cookie)
	if err != nil {
		return -1
	}
	return slices.IndexFunc(a.sessions, func(s session) bool { return equalSecrets(s.token, cookie.Value) && time.Now().Before(s.ends) })
}

func (a *authenticator) identify(r *http.Request) (Account, error) {
	if name, given, ok := r.BasicAuth(); ok {
		return a.checkPassword(r, name, given)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if i := a.find(r); i >= 0 {
		return a.sessions[i].Account, nil
	}
	return Account{}, errNotLoggedIn
}

func (a *authenticator) setCookie(w http.ResponseWriter, r *http.Request, token string, life time.Duration) {
	http.SetCookie(w, &http.Cookie{Name: a.cookie, Value: token, Path: "/", MaxAge: int(life.Seconds()), HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteStrictMode})
}

func (a *authenticator) logIn(w http.ResponseWriter, r *http.Request) {
	var given struct{ User, Password string }
	r.Body = http.MaxBytesReader(w, r.Body, maxLoginBody)
	if !hasAPIContentType(r) {
		refuse(w, http.StatusUnsupportedMediaType, needContentType)
		return
	} else if (&Request{Request: r}).Decode(&given) != nil { // the decoder's words could quote the password
		refuse(w, http.StatusBadRequest, "send user and password, as JSON")
		return
	}
	account, err := a.checkPassword(r, given.User, given.Password)
	if err != nil {
		refuseLogin(w, err)
		return
	}
	s := session{account, rand.Text(), time.Now().Add(sessionLife)}
	a.mu.Lock()
	a.sessions = append(a.sessions[max(len(a.sessions)+1-maxSessions, 0):], s)
	a.mu.Unlock()
	a.setCookie(w, r, s.token, sessionLife)
	reply(w, http.StatusOK, account)
}

func (a *authenticator) logOut(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	if i := a.find(r); i >= 0 {
		a.sessions = slices.Delete(a.sessions, i, i+1)
	}
	a.mu.Unlock()
	a.setCookie(w, r, "", -time.Second)
	reply(w, http.StatusOK, struct{}{})
}

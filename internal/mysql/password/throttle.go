package password

import (
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"math/rand/v2"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/binweave/binweave/internal/pause"
)

const (
	// A client may give wrongBurst wrong passwords for a user, and then one each wrongInterval.
	wrongBurst    = 5
	wrongInterval = time.Second
	// maxWait is how long a login waits for its turn.
	maxWait = 5 * time.Second
	// penalty delays the answer to every wrong password.
	penalty = 300 * time.Millisecond
)

// ErrThrottled refuses a login without saying whether its password was right.
var ErrThrottled = errors.New("too many wrong passwords for this user have come from this address; try again in a few seconds")

// Throttle limits how fast a client can learn whether passwords are right. It counts wrong
// ones by the client's address and the user's name, so that guessing locks out
// neither another address nor another user. The zero value is ready, and safe for concurrent use.
type Throttle struct {
	mu sync.Mutex
	// limiters has an entry only while wrong passwords count against it.
	limiters map[loginKey]*rate.Limiter
	swept    time.Time
}

type loginKey struct {
	network netip.Prefix
	// user is a hash, since a client chooses the name's length.
	user uint64
}

var userSeed = maphash.MakeSeed()

// newLoginKey takes an IPv6 client for its whole /64, which one host commonly has.
func newLoginKey(address, user string) loginKey {
	client, _ := netip.ParseAddrPort(address) // those that are not IP count as one
	ip := client.Addr().Unmap()
	network, _ := ip.Prefix(min(ip.BitLen(), 64))
	return loginKey{network, maphash.String(userSeed, user)}
}

// Admit returns nil once a client at host:port may be told whether its password is right.
// The caller must reveal nothing of that before, and only the error otherwise. A right
// password waits for its turn as a wrong one does. If it did not, a client with many
// connections could take each slow answer for a no.
func (t *Throttle) Admit(ctx context.Context, address, user string, right bool) error {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	who := newLoginKey(address, user)
	for !t.takeTurn(who, right) {
		if !pause.For(ctx, rand.N(wrongInterval/2)) {
			return ErrThrottled
		}
	}
	if !right {
		pause.For(ctx, penalty)
	}
	return nil
}

func (t *Throttle) takeTurn(who loginKey, right bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	limiter := t.limiters[who]
	if right {
		return limiter == nil || limiter.Tokens() >= 1
	}
	if limiter == nil {
		t.sweep()
		limiter = rate.NewLimiter(rate.Every(wrongInterval), wrongBurst)
		t.limiters[who] = limiter
	}
	return limiter.Allow()
}

// sweep forgets, once in a while, those whose wrong passwords no longer count.
func (t *Throttle) sweep() {
	if t.limiters == nil {
		t.limiters = map[loginKey]*rate.Limiter{}
	}
	if time.Since(t.swept) > wrongInterval {
		t.swept = time.Now()
		maps.DeleteFunc(t.limiters, func(_ loginKey, l *rate.Limiter) bool { return l.Tokens() >= wrongBurst })
	}
}

// Package login greets a client, turns on TLS and checks its password.
//
//   - The greeting names mysql_native_password, which every client from 5.7 on
//     can answer or decline; the account and the client then decide the plugin.
//   - An unknown user and a wrong password get the same error.
//   - Nothing shows whether a password is right until the throttle allows it.
//   - Passwords are kept as hashes only.
//
// go-mysql's server package is not used, since it needs plaintext passwords
// and offers neither compression nor multi-statements. Its scramble functions are.
package login

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/mysql/password"
)

const (
	// maxPacket leaves room for the 64 KiB of attributes that MySQL allows.
	maxPacket = 66 << 10

	erSecureTransportRequired = 3159
)

// The dialogue of caching_sha2_password.
const (
	sha2AskForKey = 2
	sha2FastOK    = 3
	sha2NeedsFull = 4
)

// Account is what is needed to check one user's password.
type Account struct {
	plugin string        // empty if either will do
	hash   password.Hash // zero if the password is empty, or only digest checks it
	empty  bool
	// digest is SHA256(SHA256(password)), which checks a caching_sha2 scramble.
	// Given only a hash, it is learnt at the first full login.
	digest atomic.Pointer[[sha256.Size]byte]
}

// NewAccount takes either a password or a hash, and optionally a plugin.
func NewAccount(plain, hash, plugin string) (a *Account, err error) {
	if err := password.CheckPlugin(cmp.Or(plugin, password.Native)); err != nil {
		return nil, err
	}
	a = &Account{plugin: plugin, empty: plain == "" && hash == ""}
	switch {
	case plain != "" && hash != "":
		return nil, errors.New("give a password or a password hash, not both")
	case plain != "":
		a.learn([]byte(plain))
		a.hash, err = password.New(password.Native, plain)
	case hash != "":
		if a.hash, err = password.Parse(hash); err != nil {
			return nil, err
		}
		if a.plugin = a.hash.Plugin(); plugin != "" && plugin != a.plugin {
			return nil, fmt.Errorf("the password hash is for %s, but the plugin is %s; leave the plugin out", a.plugin, plugin)
		}
	}
	return a, err
}

func (a *Account) learn(plain []byte) {
	once := sha256.Sum256(plain)
	a.digest.Store(new(sha256.Sum256(once[:])))
}

// Authenticator logs clients in. Any number may use it at once.
type Authenticator struct {
	Version    string
	Accounts   map[string]*Account
	TLS        *tls.Config
	RequireTLS bool
	Throttle   *password.Throttle
}

// Login takes a client at host:port from the greeting to the point where OK is due. What it
// returns with an error may name the user.
func (d *Authenticator) Login(ctx context.Context, c *wire.Conn, connectionID uint32, address string) (wire.Hello, error) {
	nonce := []byte(rand.Text()[:wire.NonceSize])
	c.WriteGreeting(d.Version, connectionID, nonce, password.Native)
	hello, err := d.readHello(c)
	if err != nil {
		return hello, err
	}
	if d.RequireTLS && c.TLS() == nil {
		return hello, wire.Errorf(erSecureTransportRequired,
			"Connections using insecure transport are prohibited while require_tls is on. Connect with TLS: on a replica, SOURCE_SSL=1.")
	}

	account := d.Accounts[hello.User]
	if account == nil {
		if account, err = NewAccount(rand.Text(), "", ""); err != nil {
			return hello, err
		}
	}
	plugin := cmp.Or(account.plugin, password.Native)
	if account.plugin == "" && hello.Plugin == password.CachingSHA2 {
		plugin = password.CachingSHA2
	}
	reply := hello.AuthReply
	// A client that prefers another plugin than the greeting's may have kept its reply back.
	if plugin != password.Native || cmp.Or(hello.Plugin, password.Native) != plugin {
		if hello.Capabilities&mysql.CLIENT_PLUGIN_AUTH == 0 {
			return hello, wire.Errorf(mysql.ER_NOT_SUPPORTED_AUTH_MODE, "Client does not support %s, which this user needs", plugin)
		}
		c.WriteAuthSwitch(plugin, nonce)
		if reply, err = exchange(c); err != nil {
			return hello, err
		}
	}

	var ok bool
	accept := func() {}
	using := "YES"
	switch {
	case len(reply) == 0 || string(reply) == "\x00":
		ok, using = account.empty, "NO"
	case account.empty:
	case plugin == password.Native:
		ok = account.hash.VerifyNativeReply(nonce, reply)
	default:
		if ok, accept, err = account.verifySHA2(c, nonce, reply); err != nil {
			return hello, err
		}
	}
	host, _, _ := net.SplitHostPort(address)
	if err := d.Throttle.Admit(ctx, address, hello.User, ok); err != nil {
		return hello, wire.Errorf(mysql.ER_ACCESS_DENIED_ERROR, "Access denied for user '%.48s'@'%s': %v", hello.User, host, err)
	}
	if !ok {
		return hello, wire.Errorf(mysql.ER_ACCESS_DENIED_ERROR, "Access denied for user '%.48s'@'%s' (using password: %s)", hello.User, host, using)
	}
	accept()
	return hello, nil
}

func (d *Authenticator) readHello(c *wire.Conn) (wire.Hello, error) {
	payload, err := exchange(c)
	if err == nil && wire.AsksForTLS(payload) {
		if err := c.StartTLS(d.TLS); err != nil {
			return wire.Hello{}, fmt.Errorf("%w: %w", ErrTLS, err)
		}
		payload, err = c.Read(maxPacket)
	}
	if err != nil {
		return wire.Hello{}, err
	}
	return wire.ParseHello(payload)
}

// ErrTLS marks a failed TLS handshake.
var ErrTLS = errors.New("TLS handshake failed")

func exchange(c *wire.Conn) ([]byte, error) {
	if err := c.Flush(); err != nil {
		return nil, err
	}
	return c.Read(maxPacket)
}

// verifySHA2 also returns what is left to do if the password is right, and which would show that it is.
func (a *Account) verifySHA2(c *wire.Conn, nonce, reply []byte) (ok bool, accept func(), err error) {
	if digest := a.digest.Load(); digest != nil {
		// After a switch of plugin, go-mysql's client takes the zero byte that ends the nonce for a part of it.
		for _, end := range []string{"", "\x00"} {
			mask := sha256.Sum256(slices.Concat(digest[:], nonce, []byte(end)))
			ok = ok || sha256.Sum256(mysql.Xor(reply, mask[:])) == *digest
		}
		return ok, func() { c.Write([]byte{mysql.MORE_DATE_HEADER, sha2FastOK}) }, nil
	}
	c.Write([]byte{mysql.MORE_DATE_HEADER, sha2NeedsFull})
	plain, err := exchange(c)
	if err == nil && c.TLS() == nil {
		plain, err = receiveEncrypted(c, nonce, plain)
	}
	if err != nil {
		return false, nil, err
	}
	plain = bytes.TrimSuffix(plain, []byte{0})
	return a.hash.Verify(string(plain)), func() { a.learn(plain) }, nil
}

var passwordKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, rsaBits) })

// receiveEncrypted gets a password over a plain connection. It returns nothing
// if the client did not use the server's key.
func receiveEncrypted(c *wire.Conn, nonce, request []byte) ([]byte, error) {
	if !bytes.Equal(request, []byte{sha2AskForKey}) {
		return nil, nil
	}
	key, err := passwordKey()
	if err != nil {
		return nil, err
	}
	public, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	if err != nil {
		return nil, err
	}
	c.Write(append([]byte{mysql.MORE_DATE_HEADER}, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})...))
	encrypted, err := exchange(c)
	if err != nil {
		return nil, err
	}
	masked, _ := rsa.DecryptOAEP(sha1.New(), nil, key, encrypted, nil) // what fails to decrypt is a wrong password
	return mysql.Xor(masked, nonce), nil
}

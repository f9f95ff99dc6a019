package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"
)

// Etcd says where the servers of one log elect their active one.
type Etcd struct {
	Endpoints []string // host:port
	Prefix    string
	User      string
	Password  Secret
	// Secure is set if the endpoints speak TLS. CA, Cert and Key are paths of PEM files.
	Secure        bool
	CA, Cert, Key string
	// PeerAddress is how the other servers reach this one.
	PeerAddress string
	// MinMirrors is how many mirrors must have synced a commit before it is served.
	MinMirrors int
	Lease      time.Duration
}

func (l Loader) mirror(to **Channel) Decoder {
	return func(n *Node) *Fault {
		if n.Shape == NullShape {
			return nil
		}
		c := DefaultChannel("mirror")
		c.Port, *to = 3307, &c
		if f := l.Link(&c, Fields{})(n); f != nil || c.Host != "" {
			return cmp.Or(f, n.Locate(cmp.Or(c.CheckLink(), c.TLS.Check())))
		}
		return n.Fault("there is no host; name the binweave to copy, as in host: weave1")
	}
}

func (l Loader) etcd(to **Etcd) Decoder {
	return func(n *Node) *Fault {
		if n.Shape == NullShape {
			return nil
		}
		e := &Etcd{Prefix: "/binweave", Lease: 2 * time.Second}
		*to = e
		decode := e.DecodeEndpoints
		if n.Shape == MapShape {
			decode = Section(l.WithPassword(&e.Password, Fields{
				"endpoints":    e.DecodeEndpoints,
				"prefix":       Text(&e.Prefix),
				"user":         Text(&e.User),
				"tls":          Section(Fields{"ca": l.PEMFile(&e.CA), "cert": l.PEMFile(&e.Cert), "key": l.PEMFile(&e.Key)}),
				"peer_address": Scalar(&e.PeerAddress, ParseDialAddress),
				"min_mirrors":  Number(&e.MinMirrors, 0, 8),
				"lease":        Scalar(&e.Lease, ParseDuration),
			}))
		}
		_, f := OnePassword(n)
		f = cmp.Or(f, decode(n))
		e.Secure, e.Prefix = e.Secure || e.CA+e.Cert != "", strings.TrimRight(e.Prefix, "/")
		return cmp.Or(f, n.Locate(e.check()))
	}
}

// DecodeEndpoints takes a list, or one value with commas as etcdctl does.
func (e *Etcd) DecodeEndpoints(n *Node) *Fault {
	var lists [][]string
	item := func(to *[]string) Decoder { return Required(Scalar(to, e.parseEndpoints)) }
	decode := List(&lists, item)
	if n.Shape == ScalarShape {
		lists = make([][]string, 1)
		decode = item(&lists[0])
	}
	f := decode(n)
	e.Endpoints = slices.Concat(lists...)
	return f
}

func (e *Etcd) parseEndpoints(text string) (all []string, err error) {
	for one := range strings.SplitSeq(strings.ToLower(text), ",") {
		one, secure := strings.CutPrefix(strings.TrimSuffix(strings.TrimSpace(one), "/"), "https://")
		if strings.Contains(one, "@") {
			return nil, errors.New("an endpoint takes no account; give user and password beside endpoints")
		}
		address, err := ParseDialAddress(strings.TrimPrefix(one, "http://"))
		if err != nil {
			return nil, fmt.Errorf("%s is not an endpoint; write host:port, as in etcd1:2379 or https://etcd1:2379", SafeQuote(one))
		}
		e.Secure, all = e.Secure || secure, append(all, address)
	}
	return all, nil
}

func (e *Etcd) check() *Fault {
	switch {
	case len(e.Endpoints) == 0:
		return Invalid("endpoints", "missing; list etcd's members, as in [etcd1:2379, etcd2:2379, etcd3:2379]")
	case (e.Cert == "") != (e.Key == ""):
		return Invalid("tls", HalfKeyPair)
	case e.Lease < 2*time.Second || e.Lease > time.Hour || e.Lease%time.Second != 0:
		return Invalid("lease", "%v is not allowed; write whole seconds from 2s to 1h", e.Lease)
	}
	return nil
}

func (c *Config) checkPeers(client bool) *Fault {
	switch _, err := ParseDialAddress(c.PeerAddress()); {
	case c.Mirror != nil && len(c.Channels) > 0:
		return Invalid("mirror", "channels are listed too; a mirror copies those of its source, so remove them or mirror")
	case c.Mirror != nil && c.Mirror.Source() == c.Listen:
		return Invalid("mirror", "%s is this server itself; name the one to copy", c.Mirror.Source())
	case c.Etcd == nil:
	case err != nil:
		return Invalid("etcd", "the other servers cannot reach this one at %s; set etcd.peer_address, or advertise", c.PeerAddress())
	case c.Mirror == nil && !client && !slices.ContainsFunc(c.Users, func(u User) bool { return u.Role == RoleAdmin && u.PasswordHash == "" }):
		return Invalid("etcd", "the servers log in to each other as an admin; add a user with role: admin and a password, the same on all")
	}
	return nil
}

// PeerAddress is how other servers of the log reach this one.
func (c *Config) PeerAddress() string {
	if c.Etcd != nil && c.Etcd.PeerAddress != "" {
		return c.Etcd.PeerAddress
	}
	return c.Advertise
}

// Login says how to log in to this server at an address: as an admin, if it
// has one with a password.
func (c *Config) Login(address string) (Endpoint, error) {
	users := slices.DeleteFunc(slices.Clone(c.Users), func(u User) bool { return u.PasswordHash != "" })
	if len(users) == 0 {
		return Endpoint{}, errors.New("the configuration has no user with a password to log in with; add one under users")
	}
	rank := func(u User) (n int) {
		if u.Password != "" {
			n += 2
		}
		if u.Role == RoleAdmin {
			n++
		}
		return n
	}
	user, login := slices.MaxFunc(users, func(a, b User) int { return rank(a) - rank(b) }), DefaultChannel("").Endpoint()
	if login.Host, login.Port, _ = splitAddress(address); net.ParseIP(login.Host).IsUnspecified() {
		login.Host = "localhost"
	}
	login.User, login.Password = user.Name, user.Password
	if c.RequireTLS {
		login.TLS.Mode = TLSRequired
	}
	return login, nil
}

// PeerLogin is Login for another server of the log. A mirror uses its source's account.
func (c *Config) PeerLogin(address string) (Endpoint, error) {
	if c.Mirror == nil {
		return c.Login(address)
	}
	login := c.Mirror.Endpoint()
	login.Host, login.Port, _ = splitAddress(address)
	return login, nil
}

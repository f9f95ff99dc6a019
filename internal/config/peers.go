package config

import (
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

func (l Loader) mirror(c *Channel) Decoder {
	*c = DefaultChannel("mirror")
	c.Port = 3307
	return l.Link(c, Fields{}).Then(func(n *Node) *Fault {
		if c.Host == "" {
			return n.Fault("there is no host; name the binweave to copy, as in host: weave1")
		}
		return c.Check()
	})
}

// etcd decodes a section, or its endpoints alone.
func (l Loader) etcd(e *Etcd) Decoder {
	*e = Etcd{Prefix: "/binweave", Lease: 2 * time.Second}
	section := l.WithPassword(&e.Password, Fields{
		"endpoints":    e.DecodeEndpoints,
		"prefix":       Scalar(&e.Prefix, func(s string) (string, error) { return strings.TrimRight(s, "/"), nil }),
		"user":         Text(&e.User),
		"tls":          Section(l.PEMFiles(&e.CA, &e.Cert, &e.Key)),
		"peer_address": Scalar(&e.PeerAddress, ParseDialAddress),
		"min_mirrors":  Number(&e.MinMirrors, 0, 8),
		"lease":        Scalar(&e.Lease, ParseLease),
	})
	return Decoder(func(n *Node) *Fault {
		if n.Shape == MapShape {
			return section(n)
		}
		return e.DecodeEndpoints(n)
	}).Then(e.Check("etcd's members, as in [etcd1:2379, etcd2:2379, etcd3:2379]"))
}

// DecodeEndpoints takes a list, or one value with commas as etcdctl does.
func (e *Etcd) DecodeEndpoints(n *Node) *Fault { return OneOrList(&e.Endpoints, e.parseEndpoints)(n) }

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

// Check is the last step in decoding e, and sets Secure if there are files for TLS. wanted describes the endpoints.
func (e *Etcd) Check(wanted string) Decoder {
	return func(*Node) *Fault {
		e.Secure = e.Secure || e.CA+e.Cert != ""
		if len(e.Endpoints) == 0 {
			return Invalid("endpoints", "missing; list %s", wanted)
		} else if (e.Cert == "") != (e.Key == "") {
			return Invalid("tls", halfKeyPair)
		}
		return nil
	}
}

// ParseLease reads how long a silent holder keeps what it holds.
func ParseLease(s string) (time.Duration, error) {
	d, err := ParseDuration(s)
	if err == nil && (d < 2*time.Second || d > time.Hour || d%time.Second != 0) {
		err = fmt.Errorf("%v is not allowed; write whole seconds from 2s to 1h", d)
	}
	return d, err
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

package config

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// Channel says how to read one node. Its JSON form holds the real password.
type Channel struct {
	Name         string        `json:"name"`
	Host         string        `json:"host,omitempty"`
	Port         int           `json:"port"`
	User         string        `json:"user,omitempty"`
	Password     Secret        `json:"password,omitempty"`
	Standbys     []string      `json:"standbys,omitempty"`   // host:port
	BinlogDir    string        `json:"binlog_dir,omitempty"` // instead of Host
	AutoPosition bool          `json:"auto_position"`        // by GTID whenever the node has GTIDs on
	Start        Start         `json:"start,omitzero"`
	TLS          ChannelTLS    `json:"tls"`
	Heartbeat    time.Duration `json:"heartbeat_ns"`
	SemiSync     bool          `json:"semi_sync,omitempty"`
	// PasswordFrom is set in a flow's links only.
	PasswordFrom Reference `json:"password_from,omitzero"`
	// Unpromoted is no key. A running channel sets it while Host is a standby that is not known to be promoted.
	Unpromoted bool `json:"-"`
}

// Start is where a channel that has taken nothing yet begins: after GTIDSet, or
// at Position in File. The zero Start is the node's oldest binlog.
type Start struct {
	GTIDSet  string `json:"gtid_set,omitempty"`
	File     string `json:"file,omitempty"`
	Position int64  `json:"position,omitempty"` // Load gives 4 to a File without one
}

// firstPosition is where the first event of a binlog file starts.
const firstPosition = 4

// DefaultChannel returns a channel that still lacks a host and user, or a folder.
func DefaultChannel(name string) Channel {
	return Channel{Name: name, Port: 3306, AutoPosition: true, TLS: ChannelTLS{Mode: TLSPreferred}, Heartbeat: time.Second}
}

// Endpoint returns how to log in to the channel's host.
func (c Channel) Endpoint() Endpoint {
	return Endpoint{Name: c.Name, Host: c.Host, Port: c.Port, User: c.User, Password: c.Password, TLS: c.TLS, Unpromoted: c.Unpromoted}
}

// Source names what the channel reads. No two channels may have the same.
func (c Channel) Source() string {
	if c.BinlogDir != "" {
		if dir, err := filepath.EvalSymlinks(c.BinlogDir); err == nil {
			return dir
		}
		return filepath.Clean(c.BinlogDir)
	}
	return c.Endpoint().Address()
}

// Addresses lists the host and then the standbys, as Source spells them.
func (c Channel) Addresses() []string {
	all := []string{c.Source()}
	for _, standby := range c.Standbys {
		host, port, _ := splitAddress(standby)
		all = append(all, Channel{Host: host, Port: port}.Source())
	}
	return all
}

// At returns the channel with the standby of that address and its host exchanged. Any other address changes nothing.
func (c Channel) At(address string) Channel {
	if i := slices.Index(c.Addresses(), address) - 1; i >= 0 {
		standby := c.Standbys[i]
		c.Standbys = slices.Clone(c.Standbys)
		c.Standbys[i] = JoinAddress(c.Host, c.Port)
		c.Host, c.Port, _ = splitAddress(standby)
	}
	return c
}

// Validate makes the checks that Load makes of one channel. It opens no file.
func (c Channel) Validate() error {
	if f := c.Check(); f != nil {
		if f.Key == "name" {
			return fmt.Errorf("channel %s", f)
		}
		return fmt.Errorf("channel %s: %s", c.Name, f)
	}
	return nil
}

func (l Loader) channel(c *Channel) Decoder {
	*c = DefaultChannel("")
	return l.Stream(c, Fields{
		"name":       Text(&c.Name),
		"binlog_dir": l.Path(&c.BinlogDir),
		"semi_sync":  Scalar(&c.SemiSync, ParseBool),
	}).Then(func(*Node) *Fault { return c.Check() })
}

// Stream is Link for a connection that reads a binlog.
func (l Loader) Stream(c *Channel, known Fields) Decoder {
	known["standbys"] = List(&c.Standbys, func(s *string) Decoder { return Scalar(s, ParseDialAddress) })
	known["auto_position"], known["heartbeat"] = Scalar(&c.AutoPosition, ParseBool), Scalar(&c.Heartbeat, ParseDuration)
	known["start"] = Section(Fields{
		"gtid_set": Scalar(&c.Start.GTIDSet, canonicalGTIDSet),
		"file":     Text(&c.Start.File),
		"position": Number(&c.Start.Position, firstPosition, math.MaxInt64),
	}).Then(func(*Node) *Fault {
		if c.Start.File != "" {
			c.Start.Position = cmp.Or(c.Start.Position, firstPosition)
		}
		return nil
	})
	return l.Link(c, known)
}

// Link decodes a section that has the keys of a connection besides those known.
func (l Loader) Link(c *Channel, known Fields) Decoder {
	known["host"], known["port"], known["user"] = Text(&c.Host), Number(&c.Port, 1, math.MaxUint16), Text(&c.User)
	mode, tls := "", l.PEMFiles(&c.TLS.CA, &c.TLS.Cert, &c.TLS.Key)
	tls["mode"] = Choice(&mode, TLSModes...)
	known["tls"] = Section(tls).Then(func(*Node) *Fault {
		if c.TLS.CA != "" {
			c.TLS.Mode = TLSVerifyIdentity
		}
		c.TLS.Mode = cmp.Or(mode, c.TLS.Mode)
		return nil
	})
	return l.WithPassword(&c.Password, known)
}

func canonicalGTIDSet(s string) (string, error) {
	set, err := binlog.ParseGTIDSet(s)
	if err != nil {
		return "", fmt.Errorf("%w; paste the node's @@gtid_executed, in quotes", err)
	}
	return set.String(), nil
}

var (
	namePattern = regexp.MustCompile(`^[\w.-]{1,64}$`)
	binlogName  = regexp.MustCompile(`^[^/\\\pC]+\.\d+$`)
)

// ParseName reads the name of a channel, a flow, a sink or a worker.
func ParseName(s string) (string, error) {
	if !namePattern.MatchString(s) || s == "." || s == ".." {
		return "", fmt.Errorf("%s is not allowed; use 1 to 64 ASCII letters, digits, _, - and ., and not . or .. alone", SafeQuote(s))
	}
	return s, nil
}

// Check returns the first fault of a channel, or nil.
func (c Channel) Check() *Fault {
	switch _, err := ParseName(c.Name); {
	case c.Name == "":
		return Invalid("name", "missing; give the channel a name, such as rw1")
	case err != nil:
		return Invalid("name", "%v", err)
	case c.BinlogDir != "" && c.Host != "":
		return Invalid("binlog_dir", "host is set too; keep host to connect to the node, or binlog_dir to read its files")
	case c.BinlogDir != "" && len(c.Standbys) > 0:
		return Invalid("standbys", "a channel that reads binlog_dir has no standbys; remove them")
	case !c.AutoPosition && len(c.Standbys) > 0:
		return Invalid("standbys", "auto_position is off, and a position means nothing on another server; turn it on, or remove them")
	case c.BinlogDir != "" && c.SemiSync:
		return Invalid("semi_sync", "a channel that reads binlog_dir has no connection to acknowledge on; remove it")
	}
	for _, check := range []func() *Fault{c.CheckLink, c.Start.check, c.TLS.Check} {
		if f := check(); f != nil {
			return f
		}
	}
	return CheckInterval("heartbeat", c.Heartbeat)
}

// CheckLink is Check for the host, the standbys and the user alone.
func (c Channel) CheckLink() *Fault {
	if c.BinlogDir != "" {
		return nil
	}
	switch host, port, hasPort := splitAddress(c.Host); {
	case c.Host == "":
		return Invalid("host", "missing; give the node's host, or binlog_dir to read its files")
	case hasPort && host != "":
		return Invalid("host", "the port has a key of its own; write host: %s and port: %d", host, port)
	case !IsHost(c.Host):
		return Invalid("host", "%s is not a host; write a name or an IP address alone, as in db1, 10.0.0.5 or ::1", SafeQuote(c.Host))
	case c.Port < 1 || c.Port > math.MaxUint16:
		return Invalid("port", "%d is not allowed; write a whole number from 1 to 65535", c.Port)
	case c.Start.GTIDSet != "" && !c.AutoPosition:
		return Invalid("start.gtid_set", "auto_position is off; turn it on, or start at a file and position")
	}
	for i, standby := range c.Standbys {
		if _, err := ParseDialAddress(standby); err != nil {
			return Invalid("standbys", "%v", err)
		}
		if all := c.Addresses(); all[i+1] == all[0] {
			return Invalid("standbys", "%s is the channel's own host; list only its replicas", SafeQuote(standby))
		} else if slices.Index(all, all[i+1]) <= i {
			return Invalid("standbys", "%s is listed twice; remove one", SafeQuote(standby))
		}
	}
	return checkUserName("user", c.User)
}

func (s Start) check() *Fault {
	switch {
	case s.GTIDSet != "" && (s.File != "" || s.Position != 0):
		return Invalid("start", "there are two starts; keep gtid_set, or file with position")
	case s.File == "" && s.Position != 0:
		return Invalid("start.position", "there is no file; add one, as in file: binlog.000042")
	case s.File != "" && !binlogName.MatchString(s.File):
		return Invalid("start.file", "%s is not the name of a binlog; write one such as binlog.000042, with no folder or position", SafeQuote(s.File))
	case s.Position != 0 && s.Position < firstPosition:
		return Invalid("start.position", "%d is before the first event; write 4 or more", s.Position)
	}
	if _, err := canonicalGTIDSet(s.GTIDSet); err != nil {
		return Invalid("start.gtid_set", "%v", err)
	}
	return nil
}

package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strings"

	common "github.com/binweave/binweave/internal/config"
)

// account decodes a section that has a user, a password and tls besides the keys known.
// TLS is as plain says unless the section has that key.
func (l loader) account(to *Link, plain string, known common.Fields) common.Decoder {
	t, mode := &to.TLS, ""
	t.Mode = plain
	keys := l.PEMFiles(&t.CA, &t.Cert, &t.Key)
	keys["mode"] = common.Choice(&mode, common.TLSModes...)
	known["tls"] = func(n *common.Node) *common.Fault {
		on, decode := !n.Blank(), common.Section(keys)
		if n.Shape == common.ScalarShape {
			decode = common.Scalar(&on, common.ParseBool)
		}
		f := decode(n)
		if on {
			t.Mode = cmp.Or(mode, common.TLSVerifyIdentity)
		} else if !n.Blank() {
			t.Mode = common.TLSDisabled
		}
		return f
	}
	known["user"] = common.Text(&to.User)
	return l.WithPassword(&to.Password, known).Then(func(n *common.Node) *common.Fault {
		if t.Mode == common.TLSPreferred && plain != common.TLSPreferred {
			return common.Invalid("tls.mode", "this kind of server has no way to offer TLS; write disabled, required, verify_ca or verify_identity")
		}
		to.PasswordFrom = l.reference(n)
		return t.Check()
	})
}

// reference returns where a section's password is read from.
func (l loader) reference(n *common.Node) (r common.Reference) {
	if from := n.Find("password_env"); from != nil {
		r.Env = strings.TrimSpace(from.Text)
	} else if from := n.Find("password_file"); from != nil {
		r.File, _ = l.Absolute(strings.TrimSpace(from.Text)) // only a client comes here with a bad one
	}
	return r
}

// addressOn reads host:port, or a host alone if there is a usual port.
func addressOn(usual int) func(string) (string, error) {
	return func(s string) (string, error) {
		if usual != 0 && common.IsHost(s) && strings.Trim(s, "0123456789") != "" {
			return common.JoinAddress(s, usual), nil
		} else if address, err := common.ParseDialAddress(s); err == nil {
			return address, nil
		}
		return "", fmt.Errorf("%s is not an address; write host:port, as in host1:%d, and give any user and password by their own keys", common.SafeQuote(s), cmp.Or(usual, 7400))
	}
}

func oneAddress(to *Link, parse func(string) (string, error)) common.Decoder {
	return common.Scalar(&to.Addresses, func(s string) ([]string, error) {
		address, err := parse(s)
		return []string{address}, err
	})
}

func parseURL(s string) (string, error) {
	if !strings.Contains(s, "://") {
		s = "http://" + s
	}
	u, err := url.Parse(s)
	switch {
	case err == nil && u.User != nil:
		return "", errors.New("the URL holds an account; give user and password by their own keys")
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || !common.IsHost(u.Hostname()) || u.RawQuery != "" || u.Fragment != "":
		return "", errors.New("this is not a server's URL; write one such as https://search1:9200")
	}
	return strings.TrimRight(u.String(), "/"), nil
}

// remote decodes either end of a link between two Morays, whose address has the key named.
func (l loader) remote(to *Link, key string, known common.Fields) common.Decoder {
	t := &to.TLS
	known["tls"] = common.Section(l.PEMFiles(&t.CA, &t.Cert, &t.Key))
	return l.WithPassword(&to.Password, known).Then(func(n *common.Node) *common.Fault {
		const least = 16
		to.PasswordFrom = l.reference(n)
		switch hasPassword := n.HasPassword(); {
		case len(to.Addresses) == 0:
			return common.Invalid(key, "missing; write the receiving Moray's host and port, as in %s: 10.2.0.5:7400", key)
		case hasPassword == (*t != common.ChannelTLS{}):
			return common.Invalid("password", "the two ends must know each other; give both the same password, or else tls with ca, cert and key")
		case !hasPassword && (t.CA == "" || t.Cert == "" || t.Key == ""):
			return common.Invalid("tls", "each end shows a certificate and checks the other's; give ca, cert and key")
		case hasPassword && len(to.Password) < least && (!l.Client || to.PasswordFrom == common.Reference{}):
			return common.Invalid("password", "it is short enough to guess; use %d random characters or more, as `openssl rand -hex 16` prints", least)
		}
		return nil
	})
}

var usualPorts = map[string]int{DialectPostgres: 5432, DialectMySQL: 3306, DialectOracle: 1521}

// database decodes one that is reached by SQL.
func (l loader) database(link *Link, db *Database, known common.Fields) common.Decoder {
	var host string
	var port int
	known["dialect"] = common.Scalar(&db.Dialect, func(s string) (string, error) {
		s = strings.Replace(strings.ToLower(s), "postgresql", DialectPostgres, 1)
		return s, common.CheckChoice(s, []string{DialectPostgres, DialectMySQL, DialectDb2, DialectOracle})
	})
	known["host"], known["port"] = common.Text(&host), common.Number(&port, 1, math.MaxUint16)
	known["database"], known["odbc"] = common.Text(&db.Name), common.Verbatim(&db.ODBC)
	return l.account(link, common.TLSPreferred, known).Then(func(n *common.Node) *common.Fault {
		switch {
		case db.Dialect == "":
			return common.Invalid("dialect", "missing; write one of postgres, mysql, db2, oracle")
		case db.ODBC != "" && (host+db.Name != "" || port != 0 || n.Find("tls") != nil):
			return common.Invalid("odbc", "the connection string stands for host, port, database and tls; remove those")
		case db.ODBC != "":
			return nil
		case db.Dialect == DialectDb2:
			return common.Invalid("odbc", `missing; Db2 is reached through ODBC, as in odbc: "DSN=sample"`)
		case db.Name == "" && db.Dialect != DialectMySQL:
			return common.Invalid("database", "missing; name the database or, for Oracle, the service")
		case host == "":
			return common.Invalid("host", "missing; name the server, as in host: db1")
		}
		server := common.Channel{Host: host, Port: cmp.Or(port, usualPorts[db.Dialect]), User: link.User}
		link.Addresses = []string{common.JoinAddress(host, server.Port)}
		return server.CheckLink()
	})
}

// redis decodes a server or a group of them. It may be left out if the section has the key instead.
func (l loader) redis(link *Link, group *Sentinel, instead string, known common.Fields) common.Decoder {
	known["address"] = oneAddress(link, addressOn(6379))
	known["sentinel"] = func(n *common.Node) *common.Fault {
		f := l.account(&group.Link, common.TLSDisabled, common.Fields{
			"addresses": several(&group.Addresses, addressOn(26379)), "master": common.Text(&group.Master),
		})(n)
		if f == nil && (len(group.Addresses) == 0 || group.Master == "") {
			return n.Fault("addresses or master is missing; write both, as in {addresses: [s1, s2, s3], master: mymaster}")
		}
		return f
	}
	return l.account(link, common.TLSDisabled, known).Then(func(n *common.Node) *common.Fault {
		var ways []string
		for _, key := range []string{"address", "sentinel", instead} {
			if way := n.Find(key); way != nil && !way.Blank() {
				ways = append(ways, key)
			}
		}
		if len(ways) == 0 {
			return common.Invalid("address", "missing; name the server, as in address: redis1:6379, or its group under sentinel")
		} else if len(ways) > 1 {
			return common.Invalid(ways[1], "%s is set too; keep one", ways[0])
		}
		return nil
	})
}

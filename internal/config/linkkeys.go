package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strings"
)

// account decodes a section that has a password and tls besides the keys known.
// TLS is as plain says unless the section has that key.
func (l loader) account(to *Link, plain string, known fields) decoder {
	return func(n *node) *fault {
		t, mode := &to.TLS, ""
		keys := section(fields{"mode": choice(&mode, tlsModes...), "ca": l.pemFile(&t.CA), "cert": l.pemFile(&t.Cert), "key": l.pemFile(&t.Key)})
		t.Mode = plain
		known["tls"] = func(n *node) *fault {
			on := !n.blank()
			decode := keys
			if n.shape == scalarShape {
				decode = scalar(&on, parseBool)
			}
			f := decode(n)
			if on {
				t.Mode = cmp.Or(mode, TLSVerifyIdentity)
			} else if !n.blank() {
				t.Mode = TLSDisabled
			}
			return f
		}
		_, f := onePassword(n)
		if f = cmp.Or(f, section(l.withPassword(&to.Password, known))(n)); f != nil {
			return f
		} else if t.Mode == TLSPreferred && plain != TLSPreferred {
			return n.locate(invalid("tls.mode", "this kind of server has no way to offer TLS; write disabled, required, verify_ca or verify_identity"))
		}
		to.PasswordFrom = l.reference(n)
		return n.locate(t.check())
	}
}

// reference returns where a section's password is read from.
func (l loader) reference(n *node) (r Reference) {
	if from := n.find("password_env"); from != nil {
		r.Env = strings.TrimSpace(from.text)
	} else if from := n.find("password_file"); from != nil {
		r.File, _ = l.absolute(strings.TrimSpace(from.text)) // only a client comes here with a bad one
	}
	return r
}

// addressOn reads host:port, or a host alone if there is a usual port.
func addressOn(usual int) func(string) (string, error) {
	return func(s string) (string, error) {
		if usual != 0 && isHost(s) && strings.Trim(s, "0123456789") != "" {
			return joinAddress(s, usual), nil
		} else if address, err := parseDialAddress(s); err == nil {
			return address, nil
		}
		return "", fmt.Errorf("%s is not an address; write host:port, as in host1:%d, and give any user and password by their own keys", shown(s), cmp.Or(usual, 7400))
	}
}

func oneAddress(to *Link, parse func(string) (string, error)) decoder {
	return scalar(&to.Addresses, func(s string) ([]string, error) {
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
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || !isHost(u.Hostname()) || u.RawQuery != "" || u.Fragment != "":
		return "", errors.New("this is not a server's URL; write one such as https://search1:9200")
	}
	return strings.TrimRight(u.String(), "/"), nil
}

// remote decodes either end of a link between two Morays, whose address has the key named.
func (l loader) remote(to *Link, key string, known fields) decoder {
	return func(n *node) *fault {
		t := &to.TLS
		known["tls"] = section(fields{"ca": l.pemFile(&t.CA), "cert": l.pemFile(&t.Cert), "key": l.pemFile(&t.Key)})
		hasPassword, f := onePassword(n)
		if f = cmp.Or(f, section(l.withPassword(&to.Password, known))(n)); f != nil {
			return f
		}
		const least = 16
		switch to.PasswordFrom = l.reference(n); {
		case len(to.Addresses) == 0:
			f = invalid(key, "missing; write the receiving Moray's host and port, as in %s: 10.2.0.5:7400", key)
		case hasPassword == (*t != ChannelTLS{}):
			f = invalid("password", "the two ends must know each other; give both the same password, or else tls with ca, cert and key")
		case !hasPassword && (t.CA == "" || t.Cert == "" || t.Key == ""):
			f = invalid("tls", "each end shows a certificate and checks the other's; give ca, cert and key")
		case hasPassword && len(to.Password) < least && (!l.client || to.PasswordFrom == Reference{}):
			f = invalid("password", "it is short enough to guess; use %d random characters or more, as `openssl rand -hex 16` prints", least)
		}
		return n.locate(f)
	}
}

var usualPorts = map[string]int{DialectPostgres: 5432, DialectMySQL: 3306, DialectOracle: 1521}

// database decodes one that is reached by SQL.
func (l loader) database(link *Link, db *Database, known fields) decoder {
	return func(n *node) *fault {
		var host string
		var port int
		known["dialect"] = scalar(&db.Dialect, func(s string) (string, error) {
			s = strings.Replace(strings.ToLower(s), "postgresql", DialectPostgres, 1)
			return s, checkChoice(s, []string{DialectPostgres, DialectMySQL, DialectDb2, DialectOracle})
		})
		known["host"], known["port"], known["user"] = text(&host), number(&port, 1, math.MaxUint16), text(&link.User)
		known["database"], known["odbc"] = text(&db.Name), verbatim(&db.ODBC)
		f := l.account(link, TLSPreferred, known)(n)
		switch {
		case f != nil:
			return f
		case db.Dialect == "":
			f = invalid("dialect", "missing; write one of postgres, mysql, db2, oracle")
		case db.ODBC != "" && (host+db.Name != "" || port != 0 || n.find("tls") != nil):
			f = invalid("odbc", "the connection string stands for host, port, database and tls; remove those")
		case db.ODBC != "":
		case db.Dialect == DialectDb2:
			f = invalid("odbc", `missing; Db2 is reached through ODBC, as in odbc: "DSN=sample"`)
		case db.Name == "" && db.Dialect != DialectMySQL:
			f = invalid("database", "missing; name the database or, for Oracle, the service")
		case host == "":
			f = invalid("host", "missing; name the server, as in host: db1")
		default:
			server := Channel{Host: host, Port: cmp.Or(port, usualPorts[db.Dialect]), User: link.User}
			link.Addresses, f = []string{joinAddress(host, server.Port)}, server.checkLink()
		}
		return n.locate(f)
	}
}

// redis decodes a server or a group of them. It may be left out if the section has the key instead.
func (l loader) redis(link *Link, group *Sentinel, instead string, known fields) decoder {
	return func(n *node) *fault {
		known["address"], known["user"] = oneAddress(link, addressOn(6379)), text(&link.User)
		known["sentinel"] = func(n *node) *fault {
			f := l.account(&group.Link, TLSDisabled, fields{
				"addresses": several(&group.Addresses, addressOn(26379)), "master": text(&group.Master), "user": text(&group.User),
			})(n)
			if f == nil && (len(group.Addresses) == 0 || group.Master == "") {
				return n.fault("addresses or master is missing; write both, as in {addresses: [s1, s2, s3], master: mymaster}")
			}
			return f
		}
		if f := l.account(link, TLSDisabled, known)(n); f != nil {
			return f
		}
		var ways []string
		for _, key := range []string{"address", "sentinel", instead} {
			if way := n.find(key); way != nil && !way.blank() {
				ways = append(ways, key)
			}
		}
		if len(ways) == 0 {
			return n.locate(invalid("address", "missing; name the server, as in address: redis1:6379, or its group under sentinel"))
		} else if len(ways) > 1 {
			return n.locate(invalid(ways[1], "%s is set too; keep one", ways[0]))
		}
		return nil
	}
}

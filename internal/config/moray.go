package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// LoadMoray reads the file for a worker, which needs every secret and script that it names.
func LoadMoray(path string) (*Moray, error) { return load(path, false, loader.moray) }

// LoadMorayClient is LoadClient for Moray. A script that cannot be read is left empty too.
func LoadMorayClient(path string) (*Moray, error) { return load(path, true, loader.moray) }

// LoadMorayStore passes over the flows, so that a slip in one does not keep an operator from the rest.
func LoadMorayStore(path string) (*Moray, error) {
	return load(path, true, func(l loader, root *node) (*Moray, *fault) {
		if flows := root.find("flows"); flows != nil {
			flows.shape, flows.items = nullShape, nil
		}
		return l.moray(root)
	})
}

// FindMoray returns the usual file or, if that is missing or a server's, a moray.yaml beside it.
func FindMoray(usual string) string {
	other := filepath.Join(filepath.Dir(usual), "moray.yaml")
	if _, err := os.Stat(other); err != nil {
		return usual
	}
	data, err := readSmallFile(usual)
	if root, f := parseDocument(data); errors.Is(err, fs.ErrNotExist) || f == nil && firstOf(root, morayKeys) == nil {
		return other
	}
	return usual
}

// These tell the two kinds of file apart.
var (
	morayKeys  = []string{"flows", "store", "worker"}
	serverKeys = []string{"channels", "users", "listen", "mirror", "server_id", "http"}
)

func firstOf(root *node, keys []string) *node {
	for _, key := range keys {
		if n := root.find(key); n != nil {
			return n
		}
	}
	return nil
}

func (l loader) moray(root *node) (*Moray, *fault) {
	if key := firstOf(root, serverKeys); key != nil && firstOf(root, morayKeys) == nil {
		return nil, key.fault("this is a server's configuration, since it has %s; Moray has a file of its own, with flows: name it with --config, or call it moray.yaml", key.key)
	}
	host, _ := os.Hostname() // the process id is something to go by
	m := &Moray{
		DataDir: filepath.Join(l.dir, "moray-data"), LogLevel: "info", Worker: fmt.Sprintf("%s-%d", host, os.Getpid()),
		Store: Store{Type: TypeFile, Lease: 5 * time.Second}, Standby: root.find("flows") == nil,
	}
	if f := section(fields{
		"data_dir":  l.path(&m.DataDir),
		"log_level": choice(&m.LogLevel, "debug", "info", "warn", "error"),
		"worker":    scalar(&m.Worker, parseName),
		"store":     typed(l, &m.Store, &m.Store.Type, storeTypes),
		"http":      listenAddress(&m.HTTP),
		"http_tls":  l.keyPair(&m.HTTPTLS),
		"users":     list(&m.Users, l.user),
		"flows":     list(&m.Flows, l.flow),
	})(root); f != nil {
		return nil, f
	}
	return m, cmp.Or(
		unique(root, "users", m.Users, "name", func(u User) string { return u.Name }),
		unique(root, "flows", m.Flows, "name, ignoring letter case", func(f Flow) string { return strings.ToLower(f.Name) }),
	)
}

func parseName(s string) (string, error) {
	if !channelName.MatchString(s) || s == "." || s == ".." {
		return "", fmt.Errorf("%s is not allowed; use 1 to 64 ASCII letters, digits, _, - and ., and not . or .. alone", shown(s))
	}
	return s, nil
}

// types holds, for each value of the key type, how to decode a section that has its keys besides those known.
type types[T any] map[string]func(l loader, to *T, known fields) decoder

func typed[T any](l loader, to *T, name *string, all types[T]) decoder {
	return typedWith(l, to, name, all, fields{})
}

func typedWith[T any](l loader, to *T, name *string, all types[T], known fields) decoder {
	return func(n *node) *fault {
		names, key := slices.Sorted(maps.Keys(all)), n.find("type")
		switch {
		case n.shape == nullShape:
			return nil
		case n.shape != mapShape:
			return n.fault("expected keys with values; write them as in {type: %s, …}, with a space after each colon", names[0])
		case key == nil || key.blank():
			return n.locate(invalid("type", "missing; write one of %s", strings.Join(names, ", ")))
		}
		known["type"] = choice(name, names...)
		if f := known["type"](key); f != nil {
			f.key = "type"
			return f
		}
		return all[*name](l, to, known)(n)
	}
}

var storeTypes = types[Store]{
	TypeFile: func(_ loader, _ *Store, known fields) decoder { return section(known) },
	TypeMySQL: func(l loader, s *Store, known fields) decoder {
		known["lease"] = scalar(&s.Lease, parseLease)
		return l.server(&s.MySQL, l.link, known)
	},
	TypeEtcd: func(l loader, s *Store, known fields) decoder {
		e := &s.Ensemble
		known["tls"] = section(fields{"ca": l.pemFile(&e.CA), "cert": l.pemFile(&e.Cert), "key": l.pemFile(&e.Key)})
		return l.ensemble(s, "2379", known)
	},
	TypeZooKeeper: func(l loader, s *Store, known fields) decoder {
		return func(n *node) *fault {
			if f := l.ensemble(s, "2181", known)(n); f != nil || !s.Ensemble.Secure {
				return f
			}
			return n.locate(invalid("endpoints", "Moray speaks no TLS to ZooKeeper; write host:port of its plain client port"))
		}
	},
}

func parseLease(s string) (time.Duration, error) {
	d, err := parseDuration(s)
	if err == nil && (d < 2*time.Second || d > time.Hour || d%time.Second != 0) {
		err = fmt.Errorf("%v is not allowed; write whole seconds from 2s to 1h", d)
	}
	return d, err
}

// ensemble decodes what etcd and ZooKeeper have in common.
func (l loader) ensemble(s *Store, port string, known fields) decoder {
	return func(n *node) *fault {
		e := &s.Ensemble
		e.Prefix = "/moray"
		known["prefix"], known["user"], known["lease"] = scalar(&e.Prefix, parseKeyPrefix), text(&e.User), scalar(&s.Lease, parseLease)
		known["endpoints"] = func(n *node) *fault {
			f := e.endpoints(n)
			if f != nil && s.Type == TypeZooKeeper {
				f.message = strings.Replace(f.message, "etcd1:2379 or https://etcd1:2379", "zk1:2181, and any path as prefix", 1)
			}
			return f
		}
		hasPassword, f := onePassword(n)
		f = cmp.Or(f, section(l.withPassword(&e.Password, known))(n))
		switch e.Secure = e.Secure || e.CA+e.Cert != ""; {
		case f != nil:
			return f
		case len(e.Endpoints) == 0:
			f = invalid("endpoints", "missing; list the servers, as in [host1:%s, host2:%[1]s, host3:%[1]s]", port)
		case (e.Cert == "") != (e.Key == ""):
			f = invalid("tls", halfKeyPair)
		case hasPassword != (e.User != ""):
			f = invalid("user", "only one of user and password is set; give both or neither")
		}
		return n.locate(f)
	}
}

func parseKeyPrefix(s string) (string, error) {
	s = strings.Trim(s, "/")
	for part := range strings.SplitSeq(s, "/") {
		if _, err := parseName(part); err != nil {
			return "", errors.New("this is not a prefix; write a path of ASCII letters, digits, _, - and ., as in /moray/east")
		}
	}
	return "/" + s, nil
}

// server decodes a MySQL server that Moray logs in to, by loader.link or loader.stream.
func (l loader) server(c *Channel, keys func(*Channel, fields) decoder, known fields) decoder {
	return func(n *node) *fault {
		*c = DefaultChannel("")
		if f := keys(c, known)(n); f != nil {
			return f
		} else if c.Host == "" {
			return n.locate(invalid("host", "missing; name the server, as in host: db1"))
		}
		c.PasswordFrom = l.reference(n)
		named := *c
		named.Name = "server"
		return n.locate(named.check())
	}
}

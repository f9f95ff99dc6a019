// Package config reads Moray's configuration file, and flows that are posted to a worker.
// It makes the same promises as the shared package config, whose decoder it uses.
//
// docs/moray-configuration.md is the reference for every key.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	common "github.com/binweave/binweave/internal/config"
)

// loader adds the decoders of Moray's own sections.
type loader struct{ common.Loader }

// LoadMoray reads the file for a worker, which needs every secret and script that it names.
func LoadMoray(path string) (*Moray, error) { return common.LoadFile(path, false, decode) }

// LoadMorayClient is LoadClient for Moray. A script that cannot be read is left empty too.
func LoadMorayClient(path string) (*Moray, error) { return common.LoadFile(path, true, decode) }

// LoadMorayStore skips the flows, so that a typo in one does not keep an operator from the rest.
func LoadMorayStore(path string) (*Moray, error) {
	return common.LoadFile(path, true, func(l common.Loader, root *common.Node) (*Moray, *common.Fault) {
		if flows := root.Find("flows"); flows != nil {
			flows.Shape, flows.Items = common.NullShape, nil
		}
		return decode(l, root)
	})
}

// FindMoray returns the usual file or, if that is missing or a server's, a moray.yaml beside it.
func FindMoray(usual string) string {
	other := filepath.Join(filepath.Dir(usual), "moray.yaml")
	if _, err := os.Stat(other); err != nil {
		return usual
	}
	data, err := common.ReadSmallFile(usual)
	if root, f := common.ParseDocument(data); errors.Is(err, fs.ErrNotExist) || f == nil && common.FirstOf(root, common.MorayKeys) == nil {
		return other
	}
	return usual
}

func decode(base common.Loader, root *common.Node) (*Moray, *common.Fault) {
	l := loader{base}
	if key := common.FirstOf(root, common.ServerKeys); key != nil && common.FirstOf(root, common.MorayKeys) == nil {
		return nil, key.Fault("this is a server's configuration, since it has %s; Moray has a file of its own, with flows: name it with --config, or call it moray.yaml", key.Key)
	}
	host, _ := os.Hostname() // the process id is something to go by
	m := &Moray{
		DataDir: filepath.Join(l.Dir, "moray-data"), LogLevel: "info", Worker: fmt.Sprintf("%s-%d", host, os.Getpid()),
		Store: Store{Type: TypeFile, Lease: 5 * time.Second}, Standby: root.Find("flows") == nil,
	}
	return m, common.Section(common.Fields{
		"data_dir":  l.Path(&m.DataDir),
		"log_level": common.Choice(&m.LogLevel, "debug", "info", "warn", "error"),
		"worker":    common.Scalar(&m.Worker, common.ParseName),
		"store":     typed(l, &m.Store, &m.Store.Type, storeTypes, common.Fields{}),
		"http":      common.ListenAddress(&m.HTTP),
		"http_tls":  l.KeyPair(&m.HTTPTLS),
		"users":     common.List(&m.Users, l.User),
		"flows":     common.List(&m.Flows, l.flow),
	}).Then(
		common.Unique("users", &m.Users, "name", func(u common.User) string { return u.Name }),
		common.Unique("flows", &m.Flows, "name, ignoring letter case", func(f Flow) string { return strings.ToLower(f.Name) }),
	)(root)
}

// types holds, for each value of the key type, how to decode a section that has its keys besides those known.
type types[T any] map[string]func(l loader, to *T, known common.Fields) common.Decoder

// typed decodes a section by its key type, which it stores in name.
func typed[T any](l loader, to *T, name *string, all types[T], known common.Fields) common.Decoder {
	return func(n *common.Node) *common.Fault {
		names, key := slices.Sorted(maps.Keys(all)), n.Find("type")
		switch {
		case n.Shape == common.NullShape:
			return nil
		case n.Shape != common.MapShape:
			return n.Fault("expected keys with values; write them as in {type: %s, …}, with a space after each colon", names[0])
		case key == nil || key.Blank():
			return common.Invalid("type", "missing; write one of %s", strings.Join(names, ", "))
		}
		known["type"] = common.Choice(name, names...)
		if f := known["type"](key); f != nil {
			f.Key = "type"
			return f
		}
		return all[*name](l, to, known)(n)
	}
}

var storeTypes = types[Store]{
	TypeFile: func(_ loader, _ *Store, known common.Fields) common.Decoder { return common.Section(known) },
	TypeMySQL: func(l loader, s *Store, known common.Fields) common.Decoder {
		known["lease"] = common.Scalar(&s.Lease, common.ParseLease)
		return l.server(&s.MySQL, l.Link, known)
	},
	TypeEtcd: func(l loader, s *Store, known common.Fields) common.Decoder {
		e := &s.Ensemble
		known["tls"] = common.Section(l.PEMFiles(&e.CA, &e.Cert, &e.Key))
		return l.ensemble(s, "2379", known)
	},
	TypeZooKeeper: func(l loader, s *Store, known common.Fields) common.Decoder {
		return l.ensemble(s, "2181", known).Then(func(*common.Node) *common.Fault {
			if s.Ensemble.Secure {
				return common.Invalid("endpoints", "Moray speaks no TLS to ZooKeeper; write host:port of its plain client port")
			}
			return nil
		})
	},
}

// ensemble decodes what etcd and ZooKeeper have in common.
func (l loader) ensemble(s *Store, port string, known common.Fields) common.Decoder {
	e := &s.Ensemble
	e.Prefix = "/moray"
	known["prefix"], known["user"], known["lease"] = common.Scalar(&e.Prefix, parseKeyPrefix), common.Text(&e.User), common.Scalar(&s.Lease, common.ParseLease)
	known["endpoints"] = func(n *common.Node) *common.Fault {
		f := e.DecodeEndpoints(n)
		if f != nil && s.Type == TypeZooKeeper {
			f.Message = strings.Replace(f.Message, "etcd1:2379 or https://etcd1:2379", "zk1:2181, and any path as prefix", 1)
		}
		return f
	}
	wanted := fmt.Sprintf("the servers, as in [host1:%s, host2:%[1]s, host3:%[1]s]", port)
	return l.WithPassword(&e.Password, known).Then(e.Check(wanted), func(n *common.Node) *common.Fault {
		if n.HasPassword() != (e.User != "") {
			return common.Invalid("user", "only one of user and password is set; give both or neither")
		}
		return nil
	})
}

func parseKeyPrefix(s string) (string, error) {
	s = strings.Trim(s, "/")
	for part := range strings.SplitSeq(s, "/") {
		if _, err := common.ParseName(part); err != nil {
			return "", errors.New("this is not a prefix; write a path of ASCII letters, digits, _, - and ., as in /moray/east")
		}
	}
	return "/" + s, nil
}

// server decodes a MySQL server that Moray logs in to, by Loader.Link or Loader.Stream.
func (l loader) server(c *common.Channel, keys func(*common.Channel, common.Fields) common.Decoder, known common.Fields) common.Decoder {
	*c = common.DefaultChannel("")
	return keys(c, known).Then(func(n *common.Node) *common.Fault {
		if c.Host == "" {
			return common.Invalid("host", "missing; name the server, as in host: db1")
		}
		c.PasswordFrom = l.reference(n)
		named := *c
		named.Name = "server"
		return named.Check()
	})
}

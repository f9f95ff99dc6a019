package binlogserver_test

import (
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/password"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// accounts gives the server a user for each way to state the same password.
func accounts(o *binlogserver.Options) {
	o.Users = []config.User{
		{Name: "either", Password: secret},
		{Name: "native", Password: secret, Plugin: password.Native},
		{Name: "sha2", Password: secret, Plugin: password.CachingSHA2},
		{Name: "native_hash", PasswordHash: config.Secret(must(password.New(password.Native, secret)).Text())},
		{Name: "sha2_hash", PasswordHash: config.Secret(must(password.New(password.CachingSHA2, secret)).Text())},
		{Name: "open"},
	}
}

// logsIn checks that the shell gets in as the user, or with want, how it is refused.
func (s *source) logsIn(version, user, want string, options ...string) {
	s.Helper()
	out, err := s.tool(version, "mysql", nil, append([]string{"--user=" + user, "--skip-column-names", "--execute=SELECT CURRENT_USER()"}, options...)...)
	if want == "" && (err != nil || out != user+"@%\n") || want != "" && !strings.Contains(fmt.Sprint(err), want) {
		s.Errorf("mysql %s as %s with %v: got %q, %v; want %q", version, user, options, out, err, want)
	}
}

func TestShellLogsInWithEitherPlugin(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, version string) {
		for _, transport := range []string{"--ssl-mode=REQUIRED", "--ssl-mode=DISABLED"} {
			s := serve(t, accounts)
			for _, user := range []string{"either", "native", "sha2", "native_hash", "sha2_hash"} {
				if version == mysqltest.V57 && strings.HasPrefix(user, "sha2") {
					s.logsIn(version, user, "ERROR 2059", transport) // it lacks the plugin
					continue
				}
				// Wrong and right before a full login has filled the cache, and after.
				for _, key := range []string{"--loose-get-server-public-key", "--comments"} {
					s.logsIn(version, user, "ERROR 1045", transport, key, "--password=wrong")
					s.logsIn(version, user, "", transport, key)
				}
			}
			s.logsIn(version, "either", "(using password: NO)", transport, "--password=")
			s.logsIn(version, "nobody", "ERROR 1045", transport)
			s.logsIn(version, "open", "", transport, "--password=")
			s.logsIn(version, "open", "ERROR 1045", transport)
		}
		if version != mysqltest.V57 {
			serve(t, accounts).logsIn(version, "sha2_hash", "ERROR 2061", "--ssl-mode=DISABLED")
		}
	})
}

func TestReplicaLogsInWithAHash(t *testing.T) {
	t.Parallel()
	eachVersion(t, func(t *testing.T, version string) {
		replica := borrow(t, version)
		sources := []mysqltest.Source{{User: "native_hash"}}
		if !replica.Is57() {
			sources = append(sources, mysqltest.Source{User: "sha2_hash", Options: "SOURCE_SSL=1"},
				mysqltest.Source{User: "sha2_hash", Options: "SOURCE_SSL=0, GET_SOURCE_PUBLIC_KEY=1"})
		}
		for _, from := range sources {
			s := serve(t, accounts)
			s.write(east + ":1")
			from.Port, from.Password = s.port, secret
			check(t, replica.Follow(from))
			check(t, replica.WaitFor(east+":1"))
			check(t, replica.Reset())
		}
	})
}

func TestGeneratedCertificateIsKept(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "tls")
	inDir := func(o *binlogserver.Options) { o.CertDir = dir }
	serve(t, inDir).stop()
	equal(t, "the key's mode", must(os.Stat(filepath.Join(dir, "server-key.pem"))).Mode(), os.FileMode(0o600))
	trusted := filepath.Join(t.TempDir(), "trusted.pem")
	check(t, os.WriteFile(trusted, must(os.ReadFile(filepath.Join(dir, "server-cert.pem"))), 0o600))

	serve(t, inDir).logsIn(mysqltest.V84, "repl", "", "--ssl-mode=VERIFY_IDENTITY", "--ssl-ca="+trusted)
	serve(t).logsIn(mysqltest.V84, "repl", "ERROR 2026", "--ssl-mode=VERIFY_CA", "--ssl-ca="+trusted)
}

func TestOwnCertificateAndRequiredTLS(t *testing.T) {
	t.Parallel()
	replica := borrow(t, mysqltest.V84)
	pem := func(name string) string { return filepath.Join(replica.DataDir, name+".pem") }
	s := serve(t, func(o *binlogserver.Options) {
		o.CertDir, o.CertFile, o.KeyFile, o.RequireTLS = "", pem("server-cert"), pem("server-key"), true
	})
	for _, version := range mysqltest.Versions {
		s.logsIn(version, "repl", "ERROR 3159", "--ssl-mode=DISABLED")
		if version == mysqltest.V57 {
			s.logsIn(version, "repl", "ERROR 2026") // it knows no TLS 1.2
		} else {
			s.logsIn(version, "repl", "", "--ssl-mode=VERIFY_CA", "--ssl-ca="+pem("ca"))
		}
	}
	c := s.connect("repl", func(c *client.Conn) error {
		c.SetTLSConfig(&tls.Config{InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12})
		return nil
	})
	c.gives("SHOW STATUS LIKE 'Ssl_version'", "Ssl_version|TLSv1.2")
	c.gives("SELECT @@require_secure_transport", "1")

	s.write(east + ":1")
	check(t, replica.Follow(mysqltest.Source{Port: s.port, Options: "SOURCE_SSL=1, SOURCE_SSL_CA=" + mysqltest.Quote(pem("ca"))}))
	check(t, replica.WaitFor(east+":1"))
}

func TestLoginWithADatabase(t *testing.T) {
	t.Parallel()
	s, _, _, _ := twins(t)
	for _, db := range []string{"shop", "information_schema", "binweave"} {
		c := session{must(client.Connect(s.addr(), "repl", secret, db)), t}
		c.gives("SELECT DATABASE()", db)
		c.Close()
	}
	_, err := client.Connect(s.addr(), "repl", secret, "nope")
	refused(t, "an unknown database", err, mysql.ER_BAD_DB_ERROR, "nope")
}

func TestBadOptionsAreRefused(t *testing.T) {
	t.Parallel()
	log := serve(t).log
	hash := must(password.New(password.Native, secret)).Text()
	type options = binlogserver.Options
	user := func(u config.User) func(*options) {
		return func(o *options) { o.Users = append(o.Users, u) }
	}
	for want, spoil := range map[string]func(*options){
		"needs a log, a server id":        func(o *options) { o.ServerID = 0 },
		"has no users":                    func(o *options) { o.Users = nil },
		`refuse the version "5.6.40"`:     func(o *options) { o.Version = "5.6.40" },
		"cannot be negative":              func(o *options) { o.MaxConnections = -1 },
		"must be given together":          func(o *options) { o.CertFile = "cert.pem" },
		"TLS certificate absent-cert.pem": func(o *options) { o.CertFile, o.KeyFile = "absent-cert.pem", "absent-key.pem" },
		"a name of its own":               user(config.User{Name: "repl"}),
		"not both":                        user(config.User{Name: "u", Password: secret, PasswordHash: config.Secret(hash)}),
		"not a password hash":             user(config.User{Name: "u", PasswordHash: secret}),
		"leave the plugin out":            user(config.User{Name: "u", PasswordHash: config.Secret(hash), Plugin: password.CachingSHA2}),
		"unknown password plugin":         user(config.User{Name: "u", Password: secret, Plugin: "sha256_password"}),
	} {
		o := options{Log: log, ServerID: serverID, ServerUUID: ownUUID, CertDir: certDir, Users: []config.User{{Name: "repl"}}}
		spoil(&o)
		_, err := binlogserver.New(o)
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, secret) || strings.Contains(text, hash[1:]) {
			t.Errorf("got %v, want %q and no password", err, want)
		}
	}
}

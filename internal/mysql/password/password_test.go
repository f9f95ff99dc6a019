package password_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/password"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

var (
	plugins   = []string{password.Native, password.CachingSHA2}
	passwords = []string{"x", "it's $ \\ пароль ", strings.Repeat("p", 32), strings.Repeat("long", password.MaxLength/4)}
)

func mustNew(t *testing.T, plugin, plain string) password.Hash {
	t.Helper()
	hash, err := password.New(plugin, plain)
	if err != nil {
		t.Fatal(err)
	}
	return hash
}

// verifies checks that text is a hash of the plugin, for plain and nothing near it.
func verifies(t *testing.T, text, plugin, plain string) {
	t.Helper()
	hash, err := password.Parse(text)
	if err != nil || hash.Plugin() != plugin || !hash.Verify(plain) {
		t.Errorf("%q is not taken for a %s hash of %q: %v", text, plugin, plain, err)
	}
	for _, wrong := range []string{"", plain + "x", plain[1:], strings.ToUpper(plain), text} {
		if hash.Verify(wrong) {
			t.Errorf("the %s hash of %q accepts %q", plugin, plain, wrong)
		}
	}
}

func TestHashesPassToAndFromMySQL(t *testing.T) {
	server := mysqltest.Start(t, mysqltest.Config{Version: mysqltest.V80})
	for p, plugin := range plugins {
		for i, plain := range passwords {
			theirs, ours := fmt.Sprintf("theirs%d%d", p, i), fmt.Sprintf("ours%d%d", p, i)
			server.MustExec(t, "SET NAMES utf8mb4", fmt.Sprintf("CREATE USER %s IDENTIFIED WITH %s BY %s", theirs, plugin, mysqltest.Quote(plain)))
			stored := server.MustQuery(t, "SELECT authentication_string, HEX(authentication_string) FROM mysql.user WHERE user = '"+theirs+"'")[0]
			for _, text := range []string{stored[0], stored[1], "0x" + stored[1], strings.ToLower(stored[1]) + "\n"} {
				verifies(t, text, plugin, plain)
			}

			text := mustNew(t, plugin, plain).Text()
			verifies(t, text, plugin, plain)
			if plugin == password.Native {
				text = mysqltest.Quote(text)
			}
			server.MustExec(t, fmt.Sprintf("CREATE USER %s IDENTIFIED WITH %s AS %s", ours, plugin, text))
			conn, err := client.Connect(server.Addr(), ours, plain, "", func(c *client.Conn) error {
				c.UseSSL(true) // an RSA block is too small for the longest password
				return nil
			})
			if err != nil {
				t.Fatalf("MySQL refuses %q for the hash %s: %v", plain, text, err)
			}
			conn.Close()
		}
	}
}

func TestSHA2IsSalted(t *testing.T) {
	if a, b := mustNew(t, password.CachingSHA2, "x"), mustNew(t, password.CachingSHA2, "x"); a.Text() == b.Text() {
		t.Errorf("both hashes are %s", a.Text())
	}
}

func TestNativeReply(t *testing.T) {
	nonce, other := []byte("01234567890123456789"), []byte("98765432109876543210")
	reply := func(nonce []byte, plain string) []byte { return mysql.CalcNativePassword(nonce, []byte(plain)) }
	hash := mustNew(t, password.Native, "right")
	if !hash.VerifyNativeReply(nonce, reply(nonce, "right")) {
		t.Error("the right reply is refused")
	}
	for what, wrong := range map[string][]byte{
		"another password": reply(nonce, "wrong"),
		"another nonce":    reply(other, "right"),
		"a short reply":    reply(nonce, "right")[:19],
		"a long reply":     append(reply(nonce, "right"), 0),
		"no reply":         nil,
	} {
		if hash.VerifyNativeReply(nonce, wrong) {
			t.Errorf("%s is accepted", what)
		}
	}
	if mustNew(t, password.CachingSHA2, "right").VerifyNativeReply(nonce, reply(nonce, "right")) {
		t.Error("a hash of the other plugin accepts a native reply")
	}
	if zero := (password.Hash{}); zero.Verify("") || zero.VerifyNativeReply(nonce, nil) {
		t.Error("the zero Hash accepts an empty password")
	}
}

func TestBadInputIsRefusedAndNotRepeated(t *testing.T) {
	native, sha2 := mustNew(t, password.Native, "x").Text(), mustNew(t, password.CachingSHA2, "x").Text()
	for _, text := range []string{"", "hunter2", native[1:], native[:40], native + "0", sha2[:len(sha2)-2], sha2 + "41", strings.Replace(sha2, "2441", "2442", 1)} {
		if _, err := password.Parse(text); err == nil || text != "" && strings.Contains(err.Error(), text) {
			t.Errorf("Parse(%q): %v", text, err)
		}
	}
	long := strings.Repeat("z", password.MaxLength+1)
	for _, c := range [][2]string{{"sha256_password", "zzz"}, {"", "zzz"}, {password.Native, ""}, {password.CachingSHA2, long}} {
		if _, err := password.New(c[0], c[1]); err == nil || strings.Contains(err.Error(), "zzz") {
			t.Errorf("New(%q, %q): %v", c[0], c[1], err)
		}
	}
}

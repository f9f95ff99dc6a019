package preflight

import (
	"slices"
	"testing"

	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/server/cluster"
)

func TestAccountsAreComparedWithoutShowingHashes(t *testing.T) {
	node := func(channel string, definitions ...string) nodeAccounts {
		n := nodeAccounts{channel: channel}
		for _, text := range definitions {
			s := sqltext.ReadAccountStatement([]byte("CREATE USER "+text), "", 0, sqltext.Account{})
			n.accounts = append(n.accounts, cluster.Account{Account: s.Accounts[0].Account, Definition: s})
		}
		return n
	}
	const salted, native = " IDENTIFIED WITH 'caching_sha2_password'", " IDENTIFIED WITH 'mysql_native_password'"
	older := node("rw3", "a"+native, "b"+native, "c"+native, "d"+native)
	older.series = 507
	got := compareAccounts([]nodeAccounts{
		node("rw1", "a"+salted+" AS 0x01", "b"+native+" AS '*1'", "c"+salted+" AS 0x01", "d"+salted+" DEFAULT ROLE r ACCOUNT LOCK"),
		node("rw2", "a"+salted+" AS 0x02", "b"+native+" AS '*2'", "c"+salted, "d"+native+" ACCOUNT UNLOCK", "e"+salted),
		older,
	})
	want := []accountDifference{
		{"rw2", "account `b`@`%` differs between rw1 and rw2 in its password"},
		{"rw2", "account `c`@`%` differs between rw1 and rw2 in its password"},
		{"rw2", "account `d`@`%` differs between rw1 and rw2 in its authentication plugin, lock or other options, default roles"},
		{"rw1", "account `e`@`%` is on rw2, and missing on rw1"},
		{"rw3", "account `e`@`%` is on rw2, and missing on rw3"},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}

package integration

import "testing"

// A node is in that state whenever it applies a transaction of the global log while it commits one of its own.
func TestChannelConnectsWhileGTIDsOfTwoServersAreInProgress(t *testing.T) {
	t.Parallel()
	node := borrowServer(t)
	createTable(t, node, "d")
	for _, gtid := range []string{"11111111-aaaa-aaaa-aaaa-aaaaaaaaaaaa:7", "22222222-aaaa-aaaa-aaaa-aaaaaaaaaaaa:8"} {
		session, err := node.Connect()
		must(t, err)
		defer session.Close()
		_, err = session.Execute("SET gtid_next = '" + gtid + "'")
		must(t, err)
	}
	t.Log("gtid_owned:", node.MustValue(t, "SELECT @@GLOBAL.gtid_owned"))
	serve(t, byGTID("east", node.Port)).wantExactly(executed(t, node))
}

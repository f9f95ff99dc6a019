package preflight

import (
	"maps"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/server/cluster"
)

// checkOf is a node that is set up as it should be, but for some variables.
func checkOf(version int, changed map[string]string) *nodeCheck {
	n := &nodeCheck{session: &conn.Session{Version: version}, variables: map[string]string{
		"log_bin": "ON", "binlog_format": "ROW", "sync_binlog": "1", "innodb_flush_log_at_trx_commit": "1", "gtid_mode": "ON",
		"log_replica_updates": "ON", "read_only": "OFF", "server_id": "1", "server_uuid": "a", "lower_case_table_names": "0",
	}}
	maps.Copy(n.variables, changed)
	return n
}

func (n *nodeCheck) summary(of func(Finding) string) string {
	var all []string
	for _, f := range n.findings {
		all = append(all, f.Level+" "+of(f))
	}
	return strings.Join(all, "\n")
}

func TestSettingsComeWithTheirFix(t *testing.T) {
	for _, c := range []struct {
		version           int
		fanIn             bool
		name, value, want string
	}{
		{80400, false, "sync_binlog", "1", ""},
		{80400, false, "sync_binlog", "0", "error SET PERSIST sync_binlog = 1;"},
		{50720, true, "binlog_format", "MIXED", "warning SET GLOBAL binlog_format = ROW; /* and in my.cnf */"},
		{80400, false, "gtid_mode", "ON_PERMISSIVE", "error SET PERSIST enforce_gtid_consistency = ON; SET PERSIST gtid_mode = ON;"},
		{80400, false, "read_only", "ON", "warning SET PERSIST read_only = OFF;"},
		{80400, true, "read_only", "ON", ""},
	} {
		n := checkOf(c.version, map[string]string{c.name: c.value})
		n.settings(c.fanIn)
		if got := n.summary(func(f Finding) string { return f.Fix }); got != c.want {
			t.Errorf("%s = %s: %q, want %q", c.name, c.value, got, c.want)
		}
	}
}

func TestNodesAreComparedWithEachOther(t *testing.T) {
	c := &cluster.Cluster{Config: &config.Config{ServerID: 9}}
	for want, n := range map[string]*nodeCheck{
		"":                     checkOf(80400, map[string]string{"server_id": "2", "server_uuid": "b"}),
		"error ids\nerror ids": checkOf(80400, nil),
		"error ids":            checkOf(80400, map[string]string{"server_id": "9", "server_uuid": "b"}),
		"error case":           checkOf(80400, map[string]string{"server_id": "2", "server_uuid": "b", "lower_case_table_names": "1"}),
		"warning version":      checkOf(50720, map[string]string{"server_id": "2", "server_uuid": "b"}),
	} {
		n.compare(c, []*nodeCheck{{}, checkOf(80400, nil)}) // the first was unreachable
		if got := n.summary(func(f Finding) string { return f.Topic }); got != want {
			t.Errorf("%q, want %q", got, want)
		}
	}
}

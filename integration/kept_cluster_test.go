package integration

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	etcdclient "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/s3test"
)

// Each folder of testdata/kept-cluster is a cluster as one release left it, when both
// of its servers were killed between the unlock and the lock of a handoff of crm from
// rw1 to rw2. kept_cluster_record_test.go makes one.
//
//	leader/, mirror/   the data directories of two servers with etcd
//	objects/           the archive's objects, by key
//	nodes/             each node's binlogs, and a dump of its databases
//	answers.json       etcd's record, what the release answered, and the nodes' identities
const keptClusters = "testdata/kept-cluster"

var (
	keptClusterServers   = []string{"leader", "mirror"}
	keptClusterDatabases = []string{"shop", "crm"}
)

type keptClusterAnswers struct {
	// History is the output of `owners --history` before the last handoff began.
	History []any `json:"history"`
	// Archived lists the files that lie only in the archive.
	Archived []keptFile `json:"archived"`
	// Record is etcd's key. Peers has the addresses in it, in the order of keptClusterServers.
	Record string     `json:"record"`
	Peers  []string   `json:"peers"`
	Nodes  []keptNode `json:"nodes"`
	// Port is that of channel rw2, which only channels.json defines.
	Port int               `json:"port"`
	Rows map[string]string `json:"rows"`
}

type keptNode struct {
	UUID     string `json:"uuid"`
	ServerID uint32 `json:"server_id"`
}

const keptRecordKey = "/binweave/record"

func (e *etcd) client() *etcdclient.Client {
	client, err := etcdclient.New(etcdclient.Config{Endpoints: []string{loopback(e.port)}, Logger: zap.NewNop()})
	must(e.t, err)
	e.t.Cleanup(func() { client.Close() })
	return client
}

func keptArchive(store *s3test.Store) object {
	return object{"endpoint": "http://" + store.Address, "bucket": s3test.Bucket, "access_key": s3test.AccessKey, "secret_key": s3test.SecretKey}
}

// restoreKeptNode starts a node with the identity, rows and binlogs that a folder has kept.
func restoreKeptNode(t *testing.T, dir string, identity keptNode) *server {
	node := mysqltest.Start(t, mysqltest.Config{UUID: identity.UUID, ServerID: identity.ServerID})
	must(t, node.Script(bytes.NewReader(readFile(t, filepath.Join(dir, "dump.sql"))), "--init-command=SET sql_log_bin = 0"))
	must(t, node.Stop())
	var index string
	for _, path := range glob(t, dir, "binlog.[0-9]*") {
		placeFile(t, filepath.Join(node.DataDir, filepath.Base(path)), readFile(t, path))
		index += "./" + filepath.Base(path) + "\n"
	}
	placeFile(t, filepath.Join(node.DataDir, "binlog.index"), []byte(index))
	must(t, node.Restart())
	return node
}

func TestKeptClustersCarryOn(t *testing.T) {
	t.Parallel()
	store := s3test.Start(t)
	for _, dir := range glob(t, keptClusters, "*") {
		t.Run(filepath.Base(dir), func(t *testing.T) { keptClusterCarriesOn(t, dir, store) })
	}
}

func keptClusterCarriesOn(t *testing.T, dir string, store *s3test.Store) {
	want := decode[keptClusterAnswers](t, string(readFile(t, filepath.Join(dir, "answers.json"))))
	for key, data := range readTree(t, filepath.Join(dir, "objects")) {
		store.Put(key, data)
	}
	var nodes []*server
	for i, identity := range want.Nodes {
		nodes = append(nodes, restoreKeptNode(t, filepath.Join(dir, "nodes", channelOf(i)), identity))
	}
	e := configureElectorate(t, len(keptClusterServers), asRoot("rw1", nodes[0].Port))
	record := want.Record
	for i, w := range e.servers {
		must(t, os.CopyFS(w.dataDir(), os.DirFS(filepath.Join(dir, keptClusterServers[i]))))
		w.rewrite("channels.json", func(b []byte) []byte {
			return bytes.ReplaceAll(b, fmt.Append(nil, want.Port), fmt.Append(nil, nodes[1].Port))
		})
		w.config["archive"] = keptArchive(store)
		w.writeConfig()
		if report := w.fsck(); report.Damaged {
			t.Fatalf("the %s: %+v", keptClusterServers[i], report)
		}
		record = strings.ReplaceAll(record, want.Peers[i], loopback(e.toPeers[i].Port))
	}
	_, err := e.etcd.client().Put(t.Context(), keptRecordKey, record)
	must(t, err)

	// The mirror is elected on what it has copied, and finishes the handoff.
	formerLeader, formerMirror := e.servers[0], e.servers[1]
	formerMirror.start()
	m := &managed{e.leader(), nodes}
	eventually(t, "the handoff resuming", func() bool { return m.owners()["crm"] == "rw2" })
	formerLeader.start()
	e.settled()
	history := decode[[]any](t, m.command("owners", "--history", "--json"))
	if len(history) != len(want.History)+2 || !keptHolds(history[:len(want.History)], want.History) {
		t.Fatalf("the history is %v, want %v and one handoff", history, want.History)
	}
	for _, w := range e.servers {
		files := w.keptFiles()
		for i, archived := range want.Archived {
			if files[i] != archived {
				t.Fatalf("a file is %+v, want %+v", files[i], archived)
			}
		}
	}
	replica := formerLeader.feedByPosition(borrowServer(t))
	must(t, replica.WaitFor(executed(t, nodes...)))
	wantChecksums(t, replica, want.Rows, keptClusterDatabases...)

	// A dump has no READ ONLY, so these fences come from handoffs.json.
	m.command("setup")
	m.wantWriters("crm.t", "rw2")
	m.wantWriters("shop.t", "rw1")
	m.wantWriters("shop.u", "rw2")
	m.command("handoff", "shop.u", "--to", "rw1")
	m.command("handoff", "crm.t", "--to", "rw1")
	m.wantWriters("shop.u", "rw1")
	insert(t, nodes[0], "crm", 10, 12)
	m.converge(keptClusterDatabases, replica)
	formerLeader.wantCopyOf(formerMirror)
}

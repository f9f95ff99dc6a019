//go:build record

package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/s3test"
)

// TestRecordKeptCluster records a cluster, in place of any of that name:
//
//	go test -tags record ./integration -run 'TestRecordKeptCluster$' -kept v1
func TestRecordKeptCluster(t *testing.T) {
	if *keptName == "" {
		t.Fatal("give -kept NAME")
	}
	var wire tripwire
	store, nodes := s3test.Start(t), []*server{startServer(t, ""), startServer(t, "")}
	answers := keptClusterAnswers{Port: wire.before(t, nodes[1])}
	e := configureElectorate(t, len(keptClusterServers), asRoot("rw1", nodes[0].Port))
	for _, w := range e.servers {
		w.config["archive"] = keptArchive(store)
		w.config["retention"] = object{"max_age": "1s", "grace_age": "0s"}
	}
	m := &managed{e.start(), nodes}
	m.command("channel", "add", "rw2", "--host", mysqltest.Host, "--port", fmt.Sprint(answers.Port), "--user", "root")
	m.command("setup")
	createShop(t, nodes[0])
	createTable(t, nodes[0], "crm")
	m.command("handoff", "shop", "--to", "rw1")
	m.command("handoff", "crm", "--to", "rw1")
	insert(t, nodes[0], "shop", 1, 3)
	m.converge(keptClusterDatabases)
	m.command("flush")

	// A second term, in which the server writes fence triggers under its own GTIDs.
	mirror := m.weave
	e.other(mirror).command("promote")
	m.weave = e.settled()
	m.command("handoff", "shop.u", "--to", "rw2")
	nodes[1].MustExec(t, "INSERT INTO shop.u VALUES (1, 'rw2')")
	m.converge(keptClusterDatabases)
	m.command("flush")
	insert(t, nodes[0], "crm", 1, 2)
	m.converge(keptClusterDatabases)
	mirror.awaitClosedFilesIn("archive")
	answers.Archived = m.awaitClosedFilesIn("archive")
	answers.History = decode[[]any](t, m.command("owners", "--history", "--json"))
	answers.Rows = checksums(t, nodes[0], keptClusterDatabases...)

	wire.arm(false, func(_ *server, statement string) bool { return handoffSteps["lock"].MatchString(statement) }, func(*server) {
		m.process.Kill()
		mirror.process.Kill()
	})
	m.refused("handoff", "crm", "--to", "rw2")

	files := map[string][]byte{}
	for i, w := range []*weave{m.weave, mirror} {
		addDataDir(t, files, keptClusterServers[i], w.dataDir())
		answers.Peers = append(answers.Peers, loopback(e.toPeers[slices.Index(e.servers, w)].Port))
	}
	if !bytes.Contains(files["mirror/index/journal"], []byte("undo")) {
		t.Fatal("the mirror's journal has no undo key")
	}
	record, err := e.etcd.client().Get(t.Context(), keptRecordKey)
	must(t, err)
	answers.Record = string(record.Kvs[0].Value)
	for _, key := range store.Keys("") {
		if key != "ready" {
			files["objects/"+key] = store.Get(key)
		}
	}
	for i, node := range nodes {
		dir := "nodes/" + channelOf(i) + "/"
		answers.Nodes = append(answers.Nodes, keptNode{node.UUID, node.ServerID})
		files[dir+"dump.sql"], err = exec.Command(node.Tool("mysqldump"), "--no-defaults", "--host="+mysqltest.Host, fmt.Sprint("--port=", node.Port),
			"--user=root", "--compact", "--set-gtid-purged=OFF", "--databases", "binweave", "shop", "crm").Output()
		must(t, err)
		must(t, node.Stop())
		for _, path := range glob(t, node.DataDir, "binlog.[0-9]*") {
			files[dir+filepath.Base(path)] = readFile(t, path)
		}
	}
	text, err := json.MarshalIndent(answers, "", " ")
	must(t, err)
	files["answers.json"] = append(text, '\n')
	saveRecording(t, filepath.Join(keptClusters, *keptName), files)
}

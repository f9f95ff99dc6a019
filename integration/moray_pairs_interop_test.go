//go:build interop

package integration

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/servicetest"
)

func TestInteropMorayJoinsEverySourceToKafkaAndOpenSearch(t *testing.T) {
	p := newPairs(t)
	kafka, search := servicetest.Kafka(t), servicetest.OpenSearch(t)
	p.proxies = append(p.proxies, kafka.Proxy)
	p.place("kafka1", kafka.Proxy.Port)
	p.place("search1", p.through(search.Port))
	p.run(
		pairSink{"opensearch", nil, func(_, db string) users {
			all := users{}
			for _, document := range search.Documents(db + ".users") {
				addUser(t, all, document)
			}
			return all
		}},
		pairSink{"kafka", nil, func(flow, db string) users {
			rows, once := map[string]json.RawMessage{}, strings.HasPrefix(flow, "mysql") || strings.HasPrefix(flow, "remote")
			for _, r := range kafka.Committed(flow + "." + db + ".users") {
				if r.Value == nil {
					continue
				}
				event := decode[struct {
					Payload struct{ Before, After *json.RawMessage }
				}](t, string(r.Value)).Payload
				// A message that came twice, or out of order, would not fit the row before it.
				if last, has := rows[string(r.Key)]; once && (has != (event.Before != nil) || has && !bytes.Equal(last, *event.Before)) {
					t.Fatalf("flow %s: %s follows %s", flow, r.Value, last)
				}
				delete(rows, string(r.Key))
				if event.After != nil {
					rows[string(r.Key)] = *event.After
				}
			}
			all := users{}
			for _, row := range rows {
				addUser(t, all, row)
			}
			return all
		}},
	)
}

func TestInteropMorayHaltsAtARejectedDocument(t *testing.T) {
	t.Parallel()
	source, search := borrowServer(t), servicetest.OpenSearch(t)
	search.Call(http.MethodPut, "/shop.t", `{"mappings": {"properties": {"v": {"type": "byte"}}}}`)
	source.MustExec(t, "CREATE DATABASE shop", "CREATE TABLE shop.t (a INT, b VARCHAR(9), v INT, PRIMARY KEY (a, b))", "INSERT INTO shop.t VALUES (1, 'x:y', 1)",
		"INSERT INTO shop.t VALUES (2, 'z', 300)")
	rejected := lastGTID(t, source)
	w := runMoray(t, object{"name": "search", "source": mysqlAt(source.Port), "sink": guard(t, search)})
	wantWords(t, w.waitForHalt("search", rejected), "shop.t", `"2:z"`, "out of range")
	if got := search.Documents("shop.t"); len(got) != 1 || string(got[`1:x\:y`]) != `{"a":1,"b":"x:y","v":1}` {
		t.Fatalf("the index has %s", got)
	}

	// A server that cannot write for now is waited for.
	search.Call(http.MethodPut, "/shop.t/_settings", `{"index.blocks.read_only_allow_delete": true}`)
	source.MustExec(t, "TRUNCATE shop.t", "INSERT INTO shop.t VALUES (3, 'z', 3)")
	w.command("skip", "search")
	w.waitForFlow("search", "meeting the block", func(f flowStatus) bool { return strings.Contains(f.Error, "429") || strings.Contains(f.Error, "403") })
	search.Call(http.MethodPut, "/shop.t/_settings", `{"index.blocks.read_only_allow_delete": null}`)
	w.waitPast("search", executed(t, source))
	if got := search.Documents("shop.t"); len(got) != 1 || got["3:z"] == nil {
		t.Fatalf("after TRUNCATE and an insert, the index has %s", got)
	}
}

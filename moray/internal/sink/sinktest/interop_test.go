//go:build interop

package sinktest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/kafkasink"
	"github.com/binweave/binweave/moray/internal/sink/searchsink"
)

func TestInteropOpenSearch(t *testing.T) {
	s := servicetest.OpenSearch(t)
	cfg := config.Sink{Link: linkTo("http://" + s.Addr()), Index: "{@db}.{@table}"}
	Run(t, wiped(Target{
		New: func() change.Sink { return searchsink.New(cfg, t.TempDir()) },
		Rows: func() map[string]string {
			rows := map[string]string{}
			for _, document := range s.Documents("conform.t") {
				addRow(t, rows, document)
			}
			return rows
		},
		Refused: strings.Repeat("longer than a term may be", 2000),
		Loose:   true,
		Wipe: func() {
			s.Call(http.MethodDelete, "/conform.t,moray-progress?ignore_unavailable=true", "")
			s.Call(http.MethodPut, "/conform.t", `{"mappings": {"properties": {"v": {"type": "keyword"}}}}`)
		},
	}))
}

func TestInteropKafka(t *testing.T) {
	s, wipes := servicetest.Kafka(t), 0
	topic := func() string { return fmt.Sprint("rows", wipes) }
	Run(t, wiped(Target{
		New: func() change.Sink {
			return kafkasink.New(config.Sink{Link: linkTo(s.Addr()), Kafka: config.Kafka{Topic: config.Template(topic())}}, t.TempDir())
		},
		// A message that came twice, or out of its key's order, would not fit the row before it.
		Rows: func() map[string]string {
			rows := map[string]string{}
			// The markers of a transaction come a moment after its commit.
			_ = mysqltest.Poll(func() (bool, error) {
				ends, _ := s.Admin.ListEndOffsets(t.Context(), topic())
				stable, _ := s.Admin.ListCommittedOffsets(t.Context(), topic())
				for partition, end := range ends[topic()] {
					if stable[topic()][partition].Offset != end.Offset {
						return false, nil
					}
				}
				return true, nil
			})
			for _, r := range s.Committed(topic()) {
				var key struct{ ID json.Number }
				var event struct{ Before, After *struct{ V string } }
				if json.Unmarshal(r.Key, &key) != nil || json.Unmarshal(r.Value, &event) != nil {
					t.Fatalf("%s: %s is no event", r.Key, r.Value)
				} else if v, has := rows[key.ID.String()]; has != (event.Before != nil) || has && v != event.Before.V {
					t.Fatalf("%s follows the value %q", r.Value, v)
				}
				delete(rows, key.ID.String())
				if event.After != nil {
					rows[key.ID.String()] = event.After.V
				}
			}
			return rows
		},
		Refused: strings.Repeat("larger than a message may be", 50000),
		Wipe: func() {
			wipes++
			_, _ = s.Admin.DeleteTopic(t.Context(), "moray-progress-conform") // it may not be there
			_ = mysqltest.Poll(func() (bool, error) {
				topics, err := s.Admin.ListTopics(t.Context())
				return !topics.Has("moray-progress-conform"), err
			})
		},
	}))
}

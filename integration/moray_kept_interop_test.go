//go:build interop

package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/binweave/binweave/internal/testkit/servicetest"
)

// keptTopic is a topic of one partition with its committed messages. A tombstone has no value.
type keptTopic struct {
	Settings map[string]*string `json:"settings"`
	Messages [][2]string        `json:"messages"`
}

func produce(t *testing.T, kafka *servicetest.KafkaServer, topic, key, value string) {
	client, err := kgo.NewClient(kgo.SeedBrokers(kafka.Addr()))
	must(t, err)
	defer client.Close()
	record := &kgo.Record{Topic: topic, Key: []byte(key)}
	if value != "" {
		record.Value = []byte(value)
	}
	must(t, client.ProduceSync(t.Context(), record).FirstErr())
}

func (s *keptScene) addKafka(file string) *servicetest.KafkaServer {
	t, kafka := s.t, servicetest.Kafka(s.t)
	s.servers[file] = keptServer{kafka.Port,
		func() []byte {
			names, err := kafka.Admin.ListTopics(t.Context())
			must(t, err)
			described, err := kafka.Admin.DescribeTopicConfigs(t.Context(), names.Names()...)
			must(t, err)
			topics := object{}
			for _, one := range described {
				topic := keptTopic{Settings: map[string]*string{}}
				for _, setting := range one.Configs {
					if setting.Source == kmsg.ConfigSourceDynamicTopicConfig {
						topic.Settings[setting.Key] = setting.Value
					}
				}
				for _, r := range kafka.Committed(one.Name) {
					topic.Messages = append(topic.Messages, [2]string{string(r.Key), string(r.Value)})
				}
				topics[one.Name] = topic
			}
			return topics.json(t)
		},
		func(data []byte) {
			for name, topic := range decode[map[string]keptTopic](t, string(data)) {
				_, err := kafka.Admin.CreateTopic(t.Context(), 1, 1, topic.Settings, name)
				must(t, err)
				for _, message := range topic.Messages {
					produce(t, kafka, name, message[0], message[1])
				}
			}
		},
	}
	return kafka
}

// keptDocument is one with its version, which the sink's later requests must be above.
type keptDocument struct {
	Index   string          `json:"_index"`
	ID      string          `json:"_id"`
	Version int64           `json:"_version"`
	Source  json.RawMessage `json:"_source"`
}

func (s *keptScene) addSearch(file string) *servicetest.SearchServer {
	t, search := s.t, servicetest.OpenSearch(s.t)
	s.servers[file] = keptServer{search.Port,
		func() []byte {
			search.Call(http.MethodPost, "/_refresh", "")
			answer := search.Call(http.MethodGet, "/shop.*,moray-*/_search?version=true&size=100", "")
			return object{"documents": decode[struct{ Hits struct{ Hits []keptDocument } }](t, string(answer)).Hits.Hits}.json(t)
		},
		func(data []byte) {
			for _, d := range decode[struct{ Documents []keptDocument }](t, string(data)).Documents {
				search.Call(http.MethodPut, fmt.Sprintf("/%s/_doc/%s?version_type=external&version=%d", d.Index, d.ID, d.Version), string(d.Source))
			}
		},
	}
	return search
}

// keptJava has the sinks whose servers need Java.
func keptJava(t *testing.T) *keptScene {
	s := newKeptScene(t, "java")
	kafka, search := s.addKafka("kafka.json"), s.addSearch("search.json")
	const topic = "kafka.shop.users"
	s.addWorker("file", object{"type": "file"},
		keptFlow{s.fromMySQL("kafka", object{"type": "kafka", "brokers": kafka.Addr(), "partitions": 1, "schemas": false}),
			func() users {
				rows, all := map[string]*json.RawMessage{}, users{}
				for _, r := range kafka.Committed(topic) {
					rows[string(r.Key)] = nil
					if r.Value != nil {
						rows[string(r.Key)] = decode[struct{ After *json.RawMessage }](t, string(r.Value)).After
					}
				}
				for _, row := range rows {
					if row != nil {
						addUser(t, all, *row)
					}
				}
				return all
			},
			func() { produce(t, kafka, topic, `{"id":1}`, "") },
		},
		keptFlow{s.fromMySQL("search", object{"type": "opensearch", "url": "http://" + search.Addr()}),
			func() users {
				all := users{}
				for _, document := range search.Documents("shop.users") {
					addUser(t, all, document)
				}
				return all
			},
			func() { search.Call(http.MethodDelete, "/shop.users/_doc/1", "") },
		},
	)
	return s
}

func TestInteropMorayGoesOnFromKeptKafkaAndSearch(t *testing.T) {
	t.Parallel()
	testKeptScene(t, "java", keptJava)
}

package config

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/testkit/configtest"
)

const otherEnds = `flows:
  - name: keys
    source:
      type: redis
      sentinel: {addresses: [s1, 10.0.0.2:5000], master: main, password_env: NODE_PASSWORD}
      tls: true
      tables: [{keys: "user:{id}", table: shop.users, fields: [name]}]
    sink: {type: kafka, brokers: [k1:9093, 10.0.0.3:9094], sasl: scram-sha-512, user: u, password_env: NODE_PASSWORD, schemas: no}
  - name: rows
    source: {type: poll, dialect: postgresql, host: pg, database: d, user: u, compare: off, tables: [{table: public.t, timestamp: at}]}
    sink: {type: opensearch, url: [https://s1:9200/, s2:9201]}
`

func TestOtherEndsHoweverSaved(t *testing.T) {
	dir, fromEnv, plain := morayFolder(t), common.Reference{Env: "NODE_PASSWORD"}, common.ChannelTLS{Mode: common.TLSDisabled}
	keys, rows := DefaultFlow("keys"), DefaultFlow("rows")
	keys.Progress, rows.Progress = ProgressStore, ProgressStore
	keys.Source = Source{
		Type: TypeRedis, Link: Link{TLS: common.ChannelTLS{Mode: common.TLSVerifyIdentity}},
		Sentinel: Sentinel{Link{Addresses: []string{"s1:26379", "10.0.0.2:5000"}, Password: "from env", PasswordFrom: fromEnv, TLS: plain}, "main"},
		Redis:    RedisSource{Copy: CopyAlways, Tables: []KeyTable{{Keys: "user:{id}", DB: "shop", Table: "users", Fields: []string{"name"}}}},
	}
	keys.Sinks = []Sink{{
		Type: TypeKafka, Link: Link{[]string{"k1:9093", "10.0.0.3:9094"}, "u", "from env", fromEnv, plain},
		Kafka: Kafka{SASL: SASLScram512, Topic: "{@flow}.{@db}.{@table}", Tombstones: true, Decimals: DecimalsPrecise},
	}}
	rows.Source = Source{
		Type: TypePoll, Link: Link{Addresses: []string{"pg:5432"}, User: "u", TLS: common.ChannelTLS{Mode: common.TLSPreferred}}, SQL: Database{Dialect: DialectPostgres, Name: "d"},
		Poll: Poll{Tables: []PolledTable{{Schema: "public", Name: "t", Timestamp: "at"}}, Interval: time.Second, Overlap: time.Minute},
	}
	rows.Sinks = []Sink{{Type: TypeOpenSearch, Index: "{@db}.{@table}", Link: Link{Addresses: []string{"https://s1:9200", "http://s2:9201"}, TLS: common.ChannelTLS{Mode: common.TLSVerifyIdentity}}}}
	for _, content := range []string{
		otherEnds, "\uFEFF" + strings.ReplaceAll(otherEnds, "\n", " \r\n"),
		strings.NewReplacer("redis", "Redis", "scram-sha", "SCRAM-SHA", "postgresql", "PostgreSQL", "off", "OFF", "[k1:9093,", "[ 'k1:9093' ,").Replace(otherEnds),
	} {
		configtest.Equal(t, mustLoadMoray(t, dir, content).Flows, []Flow{keys, rows})
	}

	stored, err := json.Marshal(keys.Unresolved())
	var back Flow
	if err != nil || json.Unmarshal(stored, &back) != nil || strings.Contains(string(stored), "from env") {
		t.Fatal(err, string(stored))
	}
	resolved, err := back.Resolve()
	configtest.Equal(t, []any{resolved, err}, []any{keys, nil})
}

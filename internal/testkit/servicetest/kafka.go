package servicetest

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// KafkaVersion is that of the broker.
const KafkaVersion = "4.4.0"

// The one account of a broker's secure listener. It may do anything with a topic that has no ACL.
const (
	KafkaUser     = "moray"
	KafkaPassword = "s3cret"
)

// KafkaServer is a broker that is its own controller.
type KafkaServer struct {
	*Server
	Admin *kadm.Client
	// Proxy leads to a second listener, which sends its clients through the proxy again.
	Proxy *mysqltest.Proxy
	// Secure is a third listener, with TLS and SASL, and Certificate the file of what it shows.
	Secure, Certificate string
}

// Kafka starts one, by way of Java.
func Kafka(t testing.TB) *KafkaServer {
	t.Helper()
	s := newServer(t)
	second, controller := s.port(), address(s.port())
	proxy, err := mysqltest.NewProxy(second)
	s.must(err)
	t.Cleanup(proxy.Close)
	secure := address(s.port())
	certificate, key := SelfSigned(t)
	s.run("sh", "-c", `cat "$0" "$1" > keystore.pem`, key, certificate)
	s.write("kafka.properties", fmt.Sprintf(`process.roles=broker,controller
node.id=1
controller.quorum.voters=1@%s
listeners=PLAINTEXT://%s,PROXIED://%s,SECURE://%[5]s,CONTROLLER://%[1]s
advertised.listeners=PLAINTEXT://%[2]s,PROXIED://%[4]s,SECURE://%[5]s
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:PLAINTEXT
ssl.keystore.type=PEM
ssl.keystore.location=keystore.pem
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.secure.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_%[6]s="%[7]s";
listener.name.secure.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.secure.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
controller.listener.names=CONTROLLER
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
allow.everyone.if.no.acl.found=true
log.dirs=data
num.partitions=3
auto.create.topics.enable=false
log.cleaner.dedupe.buffer.size=4194304
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=2
`, controller, s.Addr(), address(second), address(proxy.Port), secure, KafkaUser, KafkaPassword))
	java := Java(t, "org.apache.kafka:kafka_2.13:"+KafkaVersion)
	const account = "=[name=" + KafkaUser + ",password=" + KafkaPassword + "]"
	s.run(slices.Concat(java, []string{
		"kafka.tools.StorageTool", "format", "-t", "bW9yYXktdGVzdC1rYWZrYQ", "-c", "kafka.properties", "-S", "SCRAM-SHA-256" + account, "-S", "SCRAM-SHA-512" + account,
	})...)
	client, err := kgo.NewClient(kgo.SeedBrokers(s.Addr()), kgo.MetadataMinAge(10*time.Millisecond))
	s.must(err)
	t.Cleanup(client.Close)
	k := &KafkaServer{s, kadm.NewClient(client), proxy, secure, certificate}
	s.command, s.ready = slices.Concat(java, []string{"kafka.Kafka", "kafka.properties"}), func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		brokers, err := k.Admin.ListBrokers(ctx)
		return err == nil && len(brokers) > 0
	}
	s.Start()
	return k
}

// Committed returns a topic's messages that are, each partition's in order.
func (s *KafkaServer) Committed(topic string) (records []*kgo.Record) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), mysqltest.WaitLimit)
	defer cancel()
	ends, _ := s.Admin.ListCommittedOffsets(ctx, topic) // a topic that is not there has none
	unread, starts := map[int32]int64{}, map[int32]kgo.Offset{}
	for partition, end := range ends[topic] {
		if end.Err == nil && end.Offset > 0 {
			unread[partition], starts[partition] = end.Offset, kgo.NewOffset().AtStart()
		}
	}
	reader, err := kgo.NewClient(kgo.SeedBrokers(s.Addr()), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}))
	s.must(err)
	defer reader.Close()
	for len(unread) > 0 {
		fetches := reader.PollFetches(ctx)
		s.must(fetches.Err())
		for _, r := range fetches.Records() {
			if r.Offset+1 >= unread[r.Partition] {
				delete(unread, r.Partition)
			}
			if !r.Attrs.IsControl() {
				records = append(records, r)
			}
		}
	}
	return records
}

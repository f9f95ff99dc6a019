package servicetest

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/binweave/binweave/internal/mysqltest"
)

// KafkaVersion is that of the broker.
const KafkaVersion = "4.4.0"

// KafkaServer is a broker that is its own controller.
type KafkaServer struct {
	*Server
	Admin *kadm.Client
	// Proxy leads to a second listener, which sends its clients through the proxy again.
	Proxy *mysqltest.Proxy
}

// Kafka starts one, by way of Java.
func Kafka(t testing.TB) *KafkaServer {
	t.Helper()
	s := newServer(t)
	second, controller := s.port(), address(s.port())
	proxy, err := mysqltest.NewProxy(second)
	s.must(err)
	t.Cleanup(proxy.Close)
	s.write("kafka.properties", fmt.Sprintf(`process.roles=broker,controller
node.id=1
controller.quorum.voters=1@%s
listeners=PLAINTEXT://%s,PROXIED://%s,CONTROLLER://%[1]s
advertised.listeners=PLAINTEXT://%[2]s,PROXIED://%[4]s
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT
controller.listener.names=CONTROLLER
log.dirs=data
num.partitions=3
auto.create.topics.enable=false
log.cleaner.dedupe.buffer.size=4194304
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=2
`, controller, s.Addr(), address(second), address(proxy.Port)))
	java := Java(t, "org.apache.kafka:kafka_2.13:"+KafkaVersion)
	s.run(slices.Concat(java, []string{"kafka.tools.StorageTool", "format", "-t", "bW9yYXktdGVzdC1rYWZrYQ", "-c", "kafka.properties"})...)
	client, err := kgo.NewClient(kgo.SeedBrokers(s.Addr()), kgo.MetadataMinAge(10*time.Millisecond))
	s.must(err)
	t.Cleanup(client.Close)
	k := &KafkaServer{s, kadm.NewClient(client), proxy}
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
	ctx, cancel := context.WithTimeout(s.t.Context(), mysqltest.Patience)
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

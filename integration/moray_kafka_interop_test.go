//go:build interop

package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/binweave/binweave/internal/testkit/servicetest"
)

// kafkaCase is a flow from a database of its own, which is named like the flow, to a broker that cases share.
type kafkaCase struct {
	*testing.T
	name   string
	source *server
	kafka  *servicetest.KafkaServer
	flow   object
}

func (c *kafkaCase) exec(statements ...string) {
	c.Helper()
	c.source.MustExec(c.T, append([]string{"SET NAMES utf8mb4", "USE " + c.name}, statements...)...)
}

func (c *kafkaCase) topic(table string) string { return c.name + "." + c.name + "." + table }

func (c *kafkaCase) createTopic(name string, partitions int32, settings ...string) {
	c.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		configs[key] = &value
	}
	_, err := c.kafka.Admin.CreateTopic(c.Context(), partitions, 1, configs, name)
	must(c.T, err)
	eventually(c.T, "the topic appearing", func() bool { return c.setting(name, "cleanup.policy") != "" })
}

func (c *kafkaCase) setting(topic, key string) string {
	described, _ := c.kafka.Admin.DescribeTopicConfigs(c.Context(), topic) // the topic may be still to come
	for _, one := range described {
		if i := slices.IndexFunc(one.Configs, func(config kadm.Config) bool { return config.Key == key }); i >= 0 {
			return one.Configs[i].MaybeValue()
		}
	}
	return ""
}

func (c *kafkaCase) alter(topic, key, value string) {
	c.Helper()
	_, err := c.kafka.Admin.AlterTopicConfigs(c.Context(), []kadm.AlterConfig{{Name: key, Value: &value}}, topic)
	must(c.T, err)
	eventually(c.T, "the setting changing", func() bool { return c.setting(topic, key) == value })
}

// deny keeps one operation on a topic from the flow, which logs in for that.
func (c *kafkaCase) deny(topic string, operation kadm.ACLOperation) {
	c.Helper()
	const user = "User:" + servicetest.KafkaUser
	onTopic := func() *kadm.ACLBuilder {
		return kadm.NewACLs().Topics(topic).ResourcePatternType(kadm.ACLPatternLiteral)
	}
	for _, acl := range []*kadm.ACLBuilder{onTopic().Deny(user).Operations(operation), onTopic().Allow(user).Operations(kadm.OpAll)} {
		_, err := c.kafka.Admin.CreateACLs(c.Context(), acl)
		must(c.T, err)
	}
	eventually(c.T, "the ACLs taking effect", func() bool {
		found, err := c.kafka.Admin.DescribeACLs(c.Context(), onTopic().Allow().AllowHosts().Operations())
		return err == nil && len(found) > 0 && len(found[0].Described) > 0
	})
	c.flow = c.flow.withSink("brokers", c.kafka.Secure).withSink("tls", object{"ca": c.kafka.Certificate}).
		withSink("sasl", "plain").withSink("user", servicetest.KafkaUser).withSink("password", servicetest.KafkaPassword)
}

// wantMessages waits until a topic has messages, each given as its op and its row's id.
func (c *kafkaCase) wantMessages(topic string, want ...string) {
	c.Helper()
	var got []string
	eventually(c.T, "the messages of "+topic, func() bool {
		got = nil
		for _, r := range c.kafka.Committed(topic) {
			event := decode[struct {
				Op    string
				After struct{ ID int }
			}](c.T, string(r.Value))
			got = append(got, fmt.Sprint(event.Op, event.After.ID))
		}
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		c.Fatalf("%s has %v, want %v", topic, got, want)
	}
}

// wantHalt fails if the flow gets to the source's end instead, or offers a transaction to skip.
func (c *kafkaCase) wantHalt(w *worker, words ...string) {
	c.Helper()
	end := executed(c.T, c.source)
	f := w.waitForFlow(c.name, "halting", func(f flowStatus) bool {
		return f.State == "halted" && strings.Contains(f.Error, words[0]) || contains(c.T, f.Position, end)
	})
	wantWords(c.T, f.Error, words...)
	if f.HaltedAt != "" || strings.Contains(f.Error, "skip") {
		c.Errorf("the flow offers to skip a transaction: %+v", f)
	}
}

// insertNoise adds rows that do not compress, in a transaction each or all in one, and returns their messages.
func (c *kafkaCase) insertNoise(first, last, size int, together bool) (messages []string) {
	statements := []string{fmt.Sprint("SET autocommit = ", !together)}
	for id := first; id <= last; id++ {
		noise := strings.TrimSuffix(strings.Repeat("RANDOM_BYTES(1000),", size/1000), ",")
		statements, messages = append(statements, fmt.Sprintf("INSERT INTO t VALUES (%d, CONCAT(%s))", id, noise)), append(messages, fmt.Sprint("c", id))
	}
	c.exec(append(statements, "COMMIT")...)
	return messages
}

func TestInteropMorayAndKafka(t *testing.T) {
	t.Parallel()
	kafka := servicetest.Kafka(t)
	for name, test := range map[string]func(*kafkaCase){
		"lowered": kafkaLimitIsLowered, "hidden": kafkaLimitIsHidden, "denied": kafkaDeniesATopic, "compacted": kafkaTopicIsCompacted,
		"names": kafkaKeepsTablesApart, "older": kafkaTopicIsOlderThanEscapes, "retention": kafkaProgressExpires,
	} {
		t.Run(name, func(t *testing.T) {
			source := borrowServer(t)
			createTable(t, source, name)
			sink := object{"type": "kafka", "brokers": kafka.Addr(), "schemas": false, "partitions": 1}
			test(&kafkaCase{t, name, source, kafka, object{"name": name, "source": mysqlAt(source.Port), "sink": sink}})
		})
	}
}

func kafkaLimitIsLowered(c *kafkaCase) {
	w := runMoray(c.T, c.flow)
	want := c.insertNoise(1, 1, 1000, false)
	w.waitFor(c.name, executed(c.T, c.source))
	c.alter(c.topic("t"), "max.message.bytes", "5000")
	want = slices.Concat(want, c.insertNoise(2, 40, 1000, true), c.insertNoise(41, 60, 1000, false))
	w.waitFor(c.name, executed(c.T, c.source))
	c.wantMessages(c.topic("t"), want...)
	if log := w.stderr(); strings.Contains(log, "the flow is") {
		c.Errorf("the flow has halted or was interrupted:\n%s", log)
	}
}

func kafkaLimitIsHidden(c *kafkaCase) {
	c.createTopic(c.topic("t"), 1, "max.message.bytes=3000000")
	c.deny(c.topic("t"), kadm.OpDescribeConfigs)
	want := c.insertNoise(1, 1, 1_500_000, false)
	w := runMoray(c.T, c.flow)
	w.waitFor(c.name, executed(c.T, c.source))
	w.stop()
	c.alter(c.topic("t"), "max.message.bytes", "20000")
	want = slices.Concat(want, c.insertNoise(2, 60, 1000, true), c.insertNoise(61, 90, 1000, false))
	c.insertNoise(91, 91, 30_000, false)
	tooLarge := lastGTID(c.T, c.source)
	later := c.insertNoise(92, 99, 1000, false)
	w.start()
	if f := w.waitForFlow(c.name, "halting", func(f flowStatus) bool { return f.State == "halted" }); f.HaltedAt != tooLarge {
		c.Fatalf("the status is %+v, want a halt at %s", f, tooLarge)
	}
	w.command("skip", c.name)
	w.waitPast(c.name, executed(c.T, c.source))
	c.wantMessages(c.topic("t"), append(want, later...)...)
}

func kafkaDeniesATopic(c *kafkaCase) {
	c.createTopic(c.topic("t"), 1)
	c.deny(c.topic("t"), kadm.OpWrite)
	c.exec("CREATE TABLE before_it LIKE t", "INSERT INTO before_it VALUES (1, '')", "INSERT INTO t VALUES (1, '')")
	c.wantHalt(runMoray(c.T, c.flow), "AUTHORIZATION_FAILED", c.topic("t"))
	c.wantMessages(c.topic("before_it"), "c1")
}

func kafkaTopicIsCompacted(c *kafkaCase) {
	c.createTopic(c.topic("t"), 1, "cleanup.policy=compact")
	c.createTopic(c.topic("keyless"), 1, "cleanup.policy=compact")
	c.exec("CREATE TABLE u LIKE t", "INSERT INTO t VALUES (1, '')", "INSERT INTO u VALUES (1, '')", "TRUNCATE t", "DROP TABLE u", "INSERT INTO t VALUES (2, '')")
	w := runMoray(c.T, c.flow)
	w.waitFor(c.name, executed(c.T, c.source))
	c.wantMessages(c.topic("t"), "c1", "c2")
	c.wantMessages(c.topic("u"), "c1")

	c.exec("CREATE TABLE keyless (id INT)", "INSERT INTO keyless VALUES (1)")
	c.wantHalt(w, "no key", "cleanup.policy=delete")
	c.alter(c.topic("keyless"), "cleanup.policy", "delete")
	w.stop()
	c.exec("TRUNCATE keyless")
	w.setFlows(c.flow.withSink("truncates", true))
	w.start()
	c.wantMessages(c.topic("keyless"), "c1", "t0")
}

func kafkaKeepsTablesApart(c *kafkaCase) {
	long := strings.Repeat("订", 49)
	tables := []string{"订单", "用户", long + "单", long + "户", "users", "Users", "a.b"}
	for i, table := range tables {
		c.exec("CREATE TABLE `"+table+"` LIKE t", fmt.Sprintf("INSERT INTO `%s` VALUES (%d, '')", table, i))
	}
	w := runMoray(c.T, c.flow)
	w.waitFor(c.name, executed(c.T, c.source))
	all, err := c.kafka.Admin.ListTopics(c.Context())
	must(c.T, err)
	if topics := slices.DeleteFunc(all.Names(), func(name string) bool { return !strings.HasPrefix(name, c.topic("")) }); len(topics) != len(tables) {
		c.Fatalf("%d tables have the topics %v", len(tables), topics)
	}
	c.wantMessages(c.topic("_u7528_u6237"), "c1")

	flow := c.flow
	for i, table := range []string{"a_b", "a$b"} {
		w.kill()
		c.exec("CREATE TABLE `"+table+"` LIKE t", "INSERT INTO `"+table+"` VALUES (1, '')")
		w.start()
		c.wantHalt(w, "names."+table+": its topic", "clashes with that of `names`.`a.b`")
		flow = flow.with("rename", []object{{"from": "names.`" + table + "`", "to": fmt.Sprint("names.other", i)}})
		w.setFlows(flow)
		w.waitPast(c.name, executed(c.T, c.source))
		c.wantMessages(c.topic(fmt.Sprint("other", i)), "c1")
	}
}

func kafkaTopicIsOlderThanEscapes(c *kafkaCase) {
	c.createTopic(c.topic("__"), 1)
	produce(c.T, c.kafka, c.topic("__"), `{"id":1}`, `{"after":{"id":1},"source":{"name":"older","db":"older","table":"订单"},"op":"c"}`)
	c.exec("CREATE TABLE 订单 LIKE t", "CREATE TABLE 用户 LIKE t", "INSERT INTO 用户 VALUES (2, '')", "INSERT INTO 订单 VALUES (3, '')")
	w := runMoray(c.T, c.flow)
	w.waitFor(c.name, executed(c.T, c.source))
	w.kill()
	c.exec("INSERT INTO 用户 VALUES (4, '')", "INSERT INTO 订单 VALUES (5, '')")
	w.start()
	c.wantMessages(c.topic("__"), "c1", "c3", "c5")
	c.wantMessages(c.topic("_u7528_u6237"), "c2", "c4")
}

func kafkaProgressExpires(c *kafkaCase) {
	const progress = "moray-progress-retention"
	c.createTopic(progress, 8)
	w := configureMoray(c.T, c.flow)
	w.writeConfig()
	wantWords(c.T, w.command("check"), "will set its cleanup.policy")
	want := c.insertNoise(1, 2, 1000, false)
	w.start()
	w.waitFor(c.name, executed(c.T, c.source))
	w.stop()
	if policy := c.setting(progress, "cleanup.policy"); policy != "compact" {
		c.Fatalf("the progress topic's cleanup.policy is %s", policy)
	}

	// Retention has taken the record before the flow could prevent that.
	c.alter(progress, "cleanup.policy", "delete")
	ends, err := c.kafka.Admin.ListEndOffsets(c.Context(), progress)
	must(c.T, err)
	_, err = c.kafka.Admin.DeleteRecords(c.Context(), ends.Offsets())
	must(c.T, err)
	want = append(want, c.insertNoise(3, 3, 1000, false)...)
	w.start()
	w.waitForHaltWith(c.name, "retention has deleted")
	w.command("resume", "--retry", c.name)
	w.waitPast(c.name, executed(c.T, c.source))
	w.stop()
	c.wantMessages(c.topic("t"), want...)

	c.alter(progress, "cleanup.policy", "compact,delete")
	c.deny(progress, kadm.OpAlterConfigs)
	c.insertNoise(4, 4, 1000, false)
	w.setFlows(c.flow)
	if out := run(c.T, w.args("check")...); out.exit != 1 || !strings.Contains(out.stdout, "set cleanup.policy=compact") {
		c.Errorf("check gives %+v", out)
	}
	w.start()
	c.wantHalt(w, "set cleanup.policy=compact")
}

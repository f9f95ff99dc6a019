//go:build interop

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/servicetest"
)

// comparableEvent returns a message's rows with their schemas, and the part of its source that both have.
func comparableEvent(t *testing.T, text string) string {
	decoder := json.NewDecoder(strings.NewReader(strings.ReplaceAll(text, "1.0E308", "1e+308"))) // Java spells it so
	decoder.UseNumber()
	var message map[string]map[string]any
	must(t, decoder.Decode(&message))
	if message == nil {
		return "tombstone"
	}
	fields := message["schema"]["fields"].([]any)
	if payload := message["payload"]; payload["op"] != nil {
		source := payload["source"].(map[string]any)
		message["payload"] = map[string]any{"before": payload["before"], "after": payload["after"], "op": payload["op"], "source": []any{source["name"], source["db"], source["table"], source["gtid"]}}
		message["schema"] = map[string]any{"name": message["schema"]["name"], "rows": fields[:2]}
	}
	whole, err := json.Marshal(message)
	must(t, err)
	return string(whole)
}

func TestInteropMorayWritesWhatDebeziumDoes(t *testing.T) {
	t.Parallel()
	source, kafka := borrowServer(t), servicetest.Kafka(t)
	source.MustExec(t, "SET NAMES utf8mb4, time_zone = '+08:00'", "CREATE DATABASE shop", "USE shop", "CREATE TABLE t "+everyMySQLType,
		"ALTER TABLE t ADD octet TINYINT UNSIGNED, ADD medium MEDIUMINT, ADD a SMALLINT UNSIGNED, ADD b INT UNSIGNED, ADD c BIGINT, ADD price DECIMAL(6,2), ADD flag BIT(1), ADD micro DATETIME(6), ADD note TEXT, ADD shape GEOMETRY")
	client, err := filepath.Abs("interop/clients/debezium/Client.java")
	must(t, err)
	java := append(servicetest.Java(t, "io.debezium:debezium-embedded:3.7.1.Final", "io.debezium:debezium-connector-mysql:3.7.1.Final", "io.debezium:debezium-storage-file:3.7.1.Final"),
		"-Dwhole=true", client, "name=events", "topic.prefix=events", "connector.class=io.debezium.connector.mysql.MySqlConnector",
		"database.hostname="+mysqltest.Host, fmt.Sprint("database.port=", source.Port), "database.user=root", "database.password=", "database.server.id=99",
		"offset.storage=org.apache.kafka.connect.storage.FileOffsetBackingStore", "offset.storage.file.filename=offsets",
		"schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory", "schema.history.internal.file.filename=history",
		"include.schema.changes=false", "snapshot.mode=no_data", "bigint.unsigned.handling.mode=precise", "database.connectionTimeZone=UTC")
	cmd := exec.Command(java[0], java[1:]...)
	cmd.Dir = t.TempDir()
	printed, err := os.Create(filepath.Join(cmd.Dir, "printed"))
	must(t, err)
	cmd.Stdout = printed
	debezium, err := mysqltest.Spawn(cmd)
	must(t, err)
	defer debezium.Kill()
	eventually(t, "Debezium streaming", func() bool {
		return source.MustValue(t, "SELECT COUNT(*) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'") == "1"
	})

	source.MustExec(t, "SET NAMES utf8mb4, time_zone = '+08:00'", "USE shop", "INSERT INTO t VALUES "+strings.TrimSuffix(everyMySQLValue, ")")+
		", 255, -8388608, 65535, 4294967295, -9223372036854775808, -1.28, 1, '1969-12-31 23:59:59.999999', 'é\\n', ST_GeomFromText('LINESTRING(0 0, 1 1)', 3857))",
		"INSERT INTO t (id, price) VALUES (128, 1.28)", "UPDATE t SET tiny = 1 WHERE id = 128", "UPDATE t SET id = 0 WHERE id = 128", "DELETE FROM t WHERE id = 0")
	w := runMoray(t, object{"name": "events", "source": mysqlAt(source.Port), "sink": object{"type": "kafka", "brokers": kafka.Addr(), "partitions": 1}})
	w.waitFor("events", executed(t, source))
	const messages = 8
	var theirs []string
	eventually(t, "Debezium's messages", func() bool {
		text, _ := os.ReadFile(printed.Name())
		theirs = slices.Collect(strings.Lines(string(text)))
		return strings.Count(string(text), "\n") == messages && len(kafka.Committed("events.shop.t")) == messages
	})
	for i, r := range kafka.Committed("events.shop.t") {
		key, value, _ := strings.Cut(theirs[i], "\t")
		if r.Value == nil {
			r.Value = []byte("null")
		}
		got, want := comparableEvent(t, string(r.Key))+comparableEvent(t, string(r.Value)), comparableEvent(t, key)+comparableEvent(t, value)
		if got != want {
			t.Errorf("message %d is\n%s\nand Debezium's\n%s", i, got, want)
		}
	}
}

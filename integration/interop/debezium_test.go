//go:build interop

package interop

import (
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"
)

const snapshotRefusal = "A snapshot through binweave would not match its position"

// schemaOnly is what docs/clients.md tells Debezium's users to set.
var schemaOnly = []string{"snapshot.mode=no_data", "snapshot.locking.mode=none"}

// debezium returns the command that runs the embedded engine. Later settings override earlier ones.
func (s *story) debezium(settings ...string) []string {
	return slices.Concat([]string{
		"java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m",
		"-cp", program("debezium") + string(os.PathListSeparator) + program("debezium/lib/*"), "Client",

		"name=interop",
		"topic.prefix=interop",
		"connector.class=io.debezium.connector.mysql.MySqlConnector",
		"database.hostname=" + host,
		"database.port=" + strconv.Itoa(s.port),
		"database.user=" + user,
		"database.password=" + password,
		"database.server.id=" + strconv.Itoa(100+len(s.readers)),

		// Its state is in its working folder.
		"offset.storage=org.apache.kafka.connect.storage.FileOffsetBackingStore",
		"offset.storage.file.filename=offsets",
		"offset.flush.interval.ms=0",
		"schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory",
		"schema.history.internal.file.filename=history",

		// Only rows are printed, and nothing waits for long.
		"converter.schemas.enable=false",
		"include.schema.changes=false",
		"tombstones.on.delete=false",
		"poll.interval.ms=50",
		"connect.keep.alive.interval.ms=3000",
		"retriable.restart.connector.wait.ms=500",
	}, settings)
}

func TestDebezium(t *testing.T) {
	t.Parallel()
	s := newStory(t)
	// A snapshot of the schemas alone delivers none of these rows.
	s.write(s.east, orders)
	s.waitForMerge()
	s.written = nil

	p := newProcess(t, "Debezium")
	command := s.debezium(schemaOnly...)
	p.start(command...)
	s.readers = append(s.readers, printer("Debezium", p))
	s.play()

	_ = p.Stop(syscall.SIGTERM) // Java's exit status tells only of the signal
	s.write(s.west, orders)
	s.waitForMerge()
	s.ask("FLUSH BINARY LOGS")
	s.write(s.west, posts)
	p.start(command...)
	s.check("its own restart")
}

func TestDebeziumIsRefusedASnapshotOfRows(t *testing.T) {
	t.Parallel()
	s := newStory(t)
	s.write(s.east, orders)
	s.waitForMerge()
	for name, settings := range map[string][]string{
		"by default":                    nil,
		"without locks":                 {"snapshot.locking.mode=none"},
		"without locks, with read_data": {"snapshot.locking.mode=none", "database.user=" + copier},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProcess(t, "Debezium")
			// Unless limited, it retries any SQL error for ever. The one retry must be refused too.
			p.start(s.debezium(append(settings, "errors.max.retries=1")...)...)
			p.wantRefusal(snapshotRefusal, "snapshot.mode=no_data")
		})
	}
}

package conn

import (
	"errors"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/packet"
)

// scripted returns a session whose server answers each command with the next list of packets, and then hangs up.
func scripted(t *testing.T, version int, answers ...[]string) *Session {
	near, far := net.Pipe()
	go func() {
		defer far.Close()
		server := packet.NewConn(far)
		for i := 0; ; i++ {
			server.ResetSequence()
			if _, err := server.ReadPacket(); err != nil || i == len(answers) {
				return
			}
			for _, p := range answers[i] {
				_ = server.WritePacket(append(make([]byte, 4), p...)) // the client may have left
			}
		}
	}()
	s := Adopt(&client.Conn{Conn: packet.NewConn(near)})
	s.Name, s.Version = "east", version
	t.Cleanup(s.Abort)
	return s
}

// pairs is a result of two columns.
func pairs(cells ...string) []string {
	const eof = "\xfe\x00\x00\x00\x00"
	column := string((&mysql.Field{Name: []byte("c"), Type: mysql.MYSQL_TYPE_VAR_STRING}).Dump())
	packets := []string{"\x02", column, column, eof}
	for pair := range slices.Chunk(cells, 2) {
		packets = append(packets, string(mysql.PutLengthEncodedString([]byte(pair[0])))+string(mysql.PutLengthEncodedString([]byte(pair[1]))))
	}
	return append(packets, eof)
}

func TestALostConnectionShowsItsCauseAndNotTheStatement(t *testing.T) {
	s := scripted(t, 80400)
	err := s.Exec("CHANGE REPLICATION SOURCE TO SOURCE_PASSWORD = 's3cret'")
	if !s.Broken || !errors.Is(err, mysql.ErrBadConn) || !strings.Contains(err.Error(), "EOF") || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("broken: %t, error: %v", s.Broken, err)
	}
	if errors.Is(err, io.EOF) {
		t.Error("a channel would take the error for the orderly end of a dump")
	}
}

func TestARefusalLeavesTheSessionUsable(t *testing.T) {
	s := scripted(t, 80400, []string{"\xff\x19\x04Unknown database"}, pairs("a", "b"))
	if err := s.Use("gone"); !Gone(err) || s.Broken {
		t.Fatalf("broken: %t, error: %v", s.Broken, err)
	}
	if value, err := s.Value("SELECT 'a', 'b'"); value != "a" || err != nil {
		t.Errorf("got %q, %v", value, err)
	}
}

func TestOldServersAreSpokenToInTheirOwnWords(t *testing.T) {
	old := scripted(t, 50744, pairs("log_slave_updates", "ON", "Rpl_semi_sync_master_status", "OFF"), pairs("slave_exec_mode", "IDEMPOTENT"))
	for keywords, want := range map[string]string{
		"SHOW REPLICAS": "SHOW SLAVE HOSTS", "STOP REPLICA": "STOP SLAVE", "CHANGE REPLICATION SOURCE TO SOURCE_HOST": "CHANGE MASTER TO MASTER_HOST",
	} {
		if got, current := old.Spell(keywords), (&Session{Version: 80400}).Spell(keywords); got != want || current != keywords {
			t.Errorf("%s becomes %q on 5.7 and %q on 8.4", keywords, got, current)
		}
	}
	got, err := old.GlobalVariables("log_replica_updates")
	if want := (Row{"log_replica_updates": "ON", "rpl_semi_sync_source_status": "OFF"}); !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	faults, err := old.ApplierFaults(Row{"Replicate_Do_DB": ""}, Row{"Replicate_Do_DB": "shop"})
	if len(faults) != 2 || faults[0].Variable != "slave_exec_mode" || faults[1].Options != "the replicate-* options" {
		t.Errorf("got %v, %v", faults, err)
	}
}

type limitedSink struct {
	room int
	rows []string
}

var errNoRoom = errors.New("no room")

func (s *limitedSink) Columns([]*mysql.Field) {}

func (s *limitedSink) Row(packet []byte) error {
	s.rows = append(s.rows, string(packet))
	return nil
}

func (s *limitedSink) Reserve(n int) error {
	s.room -= n
	if s.room < 0 {
		return errNoRoom
	}
	return nil
}

func TestPacketsPassUnchangedWhileTheSinkHasRoom(t *testing.T) {
	s, out := scripted(t, 80400, pairs("007", "1e6", "large", strings.Repeat("x", 500))), &limitedSink{room: 200}
	err := s.StreamPackets("SELECT", out)
	if !errors.Is(err, errNoRoom) || !s.Broken || !slices.Equal(out.rows, []string{"\x03007\x031e6"}) {
		t.Errorf("broken: %t, rows: %q, error: %v", s.Broken, out.rows, err)
	}
}

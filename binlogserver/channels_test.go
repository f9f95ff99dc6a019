package binlogserver_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver"
	"github.com/binweave/binweave/internal/mysql/binlog"
	partstatus "github.com/binweave/binweave/internal/status"
)

// operator notes what it is asked to do. The channel "broken" refuses it all.
type operator struct {
	sync.Mutex
	channels []partstatus.Part
	calls    []string
}

func (o *operator) plug(opts *binlogserver.Options) { opts.Operator = o }

func (o *operator) Channels() []partstatus.Part {
	o.Lock()
	defer o.Unlock()
	return slices.Clone(o.channels)
}

func (o *operator) note(verb, name string) error {
	o.Lock()
	defer o.Unlock()
	o.calls = append(o.calls, verb+" "+name)
	if name == "broken" {
		return errors.New("channel broken cannot " + verb)
	}
	return nil
}

func (o *operator) ChangeChannel(_ context.Context, change binlogserver.ChannelChange) error {
	var given map[string]any
	if err := json.Unmarshal(must(json.Marshal(change)), &given); err != nil {
		return err
	}
	maps.DeleteFunc(given, func(key string, value any) bool { return value == nil || key == "Name" })
	o.Lock()
	if !slices.ContainsFunc(o.channels, func(ch partstatus.Part) bool { return ch.Name == change.Name }) {
		o.channels = append(o.channels, partstatus.Part{Name: change.Name, State: "stopped", Node: partstatus.Node{AutoPosition: given["AutoPosition"] == true}})
	}
	o.Unlock()
	return o.note(fmt.Sprint("change ", given), change.Name)
}

func (o *operator) StartChannel(_ context.Context, name string) error { return o.note("start", name) }
func (o *operator) StopChannel(_ context.Context, name string) error  { return o.note("stop", name) }
func (o *operator) FlushLogs(context.Context) error                   { return o.note("flush", "logs") }
func (o *operator) ResetChannel(_ context.Context, name string, all bool) error {
	return o.note(fmt.Sprint("reset all=", all), name)
}

// asked returns the calls since the last time.
func (o *operator) asked() string {
	o.Lock()
	defer o.Unlock()
	calls := o.calls
	o.calls = nil
	return strings.Join(calls, ", ")
}

func states(pairs ...string) *operator {
	o := &operator{}
	for pair := range slices.Chunk(pairs, 2) {
		o.channels = append(o.channels, partstatus.Part{Name: pair[0], State: pair[1]})
	}
	return o
}

// spellings returns a statement as people may type it.
func spellings(sql string) []string {
	old := strings.NewReplacer("REPLICATION SOURCE", "MASTER", "SOURCE_", "MASTER_", "REPLICA", "SLAVE").Replace(sql)
	return []string{sql, old, strings.ToLower(sql) + ";", "/* why */ " + strings.NewReplacer("'", `"`, " ", " /**/\r\n\t").Replace(old) + " -- why"}
}

func TestOperatingStatements(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ sql, want, note string }{
		{"CHANGE REPLICATION SOURCE TO SOURCE_HOST='db1', SOURCE_PORT = 3306, SOURCE_USER='u', SOURCE_PASSWORD='p;#\\\\', SOURCE_AUTO_POSITION=1 FOR CHANNEL 'New'",
			`change map[AutoPosition:true Host:db1 Password:p;#\ Port:3306 User:u] new`, ""},
		{"CHANGE REPLICATION SOURCE TO SOURCE_LOG_FILE='b.000002', SOURCE_LOG_POS=0, SOURCE_HEARTBEAT_PERIOD=0.25 FOR CHANNEL 'off'",
			"change map[Heartbeat:2.5e+08 LogFile:b.000002 LogPos:4] Off", ""},
		{"CHANGE REPLICATION SOURCE TO SOURCE_SSL=1, SOURCE_SSL_VERIFY_SERVER_CERT=0, SOURCE_SSL_CA='a', SOURCE_SSL_CERT='c', SOURCE_SSL_KEY='k', GET_SOURCE_PUBLIC_KEY=1 FOR CHANNEL 'off'",
			"change map[SSL:true SSLCA:a SSLCert:c SSLKey:k SSLVerifyServerCert:false] Off", "Note|1618|GET_SOURCE_PUBLIC_KEY is ignored"},
		{"START REPLICA", "start Off, start bad", "Note|3083|Replication thread(s) for channel 'on' are already running."},
		{"START REPLICA IO_THREAD, SQL_THREAD FOR CHANNEL 'OFF'", "start Off", ""},
		{"STOP REPLICA", "stop on, stop bad", "Note|3084|Replication thread(s) for channel 'Off' are already stopped."},
		{"STOP REPLICA FOR CHANNEL 'on'", "stop on", ""},
		{"RESET REPLICA FOR CHANNEL 'off'", "reset all=false Off", ""},
		{"RESET REPLICA ALL FOR CHANNEL 'off'", "reset all=true Off", ""},
		{"FLUSH BINARY LOGS", "flush logs", ""},
		{"FLUSH NO_WRITE_TO_BINLOG LOGS", "flush logs", ""},
	} {
		o := states("on", "streaming", "Off", "stopped", "bad", "halted")
		s := serve(t, o.plug)
		admin := s.connect("admin")
		for _, sql := range spellings(c.sql) {
			s.connect("reader").fails(sql, mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR, "admin role")
			admin.do(sql)
			equal(t, sql, o.asked(), c.want)
			if notes := rows(admin.do("SHOW WARNINGS")); !strings.HasPrefix(notes, c.note) || c.note == "" && notes != "" {
				t.Errorf("%s: warned %q, want %q", sql, notes, c.note)
			}
		}
	}
}

func TestOperatingMistakes(t *testing.T) {
	t.Parallel()
	o := states("broken", "stopped", "off", "stopped", "on", "waiting")
	admin := serve(t, o.plug).connect("admin")
	const change = "CHANGE REPLICATION SOURCE TO SOURCE_PASSWORD='" + secret + "'"
	for _, c := range []struct {
		sql   string
		code  uint16
		words string
	}{
		{change + " FOR CHANNEL 'on'", 3081, "STOP REPLICA FOR CHANNEL 'on'"},
		{"RESET REPLICA ALL", 3081, "'on'"},
		{change, 3079, "Multiple channels"},
		{change + " FOR CHANNEL '" + strings.Repeat("x", 65) + "'", 3076, "too long"},
		{change + ", SOURCE_PORT=65536 FOR CHANNEL 'off'", mysql.ER_WRONG_ARGUMENTS, "SOURCE_PORT"},
		{change + ", SOURCE_AUTO_POSITION=1, SOURCE_LOG_FILE='b.1' FOR CHANNEL 'off'", mysql.ER_BAD_SLAVE_AUTO_POSITION, "SOURCE_LOG_FILE"},
		{change + ", SOURCE_DELAY=60 FOR CHANNEL 'off'", mysql.ER_NOT_SUPPORTED_YET, "SOURCE_DELAY"},
		{change + " SOURCE_USER='u'", mysql.ER_PARSE_ERROR, "expected the end"},
		{"CHANGE REPLICATION SOURCE TO SOURCE_PASSWORD=" + secret, mysql.ER_PARSE_ERROR, "a string in quotes"},
		{"STOP REPLICA SQL_THREAD", mysql.ER_NOT_SUPPORTED_YET, "as a whole"},
		{"START REPLICA UNTIL SQL_AFTER_MTS_GAPS", mysql.ER_NOT_SUPPORTED_YET, "UNTIL"},
		{"START REPLICA PASSWORD='" + secret + "'", mysql.ER_NOT_SUPPORTED_YET, "PASSWORD"},
		{"STOP REPLICA FOR CHANNEL 'nope'", 3074, "'nope'"},
	} {
		for _, sql := range spellings(c.sql) {
			admin.fails(sql, c.code, c.words)
		}
	}
	equal(t, "calls", o.asked(), "")
	admin.fails("START REPLICA", mysql.ER_UNKNOWN_ERROR, "channel broken cannot start")
	equal(t, "calls after a failure", o.asked(), "start broken, start off")

	o = states()
	serve(t, o.plug).connect("admin").do("CHANGE MASTER TO MASTER_HOST = 'db1'")
	equal(t, "the channel without a name", o.asked(), "change map[Host:db1] default")
}

func TestShowReplicaStatus(t *testing.T) {
	t.Parallel()
	when := time.Date(2026, 3, 4, 5, 6, 7, 0, time.Local)
	s := serve(t, (&operator{channels: []partstatus.Part{
		{
			Name: "a", State: "waiting", WaitingFor: "waits for unlock 7", LagSeconds: 3.5,
			Node: partstatus.Node{
				Host: "db1", Port: 3306, User: "u", AutoPosition: true,
				ServerID: eastID, UUID: must(binlog.ParseUUID(east)), Retrieved: must(binlog.ParseGTIDSet(east + ":1-5")),
			},
			Read: binlog.Position{File: "b.000002", Offset: 5 << 30}, Merged: binlog.Position{File: "b.000001", Offset: 700}, RelayBytes: 42,
		},
		{Name: "b", State: "connecting", Error: "refused", ErrorTime: when},
		{Name: "c", State: "halted", Error: "violation", ErrorTime: when},
		{Name: "d", State: "stopped"},
	}}).plug)
	s.write(east + ":1")
	c := s.connect("repl")
	for _, sql := range spellings("SHOW REPLICA STATUS") {
		equal(t, sql, c.do(sql).RowNumber(), 4)
	}
	for name, want := range map[string]string{
		"a": "Source_Host=db1,Source_Port=3306,Source_User=u,Auto_Position=1,Source_Server_Id=101,Source_UUID=" + east +
			",Source_Log_File=b.000002,Read_Source_Log_Pos=5368709120,Relay_Source_Log_File=b.000001,Exec_Source_Log_Pos=700,Relay_Log_Space=42" +
			",Replica_IO_Running=Yes,Replica_SQL_Running=Yes,Replica_SQL_Running_State=waits for unlock 7,Seconds_Behind_Source=3,Last_Errno=0" +
			",Retrieved_Gtid_Set=" + east + ":1-5,Executed_Gtid_Set=" + east + ":1",
		"b": "Replica_IO_Running=Connecting,Last_IO_Errno=2003,Last_IO_Error=refused,Last_IO_Error_Timestamp=260304 05:06:07,Seconds_Behind_Source=NULL",
		"c": "Replica_SQL_Running=No,Last_SQL_Errno=13117,Last_SQL_Error=violation,Last_Error=violation,Last_IO_Errno=0,Seconds_Behind_Source=NULL",
		"d": "Replica_IO_Running=No,Replica_SQL_Running=No,Last_Errno=0,Source_UUID=,Channel_Name=d",
	} {
		result := c.do("SHOW REPLICA STATUS FOR CHANNEL '" + name + "'")
		values := strings.Split(rows(result), "|")
		for pair := range strings.SplitSeq(want, ",") {
			column, value, _ := strings.Cut(pair, "=")
			equal(t, name+" "+column, values[slices.Index(columns(result), column)], value)
		}
		c.gives("SHOW SLAVE STATUS FOR CHANNEL '"+name+"'", rows(result))
	}
}

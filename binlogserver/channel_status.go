package binlogserver

import (
	"cmp"
	"strings"

	"github.com/binweave/binweave/binlogserver/internal/expression"
	"github.com/binweave/binweave/binlogserver/internal/statement"
	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/status"
)

// Codes that a MySQL replica shows for the same conditions.
const (
	erCannotConnect = 2003
	erReplicaFatal  = 13117
)

// oldSpelling turns a column of SHOW REPLICA STATUS into that of SHOW SLAVE STATUS.
var oldSpelling = strings.NewReplacer("Get_Source", "Get_master", "Source", "Master", "Replica_", "Slave_")

func (c *session) showChannels(show statement.ShowChannels, out wire.Sink) error {
	channels, err := selectChannels(c.server.opts.Operator.Channels(), show.Channel)
	if err != nil {
		return err
	}
	if err := c.showPosition(true); err != nil {
		return err
	}
	var t wire.Table
	for _, f := range statusFields(status.Part{}, "") {
		if show.Old {
			f.name = oldSpelling.Replace(f.name)
		}
		t.Head = append(t.Head, f.column(f.name))
	}
	_, executed := c.server.opts.Log.Head()
	for _, ch := range channels {
		var values []any
		for _, f := range statusFields(ch, expression.FormatSet(executed)) {
			values = append(values, f.value)
		}
		t.Rows = append(t.Rows, wire.RowOf(values...))
	}
	return t.SendTo(out)
}

type statusField struct {
	name   string
	column func(name string) wire.Column
	value  any
}

// statusFields gives MySQL 8.4's columns. Fetching is shown as the receiver
// thread, and merging as the applier.
func statusFields(ch status.Part, executed string) []statusField {
	var ioState, sqlState, ioError, ioTime, sqlError, sqlTime, uuid string
	var ioErrno, sqlErrno, autoPosition int
	var lag any
	ioRunning, sqlRunning := "No", "No"
	switch ch.State {
	case status.Connecting:
		ioRunning, sqlRunning, ioState = "Connecting", "Yes", "Connecting to source"
	case status.Streaming, status.Waiting:
		ioRunning, sqlRunning, ioState = "Yes", "Yes", "Waiting for source to send event"
		lag = int64(ch.LagSeconds)
	}
	if sqlRunning == "Yes" {
		sqlState = cmp.Or(ch.WaitingFor, "Merging")
	}
	if ch.Error != "" {
		when := ""
		if !ch.ErrorTime.IsZero() {
			when = ch.ErrorTime.Format("060102 15:04:05")
		}
		if ch.State == status.Connecting {
			ioErrno, ioError, ioTime = erCannotConnect, ch.Error, when
		} else {
			sqlErrno, sqlError, sqlTime = erReplicaFatal, ch.Error, when
		}
	}
	node := ch.Node
	requiresTLS := node.TLS.Mode != "" && node.TLS.Mode != config.TLSDisabled && node.TLS.Mode != config.TLSPreferred
	if node.UUID != (binlog.UUID{}) {
		uuid = node.UUID.String()
	}
	if node.AutoPosition {
		autoPosition = 1
	}
	yes := map[bool]string{true: "Yes", false: "No"}
	text, u32, u64 := wire.Text, wire.Uint32, wire.Uint64
	return []statusField{
		{"Replica_IO_State", text, ioState},
		{"Source_Host", text, node.Host},
		{"Source_User", text, node.User},
		{"Source_Port", u32, node.Port},
		{"Connect_Retry", u32, 0},
		{"Source_Log_File", text, ch.Read.File},
		{"Read_Source_Log_Pos", u64, ch.Read.Offset},
		{"Relay_Log_File", text, ""},
		{"Relay_Log_Pos", u64, 0},
		{"Relay_Source_Log_File", text, ch.Merged.File},
		{"Replica_IO_Running", text, ioRunning},
		{"Replica_SQL_Running", text, sqlRunning},
		{"Replicate_Do_DB", text, ""},
		{"Replicate_Ignore_DB", text, ""},
		{"Replicate_Do_Table", text, ""},
		{"Replicate_Ignore_Table", text, ""},
		{"Replicate_Wild_Do_Table", text, ""},
		{"Replicate_Wild_Ignore_Table", text, ""},
		{"Last_Errno", u32, sqlErrno},
		{"Last_Error", text, sqlError},
		{"Skip_Counter", u32, 0},
		{"Exec_Source_Log_Pos", u64, ch.Merged.Offset},
		{"Relay_Log_Space", u64, ch.RelayBytes},
		{"Until_Condition", text, "None"},
		{"Until_Log_File", text, ""},
		{"Until_Log_Pos", u64, 0},
		{"Source_SSL_Allowed", text, yes[requiresTLS]},
		{"Source_SSL_CA_File", text, node.TLS.CA},
		{"Source_SSL_CA_Path", text, ""},
		{"Source_SSL_Cert", text, node.TLS.Cert},
		{"Source_SSL_Cipher", text, ""},
		{"Source_SSL_Key", text, node.TLS.Key},
		{"Seconds_Behind_Source", u64, lag},
		{"Source_SSL_Verify_Server_Cert", text, yes[node.TLS.Mode == config.TLSVerifyIdentity]},
		{"Last_IO_Errno", u32, ioErrno},
		{"Last_IO_Error", text, ioError},
		{"Last_SQL_Errno", u32, sqlErrno},
		{"Last_SQL_Error", text, sqlError},
		{"Replicate_Ignore_Server_Ids", text, ""},
		{"Source_Server_Id", u32, node.ServerID},
		{"Source_UUID", text, uuid},
		{"Source_Info_File", text, ""},
		{"SQL_Delay", u32, 0},
		{"SQL_Remaining_Delay", u32, nil},
		{"Replica_SQL_Running_State", text, sqlState},
		{"Source_Retry_Count", u64, 0},
		{"Source_Bind", text, ""},
		{"Last_IO_Error_Timestamp", text, ioTime},
		{"Last_SQL_Error_Timestamp", text, sqlTime},
		{"Source_SSL_Crl", text, ""},
		{"Source_SSL_Crlpath", text, ""},
		{"Retrieved_Gtid_Set", text, expression.FormatSet(cmp.Or(node.Retrieved, &binlog.GTIDSet{}))},
		{"Executed_Gtid_Set", text, executed},
		{"Auto_Position", u32, autoPosition},
		{"Replicate_Rewrite_DB", text, ""},
		{"Channel_Name", text, ch.Name},
		{"Source_TLS_Version", text, ""},
		{"Source_public_key_path", text, ""},
		{"Get_Source_public_key", u32, 1},
		{"Network_Namespace", text, ""},
	}
}

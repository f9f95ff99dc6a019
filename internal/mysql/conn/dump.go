package conn

import (
	"encoding/binary"
	"fmt"
	"net"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// Dump is a replica's request for a server's binlog.
type Dump struct {
	// ServerID and ServerUUID name the replica. A server ends an older dump that has the same.
	ServerID   uint32
	ServerUUID binlog.UUID
	// Have, if set, asks for all transactions that it lacks. Otherwise the dump begins at From.
	Have *binlog.GTIDSet
	From binlog.Position
	// Follow keeps the dump open at the end of the binlog, with a heartbeat at each interval.
	Follow    bool
	Heartbeat time.Duration
	SemiSync  bool
}

// StartDump sends the request, and returns the socket on which the dump's packets arrive.
// The session runs no SQL afterwards, and Close ends the dump.
func (s *Session) StartDump(d Dump) (net.Conn, error) {
	// With NONE the first artificial rotation has no checksum; real events keep
	// theirs. The long write timeout lets a slow reader hold the server up.
	setup := []string{fmt.Sprintf("SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', "+
		"@master_heartbeat_period = %[1]d, @source_heartbeat_period = %[1]d, @slave_uuid = '%[2]s', @replica_uuid = '%[2]s', "+
		"SESSION net_write_timeout = 600", d.Heartbeat.Nanoseconds(), d.ServerUUID)}
	if d.SemiSync {
		setup = append(setup, "SET @rpl_semi_sync_slave = 1, @rpl_semi_sync_replica = 1")
	}
	if err := s.Exec(setup...); err != nil {
		return nil, err
	}
	s.Broken = true
	return s.socket, s.explain(s.send(d.command()))
}

func (d Dump) command() []byte {
	const nonBlocking, heartbeatV2 = 0x01, 0x02
	le := binary.LittleEndian
	flags := uint16(heartbeatV2)
	if !d.Follow {
		flags |= nonBlocking
	}
	if d.Have == nil {
		b := le.AppendUint32([]byte{mysql.COM_BINLOG_DUMP}, uint32(d.From.Offset))
		return append(le.AppendUint32(le.AppendUint16(b, flags), d.ServerID), d.From.File...)
	}
	set := d.Have.Encode(nil)
	b := le.AppendUint32(le.AppendUint16([]byte{mysql.COM_BINLOG_DUMP_GTID}, flags), d.ServerID)
	b = le.AppendUint64(le.AppendUint32(b, 0), binlog.FirstEvent) // no file name
	return append(le.AppendUint32(b, uint32(len(set))), set...)
}

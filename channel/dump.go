package channel

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/seqevent"
)

// missedHeartbeats is how many may fail to arrive before a link counts as dead.
const missedHeartbeats = 5

// Flags of a dump request.
const (
	dumpNonBlocking = 0x01
	dumpHeartbeatV2 = 0x02
)

// dumper reads a node as a replica would.
type dumper struct {
	// cfg has the host to connect to.
	cfg  config.Channel
	opts *Options
	// silences counts the links in a row that timed out. Each doubles the next
	// one's patience, since a node sends nothing while it reads a huge event.
	silences int
}

type dumpLink struct {
	*dumper
	conn *client.Conn
}

func (d *dumper) connect(ctx context.Context) (link, *node, error) {
	return d.open(ctx)
}

func (d *dumper) open(ctx context.Context) (*dumpLink, *node, error) {
	conn, err := conn.Dial(ctx, d.cfg.Endpoint())
	if err != nil {
		return nil, nil, err
	}
	l := &dumpLink{d, conn}
	n, err := l.describe()
	if err != nil {
		l.close()
		return nil, nil, err
	}
	return l, n, nil
}

func (l *dumpLink) close() { _ = l.conn.Close() }

// quit is close for a link without a stream. It spares the node's log an aborted connection.
func (l *dumpLink) quit() { _ = l.conn.Quit() }

func (l *dumpLink) query(sql string) (*mysql.Result, error) {
	if err := l.conn.SetDeadline(time.Now().Add(conn.LoginTimeout)); err != nil {
		return nil, err
	}
	result, err := l.conn.Execute(sql)
	return result, conn.ServerError(err)
}

// row returns the one row of a SELECT as text.
func (l *dumpLink) row(columns ...string) ([]string, error) {
	result, err := l.query("SELECT " + strings.Join(columns, ", "))
	if err != nil {
		return nil, fmt.Errorf("cannot read the node's settings: %w", err)
	}
	row := make([]string, len(columns))
	for i := range row {
		text, err := result.GetString(0, i)
		if err != nil {
			return nil, fmt.Errorf("cannot read the node's %s: %w", columns[i], err)
		}
		row[i] = strings.Clone(text)
	}
	return row, nil
}

// owner is how gtid_owned names a session, after each GTID.
var owner = regexp.MustCompile(`#\d+`)

func (l *dumpLink) describe() (*node, error) {
	version := l.conn.GetServerVersion()
	if err := binlog.CheckVersion(version); err != nil {
		return nil, halt("%w; point the channel at a MySQL node", err)
	}
	for _, statement := range (conn.Settings{LockWait: conn.LoginTimeout}).SQL() {
		if _, err := l.query(statement); err != nil {
			return nil, fmt.Errorf("cannot set up the session: %w", err)
		}
	}
	// A transaction is sent before it enters gtid_executed, and is in gtid_owned
	// until then, so that is read first.
	first, err := l.row("@@GLOBAL.server_id", "@@GLOBAL.server_uuid", "@@GLOBAL.log_bin", "@@GLOBAL.gtid_mode",
		"@@GLOBAL.lower_case_table_names", "@@GLOBAL.gtid_owned", "@@GLOBAL.version_comment")
	if err != nil {
		return nil, err
	}
	sets, err := l.row("@@GLOBAL.gtid_executed", "@@GLOBAL.gtid_purged")
	if err != nil {
		return nil, err
	}
	id, errID := strconv.ParseUint(first[0], 10, 32)
	uuid, errUUID := binlog.ParseUUID(first[1])
	executed, errExecuted := binlog.ParseGTIDSet(owner.ReplaceAllString(first[5], "") + "," + sets[0])
	purged, errPurged := binlog.ParseGTIDSet(sets[1])
	if err := errors.Join(errID, errUUID, errExecuted, errPurged); err != nil {
		return nil, fmt.Errorf("cannot read the node's settings: %w", err)
	}
	if first[2] == "0" || id == 0 {
		return nil, errors.New("the node writes no binlog; start it with log_bin and a server_id")
	}
	n := &node{
		version: binlog.VersionNumber(version), gtids: first[3] == "ON", foldsCase: first[4] != "0",
		executed: executed, purged: purged, sequence: l.sequence, isWeave: first[6] == "binweave",
	}
	n.ServerID, n.UUID = uint32(id), uuid
	if len(l.cfg.Standbys) > 0 {
		n.Address = l.cfg.Source()
	}
	return n, l.settings(n)
}

// errNoAccess marks a sequence table that the channel's account may not read.
var errNoAccess = errors.New("the channel's account may not read " + seqevent.Schema + "." + seqevent.Table)

func (l *dumpLink) sequence() ([]seqevent.Event, error) {
	result, err := l.query(seqevent.SelectAll)
	switch conn.ErrorCode(err) {
	case mysql.ER_NO_SUCH_TABLE, mysql.ER_BAD_DB_ERROR, mysql.ER_NOT_SUPPORTED_YET: // the last is binweave's answer to Moray
		return nil, nil
	case mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_DBACCESS_DENIED_ERROR, mysql.ER_COLUMNACCESS_DENIED_ERROR:
		return nil, errNoAccess
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the node's sequence table: %w", err)
	}
	var all []seqevent.Event
	for _, values := range result.Values {
		row := make([]any, len(values))
		for i := range values {
			row[i] = values[i].Value()
		}
		// A bad row is reported if and when the binlog brings it.
		if e, err := seqevent.FromRow(row); err == nil {
			all = append(all, e)
		}
	}
	return all, nil
}

func (l *dumpLink) stream(_ context.Context, req request) (events, error) {
	heartbeat := l.cfg.Heartbeat
	// With NONE the first artificial rotation has no checksum; real events keep
	// theirs. The long write timeout lets a full relay hold the node up.
	_, err := l.query(fmt.Sprintf("SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', "+
		"@master_heartbeat_period = %[1]d, @source_heartbeat_period = %[1]d, @slave_uuid = '%[2]s', @replica_uuid = '%[2]s', "+
		"SESSION net_write_timeout = 600", heartbeat.Nanoseconds(), l.opts.ServerUUID))
	if err == nil && req.secure != nil {
		_, err = l.query("SET @rpl_semi_sync_slave = 1, @rpl_semi_sync_replica = 1")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot prepare the dump: %w", err)
	}
	l.conn.ResetSequence()
	if err := l.conn.WritePacket(dumpCommand(req, l.opts.ServerID)); err != nil {
		return nil, fmt.Errorf("cannot ask for the dump: %w", err)
	}
	in := &packets{
		socket: l.conn.Conn.Conn, beforeRead: req.beforeRead, secure: req.secure, sequence: 1,
		patience: missedHeartbeats * heartbeat << min(l.silences, 4),
	}
	if !req.follow {
		in.patience = max(in.patience, time.Minute)
	}
	return &dumpEvents{Scanner: binlog.NewScanner(in, 128<<10), dumper: l.dumper}, nil
}

// dumpCommand builds a packet for go-mysql, which fills in its first 4 bytes.
func dumpCommand(req request, serverID uint32) []byte {
	le := binary.LittleEndian
	flags := uint16(dumpHeartbeatV2)
	if !req.follow {
		flags |= dumpNonBlocking
	}
	if req.have == nil {
		b := le.AppendUint32([]byte{4: mysql.COM_BINLOG_DUMP}, uint32(req.from.Offset))
		return append(le.AppendUint32(le.AppendUint16(b, flags), serverID), req.from.File...)
	}
	set := req.have.Encode(nil)
	b := le.AppendUint32(le.AppendUint16([]byte{4: mysql.COM_BINLOG_DUMP_GTID}, flags), serverID)
	b = le.AppendUint64(le.AppendUint32(b, 0), binlog.FirstEvent) // no file name
	return append(le.AppendUint32(b, uint32(len(set))), set...)
}

// dumpEvents explains a dump's errors.
type dumpEvents struct {
	*binlog.Scanner
	dumper *dumper
}

func (d *dumpEvents) Next() (binlog.Event, error) {
	e, err := d.Scanner.Next()
	if err == nil {
		if t := e.Type(); t == binlog.TypeXID || t == binlog.TypeHeartbeat || t == binlog.TypeHeartbeatV2 {
			d.dumper.silences = 0
		}
		return e, nil
	}
	if errors.Is(err, errSilent) {
		d.dumper.silences++
	}
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	switch code := conn.ErrorCode(err); {
	case code == mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR:
		return nil, fmt.Errorf("the node refused the dump: %w; GRANT REPLICATION SLAVE to the channel's account", err)
	case code != mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG:
		return nil, err
	case says("Could not find first log file"):
		return nil, halt("%w (%w); %s", errNoFile, err, remedyPurged)
	case says("position > file size"), says("more GTIDs than"):
		return nil, halt("%w; %s", err, remedyDiverged)
	case says("purged"):
		// The node may have applied, and so purged, more of the global log since it was asked.
		return nil, doubtAt(binlog.Position{}, "%w; %s", err, remedyPurged)
	case says("anonymous"), says("GTID_MODE"):
		return nil, doubtAt(binlog.Position{}, "%w; set gtid_mode=ON_PERMISSIVE on the node until the channel has caught up, or read its binlog_dir", err)
	case says("same server_uuid/server_id"):
		return nil, fmt.Errorf("%w; a copy of this data directory may be running elsewhere", err)
	default:
		return nil, doubtAt(binlog.Position{}, "the node cannot read its binlog: %w; %s", err, remedyDamaged)
	}
}

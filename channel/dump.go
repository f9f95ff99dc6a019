package channel

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/seqevent"
)

// missedHeartbeats is how many may fail to arrive before a link counts as dead.
const missedHeartbeats = 5

// dumper reads a node as a replica would.
type dumper struct {
	// cfg has the host to connect to.
	cfg  config.Channel
	opts *Options
	// silences counts the links in a row that timed out. Each doubles the next
	// one's timeout, since a node sends nothing while it reads a huge event.
	silences int
}

type dumpLink struct {
	*dumper
	*conn.Session
}

func (d *dumper) connect(ctx context.Context) (link, *node, error) {
	return d.open(ctx)
}

func (d *dumper) open(ctx context.Context) (*dumpLink, *node, error) {
	session, err := conn.Login(ctx, d.cfg.Endpoint())
	if err != nil {
		return nil, nil, err
	}
	session.Timeout = conn.LoginTimeout
	l := &dumpLink{d, session}
	n, err := l.describe()
	if err != nil {
		l.Close()
		return nil, nil, err
	}
	return l, n, nil
}

// globals returns the values of some global variables, in their order.
func (l *dumpLink) globals(names ...string) ([]string, error) {
	values := make([]string, len(names))
	err := l.Stream("SELECT @@GLOBAL."+strings.Join(names, ", @@GLOBAL."), func(cells [][]byte) error {
		for i := range min(len(cells), len(values)) {
			values[i] = string(cells[i])
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("cannot read the node's settings: %w", err)
	}
	return values, nil
}

func (l *dumpLink) describe() (*node, error) {
	if err := binlog.CheckVersion(l.ServerVersion()); err != nil {
		return nil, halt("%w; point the channel at a MySQL node", err)
	}
	if err := l.Exec(conn.Settings{LockWait: 2 * time.Second}.SQL()...); err != nil {
		return nil, fmt.Errorf("cannot set up the session: %w", err)
	}
	// A transaction is sent before it enters gtid_executed, and is in gtid_owned
	// until then, so that is read first.
	first, err := l.globals("server_id", "server_uuid", "log_bin", "gtid_mode", "lower_case_table_names", "gtid_owned", "version_comment")
	if err != nil {
		return nil, err
	}
	sets, err := l.globals("gtid_executed", "gtid_purged")
	if err != nil {
		return nil, err
	}
	id, errID := strconv.ParseUint(first[0], 10, 32)
	uuid, errUUID := binlog.ParseUUID(first[1])
	owned, errOwned := binlog.ParseOwnedGTIDs(first[5])
	executed, errExecuted := binlog.ParseGTIDSet(sets[0])
	purged, errPurged := binlog.ParseGTIDSet(sets[1])
	if err := errors.Join(errID, errUUID, errOwned, errExecuted, errPurged); err != nil {
		return nil, fmt.Errorf("cannot read the node's settings: %w", err)
	}
	executed.AddSet(owned)
	if first[2] == "0" || id == 0 {
		return nil, errors.New("the node writes no binlog; start it with log_bin and a server_id")
	}
	n := &node{
		version: l.Version, gtids: first[3] == "ON",
		executed: executed, purged: purged, sequence: l.sequence, isWeave: first[6] == "binweave",
	}
	n.ServerID, n.UUID, n.FoldsCase = uint32(id), uuid, first[4] != "0"
	if len(l.cfg.Standbys) > 0 {
		n.Address = l.cfg.Source()
	}
	return n, l.settings(n)
}

// errNoAccess marks a sequence table without which a new channel starts all the same.
var errNoAccess = errors.New("the channel cannot read " + seqevent.Schema + "." + seqevent.Table)

func (l *dumpLink) sequence() (all []seqevent.Event, _ error) {
	err := l.Stream(seqevent.SelectAll, func(cells [][]byte) error {
		// A bad row is reported if and when the binlog brings it.
		if e, err := seqevent.FromSelected(cells); err == nil {
			all = append(all, e)
		}
		return nil
	})
	switch conn.ErrorCode(err) {
	case mysql.ER_NO_SUCH_TABLE, mysql.ER_BAD_DB_ERROR, mysql.ER_NOT_SUPPORTED_YET: // the last is binweave's answer to Moray
		return nil, nil
	case mysql.ER_TABLEACCESS_DENIED_ERROR, mysql.ER_DBACCESS_DENIED_ERROR, mysql.ER_COLUMNACCESS_DENIED_ERROR:
		return nil, fmt.Errorf("%w: %w", errNoAccess, err)
	}
	if conn.Busy(err) && l.cfg.SemiSync { // the lock's holder may be waiting for this channel's acknowledgement
		return nil, fmt.Errorf("%w: %w", errNoAccess, err)
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the node's sequence table: %w", err)
	}
	return all, nil
}

func (l *dumpLink) stream(_ context.Context, req request) (eventStream, error) {
	socket, err := l.StartDump(conn.Dump{
		ServerID: l.opts.ServerID, ServerUUID: l.opts.ServerUUID, Have: req.have, From: req.from,
		Follow: req.follow, Heartbeat: l.cfg.Heartbeat, SemiSync: req.beforeAck != nil,
	})
	if err != nil {
		return nil, fmt.Errorf("cannot ask for the dump: %w", err)
	}
	in := &packets{
		socket: socket, beforeRead: req.beforeRead, beforeAck: req.beforeAck, sequence: 1,
		timeout: missedHeartbeats * l.cfg.Heartbeat << min(l.silences, 4),
	}
	if !req.follow {
		in.timeout = max(in.timeout, time.Minute)
	}
	return &dumpEvents{Scanner: binlog.NewScanner(in, 128<<10), dumper: l.dumper}, nil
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
	// MySQL has one code for all that can end a dump, so only its text tells the causes apart.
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
		return nil, suspectAt(binlog.Position{}, "%w; %s", err, remedyPurged)
	case says("anonymous"), says("GTID_MODE"):
		return nil, suspectAt(binlog.Position{}, "%w; set gtid_mode=ON_PERMISSIVE on the node until the channel has caught up, or read its binlog_dir", err)
	case says("same server_uuid/server_id"):
		return nil, fmt.Errorf("%w; a copy of this data directory may be running elsewhere", err)
	default:
		return nil, suspectAt(binlog.Position{}, "the node cannot read its binlog: %w; %s", err, remedyDamaged)
	}
}

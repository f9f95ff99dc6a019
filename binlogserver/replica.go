package binlogserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/binlogserver/internal/dump"
	"github.com/binweave/binweave/binlogserver/internal/expression"
	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/mysql/binlog"
)

// errorDeliveryTimeout is how long an interrupted dump has to deliver its error.
const errorDeliveryTimeout = 2 * time.Second

var errEvicted = dump.Fatal("A replica with the same server_uuid/server_id as this replica has connected to the source; " +
	"give each replica and each CDC tool a server id and UUID of its own")

// userVariable returns the first of these user variables that the client has set.
func (c *session) userVariable(names ...string) string {
	for _, name := range names {
		if value := c.userVariables[name]; value != nil {
			return expression.Text(value)
		}
	}
	return ""
}

func (c *session) replicaUUID() string {
	return strings.ToLower(c.userVariable("replica_uuid", "slave_uuid"))
}

// mysqlVersion returns the client's version if it is a program of MySQL itself.
// Other programs that use MySQL's client library parse events with their own code.
func (c *session) mysqlVersion() string {
	if c.isReplica() || c.attributes["program_name"] == "mysqlbinlog" {
		return c.attributes["_client_version"]
	}
	return ""
}

// isReplica reports whether the client is a mysqld. Only that drops the
// transactions that bear its server id.
func (c *session) isReplica() bool {
	_, ok := c.attributes["_client_replication_channel_name"]
	return ok
}

func (c *session) register(body []byte) error {
	r, err := wire.ParseRegistration(body)
	if err == nil {
		c.updateActivity(func(a *activity) { a.replica, a.replicaUUID = &r, c.replicaUUID() })
	}
	return err
}

func (c *session) showReplicas(old bool, out wire.Sink) error {
	t := wire.Table{Head: []wire.Column{wire.Uint32("Server_Id"), wire.Text("Host"), wire.Uint32("Port"), wire.Uint32("Source_Id"), wire.Text("Replica_UUID")}}
	if old {
		t.Head = []wire.Column{wire.Uint32("Server_id"), wire.Text("Host"), wire.Uint32("Port"), wire.Uint32("Master_id"), wire.Text("Slave_UUID")}
	}
	for _, other := range c.server.list() {
		if a := other.currentActivity(); a.replica != nil {
			t.Rows = append(t.Rows, wire.RowOf(a.replica.ServerID, a.replica.Host, a.replica.Port, c.server.opts.ServerID, a.replicaUUID))
		}
	}
	return t.SendTo(out)
}

// dump serves either dump command, after which the connection ends.
func (c *session) dump(ctx context.Context, command byte, body []byte) error {
	request, err := wire.ParseDumpRequest(command, body)
	if err != nil {
		return err
	}
	c.nodes.Close()
	opts := &c.server.opts
	d := &dump.Dump{
		Log: opts.Log, SourceID: opts.ServerID, SourceUUID: opts.ServerUUID(), MayBeBehind: opts.MayBeBehind, Refetching: opts.Refetching,
		Conn: c.conn, DumpRequest: request, ClientVersion: c.mysqlVersion(),
		Checksum: strings.ToUpper(c.userVariable("source_binlog_checksum", "master_binlog_checksum")),
		Progress: c.showDump, StartsBehind: c.showBacklog,
	}
	if period := expression.Number(c.userVariable("source_heartbeat_period", "master_heartbeat_period")); period > 0 {
		d.Heartbeat = max(time.Duration(min(period, 1e18)), time.Millisecond)
	}
	log := c.log.With(zap.String("user", c.user.Name), zap.Uint32("server_id", request.ServerID))

	// A replica that is refused must not have evicted the node it resembles.
	if err = c.guardServerID(d); err == nil {
		c.registerDump(request)
		log.Info("dump started", zap.Bool("by_gtid", request.Have != nil), zap.String("file", request.From.File), zap.Int64("offset", request.From.Offset))
		// The dump must end with ctx even if it is stuck in a write.
		defer context.AfterFunc(ctx, func() { time.AfterFunc(errorDeliveryTimeout, c.kill) })()
		err = d.Run(ctx)
	}
	switch {
	case err == nil:
		c.conn.WriteEOF(c.status())
	case errors.Is(err, context.Canceled):
	case errors.Is(err, os.ErrDeadlineExceeded):
		log.Warn("dropped a reader that took nothing for the whole write timeout")
	case c.conn.Err() != nil:
	default:
		log.Warn("dump ended with an error", zap.Error(err))
		if !errors.Is(err, dump.ErrTorn) {
			c.conn.WriteError(err)
		}
	}
	c.conn.Flush()
	log.Info("dump ended")
	return errClose
}

func (c *session) showDump(file string, waiting bool) {
	state := "Sending binlog event to replica"
	if waiting {
		state = "Source has sent all binlog to replica; waiting for more updates"
	}
	c.updateActivity(func(a *activity) {
		a.dumpFile, a.state, a.dumpFlow = file, state, c.attributes["binweave_reader"]
		if waiting {
			a.dumpBehind = time.Time{}
		} else if a.dumpBehind.IsZero() {
			a.dumpBehind = time.Now()
		}
	})
}

// showBacklog keeps a reader's lag from starting at 0 when it connects again.
func (c *session) showBacklog(committed time.Time) {
	c.updateActivity(func(a *activity) {
		if committed.Before(a.dumpBehind) {
			a.dumpBehind = committed
		}
	})
}

// registerDump announces the dump and, by MySQL's rule, ends any earlier one of
// the same replica: that with its UUID, or if it has none, with its id and none.
func (c *session) registerDump(request wire.DumpRequest) {
	uuid := c.replicaUUID()
	c.server.mu.Lock() // so that of two that arrive together, one stays
	defer c.server.mu.Unlock()
	for _, other := range c.server.sessions {
		a := other.currentActivity()
		if strings.HasPrefix(a.command, "Binlog Dump") && a.replicaUUID == uuid && (uuid != "" || a.dumpID != 0 && a.dumpID == request.ServerID) {
			a.interrupt(errEvicted)
		}
	}
	c.updateActivity(func(a *activity) {
		a.command, a.replicaUUID, a.dumpID = "Binlog Dump", uuid, request.ServerID
		if request.Have != nil {
			a.command = "Binlog Dump GTID"
		}
	})
}

// guardServerID finds out which server a replica is, and refuses one that would take another's
// transactions for its own and drop them. A node may become known only later,
// so the dump asks again when it meets one.
func (c *session) guardServerID(d *dump.Dump) error {
	if !c.isReplica() {
		return nil
	}
	d.ClientUUID, _ = binlog.ParseUUID(c.replicaUUID()) // without one it is no node
	refuse := func(whose string) error {
		return dump.Fatal("This replica has server_id %d, as %s has, and would silently drop that server's transactions; give the replica a server_id of its own", d.ServerID, whose)
	}
	ask := func() error {
		channel, uuids, known := c.server.opts.Nodes.NodeWithServerID(d.ServerID)
		d.IsNode = known && slices.Contains(uuids, d.ClientUUID)
		if known && !d.IsNode {
			return refuse("the node of channel " + channel)
		}
		return nil
	}
	d.OwnID = func(g binlog.GTID) error {
		if d.IsNode || g.UUID == d.ClientUUID {
			return nil
		}
		if err := ask(); err != nil || d.IsNode {
			return err
		}
		return refuse(fmt.Sprint("the server that wrote ", g))
	}
	return ask()
}

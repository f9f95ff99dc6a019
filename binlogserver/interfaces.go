package binlogserver

import (
	"context"
	"errors"

	"github.com/binweave/binweave/binlogserver/internal/statement"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/status"
)

// The server calls these interfaces from many goroutines at once. A context
// ends when the client leaves, is killed, or the server stops. The text of an
// error goes to the client, as error 1105 unless it wraps a *mysql.MyError of
// go-mysql, so it must hold no password.

// Nodes describes the MySQL servers behind the channels.
type Nodes interface {
	// NodeWithServerID returns the channel whose node has the server id, and the
	// server UUIDs that node is known by.
	NodeWithServerID(id uint32) (channel string, uuids []binlog.UUID, ok bool)
	// Members lists the channels whose nodes have a share in the schemas, in a
	// stable order, whether or not they can be dialled. A list of databases or
	// tables fails while one of them cannot.
	Members() []string
	// Address says where Dial would connect. When it changes, sessions that were
	// opened before are given up.
	Address(channel string) string
	// Owner returns the channel that owns a table, by the table's own lock or
	// else its database's; for a unit that has no owner, the last one. An empty
	// table asks about the database.
	Owner(db, table string) (channel string, ok bool)
	// Dial opens a new session on a channel's node, which the server closes.
	// The context governs the dial alone.
	Dial(ctx context.Context, channel string) (*client.Conn, error)
}

// Commander runs the statement BINWEAVE 'verb' 'args', by which the command
// line talks to the server.
type Commander interface {
	// Command decides whether a user who is no admin may use the verb. Each row
	// that it emits is sent at once, as one text column, and need not outlive
	// the call to emit. Calls to emit may not overlap.
	Command(ctx context.Context, admin bool, verb string, args []byte, emit func(row []byte) error) error
}

// Operator carries out what an admin asks for in SQL. The server has checked
// the role, and passes only names that Channels returned, except to create a
// channel. It asks to change or reset only a channel that Channels has just
// shown as stopped; another caller may have started it since.
type Operator interface {
	Channels() []status.Part
	// ChangeChannel changes a channel, or creates it in the stopped state.
	ChangeChannel(ctx context.Context, change ChannelChange) error
	// StartChannel starts a channel that is stopped or halted.
	StartChannel(ctx context.Context, name string) error
	// StopChannel stops a channel that is not stopped.
	StopChannel(ctx context.Context, name string) error
	// ResetChannel discards what a channel has fetched and not merged, and its
	// error. With all, it removes the channel.
	ResetChannel(ctx context.Context, name string, all bool) error
	// FlushLogs returns once the global log has turned to a new file.
	FlushLogs(ctx context.Context) error
}

// ChannelChange is a CHANGE REPLICATION SOURCE TO.
type ChannelChange = statement.ChannelChange

type noNodes struct{}

func (noNodes) NodeWithServerID(uint32) (string, []binlog.UUID, bool) { return "", nil, false }
func (noNodes) Address(string) string                                 { return "" }
func (noNodes) Members() []string                                     { return nil }
func (noNodes) Owner(_, _ string) (string, bool)                      { return "", false }
func (noNodes) Dial(context.Context, string) (*client.Conn, error) {
	return nil, errors.ErrUnsupported
}

package binlogserver

import (
	"context"

	"github.com/binweave/binweave/binlogserver/internal/forward"
	"github.com/binweave/binweave/binlogserver/internal/statement"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/status"
)

// The server calls these interfaces from many goroutines at once. A context
// ends when the client leaves, is killed, or the server stops. The text of an
// error goes to the client, as error 1105 unless it wraps a *mysql.MyError of
// go-mysql, so it must hold no password.

// Nodes describes the MySQL servers behind the channels.
type Nodes interface {
	forward.Nodes
	// NodeWithServerID returns the channel whose node has the server id, and the
	// server UUIDs that node is known by.
	NodeWithServerID(id uint32) (channel string, uuids []binlog.UUID, ok bool)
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

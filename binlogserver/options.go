package binlogserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/password"
	"github.com/binweave/binweave/storage"
)

// Options configure a Server. All are required but those whose comment says otherwise.
type Options struct {
	Log *storage.Log
	// ServerID and ServerUUID are the server's own. They must differ from those
	// of every replica and stay the same across restarts. A mirror has its source's
	// UUID, and a zero one until it has copied that.
	ServerID   uint32
	ServerUUID func() binlog.UUID
	// MayBeBehind, if set, reports whether another server may have served more of this log.
	MayBeBehind func() bool
	// Refetching, if set, reports whether the channels may still bring transactions
	// under ServerUUID that an earlier copy of this log has served.
	Refetching func() bool
	// Version is the MySQL version that clients are told. The default is 8.4.0-binweave.
	Version string
	// Users may log in from any host.
	Users []config.User
	// Throttle counts wrong passwords. It may be shared with other ports.
	Throttle *password.Throttle

	// CertFile and KeyFile name a PEM certificate and its key. Without them, a
	// self-signed pair is generated once and kept in CertDir.
	CertFile, KeyFile string
	CertDir           string
	// RequireTLS refuses logins without TLS 1.2 or later.
	RequireTLS bool

	// MaxConnections limits the sessions that have logged in; a few more are left for admins.
	MaxConnections int
	// MaxStatementSize limits a command, in bytes.
	MaxStatementSize int
	// HandshakeTimeout limits the whole login.
	HandshakeTimeout time.Duration
	// WriteTimeout is how long a client may take no byte before it is dropped,
	// unless it sets net_write_timeout. The default is 60 seconds.
	WriteTimeout time.Duration

	Nodes     Nodes
	Operator  Operator
	Commander Commander
	// Owners lists the rows of binweave.owners, in any order. It is called from
	// many goroutines, and the server does not change what it returns.
	Owners func() []Owner
	// CheckPurge may refuse a PURGE BINARY LOGS of the files before the named one.
	CheckPurge func(before string) error
	Logger     *zap.Logger
}

// Owner says who holds a database or table that has ever been locked.
type Owner struct {
	// Table is empty for a whole database. Channel is empty while the object
	// has no owner, and Host for a channel that does not connect to its node.
	DB      string `json:"db"`
	Table   string `json:"table"`
	Channel string `json:"channel"`
	// Seq is that of the latest lock or unlock.
	Seq  uint64 `json:"seq"`
	Host string `json:"host"`
	Port uint16 `json:"port"`
	// Implicit marks an owner that no lock has made, and Unmanaged a database, or a pattern, that gets none.
	Implicit  bool `json:"implicit,omitempty"`
	Unmanaged bool `json:"unmanaged,omitempty"`
	// FoldsCase is set if the owner's node ignores the letter case of the names.
	FoldsCase bool `json:"-"`
}

type userKey struct{}

// UserOf returns the user on whose behalf a Commander is called, without the password.
// ReadData is set for an admin too.
func UserOf(ctx context.Context) config.User {
	user, _ := ctx.Value(userKey{}).(config.User)
	return user
}

// complete checks the options and fills in the defaults.
func (o *Options) complete() error {
	o.Version = cmp.Or(o.Version, binlog.FormatVersion)
	o.WriteTimeout = cmp.Or(o.WriteTimeout, time.Minute)
	switch {
	case o.Log == nil || o.ServerID == 0 || o.ServerUUID == nil:
		return errors.New("the binlog server needs a log, a server id and a server UUID")
	case len(o.Users) == 0:
		return errors.New("the binlog server has no users, so nobody could log in; add one")
	case binlog.CheckVersion(o.Version) != nil:
		return fmt.Errorf("clients would refuse the version %q; give a MySQL version of 5.7 or later, such as %s", o.Version, binlog.FormatVersion)
	case o.MaxConnections < 0 || o.MaxStatementSize < 0 || o.HandshakeTimeout < 0 || o.WriteTimeout < 0:
		return errors.New("the binlog server's limits and timeouts cannot be negative")
	case (o.CertFile == "") != (o.KeyFile == ""):
		return errors.New("a TLS certificate and its key must be given together")
	case o.CertFile == "" && o.CertDir == "":
		return errors.New("the binlog server needs a TLS certificate, or a folder to generate one in")
	}
	return nil
}

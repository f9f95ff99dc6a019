package binlogserver

import (
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/zap"

	"github.com/binweave/binweave/binlogserver/internal/expression"
	"github.com/binweave/binweave/binlogserver/internal/statement"
	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/storage"
)

const erWarnPurgeLogInUse = 1867

func (c *session) showLogs(out wire.Sink) error {
	if err := c.showPosition(true); err != nil {
		return err
	}
	t := wire.Table{Head: []wire.Column{wire.Text("Log_name"), wire.Uint64("File_size"), wire.Text("Encrypted")}}
	for _, f := range c.server.opts.Log.Files() {
		t.Rows = append(t.Rows, wire.RowOf(f.Name, f.Size, "No"))
	}
	return t.SendTo(out)
}

func (c *session) showLogStatus(out wire.Sink) error {
	if err := c.showPosition(false); err != nil {
		return err
	}
	head, executed := c.server.opts.Log.Head()
	out.Columns([]wire.Column{
		wire.Text("File"), wire.Uint64("Position"), wire.Text("Binlog_Do_DB"), wire.Text("Binlog_Ignore_DB"), wire.Text("Executed_Gtid_Set"),
	})
	return out.Row(wire.RowOf(head.File, head.Offset, "", "", expression.FormatSet(executed)))
}

// purge answers PURGE BINARY LOGS.
func (c *session) purge(ctx context.Context, p statement.Purge) error {
	if err := c.needAdmin(); err != nil {
		return err
	}
	files := c.server.opts.Log.Files()
	keep := slices.IndexFunc(files, func(f storage.File) bool { return f.Name == path.Base(p.To) })
	if p.Before != nil {
		scope := c.scope(ctx)
		value, err := scope.Eval(p.Before)
		if err != nil {
			return err
		}
		before, err := scope.Time(value)
		if err != nil {
			return err
		}
		if keep = slices.IndexFunc(files, func(f storage.File) bool { return !f.Modified.Before(before) }); keep < 0 {
			keep = len(files) - 1
		}
	}
	if keep < 0 {
		return mysql.NewDefaultError(mysql.ER_UNKNOWN_TARGET_BINLOG)
	}
	c.log.Info("an admin's statement", zap.String("user", c.user.Name), zap.String("statement", c.currentActivity().info))
	if err := c.server.opts.CheckPurge(files[keep].Name); err != nil {
		return err
	}
	err := c.server.Purge(files[keep].Name)
	if wire.Code(err) == erWarnPurgeLogInUse {
		c.warn("Warning", err)
		return nil
	}
	return err
}

// Dump is a client that is reading the log.
type Dump struct {
	Connection    uint32
	User, Address string
	// ServerID, ReplicaUUID and ReportedHost are what it has said of itself, if anything.
	ServerID                  uint32
	ReplicaUUID, ReportedHost string
	// File is the one that it has reached.
	File string
	// Flow is set if it is Moray's. Behind is how long it has been without all of the log.
	Flow   string
	Behind time.Duration
}

// Dumps lists the clients that are reading the log.
func (s *Server) Dumps() (all []Dump) {
	for _, c := range s.list() {
		if a := c.currentActivity(); a.dumpFile != "" {
			d := Dump{Connection: c.id, User: a.user, Address: c.address, ServerID: a.dumpID, ReplicaUUID: a.replicaUUID, File: a.dumpFile, Flow: a.dumpFlow}
			if a.replica != nil {
				d.ReportedHost = a.replica.Host
			}
			if !a.dumpBehind.IsZero() {
				d.Behind = time.Since(a.dumpBehind)
			}
			all = append(all, d)
		}
	}
	return all
}

// Purge deletes the files before the named one, but as in MySQL none from the
// oldest that a dump is reading. If it stops there, MySQL's error 1867 says so.
func (s *Server) Purge(before string) error {
	files := s.opts.Log.Files()
	keep := slices.IndexFunc(files, func(f storage.File) bool { return f.Name == before })
	if keep < 0 {
		return fmt.Errorf("%q: %w", before, storage.ErrNoFile)
	}
	reader := map[string]uint32{}
	for _, d := range s.Dumps() {
		reader[d.File] = d.Connection
	}
	var stopped error
	if used := slices.IndexFunc(files[:keep], func(f storage.File) bool { return reader[f.Name] != 0 }); used >= 0 {
		before = files[used].Name
		stopped = wire.Errorf(erWarnPurgeLogInUse, "file %s was not purged because it was being read by connection %d, purged only %d out of %d files.",
			before, reader[before], used, keep)
	}
	s.opts.Logger.Info("purging the global log", zap.String("before", before))
	if err := s.opts.Log.Purge(before); err != nil {
		return err
	}
	return stopped
}

// waitForGTIDs is WAIT_FOR_EXECUTED_GTID_SET(set [, seconds]): 0 once the log has the set, 1 if time ran out.
func (c *session) waitForGTIDs(ctx context.Context, args []any) (any, error) {
	want, err := c.scope(ctx).Set(args[0])
	if err != nil {
		return nil, err
	}
	var timeout <-chan time.Time
	if len(args) == 2 {
		if seconds := expression.Number(args[1]); seconds < 0 {
			return nil, mysql.NewDefaultError(mysql.ER_WRONG_ARGUMENTS, "WAIT_FOR_EXECUTED_GTID_SET.")
		} else if seconds > 0 {
			timeout = time.After(time.Duration(min(seconds, 1e9) * float64(time.Second)))
		}
	}
	for {
		_, moved := c.server.opts.Log.Tail()
		if _, executed := c.server.opts.Log.Head(); executed.ContainsSet(want) {
			return int64(0), nil
		}
		select {
		case <-moved:
		case <-timeout:
			return int64(1), nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

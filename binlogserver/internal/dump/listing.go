package dump

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"path"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver/internal/expression"
	"github.com/binweave/binweave/binlogserver/internal/statement"
	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/storage"
)

// List answers SHOW BINLOG EVENTS.
func List(ctx context.Context, log *storage.Log, show statement.ShowEvents, out wire.Sink) error {
	err := list(ctx, log, show, out)
	if errors.Is(err, storage.ErrNoFile) {
		err = errors.New("Could not find target log") //nolint:staticcheck // MySQL's words
	}
	if err != nil && wire.Code(err) == 0 {
		return wire.Errorf(mysql.ER_ERROR_WHEN_EXECUTING_COMMAND, "Error when executing command SHOW BINLOG EVENTS: %v", err)
	}
	return err
}

func list(ctx context.Context, log *storage.Log, show statement.ShowEvents, out wire.Sink) error {
	name := path.Base(show.File)
	if files := log.Files(); show.File == "" && len(files) > 0 {
		name = files[0].Name
	}
	c, err := open(log, name)
	if err != nil {
		return err
	}
	defer c.close()
	end, _ := c.file.Size()

	// MySQL starts at the first event that lies at or after the position.
	c.seek(max(show.From, binlog.FirstEvent))
	if ok, err := c.atEvent(); err != nil {
		return err
	} else if !ok {
		c.seek(binlog.FirstEvent)
	}

	out.Columns([]wire.Column{
		wire.Text("Log_name"), wire.Uint64("Pos"), wire.Text("Event_type"),
		wire.Uint32("Server_id"), wire.Uint64("End_log_pos"), wire.Text("Info"),
	})
	for show.Limit > 0 && c.offset < end && ctx.Err() == nil {
		start := c.offset
		e, err := c.next()
		switch {
		case err != nil:
			return err
		case start < show.From:
		case show.Skip > 0:
			show.Skip--
		default:
			show.Limit--
			info, err := describe(e)
			if err != nil {
				return fmt.Errorf("%s:%d: %w", name, start, err)
			}
			if err := out.Row(wire.RowOf(name, start, e.Type(), e.ServerID(), c.offset, info)); err != nil {
				return err
			}
		}
	}
	return context.Cause(ctx)
}

// describe gives the Info column. Of an event larger than a block it sees,
// and shows, the start only.
func describe(e binlog.Event) (string, error) {
	body, cut := e.Body(), ""
	if len(e) < e.Size() {
		cut = "..."
	}
	switch t := e.Type(); {
	case t == binlog.TypeFormatDescription:
		f, err := binlog.ParseFormat(e)
		return fmt.Sprintf("Server ver: %s, Binlog ver: 4", f.Version), err
	case t == binlog.TypePreviousGTIDs && cut == "":
		set, err := binlog.DecodeGTIDSet(body)
		if err != nil {
			return "", err
		}
		return expression.FormatSet(set), nil
	case t.OpensTransaction():
		var g binlog.GTIDEvent
		err := g.Parse(e)
		return fmt.Sprintf("SET @@SESSION.GTID_NEXT= '%s'", g.GTID), err
	case t == binlog.TypeQuery:
		q, err := binlog.ParseQuery(e)
		if len(q.DB) == 0 || e.Flags()&binlog.FlagNoUse != 0 {
			return string(q.SQL) + cut, err
		}
		return fmt.Sprintf("use %s; %s%s", sqltext.QuoteName(string(q.DB)), q.SQL, cut), err
	case t == binlog.TypeTableMap && e.HasTableID():
		m, err := binlog.ParseTableMap(e)
		return fmt.Sprintf("table_id: %d (%s.%s)", e.TableID(), m.DB, m.Table), err
	case t.HoldsRows() && e.HasTableID() && e.EndsStatement():
		return fmt.Sprintf("table_id: %d flags: STMT_END_F", e.TableID()), nil
	case t.HoldsRows() && e.HasTableID():
		return fmt.Sprintf("table_id: %d", e.TableID()), nil
	case t == binlog.TypeXID && len(body) >= 8:
		return fmt.Sprintf("COMMIT /* xid=%d */", binary.LittleEndian.Uint64(body)), nil
	case t == binlog.TypeRowsQuery && len(body) > 0:
		return "# " + string(body[1:]) + cut, nil
	case t == binlog.TypeRotate:
		next, err := binlog.ParseRotate(e)
		return fmt.Sprintf("%s;pos=%d", next.File, next.Offset), err
	case t == binlog.TypeIgnorable:
		return "# Unrecognized ignorable event", nil
	}
	return "", nil
}

package binlogserver

import (
	"slices"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver/internal/wire"
)

// mayManage reports whether the user may see and kill a session.
func (c *session) mayManage(other activity) bool { return c.isAdmin() || other.user == c.user.Name }

func (c *session) showProcesses(out wire.Sink) error {
	t := wire.Table{Head: []wire.Column{
		wire.Typed("Id", mysql.MYSQL_TYPE_LONGLONG, 0), wire.Text("User"), wire.Text("Host"), wire.Text("db"),
		wire.Text("Command"), wire.Typed("Time", mysql.MYSQL_TYPE_LONG, 0), wire.Text("State"), wire.Text("Info"),
	}}
	for _, other := range c.server.list() {
		if a := other.currentActivity(); c.mayManage(a) {
			t.Rows = append(t.Rows, wire.RowOf(other.id, a.user, other.address, nullUnless(a.db != "", a.db),
				a.command, int64(time.Since(a.since).Seconds()), a.state, nullUnless(a.info != "", a.info)))
		}
	}
	return t.SendTo(out)
}

var errInterrupted = mysql.NewDefaultError(mysql.ER_QUERY_INTERRUPTED)

// killSession ends a connection, or with query only what it is running.
func (c *session) killSession(id float64, query bool) error {
	sessions := c.server.list()
	i := slices.IndexFunc(sessions, func(other *session) bool { return float64(other.id) == id })
	if i < 0 {
		return wire.Errorf(mysql.ER_NO_SUCH_THREAD, "Unknown thread id: %.0f", id)
	}
	target := sessions[i]
	switch a := target.currentActivity(); {
	case !c.mayManage(a):
		return wire.Errorf(mysql.ER_KILL_DENIED_ERROR, "You are not owner of thread %d", target.id)
	case target == c && !query:
		c.conn.WriteError(errInterrupted)
		return errClose
	case target == c:
		return errInterrupted
	case !query:
		target.kill()
	case a.interrupt != nil:
		a.interrupt(errInterrupted)
	}
	return nil
}

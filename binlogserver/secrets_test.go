package binlogserver_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/binlogserver"
)

// pausing is an operator that calls pause in the middle of a change.
type pausing struct {
	operator
	pause func() error
}

func (p *pausing) ChangeChannel(context.Context, binlogserver.ChannelChange) error { return p.pause() }

// Besides what it checks here, serve searches every test's log for the password.
func TestRunningStatementsShowNoSecret(t *testing.T) {
	t.Parallel()
	running, resume := make(chan struct{}), make(chan struct{})
	pause := func() error {
		running <- struct{}{}
		<-resume
		return errors.New("it failed")
	}
	s := serve(t, func(o *binlogserver.Options) {
		o.Operator = &pausing{pause: pause}
		o.Commander = commander(func(context.Context, bool, string, []byte, func([]byte) error) error { return pause() })
	})
	c, watcher := s.connect("admin"), s.connect("admin")
	for _, q := range []struct {
		sql, shown string
		args       []any
	}{
		{`BINWEAVE 'channel' '{"password": "` + secret + `"}'`, "BINWEAVE", nil},
		{"BINWEAVE ? ?", "BINWEAVE", []any{secret, secret}},
		{"CHANGE MASTER TO MASTER_PASSWORD='" + secret + "'", "CHANGE MASTER TO", nil},
		{"/* " + secret + " */ CHANGE REPLICATION SOURCE TO SOURCE_PASSWORD = ?", "CHANGE REPLICATION SOURCE", []any{secret}},
	} {
		failure := make(chan error)
		go func() {
			_, err := c.Execute(q.sql, q.args...)
			failure <- err
		}()
		select {
		case err := <-failure:
			t.Fatalf("%s: %v", q.sql, err)
		case <-running:
		}
		if list := rows(watcher.do("SHOW FULL PROCESSLIST")); strings.Contains(list, secret) || !strings.Contains(list, "|executing|"+q.shown+";") {
			t.Errorf("while %s ran, the list was %s", q.sql, list)
		}
		resume <- struct{}{}
		equal(t, q.sql, <-failure, "ERROR 1105 (HY000): it failed")
	}
	equal(t, "logged changes", s.logged.FilterMessageSnippet("admin's statement").Len(), 2)
}

func TestMistakesShowNoSecret(t *testing.T) {
	t.Parallel()
	s := serve(t, states().plug)
	c := s.connect("admin", multiStatements)
	const word = "hunter2"
	for _, sql := range []string{
		"CHANGE MASTER TO MASTER_PASSWORD='$",
		"CHANGE MASTER TO MASTER_PASSWORD=$",
		"CHANGE MASTER TO MASTER_PASSWORD '$'",
		"CHANGE MASTER TO MASTER_PASSWORD=`$`",
		"CHANGE MASTER TO MASTER_PASSWORD='it'$'",
		"CHANGE MASTER TO MASTER_PASSWORD='it',$=''",
		"CHANGE MASTER TO MASTER_PASWORD='$'",
		"CHANGE MASTER TO MASTER_PORT='$'",
		"CHANGE MASTER MASTER_PASSWORD='$'",
		"CHANGE MASTER_PASSWORD $",
		"CHANGE REPLICATION TO SOURCE_PASSWORD='$'",
		"START REPLICA USER='u' PASSWORD='$'",
		"SET PASSWORD $",
		"BINWEAVE '$' 'a' 'b'",
		"BINWEAVE 'verb' $",
		"BINWEAVE 'verb' '$",
		"BINWEAVE $",
		"BINWEAVE verb $",
		"BINWEAV 'verb' '$'",
	} {
		sql = strings.ReplaceAll(sql, "$", word)
		_, err := c.Execute(sql)
		if warnings := rows(c.do("SHOW WARNINGS")); err == nil || strings.Contains(strings.ToLower(err.Error()+warnings), word) {
			t.Errorf("%s: %v", sql, err)
		}
	}

	_, err := client.Connect(s.addr(), "nobody", secret, "")
	refused(t, "an unknown user", err, mysql.ER_ACCESS_DENIED_ERROR, "'nobody'@'127.0.0.1' (using password: YES)")
	equal(t, "logged refusals", s.logged.FilterMessage("login refused").Len(), 1)

	// A replica may report a password as it registers.
	c.send([]byte("\x15\x07\x00\x00\x00\x01h\x01u" + string(rune(len(secret))) + secret + "\xea\x0c" + strings.Repeat("\x00", 8)))
	must(c.ReadOKPacket())
	c.gives("SHOW REPLICAS", "7|h|3306|9000|")
}

package login

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/mysql/password"
)

// logsIn runs go-mysql's client against an Authenticator, over a pipe.
func logsIn(t *testing.T, auth *Authenticator, user, typed string) bool {
	near, far := net.Pipe()
	defer near.Close()
	go func() {
		c := wire.NewConn(far, time.Minute)
		defer c.Close()
		if _, err := auth.Login(t.Context(), c, 1, "127.0.0.1:1"); err != nil {
			c.WriteError(err)
		} else {
			c.WriteOK(0, 0)
		}
		c.Flush()
	}()
	_, err := client.ConnectWithDialer(t.Context(), "tcp", "pipe", user, typed, "", func(context.Context, string, string) (net.Conn, error) { return near, nil })
	return err == nil
}

func TestOnlyTheRightPasswordLogsIn(t *testing.T) { synctest.Test(t, onlyTheRightPasswordLogsIn) }

func onlyTheRightPasswordLogsIn(t *testing.T) {
	for _, plugin := range []string{"", password.Native, password.CachingSHA2} {
		account, err := NewAccount("secret", "", plugin)
		if err != nil {
			t.Fatal(err)
		}
		auth := &Authenticator{Version: "8.4.0", Accounts: map[string]*Account{"u": account}, Throttle: &password.Throttle{}}
		for login, want := range map[[2]string]bool{{"u", "secret"}: true, {"u", "Secret"}: false, {"u", ""}: false, {"nobody", "secret"}: false} {
			if got := logsIn(t, auth, login[0], login[1]); got != want {
				t.Errorf("plugin %q, login %q: got %t", plugin, login, got)
			}
		}
		auth.RequireTLS = true
		if logsIn(t, auth, "u", "secret") {
			t.Errorf("plugin %q: logged in without TLS", plugin)
		}
	}
}

package control

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// ErrNoServer marks an address at which nothing answers.
var ErrNoServer = errors.New("no binweave server answers")

// Client is a session on a server.
type Client struct{ conn *client.Conn }

// Dial logs in to the server of a configuration, as an admin if it has one
// with a password. The session ends with ctx.
func Dial(ctx context.Context, cfg *config.Config) (*Client, error) {
	login, err := cfg.Login(cfg.Listen)
	if err != nil {
		return nil, err
	}
	client, err := Connect(ctx, login)
	if errors.Is(err, ErrNoServer) {
		return nil, fmt.Errorf("%w; start it with `binweave serve`, or check listen in the configuration", err)
	}
	return client, err
}

// Connect is Dial for any server.
func Connect(ctx context.Context, server config.Endpoint) (*Client, error) {
	link, err := conn.Dial(ctx, server)
	if refusal, ok := errors.AsType[*mysql.MyError](err); ok {
		remedy := "check users in the configuration"
		if refusal.Code == mysql.ER_CON_COUNT_ERROR {
			remedy = "close some of its clients, or raise max_connections"
		}
		return nil, fmt.Errorf("the server at %s refused user %s: %w; %s", server.Address(), server.User, refusal, remedy)
	}
	// A server that fails over TLS is there all the same.
	if network, ok := errors.AsType[*net.OpError](err); ok && network.Op == "dial" || errors.Is(err, mysql.ErrBadConn) {
		return nil, fmt.Errorf("%w at %s (%w)", ErrNoServer, server.Address(), errors.Unwrap(err))
	} else if err != nil {
		return nil, err
	}
	return &Client{link}, nil
}

// Call implements Caller.
func (c *Client) Call(ctx context.Context, name string, args []byte, emit func([]byte) error) error {
	var refused error
	statement := "BINWEAVE " + sqltext.Quote(name) + " " + sqltext.Quote(string(args))
	err := c.conn.ExecuteSelectStreaming(statement, &mysql.Result{}, func(row []mysql.FieldValue) error {
		refused = emit(row[0].AsString())
		return refused
	}, nil)
	if answer, ok := errors.AsType[*mysql.MyError](err); ok {
		return errors.New(answer.Message)
	}
	switch {
	case refused != nil:
		return refused
	case err != nil && ctx.Err() != nil:
		return errors.New("interrupted")
	case err != nil:
		return fmt.Errorf("lost the connection to the server: %w", err)
	}
	return nil
}

// Close ends the session.
func (c *Client) Close() error { return c.conn.Close() }

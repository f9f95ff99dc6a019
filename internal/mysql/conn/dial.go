package conn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/config"
)

// LoginTimeout bounds connecting and logging in, and then each exchange before a dump.
const LoginTimeout = 10 * time.Second

// errInsecureTransport is MySQL's answer under require_secure_transport.
const errInsecureTransport = 3159

// Dial logs in to a channel's node. The connection closes when ctx ends. It refuses
// a standby that is not promoted, where a write or a fence would stay for good.
func Dial(ctx context.Context, cfg config.Endpoint) (*client.Conn, error) {
	address := net.JoinHostPort(cfg.Host, strconv.Itoa(cfg.Port))
	if cfg.Unpromoted {
		return nil, fmt.Errorf("its channel reads standby %s, which is not promoted; stop its replication and turn read_only off there, or bring the primary back", address)
	}
	secure, err := cfg.TLS.Client(cfg.Host)
	if err != nil {
		return nil, fmt.Errorf("%w; correct the channel's tls settings", err)
	}
	var conn *client.Conn
	switch {
	case cfg.TLS.Mode != config.TLSPreferred:
		conn, err = login(ctx, address, cfg, secure)
	case config.IsLoopback(cfg.Host):
		// An account with REQUIRE SSL is refused as if its password were wrong.
		conn, err = login(ctx, address, cfg, nil)
		if code := ErrorCode(err); code == errInsecureTransport || code == mysql.ER_ACCESS_DENIED_ERROR {
			if again, errSecure := login(ctx, address, cfg, secure); !lacksTLS(errSecure) {
				conn, err = again, errSecure
			}
		}
	default:
		if conn, err = login(ctx, address, cfg, secure); lacksTLS(err) {
			conn, err = login(ctx, address, cfg, nil)
		}
	}

	var untrusted *tls.CertificateVerificationError
	switch code := ErrorCode(err); {
	case err == nil:
		return conn, nil
	case code == mysql.ER_ACCESS_DENIED_ERROR:
		return nil, fmt.Errorf("%s refused the login: %w; check the user and the password", address, ServerError(err))
	case code == errInsecureTransport || lacksTLS(err) || errors.As(err, &untrusted):
		return nil, fmt.Errorf("cannot agree on TLS with %s: %w; check the channel's tls settings and the node's certificate", address, ServerError(err))
	default:
		return nil, fmt.Errorf("cannot reach %s: %w; check that the node is up, and the channel's host and port", address, ServerError(err))
	}
}

func login(ctx context.Context, address string, cfg config.Endpoint, secure *tls.Config) (*client.Conn, error) {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		socket, err := (&net.Dialer{Timeout: LoginTimeout}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = socket.Close() })
		return socket, socket.SetDeadline(time.Now().Add(LoginTimeout))
	}
	conn, err := client.ConnectWithDialer(ctx, "tcp", address, cfg.User, string(cfg.Password), "", dial, func(c *client.Conn) error {
		c.BufferSize = 4 << 10 // a dump is read past this buffer
		c.SetAttributes(map[string]string{"program_name": "binweave", "binweave_reader": cfg.Name})
		c.SetTLSConfig(secure)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(time.Time{})
}

// lacksTLS reports a node that offers no TLS, or only versions before 1.2.
// Neither go-mysql nor crypto/tls has an error value for it.
func lacksTLS(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "does not support TLS") || strings.Contains(err.Error(), "tls: "))
}

// ServerError strips go-mysql's own call names from a server's error.
func ServerError(err error) error {
	if e, ok := errors.AsType[*mysql.MyError](err); ok {
		return e
	}
	return err
}

// ErrorCode returns the number of a server's error, and 0 for any other error.
func ErrorCode(err error) uint16 {
	if e, ok := errors.AsType[*mysql.MyError](err); ok {
		return e.Code
	}
	return 0
}

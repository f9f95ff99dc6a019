// Package etcdlink connects to etcd, for the election of servers and for Moray's store.
package etcdlink

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	etcd "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/status"

	"github.com/binweave/binweave/internal/config"
)

const dialTimeout = 2 * time.Second

// Link is a connection to etcd. It is safe for concurrent use.
type Link struct {
	cfg config.Etcd

	connecting sync.Mutex
	client     *etcd.Client
	cause      atomic.Value // string
}

// New returns a link that connects when first used.
func New(cfg config.Etcd) *Link { return &Link{cfg: cfg} }

// Connect returns the client. It fails only for a login, since the client dials in the background.
func (l *Link) Connect() (_ *etcd.Client, err error) {
	l.connecting.Lock()
	defer l.connecting.Unlock()
	if l.client != nil {
		return l.client, nil
	}
	c := etcd.Config{
		Endpoints: l.cfg.Endpoints, Username: l.cfg.User, Password: string(l.cfg.Password), Logger: zap.NewNop(),
		// etcd drops a client that pings more often than every five seconds, and gRPC's least is ten.
		DialTimeout: dialTimeout, DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: dialTimeout,
		// gRPC's own pauses grow to two minutes.
		DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(l.noteCause), grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second}, MinConnectTimeout: dialTimeout,
		})},
	}
	if l.cfg.Secure {
		if c.TLS, err = (transport.TLSInfo{TrustedCAFile: l.cfg.CA, CertFile: l.cfg.Cert, KeyFile: l.cfg.Key}).ClientConfig(); err != nil {
			return nil, err
		}
	}
	l.client, err = etcd.New(c)
	return l.client, err
}

// noteCause keeps why a call has failed. etcd's client would only say that time ran out.
func (l *Link) noteCause(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, call grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	err := call(ctx, method, req, reply, conn, opts...)
	l.cause.Store(status.Convert(err).Message())
	return err
}

// Ask makes one request.
func Ask[T any](ctx context.Context, l *Link, limit time.Duration, request func(context.Context, *etcd.Client) (T, error)) (answer T, err error) {
	client, err := l.Connect()
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		answer, err = request(ctx, client)
	}
	if cause, _ := l.cause.Load().(string); cause != "" && errors.Is(err, context.DeadlineExceeded) {
		err = errors.New(cause)
	}
	if err != nil {
		return answer, fmt.Errorf("etcd at %s: %w", strings.Join(l.cfg.Endpoints, ", "), err)
	}
	return answer, nil
}

// Close ends the connection. A later request makes another.
func (l *Link) Close() {
	l.connecting.Lock()
	defer l.connecting.Unlock()
	if l.client != nil {
		_ = l.client.Close() // what is in flight fails
		l.client = nil
	}
}

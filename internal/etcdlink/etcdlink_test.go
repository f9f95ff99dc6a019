package etcdlink

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"testing"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/binweave/binweave/internal/config"
)

func TestATimeoutShowsWhyTheLastCallFailed(t *testing.T) {
	l := New(config.Etcd{Endpoints: []string{"one", "two"}})
	l.client = &etcd.Client{} // so that nothing is dialled
	for want, cause := range map[string]error{
		"etcd at one, two: bad certificate":           status.Error(codes.Unavailable, "bad certificate"),
		"etcd at one, two: context deadline exceeded": nil,
	} {
		call := func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error { return cause }
		_, err := Ask(t.Context(), l, time.Millisecond, func(ctx context.Context, _ *etcd.Client) (int, error) {
			_ = l.noteCause(ctx, "Range", nil, nil, nil, call) // etcd's client drops this error too
			<-ctx.Done()
			return 0, ctx.Err()
		})
		if err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAMissingCertificateFailsBeforeAnyDial(t *testing.T) {
	l := New(config.Etcd{Secure: true, CA: filepath.Join(t.TempDir(), "ca.pem")})
	if _, err := l.Connect(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

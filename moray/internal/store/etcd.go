package store

import (
	"context"
	"errors"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	client "go.etcd.io/etcd/client/v3"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/etcdlink"
)

// etcd has PREFIX/values/KEY, and PREFIX/holds/NAME under the holder's lease.
type etcd struct {
	link          *etcdlink.Link
	values, holds string
	history       history
}

func newEtcd(cfg config.Etcd) *etcd {
	return &etcd{etcdlink.New(cfg), cfg.Prefix + "/values/", cfg.Prefix + "/holds/", history{quota: defaultQuota}}
}

func ask[T any](ctx context.Context, e *etcd, limit time.Duration, request func(context.Context, *client.Client) (T, error)) (T, error) {
	answer, err := etcdlink.Ask(ctx, e.link, limit, request)
	if errors.Is(err, rpctypes.ErrInvalidAuthToken) || errors.Is(err, rpctypes.ErrUserEmpty) {
		e.link.Close() // after a restart of etcd, a client may keep offering its old token
	} else if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		err = errLeaseExpired
	}
	return answer, err
}

func (e *etcd) do(ctx context.Context, op client.Op) (client.OpResponse, error) {
	return ask(ctx, e, requestTimeout/2, func(ctx context.Context, c *client.Client) (client.OpResponse, error) { return c.Do(ctx, op) })
}

func (e *etcd) Get(ctx context.Context, key string) ([]byte, error) {
	got, err := e.do(ctx, client.OpGet(e.values+key))
	if err != nil || len(got.Get().Kvs) == 0 {
		return nil, err
	}
	return append([]byte{}, got.Get().Kvs[0].Value...), nil
}

func (e *etcd) List(ctx context.Context, folder string) (map[string][]byte, error) {
	all, err := e.under(ctx, e.values+folder+"/")
	for key := range all {
		if strings.Contains(key, "/") {
			delete(all, key)
		}
	}
	return all, err
}

func (e *etcd) under(ctx context.Context, prefix string) (map[string][]byte, error) {
	got, err := e.do(ctx, client.OpGet(prefix, client.WithPrefix()))
	if err != nil {
		return nil, err
	}
	all := map[string][]byte{}
	for _, kv := range got.Get().Kvs {
		all[string(kv.Key[len(prefix):])] = append([]byte{}, kv.Value...)
	}
	return all, nil
}

func (e *etcd) Put(ctx context.Context, key string, value []byte) error {
	_, err := e.do(ctx, client.OpPut(e.values+key, string(value)))
	return err
}

func (e *etcd) Delete(ctx context.Context, key string) error {
	_, err := e.do(ctx, client.OpDelete(e.values+key))
	return err
}

func (e *etcd) Close() { e.link.Close() }

func (e *etcd) holders(ctx context.Context) (map[string][]byte, error) { return e.under(ctx, e.holds) }

func (e *etcd) join(ctx context.Context, length time.Duration) (lease, time.Duration, error) {
	granted, err := ask(ctx, e, requestTimeout/2, func(ctx context.Context, c *client.Client) (*client.LeaseGrantResponse, error) {
		return c.Grant(ctx, int64(length/time.Second))
	})
	if err != nil {
		return nil, 0, err
	}
	return etcdLease{e, granted.ID}, time.Duration(granted.TTL) * time.Second, nil
}

type etcdLease struct {
	*etcd
	id client.LeaseID
}

// renew gives up soon, so that another member can be asked within the lease.
func (l etcdLease) renew(ctx context.Context) error {
	_, err := ask(ctx, l.etcd, time.Second, func(ctx context.Context, c *client.Client) (*client.LeaseKeepAliveResponse, error) {
		return c.KeepAliveOnce(ctx, l.id)
	})
	return err
}

func (l etcdLease) has(name string) []client.Cmp {
	return []client.Cmp{client.Compare(client.LeaseValue(l.holds+name), "=", l.id)}
}

func (l etcdLease) hold(ctx context.Context, name string, note []byte) (bool, error) {
	put := []client.Op{client.OpPut(l.holds+name, string(note), client.WithLease(l.id))}
	free := []client.Cmp{client.Compare(client.CreateRevision(l.holds+name), "=", 0)}
	done, err := l.do(ctx, client.OpTxn(l.has(name), put, []client.Op{client.OpTxn(free, put, nil)}))
	return err == nil && (done.Txn().Succeeded || done.Txn().Responses[0].GetResponseTxn().Succeeded), err
}

func (l etcdLease) release(ctx context.Context, name string) error {
	_, err := l.do(ctx, client.OpTxn(l.has(name), []client.Op{client.OpDelete(l.holds + name)}, nil))
	return err
}

func (l etcdLease) Close() {
	// If this fails, the lease runs out.
	_, _ = ask(context.Background(), l.etcd, time.Second, func(ctx context.Context, c *client.Client) (*client.LeaseRevokeResponse, error) {
		return c.Revoke(ctx, l.id)
	})
}

package store

import (
	"context"
	"errors"
	"time"

	"github.com/go-zookeeper/zk"
)

func (z *zooKeeper) join(ctx context.Context, length time.Duration) (lease, time.Duration, error) {
	l, err := dialZooKeeper(ctx, z.cfg, length)
	if err != nil {
		return nil, 0, err
	}
	granted := time.Duration(l.granted.Load()) * time.Millisecond
	if granted <= 0 {
		l.Close()
		return nil, 0, errors.New("ZooKeeper has not said how long a session lasts; check that the endpoints are ZooKeeper's")
	}
	return zkLease{l, l.SessionID()}, granted, nil
}

// zkLease is one session. The client would go on with another once that has expired.
type zkLease struct {
	*zkLink
	id int64
}

func (l zkLease) do(ctx context.Context, work func() (bool, error)) (bool, error) {
	if l.expired.Load() {
		return false, errLeaseExpired
	}
	ok, err := within(ctx, l.zkLink, work)
	if l.expired.Load() || l.SessionID() != l.id {
		return false, errLeaseExpired
	}
	return ok, err
}

// renew syncs, which only a server that has a leader answers.
func (l zkLease) renew(ctx context.Context) error {
	_, err := l.do(ctx, func() (bool, error) {
		_, err := l.Sync("/")
		return false, err
	})
	return err
}

func (l zkLease) node(name string) string {
	return l.cfg.Prefix + "/holds/" + escape(name) + valueSuffix
}

// onOwn makes a request if the session has the node.
func (l zkLease) onOwn(node string, request func() error) (exists, own bool, err error) {
	exists, stat, err := l.Exists(node)
	if err != nil || !exists || stat.EphemeralOwner != l.id {
		return exists, false, err
	}
	return true, true, request()
}

func (l zkLease) hold(ctx context.Context, name string, note []byte) (bool, error) {
	return l.do(ctx, func() (bool, error) {
		exists, own, err := l.onOwn(l.node(name), func() error {
			_, err := l.Set(l.node(name), note, -1)
			return err
		})
		if exists || err != nil {
			return own, err
		} else if err = l.create(l.node(name), note, zk.FlagEphemeral); errors.Is(err, zk.ErrNodeExists) {
			return false, nil
		}
		return err == nil, err
	})
}

func (l zkLease) release(ctx context.Context, name string) error {
	_, err := l.do(ctx, func() (bool, error) {
		_, _, err := l.onOwn(l.node(name), func() error { return l.Delete(l.node(name), -1) })
		return false, err
	})
	return err
}

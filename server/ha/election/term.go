package election

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	etcd "go.etcd.io/etcd/client/v3"
)

// ErrDeposed marks a term that another has ended, or an election that another has won.
var ErrDeposed = errors.New("another server has been elected")

// Term is this server's time as the leader. It is safe for concurrent use.
type Term struct {
	member *Member
	// until is the earliest that the lease can end.
	until atomic.Pointer[time.Time]

	mu     sync.Mutex
	record Record
	lease  etcd.LeaseID
}

// Campaign makes this server the leader, and the only one in sync, unless the
// record has changed since seen. The caller must have stopped copying: its log
// is the truth from here on.
func (m *Member) Campaign(ctx context.Context, seen State, commits int64) (*Term, error) {
	t := &Term{member: m, record: Record{recordVersion, m.name, m.address, seen.Epoch + 1, rand.Text(), []string{m.name}, commits}}
	if err := t.write(ctx, seen); err != nil {
		return nil, err
	}
	return t, nil
}

// write stores the record in place of the one seen, under a lease. A write that
// was given up and is still on its way fails, once a later one has succeeded.
func (t *Term) write(ctx context.Context, seen State) error {
	m, asked, ttl := t.member, time.Now(), time.Duration(0)
	lease := t.lease
	if lease == etcd.NoLease {
		granted, err := ask(ctx, m, func(ctx context.Context, c *etcd.Client) (*etcd.LeaseGrantResponse, error) {
			return c.Grant(ctx, int64(m.cfg.Lease/time.Second))
		})
		if err != nil {
			return err
		}
		lease, ttl = granted.ID, time.Duration(granted.TTL)*time.Second
	}
	text, _ := json.Marshal(t.record) // no field can fail
	done, err := ask(ctx, m, func(ctx context.Context, c *etcd.Client) (*etcd.TxnResponse, error) {
		return c.Txn(ctx).If(etcd.Compare(etcd.ModRevision(m.recordKey()), "=", seen.revision)).
			Then(etcd.OpPut(m.recordKey(), string(text)), etcd.OpPut(m.leaseKey(), m.name, etcd.WithLease(lease))).Commit()
	})
	switch {
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		t.lease = etcd.NoLease
		return err
	case err != nil:
		return err
	case !done.Succeeded:
		return errors.New("etcd's record of the leader has just changed")
	}
	t.lease = lease
	if ttl > 0 {
		t.until.Store(new(asked.Add(ttl)))
	}
	return nil
}

func (t *Term) check(ctx context.Context) (State, error) {
	now, err := t.member.Read(ctx)
	if err == nil && now.Epoch >= t.record.Epoch && now.Term != t.record.Term {
		t.until.Store(&time.Time{})
		err = fmt.Errorf("%w: %s", ErrDeposed, now.Address)
	}
	return now, err
}

// List records which mirrors are in sync. After an error it may yet take effect, until the next succeeds.
func (t *Term) List(ctx context.Context, mirrors []string, commit int64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.record.InSync, t.record.Commit = append([]string{t.member.name}, mirrors...), commit
	now, err := t.check(ctx)
	if err != nil {
		return err
	}
	return t.write(ctx, now) // if etcd has lost the record, or gone back to an older one, this makes it anew
}

// Keep renews the lease. It returns nil when ctx ends, or ErrDeposed. While etcd
// does not answer, the term goes on.
func (t *Term) Keep(ctx context.Context) error {
	for {
		_, changed := t.member.State()
		if err := t.renew(ctx); errors.Is(err, ErrDeposed) {
			return err
		}
		select {
		case <-changed:
		case <-time.After(t.member.cfg.Lease / 6):
		case <-ctx.Done():
			return nil
		}
	}
}

func (t *Term) renew(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	asked := time.Now()
	kept, errKept := ask(ctx, t.member, func(ctx context.Context, c *etcd.Client) (*etcd.LeaseKeepAliveResponse, error) {
		return c.KeepAliveOnce(ctx, t.lease)
	})
	now, err := t.check(ctx)
	switch {
	case err != nil:
		return err
	case errors.Is(errKept, rpctypes.ErrLeaseNotFound), !now.Held, now.Term != t.record.Term:
		t.lease = etcd.NoLease
		return t.write(ctx, now)
	case !slices.Equal(now.InSync, t.record.InSync):
		return t.write(ctx, now)
	case errKept == nil:
		t.until.Store(new(asked.Add(time.Duration(kept.TTL) * time.Second)))
	}
	return errKept
}

// Leads returns an error unless no other server can have been elected by now.
func (t *Term) Leads() error {
	if time.Now().Before(*t.until.Load()) {
		return nil
	}
	return errors.New("this server's lease in etcd has run out, so another may be the active one; see `binweave status`, and check etcd")
}

// Resign lets the others hold an election at once. Keep must have returned.
func (t *Term) Resign() {
	t.until.Store(&time.Time{})
	// If this fails, the lease runs out.
	_, _ = ask(context.Background(), t.member, func(ctx context.Context, c *etcd.Client) (*etcd.LeaseRevokeResponse, error) {
		return c.Revoke(ctx, t.lease)
	})
}

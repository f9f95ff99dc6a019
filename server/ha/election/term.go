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
	"golang.org/x/time/rate"

	"github.com/binweave/binweave/internal/pause"
)

// ErrDeposed marks a term that another has ended, or an election that another has won.
var ErrDeposed = errors.New("another server has been elected")

var errRecordChanged = errors.New("etcd's record of the leader has just changed")

// The record's Commit follows the log, so that a server whose disk has been put back is not elected. etcd
// keeps every revision unless it is set to compact them, so a log that is never idle gets one a minute.
const (
	progressPause = 250 * time.Millisecond
	progressBurst = 240
	progressEvery = time.Minute
)

// Term is this server's time as the leader. It is safe for concurrent use.
type Term struct {
	member *Member
	// until is the earliest that the lease can end.
	until atomic.Pointer[time.Time]
	// served is the last commit that readers may see, and advanced has a token if that has changed.
	served   atomic.Int64
	advanced chan struct{}

	mu     sync.Mutex
	record Record
	lease  etcd.LeaseID
}

// Campaign makes this server the leader, and the only one in sync, unless the
// record has changed since seen. The caller must have stopped copying: its log
// is the truth from here on.
func (m *Member) Campaign(ctx context.Context, seen State, commits int64) (*Term, error) {
	t := &Term{member: m, record: Record{recordVersion, m.name, m.address, seen.Epoch + 1, rand.Text(), []string{m.name}, commits}}
	t.advanced = make(chan struct{}, 1)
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
	t.record.Commit = max(t.record.Commit, t.served.Load())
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
		return errRecordChanged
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
	for again := true; ; again = false { // raiseCommit may get in between
		now, err := t.check(ctx)
		if err == nil {
			err = t.write(ctx, now) // if etcd has lost the record, or gone back to an older one, this makes it anew
		}
		if !again || !errors.Is(err, errRecordChanged) {
			return err
		}
	}
}

// Served notes a commit that every listed server has. It does not block.
func (t *Term) Served(commit int64) {
	t.served.Store(commit)
	t.advance()
}

func (t *Term) advance() {
	select {
	case t.advanced <- struct{}{}:
	default:
	}
}

// Keep renews the lease, and records what is served. It returns nil when ctx ends,
// or ErrDeposed. While etcd does not answer, the term goes on.
func (t *Term) Keep(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var recording sync.WaitGroup
	defer recording.Wait()
	defer stop()
	recording.Go(func() { t.followLog(ctx) })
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

func (t *Term) followLog(ctx context.Context) {
	writes := rate.NewLimiter(rate.Every(progressEvery), progressBurst)
	for writes.Wait(ctx) == nil {
		select {
		case <-t.advanced:
		case <-ctx.Done():
			return
		}
		if t.raiseCommit(ctx) != nil {
			t.advance()
		}
		pause.For(ctx, progressPause)
	}
}

// raiseCommit brings the Commit of etcd's record up to what is served, and changes nothing else
// in it. It takes no lock, so that a slow write does not hold up the renewal of the lease.
func (t *Term) raiseCommit(ctx context.Context) error {
	m, served := t.member, t.served.Load()
	if err := t.Leads(); err != nil {
		return err
	}
	now, err := m.Read(ctx)
	if err != nil || now.Term != t.record.Term || now.Commit >= served {
		return err
	}
	now.Commit = served
	text, _ := json.Marshal(now.Record) // no field can fail
	done, err := ask(ctx, m, func(ctx context.Context, c *etcd.Client) (*etcd.TxnResponse, error) {
		return c.Txn(ctx).If(etcd.Compare(etcd.ModRevision(m.recordKey()), "=", now.revision)).Then(etcd.OpPut(m.recordKey(), string(text))).Commit()
	})
	if err == nil && !done.Succeeded {
		return errRecordChanged
	}
	return err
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
	_ = t.raiseCommit(context.Background()) // the mirrors in sync know it too
	t.until.Store(&time.Time{})
	// If this fails, the lease runs out.
	_, _ = ask(context.Background(), t.member, func(ctx context.Context, c *etcd.Client) (*etcd.LeaseRevokeResponse, error) {
		return c.Revoke(ctx, t.lease)
	})
}

// Package election picks, in etcd, the one server that writes a global log.
//
//   - Only a server that the last leader listed as in sync can win, so the
//     winner has everything that was ever served.
//   - A leader lists a mirror only while it waits for it, and stops waiting only
//     once it has unlisted it. A deposed leader can do neither, and so cannot
//     publish. This rests on no clock.
//   - The lease only says when to hold an election, and whether a handoff may run.
//
// Package role says when a server stands. Under the prefix lie:
//
//	/record   JSON: version, leader, address, epoch, term, in_sync, commit
//	/lease    the leader's name, for as long as its lease lasts
package election

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	etcd "go.etcd.io/etcd/client/v3"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/etcdlink"
	"github.com/binweave/binweave/internal/pause"
)

const (
	recordVersion  = 1
	requestTimeout = time.Second
	// pollInterval is how often the keys are read without a cause.
	pollInterval = 500 * time.Millisecond
)

// Record is what the leader has written.
type Record struct {
	Version int    `json:"version"`
	Leader  string `json:"leader"`
	Address string `json:"address"`
	// Epoch grows with each election, which tells a record that etcd has had restored.
	Epoch int64  `json:"epoch"`
	Term  string `json:"term"`
	// InSync lists the servers that have all that was served, and at least Commit.
	InSync []string `json:"in_sync"`
	Commit int64    `json:"commit"`
}

// Lists reports whether a server is in sync.
func (r Record) Lists(name string) bool { return slices.Contains(r.InSync, name) }

// State is etcd's keys at one moment. Record is zero before the first election.
type State struct {
	Record
	// Held is set while the leader's lease lasts.
	Held     bool
	revision int64
	// Since is when this was first read.
	Since time.Time
}

// MayWin reports whether the named server, with so many commits, may safely succeed the leader now.
func (s State) MayWin(name string, commits int64) bool {
	// A lease in its own name is that of an earlier process, which has left the data directory.
	return (!s.Held || s.Leader == name) && s.Lists(name) && commits >= s.Commit
}

// Member is one server's part in the elections. It is safe for concurrent use.
type Member struct {
	*etcdlink.Link
	cfg           config.Etcd
	name, address string
	alarms        *alarm.Board

	mu      sync.Mutex
	state   *State
	changed chan struct{}
}

// New returns the member of a name, which peers reach at an address. It connects when first used.
func New(cfg config.Etcd, name, address string, alarms *alarm.Board) *Member {
	return &Member{Link: etcdlink.New(cfg), cfg: cfg, name: name, address: address, alarms: alarms, changed: make(chan struct{})}
}

func (m *Member) recordKey() string { return m.cfg.Prefix + "/record" }
func (m *Member) leaseKey() string  { return m.cfg.Prefix + "/lease" }

// ask makes one request.
func ask[T any](ctx context.Context, m *Member, request func(context.Context, *etcd.Client) (T, error)) (T, error) {
	return etcdlink.Ask(ctx, m.Link, requestTimeout, request)
}

// Run follows the keys until ctx ends.
func (m *Member) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	changes := make(chan struct{}, 1)
	watch := sync.OnceFunc(func() { watching.Go(func() { m.watch(ctx, changes) }) })
	for failures := 0; ctx.Err() == nil; {
		_, err := m.Read(ctx)
		failures++
		if err == nil {
			failures = 0
			m.alarms.Set(alarm.Etcd, "", nil)
			watch()
		} else if failures > 1 && ctx.Err() == nil {
			m.alarms.Set(alarm.Etcd, "", fmt.Errorf("%w; until it answers, nobody is elected and nothing is handed off: check etcd, and its keys in the configuration", err))
		}
		if failures%4 == 3 {
			m.Close() // after a restart of etcd, a client may keep offering its old token
		}
		select {
		case <-changes:
		case <-time.After(pollInterval):
		case <-ctx.Done():
		}
	}
}

// watch only hastens the next Read. It blocks for as long as etcd is down.
func (m *Member) watch(ctx context.Context, changes chan<- struct{}) {
	for ctx.Err() == nil {
		if client, err := m.Connect(); err == nil {
			for range client.Watch(ctx, m.cfg.Prefix+"/", etcd.WithPrefix()) {
				select {
				case changes <- struct{}{}:
				default:
				}
			}
		}
		pause.For(ctx, time.Second)
	}
}

// Read asks etcd for the present state.
func (m *Member) Read(ctx context.Context) (s State, err error) {
	got, err := ask(ctx, m, func(ctx context.Context, c *etcd.Client) (*etcd.TxnResponse, error) {
		return c.Txn(ctx).Then(etcd.OpGet(m.recordKey()), etcd.OpGet(m.leaseKey())).Commit()
	})
	if err != nil {
		return s, err
	}
	s.Held = len(got.Responses[1].GetResponseRange().Kvs) > 0
	for _, kv := range got.Responses[0].GetResponseRange().Kvs {
		s.revision = kv.ModRevision
		if json.Unmarshal(kv.Value, &s.Record) != nil || s.Leader == "" {
			return s, fmt.Errorf("etcd's key %s is not binweave's; give this log a prefix of its own", m.recordKey())
		} else if s.Version > recordVersion {
			return s, fmt.Errorf("etcd's key %s has format version %d, and this binweave reads version %d; upgrade it", m.recordKey(), s.Version, recordVersion)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	old := cmp.Or(m.state, &State{revision: -1})
	s.Since = old.Since
	if old.revision != s.revision || old.Held != s.Held {
		s.Since = time.Now()
		close(m.changed)
		m.changed = make(chan struct{})
	}
	m.state = &s
	return s, nil
}

// State returns what was last read, or nil, and a channel that closes when that changes.
func (m *Member) State() (*State, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state, m.changed
}

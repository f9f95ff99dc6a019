package server

import (
	"context"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/server/ha/election"
)

// peerTimeout bounds the wait for another server's answer to a simple question.
const peerTimeout = 2 * time.Second

// commitsCommand answers with the number of commits on a server's disk.
var commitsCommand = control.Command[control.None, int64]{Name: "commits", Admin: true}

// askPeer runs a command on another server of the log.
func askPeer[T any](ctx context.Context, c *core, address string, command control.Command[control.None, T]) (answer T, err error) {
	login, err := c.cfg.PeerLogin(address)
	if err != nil {
		return answer, err
	}
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	peer, err := control.Connect(ctx, login)
	if err != nil {
		return answer, err
	}
	defer peer.Close()
	return command.One(ctx, peer, control.None{})
}

// campaign stands in the election that follows the keys. To lose it is no error.
func (r *roleRunner) campaign(ctx context.Context, keys election.State) error {
	// A winner that cannot write would have put the others out of sync.
	err := r.reserve(2 * reserveSize)
	if err != nil && len(keys.InSync) > 1 {
		return err
	}
	if peer := r.peerAhead(ctx, keys); peer != "" {
		r.standBack(ctx, keys, peer)
		return nil
	}
	if r.term, err = r.member.Campaign(ctx, keys, r.log.Commits()); err != nil {
		r.logger.Debug("not elected", zap.Error(err))
		pause.For(ctx, 50*time.Millisecond)
	}
	return nil
}

// peerAhead returns the address of a server in sync that has more of the log than this one, or "".
// etcd's list does not show that a disk has been put back to a snapshot, and its count of commits may lag.
func (r *roleRunner) peerAhead(ctx context.Context, keys election.State) (address string) {
	if r.upToDate.Load() {
		return ""
	}
	var (
		asking sync.WaitGroup
		mu     sync.Mutex
		most   = r.log.Commits()
	)
	for _, name := range keys.InSync {
		peer := name[:max(strings.LastIndex(name, "/"), 0)]
		if peer == r.self.Address {
			continue
		}
		asking.Go(func() {
			commits, err := askPeer(ctx, r.core, peer, commitsCommand)
			mu.Lock()
			defer mu.Unlock()
			if err == nil && commits > most {
				most, address = commits, peer
			}
		})
	}
	asking.Wait()
	return address
}

// standBack leaves the election to a peer with a longer log. If that one does not win, as
// when it has no etcd or no room, this server copies its log, and so may stand next time.
func (r *roleRunner) standBack(ctx context.Context, keys election.State, peer string) {
	r.logger.Warn("does not stand for election, since another server has more of the log", zap.String("server", peer))
	for began := time.Now(); time.Since(began) < 2*r.self.Lease; {
		if now, _ := r.member.State(); now.Term != keys.Term || !pause.For(ctx, 50*time.Millisecond) {
			return
		}
	}
	if err := r.copyUpTo(ctx, peer, 0); err != nil {
		r.logger.Warn("cannot copy the longer log", zap.String("server", peer), zap.Error(err))
	}
}

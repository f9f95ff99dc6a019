package redissink

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
)

// An echo names the replication id that the target had when it was read. A restart,
// a failover and a first replica each change that, so the target keeps its last 64.
const identify = `
local info, known = redis.call('INFO', 'replication'), redis.call('HGET', KEYS[1], '` + knownField + `') or ''
local id = info:match('master_replid:(%x+)')
if not known:find(id, 1, true) then
  known = (id .. ' ' .. known):sub(1, 64 * 41)
  redis.call('HSET', KEYS[1], '` + knownField + `', known)
end
return known .. info:match('master_replid2:(%x+)')`

const identifyEvery = time.Second

// identities notes the target's present id, and returns all that it is known to have had.
func identities(ctx context.Context, client *redislink.Client, key string) ([]string, error) {
	text, err := client.Eval(ctx, identify, []string{key}).Text()
	return strings.Fields(text), err
}

// keepIdentities ends with the client. Other faults show when a batch is written.
func keepIdentities(ctx context.Context, client *redislink.Client, key string) {
	for pause.For(ctx, identifyEvery) {
		if _, err := identities(ctx, client, key); errors.Is(err, redis.ErrClosed) {
			return
		}
	}
}

func (t *target) began(origin change.Origin) (bool, error) {
	if own, known := t.own[origin.Server]; known || origin.Server == (binlog.UUID{}) {
		return own, nil
	}
	ids, err := identities(t.ctx, t.client, t.key)
	if err != nil {
		return false, err
	}
	t.own[origin.Server] = slices.ContainsFunc(ids, func(id string) bool { return redislink.ServerID(id) == origin.Server })
	return t.own[origin.Server], nil
}

package redislink

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
)

// ProbeKey is a key that no flow writes.
const ProbeKey = ProgressPrefix + ":probe"

// IsDenial reports the text of an error for a command that is renamed, or that an ACL keeps from the account.
func IsDenial(text string) bool {
	return strings.HasPrefix(text, "NOPERM") || strings.HasPrefix(text, "ERR unknown command")
}

// Denied returns the halt for an error that IsDenial reports.
func Denied(address, command, text string) error {
	text, _, _ = strings.Cut(text, ", with args")
	return change.Haltf(binlog.GTID{}, "", "%s does not let the flow run %s: %.200s; allow it in the account's ACL, and remove any rename-command for it", address, command, text)
}

// Probe runs commands that change nothing, and halts at the first that is denied. A command may
// fail for its arguments. It returns any other error, such as that of a server which takes no writes.
func (c *Client) Probe(ctx context.Context, commands ...[]any) error {
	pipe := c.Pipeline()
	for _, command := range commands {
		pipe.Do(ctx, command...)
	}
	replies, err := pipe.Exec(ctx)
	if _, answered := errors.AsType[redis.Error](err); err != nil && !answered {
		return fmt.Errorf("the server at %s: %w", c.Address, err)
	}
	for i, reply := range replies {
		err := reply.Err()
		switch {
		case err == nil, errors.Is(err, redis.Nil):
		case IsDenial(err.Error()):
			return Denied(c.Address, fmt.Sprint(commands[i][0]), err.Error())
		case redis.IsExecAbortError(err):
			return Denied(c.Address, "EXEC", err.Error())
		case !strings.HasPrefix(err.Error(), "ERR "):
			return fmt.Errorf("%s answers %s with %w", c.Address, commands[i][0], err)
		}
	}
	return nil
}

// Setting returns one that INFO lacks, or "" if the account may not read it.
func (c *Client) Setting(ctx context.Context, name string) string {
	return c.ConfigGet(ctx, name).Val()[name]
}

// KeyCount returns the number of keys that INFO shows.
func KeyCount(info map[string]string) (all int64) {
	for _, db := range Databases(info) {
		var keys int64
		_, _ = fmt.Sscanf(info[fmt.Sprint("db", db)], "keys=%d", &keys) // another form counts as none
		all += keys
	}
	return all
}

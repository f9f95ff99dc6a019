package binlogserver

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/zap"

	"github.com/binweave/binweave/binlogserver/internal/statement"
	"github.com/binweave/binweave/binlogserver/internal/wire"
	"github.com/binweave/binweave/internal/status"
)

// defaultChannel stands for MySQL's channel without a name.
const defaultChannel = "default"

// MySQL's codes that go-mysql lacks.
const (
	erChannelDoesNotExist  = 3074
	erChannelNameInvalid   = 3076
	erMultipleChannels     = 3079
	erChannelMustStop      = 3081
	erChannelWasRunning    = 3083
	erChannelWasNotRunning = 3084
)

// operate runs an admin's statement.
func (c *session) operate(do func(Operator) error) error {
	if err := c.needAdmin(); err != nil {
		return err
	}
	err := do(c.server.opts.Operator)
	c.log.Info("an admin's statement", zap.String("user", c.user.Name), zap.String("statement", c.currentActivity().info), zap.Error(err))
	return err
}

// selectChannels returns the channel that FOR CHANNEL names, or without that, all.
func selectChannels(all []status.Part, name *string) ([]status.Part, error) {
	if name == nil {
		return all, nil
	}
	want := channelName(name)
	i := slices.IndexFunc(all, func(ch status.Part) bool { return ch.Name == *name })
	if i < 0 {
		i = slices.IndexFunc(all, func(ch status.Part) bool { return strings.EqualFold(ch.Name, want) })
	}
	if i < 0 {
		return nil, wire.Errorf(erChannelDoesNotExist, "Replica channel '%.64s' does not exist.", want)
	}
	return all[i : i+1], nil
}

func channelName(typed *string) string {
	if typed == nil || *typed == "" {
		return defaultChannel
	}
	return strings.ToLower(*typed)
}

func mustBeStopped(ch status.Part) error {
	if ch.State == status.Stopped {
		return nil
	}
	return wire.Errorf(erChannelMustStop,
		"This operation cannot be performed with running replication threads; run STOP REPLICA FOR CHANNEL '%s' first", ch.Name)
}

func (c *session) changeChannel(ctx context.Context, o Operator, s statement.Change) error {
	all := o.Channels()
	change := s.ChannelChange
	change.Name = channelName(s.Channel)
	if s.Channel == nil && slices.ContainsFunc(all, func(ch status.Part) bool { return ch.Name != defaultChannel }) {
		return wire.Errorf(erMultipleChannels, "Multiple channels exist on the replica. Please provide channel name as an argument.")
	}
	if len(change.Name) > 64 {
		return wire.Errorf(erChannelNameInvalid, "Couldn't create channel: Channel name is either invalid or too long.")
	}
	byGTID := false
	if found, err := selectChannels(all, cmp.Or(s.Channel, &change.Name)); err == nil {
		if err := mustBeStopped(found[0]); err != nil {
			return err
		}
		change.Name, byGTID = found[0].Name, found[0].Node.AutoPosition
	}
	if s.AutoPosition != nil {
		byGTID = *s.AutoPosition
	}
	if byGTID && (s.LogFile != nil || s.LogPos != nil) {
		return wire.Errorf(mysql.ER_BAD_SLAVE_AUTO_POSITION,
			"Parameters SOURCE_LOG_FILE and SOURCE_LOG_POS cannot be set when SOURCE_AUTO_POSITION is active.")
	}
	for _, option := range slices.Compact(slices.Sorted(slices.Values(s.Ignored))) {
		c.warn("Note", wire.Errorf(mysql.WARN_OPTION_IGNORED, "%s is ignored: a channel asks for the node's key if it needs it, and retries for as long as it takes", option))
	}
	return o.ChangeChannel(ctx, change)
}

func (c *session) controlChannels(ctx context.Context, o Operator, s statement.Control) error {
	channels, err := selectChannels(o.Channels(), s.Channel)
	if err != nil {
		return err
	}
	if s.Verb == "START" && len(channels) == 0 {
		return wire.Errorf(mysql.ER_BAD_SLAVE, "The server is not configured as replica; fix in config file or with CHANGE REPLICATION SOURCE TO")
	}
	for _, ch := range channels {
		if err := mustBeStopped(ch); err != nil && s.Verb == "RESET" {
			return err
		}
	}
	// One channel's failure does not keep the statement from the others.
	var failures []error
	for _, ch := range channels {
		switch stopped := ch.State == status.Stopped; {
		case s.Verb == "RESET":
			failures = append(failures, o.ResetChannel(ctx, ch.Name, s.All))
		case s.Verb == "STOP" && stopped:
			c.warn("Note", wire.Errorf(erChannelWasNotRunning, "Replication thread(s) for channel '%s' are already stopped.", ch.Name))
		case s.Verb == "STOP":
			failures = append(failures, o.StopChannel(ctx, ch.Name))
		case stopped || ch.State == status.Halted:
			failures = append(failures, o.StartChannel(ctx, ch.Name))
		default:
			c.warn("Note", wire.Errorf(erChannelWasRunning, "Replication thread(s) for channel '%s' are already running.", ch.Name))
		}
	}
	return errors.Join(failures...)
}

package handoff

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// Retire takes a node that owns nothing out of the cluster. It makes the node
// read-only, calls remove once all that it has written is merged, and ends its subscription.
func (m *Mover) Retire(ctx context.Context, channel string, remove func(channel string) error) error {
	node, err := m.cluster.Find(channel)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, DefaultTimeout)
	defer cancel()
	if !m.serial.lock(ctx) {
		return errors.New("a handoff is in progress; try again when it has ended")
	}
	defer m.serial.unlock()
	if err := m.ownsNothing(node.Name); err != nil {
		return err
	}
	// A deposed server's owners are stale, and the session must be able to undo its work after the server's term.
	if err := m.cluster.Leads(); err != nil {
		return err
	}
	if err := m.cluster.Share(); err != nil {
		return err
	}
	s, err := conn.Connect(context.WithoutCancel(m.ctx), node.Endpoint())
	if err != nil {
		return fmt.Errorf("%w; to give up what it has not delivered, run `binweave channel stop %s` and `binweave channel remove %[2]s`", err, node.Name)
	}
	defer s.Close()
	was, err := s.Row("SELECT @@GLOBAL.read_only AS ro, @@GLOBAL.super_read_only AS super")
	if err == nil {
		err = s.Exec("SET GLOBAL super_read_only = ON")
	}
	if err != nil {
		return err
	}
	if err = m.cluster.Drain(ctx, s); err == nil && len(m.cluster.Merger.Status(node.Name).Prepared) > 0 {
		err = fmt.Errorf("%s has prepared XA transactions; end them, and try again", s)
	}
	if err = errors.Join(err, m.ownsNothing(node.Name)); err == nil {
		err = remove(node.Name)
	}
	if err != nil {
		return errors.Join(err, s.Exec("SET GLOBAL super_read_only = "+was["super"], "SET GLOBAL read_only = "+was["ro"]))
	}
	link, err := m.cluster.Subscription(s)
	if link != nil {
		which := " FOR CHANNEL " + sqltext.Quote(link.Channel)
		err = s.Exec(s.Spell("STOP REPLICA")+which, s.Spell("RESET REPLICA ALL")+which)
	}
	if err != nil {
		return fmt.Errorf("channel %s is removed, but its node still subscribes to the global log: %w", node.Name, err)
	}
	return nil
}

func (m *Mover) ownsNothing(channel string) error {
	var held []string
	owners, _ := m.cluster.Merger.Owners()
	for _, o := range owners {
		if o.Channel == channel && !o.Released {
			held = append(held, o.String())
		}
	}
	for _, mv := range m.journal.read().Moves {
		if mv.From == channel || mv.To == channel {
			return fmt.Errorf("a handoff of %s is unfinished; see `binweave status`", mv.Unit)
		}
	}
	if len(held) > 0 {
		return fmt.Errorf("node %s still owns %s; hand that off first", channel, strings.Join(held, ", "))
	}
	return nil
}

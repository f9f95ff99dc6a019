package merge

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// request is work for the loop to do between two transactions.
type request struct {
	work func() error
	done chan error
}

// fatal marks an error of a request that the merger cannot outlive.
type fatal struct{ error }

// do runs work on the loop, and returns once its effects are committed.
func (m *Merger) do(ctx context.Context, work func() error) error {
	r := request{work, make(chan error, 1)}
	select {
	case m.requests <- r:
		return <-r.done
	case <-m.ended:
		return errors.New("the merger has stopped")
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *Merger) doWith(ctx context.Context, channel string, work func(*Input) error) error {
	return m.do(ctx, func() error {
		i := slices.IndexFunc(m.inputs, func(in *Input) bool { return in.name == channel })
		if i < 0 {
			return fmt.Errorf("there is no channel %s", channel)
		}
		return work(m.inputs[i])
	})
}

func (m *Merger) serve(r request) (failed error) {
	err := r.work()
	if errors.As(err, &fatal{}) {
		failed = err
	} else if commitErr := m.commit(); commitErr != nil {
		err, failed = commitErr, commitErr
	}
	r.done <- err
	return failed
}

// Add starts to merge an input.
func (m *Merger) Add(ctx context.Context, in *Input) error {
	return m.do(ctx, func() error { m.add(in); return nil })
}

func (m *Merger) add(in *Input) {
	m.inputs = append(m.inputs, in)
	if !in.Paused {
		m.emptyInputs = append(m.emptyInputs, in)
	}
}

// SetPaused stops or resumes the merging of what a channel has queued.
func (m *Merger) SetPaused(ctx context.Context, channel string, paused bool) error {
	return m.doWith(ctx, channel, func(in *Input) error {
		m.withdraw(in)
		in.Paused = paused
		if !paused {
			in.halt = nil // it is judged again
			m.emptyInputs = append(m.emptyInputs, in)
		}
		return nil
	})
}

func (m *Merger) withdraw(in *Input) {
	m.order.withdraw(&in.head)
	in.question = nil
	m.emptyInputs = slices.DeleteFunc(m.emptyInputs, func(other *Input) bool { return other == in })
}

// Remove drops an input, whose channel has stopped, and all that it has queued.
// Open finds its position again; with forget, only Cursors does.
func (m *Merger) Remove(ctx context.Context, channel string, forget bool) error {
	return m.doWith(ctx, channel, func(in *Input) error {
		m.withdraw(in)
		if err := m.commit(); err != nil {
			return fatal{err}
		}
		// The queue goes first: left behind, it would pass for a new channel's.
		if err := m.opts.Relay.Drop(channel); err != nil {
			return fatal{err}
		}
		m.inputs = slices.DeleteFunc(m.inputs, func(other *Input) bool { return other == in })
		if origin := in.front.Origin; forget {
			m.log.Put(keyCursor+channel, nil)
			m.cluster.leave(channel)
			m.dirty = true
			if origin != nil {
				m.log.Put(keyFormer+origin.Assigning.String(), in.front)
			}
		}
		return nil
	})
}

// Rotate turns the global log to a new file.
func (m *Merger) Rotate(ctx context.Context) error {
	return m.do(ctx, func() error {
		m.log.Rotate()
		m.dirty = true
		return nil
	})
}

// Commit makes a commit, even if nothing was merged.
func (m *Merger) Commit(ctx context.Context) error {
	return m.do(ctx, func() error { m.dirty = true; return nil })
}

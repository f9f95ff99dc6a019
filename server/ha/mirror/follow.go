package mirror

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/storage"
)

// silence is how long a source may send nothing before the link counts as dead.
const silence = 5 * heartbeat

// Follower copies a log. One goroutine may use it.
type Follower struct {
	Copier *storage.Copier
	// Name, Address and Electable are how this server introduces itself.
	Name, Address string
	Electable     bool
	// Keep stores the source's papers, durably.
	Keep func(papers []byte) error

	papers string
	// patience doubles with each link in a row that timed out, since a source may be reading its archive.
	patience time.Duration
	in       *bufio.Reader
}

// ErrLocal marks a failure of this server's own disk.
var ErrLocal = errors.New("cannot store the copy")

// Follow connects once and copies, until that fails or more, which it calls
// after each shipment, returns false.
func (f *Follower) Follow(ctx context.Context, source config.Endpoint, more func() bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	f.patience = max(f.patience, silence)
	errSilent := fmt.Errorf("%s sent nothing for %s; check the network and that server", source.Address(), f.patience)
	watchdog := time.AfterFunc(f.patience, func() { cancel(errSilent) })
	defer watchdog.Stop()
	client, err := control.Connect(ctx, source)
	if err == nil {
		defer client.Close()
	}
	for wait := false; err == nil; wait = true { // a promotion needs the first answer at once
		if err = f.fetch(ctx, client, watchdog, wait); err == nil {
			f.patience = silence
			if !more() {
				return nil
			}
		}
	}
	switch {
	case f.Copier.Failed() != nil:
		return fmt.Errorf("%w: %w", ErrLocal, f.Copier.Failed())
	case errors.Is(context.Cause(ctx), errSilent):
		f.patience = min(2*f.patience, time.Minute)
		return fmt.Errorf("%w: %w", control.ErrNoServer, errSilent)
	}
	return err
}

func (f *Follower) fetch(ctx context.Context, client *control.Client, watchdog *time.Timer, wait bool) error {
	args, _ := json.Marshal(request{f.Name, f.Address, f.Electable, f.papers, f.Copier.Want(), wait}) // no field can fail
	answer, pipe := io.Pipe()
	called := make(chan error, 1)
	watchdog.Reset(f.patience)
	go func() {
		err := client.Call(ctx, fetchVerb, args, func(row []byte) error {
			watchdog.Stop() // the time is this disk's
			defer watchdog.Reset(f.patience)
			_, err := pipe.Write(row)
			return err
		})
		watchdog.Stop()
		pipe.CloseWithError(err)
		called <- err
	}()
	err := f.take(answer)
	answer.CloseWithError(err)
	if errCall := <-called; err == nil {
		return errCall
	}
	return err
}

func (f *Follower) take(answer io.Reader) error {
	if f.in == nil {
		f.in = bufio.NewReader(nil)
	}
	f.in.Reset(answer)
	line, err := f.in.ReadBytes('\n')
	if err != nil {
		return err
	}
	var n note
	if json.Unmarshal(line, &n) != nil {
		return errors.New("cannot read the source's answer; run the same binweave on both")
	}
	// They are kept first, so that a commit is never acknowledged without them.
	if n.Papers != nil {
		if err := f.Keep(n.Papers); err != nil {
			return fmt.Errorf("%w: %w", ErrLocal, err)
		}
		f.papers = digest(n.Papers)
	}
	return f.Copier.Receive(f.in)
}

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

// firstIdleTimeout is how long a source may send nothing before the link counts as dead.
const firstIdleTimeout = 5 * heartbeat

// Follower copies a log. One goroutine may use it.
type Follower struct {
	Source config.Endpoint
	Copier *storage.Copier
	// Name, Address and Electable are how this server introduces itself.
	Name, Address string
	Electable     bool
	// Store keeps the source's metadata, durably.
	Store func(metadata []byte) error
	// Upstream is what the source has said with its last shipment.
	Upstream Upstream

	// digest is that of the metadata last stored.
	digest string
	// idleTimeout doubles with each link in a row that timed out, since a source may be reading its archive.
	idleTimeout time.Duration
	in          bufio.Reader
}

// ErrLocal marks a failure of this server's own disk.
var ErrLocal = errors.New("cannot store the copy")

// Follow connects once and copies, until that fails or more, which it calls
// after each shipment, returns false.
func (f *Follower) Follow(ctx context.Context, more func() bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	f.idleTimeout = max(f.idleTimeout, firstIdleTimeout)
	errSilent := fmt.Errorf("%s sent nothing for %s; check the network and that server", f.Source.Address(), f.idleTimeout)
	watchdog := time.AfterFunc(f.idleTimeout, func() { cancel(errSilent) })
	defer watchdog.Stop()
	client, err := control.Connect(ctx, f.Source)
	if err == nil {
		defer client.Close()
	}
	for wait := false; err == nil; wait = true { // a promotion needs the first answer at once
		if err = f.fetch(ctx, client, watchdog, wait); err == nil {
			f.idleTimeout = firstIdleTimeout
			if !more() {
				return nil
			}
		}
	}
	switch {
	case f.Copier.Failed() != nil:
		return fmt.Errorf("%w: %w", ErrLocal, f.Copier.Failed())
	case errors.Is(context.Cause(ctx), errSilent):
		f.idleTimeout = min(2*f.idleTimeout, time.Minute)
		return fmt.Errorf("%w: %w", control.ErrNoServer, errSilent)
	}
	return err
}

func (f *Follower) fetch(ctx context.Context, client *control.Client, watchdog *time.Timer, wait bool) error {
	args, _ := json.Marshal(request{f.Name, f.Address, f.Electable, f.digest, f.Copier.Want(), wait}) // no field can fail
	answer, pipe := io.Pipe()
	called := make(chan error, 1)
	watchdog.Reset(f.idleTimeout)
	go func() {
		err := client.Call(ctx, fetchCommand, args, func(row []byte) error {
			watchdog.Stop() // the time is this disk's
			defer watchdog.Reset(f.idleTimeout)
			_, err := pipe.Write(row)
			return err
		})
		watchdog.Stop()
		pipe.CloseWithError(err)
		called <- err
	}()
	err := f.receive(answer)
	answer.CloseWithError(err)
	if errCall := <-called; err == nil {
		return errCall
	}
	return err
}

func (f *Follower) receive(answer io.Reader) error {
	f.in.Reset(answer)
	line, err := f.in.ReadBytes('\n')
	if err != nil {
		return err
	}
	var n answerHeader
	if json.Unmarshal(line, &n) != nil {
		return errors.New("cannot read the source's answer; run the same binweave on both")
	}
	f.Upstream = n.Upstream
	// The metadata is stored first, so that a commit is never acknowledged without it.
	if n.Metadata != nil {
		if err := f.Store(n.Metadata); err != nil {
			return fmt.Errorf("%w: %w", ErrLocal, err)
		}
		f.digest = digest(n.Metadata)
	}
	return f.Copier.Receive(&f.in)
}

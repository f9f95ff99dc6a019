package pause

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
)

func TestWaitEndsWithTheStateAnErrorOrTheContext(t *testing.T) {
	errState, errStopped := errors.New("state"), errors.New("stopped")
	for _, want := range []error{nil, errState, errStopped} {
		synctest.Test(t, func(t *testing.T) {
			var c Cond
			var ready bool
			var failure error
			ctx, stop := context.WithCancelCause(t.Context())
			defer stop(nil)
			ended := make(chan error, 2)
			for range cap(ended) {
				go func() { ended <- c.WaitUntil(ctx, func() (bool, error) { return ready, failure }) }()
			}
			synctest.Wait()
			c.Update(func() {})
			synctest.Wait()
			if len(ended) > 0 {
				t.Fatalf("the wait has ended too early, with %v", <-ended)
			}
			if errors.Is(want, errStopped) {
				stop(want)
			} else {
				c.Update(func() { ready, failure = want == nil, want })
			}
			for range cap(ended) {
				if err := <-ended; !errors.Is(err, want) {
					t.Errorf("the wait ends with %v, want %v", err, want)
				}
			}
		})
	}
}

package password

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestThrottleHoldsAgainstParallelGuesses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var throttle Throttle
		var answered atomic.Int64
		var guesses sync.WaitGroup
		for i := range 1000 {
			guesses.Go(func() {
				if throttle.Admit(t.Context(), fmt.Sprintf("[2001:db8::%x]:%d", i, 1024+i), "admin", false) == nil {
					answered.Add(1)
				}
			})
		}
		synctest.Wait()

		began := time.Now()
		for address, user := range map[string]string{"[2001:db8:0:1::1]:1024": "admin", "192.0.2.1:1024": "admin", "[2001:db8::1]:1024": "repl"} {
			if err := throttle.Admit(t.Context(), address, user, true); err != nil || time.Since(began) > 0 {
				t.Errorf("%s at %s waited %s: %v", user, address, time.Since(began), err)
			}
		}
		err := throttle.Admit(t.Context(), "[2001:db8::1]:1024", "admin", true)
		if !errors.Is(err, ErrThrottled) && time.Since(began) == 0 {
			t.Error("a right guess was answered out of turn")
		}
		guesses.Wait()
		if n := answered.Load(); n < wrongBurst || n > wrongBurst+int64(maxWait/wrongInterval) {
			t.Errorf("%d guesses were answered", n)
		}

		time.Sleep(time.Minute)
		for range 1000 {
			if err := throttle.Admit(t.Context(), "[2001:db8::1]:1024", "admin", true); err != nil {
				t.Fatal(err)
			}
		}
		if err := throttle.Admit(t.Context(), "192.0.2.1:1024", "admin", false); err != nil || len(throttle.limiters) != 1 {
			t.Errorf("%d clients are remembered: %v", len(throttle.limiters), err)
		}
	})
}

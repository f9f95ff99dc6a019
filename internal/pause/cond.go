package pause

import (
	"context"
	"sync"
)

// Cond is a mutex with a wait for the state that it guards. Unlike sync.Cond's, the wait ends with a context.
// The zero value is ready for use.
type Cond struct {
	sync.Mutex
	// changed is nil while nobody waits.
	changed chan struct{}
}

// Broadcast makes those who wait look at the state again. The caller holds the lock.
func (c *Cond) Broadcast() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// Update runs a function under the lock, and broadcasts.
func (c *Cond) Update(change func()) {
	c.Lock()
	defer c.Unlock()
	change()
	c.Broadcast()
}

// WaitUntil calls done under the lock until that reports true or fails. If ctx ends first, it returns the cause.
func (c *Cond) WaitUntil(ctx context.Context, done func() (bool, error)) error {
	c.Lock()
	defer c.Unlock()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		} else if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if c.changed == nil {
			c.changed = make(chan struct{})
		}
		changed := c.changed
		c.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		c.Lock()
	}
}

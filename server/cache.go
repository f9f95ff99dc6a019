package server

import (
	"sync"
	"time"
)

// cache holds a value for a second.
type cache[T any] struct {
	mu    sync.Mutex
	value T
	made  time.Time
}

func (c *cache[T]) get(load func() (T, error)) (T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.made) > time.Second {
		value, err := load()
		if err != nil {
			return value, err
		}
		c.value, c.made = value, time.Now()
	}
	return c.value, nil
}

func (c *cache[T]) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.made = time.Time{}
}

package account

import (
	"maps"
	"sync"
	"time"
)

// freshFor is how long a change to a user's groups may go unnoticed.
const freshFor = 10 * time.Second

var recent = cache{find: find}

// cache lets callers who want the same user share one look-up. It keeps no failure.
type cache struct {
	find func(key string) (Account, error)

	mu      sync.Mutex
	entries map[string]*entry
}

type entry struct {
	asked  time.Time
	answer func() (Account, error)
}

func (e *entry) stale() bool { return time.Since(e.asked) >= freshFor }

func (c *cache) get(key string) (Account, error) {
	found, err := c.entry(key).answer()
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.entries, key)
	}
	return found, err
}

func (c *cache) entry(key string) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[key]; e != nil && !e.stale() {
		return e
	}
	if c.entries == nil {
		c.entries = map[string]*entry{}
	}
	maps.DeleteFunc(c.entries, func(_ string, e *entry) bool { return e.stale() })
	c.entries[key] = &entry{time.Now(), sync.OnceValues(func() (Account, error) { return c.find(key) })}
	return c.entries[key]
}

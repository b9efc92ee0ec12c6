package unixuser

import (
	"maps"
	"math"
	"sync"
	"time"
)

// freshFor is how long a change to a user's groups may go unnoticed.
const freshFor = 10 * time.Second

var (
	recent = cache{find: find, freshFor: freshFor}
	// own keeps this process's user until it exits, as a login session does. A look-up runs three
	// programs, which every command on a workstation would otherwise wait for.
	own = cache{find: find, freshFor: math.MaxInt64}
)

// cache remembers look-ups for a while, and lets callers who want the same user share one. A look-up
// that fails is not remembered.
type cache struct {
	find     func(key string) (User, error)
	freshFor time.Duration

	mu      sync.Mutex
	entries map[string]*entry
}

type entry struct {
	asked  time.Time
	answer func() (User, error)
}

func (c *cache) stale(e *entry) bool { return time.Since(e.asked) >= c.freshFor }

func (c *cache) get(key string) (User, error) {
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
	if e := c.entries[key]; e != nil && !c.stale(e) {
		return e
	}
	if c.entries == nil {
		c.entries = map[string]*entry{}
	}
	maps.DeleteFunc(c.entries, func(_ string, e *entry) bool { return c.stale(e) })
	c.entries[key] = &entry{time.Now(), sync.OnceValues(func() (User, error) { return c.find(key) })}
	return c.entries[key]
}

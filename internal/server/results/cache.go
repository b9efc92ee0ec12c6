package results

import (
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/internal/server/store"
)

const (
	minCachedRows = 10_000 // a smaller table is cheap enough to read for each call
	maxCached     = 2

	// A running job's table is kept for lifeFactor times as long as it took to read, up to runningLife.
	lifeFactor  = 20
	runningLife = 10 * time.Second
	// An ended job's table cannot change, and is dropped only to free its memory.
	endedLife = 5 * time.Minute
)

// Cache keeps the large tables that were read last, so that turning a page or sorting anew does not read
// every task again. The zero value is ready for use.
type Cache struct {
	mu      sync.Mutex
	entries []*entry // the oldest first
}

type entry struct {
	of     Lineage
	stages []string
	expiry *time.Timer

	mu          sync.Mutex
	whole       *Table
	arrangement Arrangement // the last that was asked for
	arranged    *Table
}

// Get returns an arrangement of the table of some stages of a lineage. It calls read for the whole table,
// unless it has one from since each of the jobs last ended or began.
func (c *Cache) Get(of Lineage, stages []string, a Arrangement, read func() (*Table, error)) (*Table, error) {
	if e := c.find(of, stages); e != nil {
		return e.arrange(a)
	}
	began := time.Now()
	whole, err := read()
	if err != nil {
		return nil, err
	}
	e := &entry{of: of, stages: stages, whole: whole, arranged: whole}
	switch {
	case whole.Len() < minCachedRows || whole.ended == slices.ContainsFunc(of, func(j *store.Job) bool { return !j.State.Ended() }):
	case whole.ended:
		c.keep(e, endedLife)
	default:
		c.keep(e, min(lifeFactor*time.Since(began), runningLife))
	}
	return e.arrange(a)
}

func (c *Cache) find(of Lineage, stages []string) *entry {
	// A job's end is zero while it runs, and later after a retry.
	unchanged := func(a, b *store.Job) bool { return a.ID == b.ID && a.Ended.Equal(b.Ended) }
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.entries {
		if slices.EqualFunc(e.of, of, unchanged) && slices.Equal(e.stages, stages) {
			return e
		}
	}
	return nil
}

func (c *Cache) keep(e *entry, life time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.entries) == maxCached {
		c.entries[0].expiry.Stop()
		c.entries = slices.Delete(c.entries, 0, 1)
	}
	c.entries = append(c.entries, e)
	e.expiry = time.AfterFunc(life, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.entries = slices.DeleteFunc(c.entries, func(other *entry) bool { return other == e })
	})
}

func (e *entry) arrange(a Arrangement) (*Table, error) {
	if len(a.Sort) == 0 { // this is quick, and must not displace a sort
		return e.whole.Arrange(a)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.arrangement.equal(a) {
		arranged, err := e.whole.Arrange(a)
		if err != nil {
			return nil, err
		}
		e.arrangement, e.arranged = a, arranged
	}
	return e.arranged, nil
}

package kubernetes

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/pool"
)

// cache is one listing of a pool's pods, kept current by one watch. A watch that ends, expires or
// cannot be decoded is never resumed: a new listing and a new cache take over.
type cache struct {
	mu       sync.Mutex
	pods     map[string]pod
	stopping map[string]bool // the pods that the pool has itself deleted

	watching atomic.Bool // the watch is alive, so pods is current

	close func() // ends the watch, and waits for that
}

func newCache(listed []pod) *cache {
	c := &cache{pods: map[string]pod{}, stopping: map[string]bool{}, close: func() {}}
	for _, p := range listed {
		c.pods[p.Metadata.Name] = p
	}
	return c
}

// follow starts a watch from the resource version since. ctx bounds only the wait for the watch to
// begin.
func (c *cache) follow(ctx context.Context, from *api, since string, changed func()) error {
	life, end := context.WithTimeout(context.WithoutCancel(ctx), watchLife)
	defer context.AfterFunc(ctx, end)()
	events, err := from.watchPods(life, since)
	if err != nil {
		end()
		return err
	}
	var reader sync.WaitGroup
	c.watching.Store(true)
	c.close = func() { end(); reader.Wait() }
	reader.Go(func() {
		defer events.Close()
		c.read(events, changed)
	})
	return nil
}

// read applies a watch's events until the stream ends. It does not call changed at the end, or else an
// API server that ends every watch at once would be asked again without a pause.
func (c *cache) read(events io.Reader, changed func()) {
	for decoder := json.NewDecoder(events); ; {
		var event struct {
			Type   string
			Object pod
		}
		if err := decoder.Decode(&event); err != nil || !slices.Contains([]string{"ADDED", "MODIFIED", "DELETED"}, event.Type) {
			break
		}
		event.Object.gone = event.Type == "DELETED"
		if c.update(event.Object) {
			changed()
		}
	}
	c.watching.Store(false)
}

// update stores a pod, and reports whether its status has changed. A pod that someone else has deleted
// stays in the cache until the pool stops it, so that the pool learns the reason.
func (c *cache) update(p pod) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	name, now := p.Metadata.Name, time.Now()
	before, known := c.pods[name]
	c.pods[name] = p
	c.dropIfDone(name)
	return !known || p.gone || before.status(now) != p.status(now)
}

func (c *cache) dropIfDone(name string) {
	if p, known := c.pods[name]; !known || p.gone && c.stopping[name] {
		delete(c.pods, name)
		delete(c.stopping, name)
	}
}

// add stores a pod that has just been created, unless the watch has already delivered it.
func (c *cache) add(p pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.pods[p.Metadata.Name]; !known {
		c.pods[p.Metadata.Name] = p
	}
}

func (c *cache) stopped(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopping[name] = true
	c.dropIfDone(name)
}

func (c *cache) get(name string) (pod, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, known := c.pods[name]
	return p, known
}

func (c *cache) statuses(now time.Time) (all []pool.Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(c.pods)) {
		all = append(all, c.pods[name].status(now))
	}
	return all
}

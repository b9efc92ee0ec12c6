package kubernetes

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/internal/pool"
)

// mirror is one listing of a pool's pods, kept current by one watch. A watch that
// ends, has expired or makes no sense is never resumed: a new mirror takes over.
type mirror struct {
	mu       sync.Mutex
	pods     map[string]pod
	stopping map[string]bool // the pods that the pool has itself deleted
	watching bool

	close func() // ends the watch, and waits for that
}

func newMirror(listed []pod) *mirror {
	m := &mirror{pods: map[string]pod{}, stopping: map[string]bool{}, close: func() {}}
	for _, p := range listed {
		m.pods[p.Metadata.Name] = p
	}
	return m
}

// follow starts the watch, for which ctx bounds only the wait.
func (m *mirror) follow(ctx context.Context, from *api, since string, changed func()) error {
	life, end := context.WithTimeout(context.WithoutCancel(ctx), watchLife)
	defer context.AfterFunc(ctx, end)()
	events, err := from.watchPods(life, since)
	if err != nil {
		end()
		return err
	}
	var reader sync.WaitGroup
	m.watching, m.close = true, func() { end(); reader.Wait() }
	reader.Go(func() {
		defer events.Close()
		m.read(events, changed)
	})
	return nil
}

// read does not call changed at the end, or a server that ends every watch at once
// would be asked again without a pause.
func (m *mirror) read(events io.Reader, changed func()) {
	for decoder := json.NewDecoder(events); ; {
		var event struct {
			Type   string
			Object pod
		}
		if err := decoder.Decode(&event); err != nil || !slices.Contains([]string{"ADDED", "MODIFIED", "DELETED"}, event.Type) {
			break
		}
		event.Object.gone = event.Type == "DELETED"
		if m.update(event.Object) {
			changed()
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watching = false
}

// update reports whether the pool would see a difference. A pod that another has
// deleted stays until it is stopped, so that the pool learns the reason.
func (m *mirror) update(p pod) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	name, now := p.Metadata.Name, time.Now()
	before, known := m.pods[name]
	m.pods[name] = p
	m.dropIfDone(name)
	return !known || p.gone || before.status(now) != p.status(now)
}

func (m *mirror) dropIfDone(name string) {
	if p, known := m.pods[name]; !known || p.gone && m.stopping[name] {
		delete(m.pods, name)
		delete(m.stopping, name)
	}
}

// made adds a new pod, unless the watch was quicker.
func (m *mirror) made(p pod) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := m.pods[p.Metadata.Name]; !known {
		m.pods[p.Metadata.Name] = p
	}
}

func (m *mirror) stopped(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopping[name] = true
	m.dropIfDone(name)
}

func (m *mirror) get(name string) (pod, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p, known := m.pods[name]
	return p, known
}

func (m *mirror) current() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.watching
}

func (m *mirror) statuses(now time.Time) (all []pool.Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(m.pods)) {
		all = append(all, m.pods[name].status(now))
	}
	return all
}

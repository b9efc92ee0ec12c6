package device

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

const (
	busyLookPause, idleLookPause   = time.Second, 2 * time.Second
	maxLookPause                   = 10 * time.Second
	busyProbePause, idleProbePause = 100 * time.Millisecond, 2 * time.Second
	// recheckLimit bounds how long a worker's start waits for the checks.
	recheckLimit = 10 * time.Second
	// maxReason is in runes, and well within what a server takes.
	maxReason = 240
)

// Condition is what is amiss with one device.
type Condition struct {
	Device  resource.Device
	Fault   string          // why it is unfit, if it is
	Drain   string          // why it is to take no more tasks, if so
	Foreign resource.Amount // what is in use outside this node
	Holder  string          // by whom, even if it is too little to count
	// Exclusive is set if it takes one process at a time.
	Exclusive bool
}

// Watcher is told what a Monitor sees. It is called without the Monitor's lock, and never from within its methods.
type Watcher interface {
	// Owner returns the attempt that has a process, if any, and whether pid surely means that process here.
	Owner(pid int) (attempt job.AttemptID, local bool)
	Sampled(Sample)
	// Changed says that the conditions may have.
	Changed()
}

// Monitor keeps a node's claims in step with its attempts, and knows the condition of
// its devices. It is safe for concurrent use, and only Recheck and Examine wait for a driver or script.
type Monitor struct {
	inventory *Inventory
	claims    *Claims
	watcher   Watcher
	log       *slog.Logger
	offered   map[resource.Device]resource.Device // by name and address, and by name and UUID

	gpus, script, holders *patrol
	rest                  time.Duration
	// These belong to the rounds of gpus.
	strangers map[resource.Device]*strangers
	listed    map[resource.Device][]Process // at the last look
	gangs     gangShares

	mu       sync.Mutex
	running  grants
	began    map[job.AttemptID]time.Time
	ended    grants // since the look that is under way began; nil between looks
	users    map[resource.Device]int
	visits   map[resource.Device]int       // how many attempts it has had since its last look
	seen     map[resource.Device]Condition // by the driver
	gpu      map[resource.Device]gpuHistory
	scripted map[resource.Device]string
	drained  []resource.Device // by an operator
}

// NewMonitor does nothing until it is Run.
func NewMonitor(inventory *Inventory, claims *Claims, watcher Watcher, log *slog.Logger) *Monitor {
	m := &Monitor{
		inventory: inventory, claims: claims, watcher: watcher, log: log,
		offered: map[resource.Device]resource.Device{}, strangers: map[resource.Device]*strangers{},
		rest: restTime, listed: map[resource.Device][]Process{}, gangs: gangShares{}, gpu: map[resource.Device]gpuHistory{},
		running: grants{}, began: map[job.AttemptID]time.Time{}, users: map[resource.Device]int{}, visits: map[resource.Device]int{},
		seen: map[resource.Device]Condition{},
	}
	for _, d := range claims.Capacity.Devices {
		m.offered[resource.Device{Name: d.Name, Address: d.Address}], m.offered[resource.Device{Name: d.Name, UUID: d.UUID}] = d, d
		m.strangers[d] = new(strangers)
	}
	for _, lost := range inventory.lost {
		m.seen[lost.Device] = lost
	}
	m.gpus, m.script, m.holders = newPatrol(m.lookAtGPUs), newPatrol(m.runScript), newPatrol(m.probeClaims)
	return m
}

// Run watches from the first Recheck on, until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	for _, d := range m.claims.Capacity.Devices {
		m.mu.Lock()
		if m.users[d] == 0 {
			m.claims.drop(d) // it was inherited from an attempt that has ended since
		}
		m.mu.Unlock()
	}
	if m.inventory.driver != nil {
		stop, err := m.inventory.driver.follow()
		defer stop()
		if err != nil {
			m.log.Info("the GPUs' Xids are not read", "error", err)
		}
	}
	m.holders.ask()
	var patrols sync.WaitGroup
	for _, p := range []*patrol{m.gpus, m.script, m.holders} {
		patrols.Go(func() { p.run(ctx) })
	}
	if m.claims.lends() {
		noticeClaims(ctx, m.claims.place.path, func() { m.holders.ask() })
	}
	patrols.Wait()
}

// Recheck returns once the health of the devices has been checked anew, or that has taken too long.
func (m *Monitor) Recheck(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, recheckLimit)
	defer cancel()
	m.await(ctx, m.gpus, m.script)
}

// await returns once each check has made a new round, or ctx has ended.
func (*Monitor) await(ctx context.Context, checks ...*patrol) {
	var rounds []<-chan struct{}
	for _, check := range checks {
		rounds = append(rounds, check.ask())
	}
	for _, done := range rounds {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// Resolve returns the device that the node offers under d's UUID or, without one, its address.
func (m *Monitor) Resolve(d resource.Device) (offered resource.Device, ok bool) {
	key := resource.Device{Name: d.Name, UUID: d.UUID}
	if d.UUID == "" {
		key.Address = d.Address
	}
	offered, ok = m.offered[key]
	return offered, ok
}

// Begin claims an attempt's devices, and returns the files that its supervisor is to
// hold. They stay open until End. If the error is ErrTaken, the conditions show why.
func (m *Monitor) Begin(id job.AttemptID, grant Grant) ([]*os.File, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	files, err := m.claims.take(grant.Devices)
	if err != nil {
		m.holders.ask()
		return nil, err
	}
	m.enter(id, grant)
	return files, nil
}

// Adopt takes note, before Run, of an attempt that an earlier worker began.
func (m *Monitor) Adopt(id job.AttemptID, grant Grant) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.enter(id, grant)
}

func (m *Monitor) enter(id job.AttemptID, grant Grant) {
	m.running[id], m.began[id] = grant, time.Now()
	for _, d := range grant.Devices {
		m.users[d]++
		m.visits[d]++
	}
}

// Ended is an attempt whose processes are gone.
type Ended struct {
	Grant
	// Checked is set if any of its devices has its health checked.
	Checked bool

	id    job.AttemptID
	began time.Time
}

// End takes note that an attempt's processes are gone.
func (m *Monitor) End(id job.AttemptID) Ended {
	m.mu.Lock()
	defer m.mu.Unlock()
	grant, known := m.running[id]
	ended := Ended{Grant: grant, id: id, began: m.began[id]}
	delete(m.running, id)
	delete(m.began, id)
	if known && m.ended != nil {
		m.ended[id] = grant
	}
	for _, d := range grant.Devices {
		ended.Checked = ended.Checked || d.UUID != "" || m.inventory.health.path != ""
		m.users[d]--
		if m.users[d] == 0 {
			m.claims.drop(d)
		}
	}
	return ended
}

// Conditions lists the devices with anything amiss, in the node's order.
func (m *Monitor) Conditions() (conditions []Condition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	holders := m.claims.holders()
	for _, d := range m.claims.Capacity.Devices {
		c := m.seen[d]
		if h, held := holders[claimFileName(d)]; held {
			c.Foreign, c.Holder = resource.One, h.describe()
		}
		c.Fault = cmp.Or(c.Fault, m.scripted[d])
		if c.Fault != "" || c.Drain != "" || c.Holder != "" || c.Exclusive {
			conditions = append(conditions, Condition{d, tidy(c.Fault), tidy(c.Drain), c.Foreign, tidy(c.Holder), c.Exclusive})
		}
	}
	return conditions
}

// tidy makes a reason of what others have written.
func tidy(text string) string {
	runes := []rune(strings.ReplaceAll(text, "\x00", "?")) // this also mends bad UTF-8
	if len(runes) > maxReason {
		return string(runes[:maxReason]) + "..."
	}
	return string(runes)
}

func (m *Monitor) probeClaims(context.Context) time.Duration {
	before := m.claims.holders()
	looked := m.claims.probe()
	after := m.claims.holders()
	if !maps.Equal(before, after) {
		m.gpus.ask() // the memory of those who have left is free too
		m.watcher.Changed()
	}
	switch {
	case len(after) > 0 || !looked:
		return busyProbePause
	case m.claims.lends():
		return idleProbePause
	}
	return 0
}

func (m *Monitor) runScript(ctx context.Context) time.Duration {
	script := m.inventory.health
	if script.path == "" {
		return 0
	}
	faults, known, trouble := script.run(ctx, m.claims.Capacity.Devices)
	m.complain(ctx, m.script, trouble)
	if known {
		m.mu.Lock()
		m.scripted = faults
		m.mu.Unlock()
		m.watcher.Changed()
	}
	return script.interval
}

// complain logs a check's trouble when it begins, and when it ends.
func (m *Monitor) complain(ctx context.Context, check *patrol, trouble error) {
	was := check.troubled
	check.troubled = trouble != nil
	switch {
	case ctx.Err() != nil:
	case check.troubled && !was:
		m.log.Warn("trouble in checking the devices", "error", trouble)
	case was && !check.troubled:
		m.log.Info("a check of the devices works again")
	}
}

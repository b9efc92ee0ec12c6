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
	busySamplePause, idleSamplePause = time.Second, 2 * time.Second
	maxSamplePause                   = 10 * time.Second
	busyProbePause, idleProbePause   = 100 * time.Millisecond, 2 * time.Second
	// recheckLimit bounds how long a worker's start waits for the checks.
	recheckLimit = 10 * time.Second
	// maxReason bounds a reason, in runes. It is well within what a server accepts.
	maxReason = 240
)

// Condition is what is amiss with one device.
type Condition struct {
	Device  resource.Device
	Fault   string          // why it is unfit, if it is
	Drain   string          // why it should take no more tasks, if so
	Foreign resource.Amount // the share that is in use outside this node
	Holder  string          // who uses it, even if that is too little to count
	// Exclusive is set if it takes one process at a time.
	Exclusive bool
}

// Watcher is told what a Monitor sees. It is called without the Monitor's lock, and never from within its methods.
type Watcher interface {
	// Owner returns the attempt that has a process, if any, and whether pid surely means that process here.
	Owner(pid int) (attempt job.AttemptID, local bool)
	// Sampled is given the GPUs of which a sample has learnt anything. Those that the node offers come
	// first. Any others that have processes follow, with nothing known but those processes.
	Sampled([]Card)
	// Changed is called when the conditions may have changed.
	Changed()
}

// Monitor keeps a node's claims in step with its attempts, and knows the condition of its devices. It
// is safe for concurrent use, and only Recheck and Examine wait for a driver or script.
//
// running and began have the same keys, and users counts the attempts in running that have each device.
// A device that is claimed only while it is used is dropped when its count falls to zero.
type Monitor struct {
	inventory *Inventory
	claims    *Claims
	watcher   Watcher
	log       *slog.Logger
	offered   map[resource.Device]resource.Device // by name and address, and by name and UUID

	gpus, script, holders *poller
	rest                  time.Duration
	// Only the poller gpus uses these.
	foreign map[resource.Device]*foreignTracker
	listed  map[resource.Device][]Process // the processes in the last sample
	gangs   gangShares

	mu          sync.Mutex
	running     grants
	began       map[job.AttemptID]time.Time
	ended       grants // the attempts that have ended during the present sample; nil between samples
	users       map[resource.Device]int
	recentUsers map[resource.Device]int       // how many attempts each has had since its last sample
	seen        map[resource.Device]Condition // what the driver last said
	gpu         map[resource.Device]gpuHistory
	scripted    map[resource.Device]string
	drained     []resource.Device // the devices that an operator has drained
}

// NewMonitor returns a monitor, which checks nothing until Run is called.
func NewMonitor(inventory *Inventory, claims *Claims, watcher Watcher, log *slog.Logger) *Monitor {
	m := &Monitor{
		inventory: inventory, claims: claims, watcher: watcher, log: log,
		offered: map[resource.Device]resource.Device{}, foreign: map[resource.Device]*foreignTracker{},
		rest: restTime, listed: map[resource.Device][]Process{}, gangs: gangShares{}, gpu: map[resource.Device]gpuHistory{},
		running: grants{}, began: map[job.AttemptID]time.Time{}, users: map[resource.Device]int{}, recentUsers: map[resource.Device]int{},
		seen: map[resource.Device]Condition{},
	}
	for _, d := range claims.Capacity.Devices {
		m.offered[resource.Device{Name: d.Name, Address: d.Address}], m.offered[resource.Device{Name: d.Name, UUID: d.UUID}] = d, d
		m.foreign[d] = new(foreignTracker)
	}
	for _, lost := range inventory.lost {
		m.seen[lost.Device] = lost
	}
	m.gpus, m.script, m.holders = newPoller(m.sampleGPUs), newPoller(m.runScript), newPoller(m.probeClaims)
	return m
}

// Run watches the devices until ctx ends. The checks of their health begin with the first Recheck.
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
	var pollers sync.WaitGroup
	for _, p := range []*poller{m.gpus, m.script, m.holders} {
		pollers.Go(func() { p.run(ctx) })
	}
	if m.claims.claimsOnDemand() {
		noticeClaims(ctx, m.claims.place.path, func() { m.holders.ask() })
	}
	pollers.Wait()
}

// Recheck returns once the health of the devices has been checked anew, or that has taken too long.
func (m *Monitor) Recheck(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, recheckLimit)
	defer cancel()
	m.await(ctx, m.gpus, m.script)
}

// await returns once each check has made a new round, or ctx has ended.
func (*Monitor) await(ctx context.Context, checks ...*poller) {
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

// Adopt takes note of an attempt that an earlier worker began.
func (m *Monitor) Adopt(id job.AttemptID, grant Grant) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.enter(id, grant)
}

func (m *Monitor) enter(id job.AttemptID, grant Grant) {
	m.running[id], m.began[id] = grant, time.Now()
	for _, d := range grant.Devices {
		m.users[d]++
		m.recentUsers[d]++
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

// tidy makes text from a driver or a script fit to be sent as a reason.
func tidy(text string) string {
	runes := []rune(strings.ReplaceAll(text, "\x00", "?")) // this also mends bad UTF-8
	if len(runes) > maxReason {
		return string(runes[:maxReason]) + "..."
	}
	return string(runes)
}

func (m *Monitor) probeClaims(context.Context) time.Duration {
	before := m.claims.holders()
	complete := m.claims.probe()
	after := m.claims.holders()
	if !maps.Equal(before, after) {
		m.gpus.ask() // the memory of the workers that have left is free too
		m.watcher.Changed()
	}
	switch {
	case len(after) > 0 || !complete:
		return busyProbePause
	case m.claims.claimsOnDemand():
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
	m.logTrouble(ctx, m.script, trouble)
	if known {
		m.mu.Lock()
		m.scripted = faults
		m.mu.Unlock()
		m.watcher.Changed()
	}
	return script.interval
}

// logTrouble logs a check's trouble when it begins, and when it ends.
func (m *Monitor) logTrouble(ctx context.Context, check *poller, trouble error) {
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

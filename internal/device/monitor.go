package device

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/resource"
)

const (
	busyLookPause, idleLookPause   = time.Second, 2 * time.Second
	maxLookPause                   = 10 * time.Second
	busyProbePause, idleProbePause = 100 * time.Millisecond, 2 * time.Second
	// recheckLimit bounds how long a result, or a worker's start, waits for the checks.
	recheckLimit = 10 * time.Second
	// maxReason is in runes, and well within what a server takes.
	maxReason = 240
)

// Condition is what is amiss with one device.
type Condition struct {
	Device  resource.Device
	Fault   string          // why it is unfit, if it is
	Foreign resource.Amount // what is in use outside this node
	Holder  string          // by whom, even if it is too little to count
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
// its devices. It is safe for concurrent use, and only Recheck waits for a driver or script.
type Monitor struct {
	inventory *Inventory
	claims    *Claims
	watcher   Watcher
	log       *slog.Logger
	offered   map[resource.Device]resource.Device // by name and address, and by name and UUID

	gpus, script, holders *patrol
	strangers             map[resource.Device]*strangers // belongs to the rounds of gpus

	mu       sync.Mutex
	running  map[job.AttemptID]use
	ended    map[job.AttemptID]use // since the look that is under way began; nil between looks
	users    map[resource.Device]int
	seen     map[resource.Device]Condition // by the driver
	scripted map[resource.Device]string
}

// use is an attempt's devices, and its share of each GPU among them.
type use struct {
	devices []resource.Device
	share   resource.Amount
}

// NewMonitor does nothing until it is Run.
func NewMonitor(inventory *Inventory, claims *Claims, watcher Watcher, log *slog.Logger) *Monitor {
	m := &Monitor{
		inventory: inventory, claims: claims, watcher: watcher, log: log,
		offered: map[resource.Device]resource.Device{}, strangers: map[resource.Device]*strangers{},
		running: map[job.AttemptID]use{}, users: map[resource.Device]int{}, seen: map[resource.Device]Condition{},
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
	for _, done := range []<-chan struct{}{m.gpus.ask(), m.script.ask()} {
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
func (m *Monitor) Begin(id job.AttemptID, devices []resource.Device, share resource.Amount) ([]*os.File, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	files, err := m.claims.take(devices)
	if err != nil {
		m.holders.ask()
		return nil, err
	}
	m.enter(id, use{devices, share})
	return files, nil
}

// Adopt takes note, before Run, of an attempt that an earlier worker began.
func (m *Monitor) Adopt(id job.AttemptID, devices []resource.Device, share resource.Amount) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.enter(id, use{devices, share})
}

func (m *Monitor) enter(id job.AttemptID, u use) {
	m.running[id] = u
	for _, d := range u.devices {
		m.users[d]++
	}
}

// End takes note that an attempt's processes are gone. It reports whether any of its
// devices has its health checked.
func (m *Monitor) End(id job.AttemptID) (checked bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	u, known := m.running[id]
	if delete(m.running, id); known && m.ended != nil {
		m.ended[id] = u
	}
	for _, d := range u.devices {
		checked = checked || d.UUID != "" || m.inventory.health.path != ""
		if m.users[d]--; m.users[d] == 0 {
			m.claims.drop(d)
		}
	}
	return checked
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
		if c.Fault = cmp.Or(c.Fault, m.scripted[d]); c.Fault != "" || c.Holder != "" {
			conditions = append(conditions, Condition{d, tidy(c.Fault), c.Foreign, tidy(c.Holder)})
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
	if m.complain(ctx, m.script, trouble); known {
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
	switch check.troubled = trouble != nil; {
	case ctx.Err() != nil:
	case check.troubled && !was:
		m.log.Warn("trouble in checking the devices", "error", trouble)
	case was && !check.troubled:
		m.log.Info("a check of the devices works again")
	}
}

func (m *Monitor) lookAtGPUs(ctx context.Context) time.Duration {
	gpus := slices.DeleteFunc(slices.Clone(m.claims.Capacity.Devices), func(d resource.Device) bool { return d.UUID == "" })
	if len(gpus) == 0 {
		return 0
	}
	began := time.Now()
	m.mu.Lock()
	m.ended = map[job.AttemptID]use{}
	m.mu.Unlock()
	cards, trouble := m.inventory.driver.look(ctx, gpus)
	if m.complain(ctx, m.gpus, trouble); ctx.Err() != nil {
		return 0
	}
	local := map[int]bool{}
	for _, card := range cards {
		for i, p := range card.Processes {
			card.Processes[i].Attempt, local[p.PID] = m.watcher.Owner(p.PID)
		}
	}
	shares := m.endLook()
	seen := map[resource.Device]Condition{}
	for i, card := range cards {
		d := card.Device
		foreign := m.strangers[d].assess(card, shares[d], local, m.inventory.allowance.of(d))
		seen[d] = Condition{d, card.Fault, foreign.share(d), foreign.holder(local)}
		cards[i].Hidden = m.strangers[d].hiding()
	}
	m.mu.Lock()
	maps.Copy(m.seen, seen)
	m.mu.Unlock()
	m.watcher.Changed()
	m.watcher.Sampled(Sample{cards})

	pause := idleLookPause
	if len(shares) > 0 || slices.ContainsFunc(m.Conditions(), func(c Condition) bool { return c.Fault != "" || c.Foreign > 0 }) {
		pause = busyLookPause
	}
	return max(pause, min(2*time.Since(began), maxLookPause))
}

// endLook returns the shares, by device, of the attempts that have run at any time during a look.
func (m *Monitor) endLook() map[resource.Device]map[job.AttemptID]resource.Amount {
	m.mu.Lock()
	defer m.mu.Unlock()
	shares := map[resource.Device]map[job.AttemptID]resource.Amount{}
	maps.Copy(m.ended, m.running)
	for id, u := range m.ended {
		for _, d := range u.devices {
			if shares[d] == nil {
				shares[d] = map[job.AttemptID]resource.Amount{}
			}
			shares[d][id] = u.share
		}
	}
	m.ended = nil
	return shares
}

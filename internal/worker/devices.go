package worker

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/device"
	"github.com/allot/allot/internal/worker/gpushare"
	"github.com/allot/allot/internal/worker/supervise"
)

// devices connects a node to its [device.Monitor]. It is guarded by the node's lock.
type devices struct {
	node    *node
	monitor *device.Monitor                // nil until the devices are claimed
	adopted map[job.AttemptID]*wire.Status // the adopted attempts, kept until there is a monitor
	ctx     context.Context                // nil until watch is called
	better  *device.Inventory              // set by watch if it finds more GPUs; read only after its watchers have ended

	proved     job.Fence // what cgroups can do here; it does not change once the node has joined
	conditions []device.Condition
	told       bool // the server has had the node's present conditions in this session
	// mpsUsers has the user of each attempt that goes through MPS.
	mpsUsers map[job.AttemptID]string
}

// open creates the monitor, and tells it of the attempts that were adopted.
func (d *devices) open() {
	n := d.node
	n.mu.Lock()
	defer n.mu.Unlock()
	d.monitor = device.NewMonitor(n.cfg.Inventory, n.claims, d, n.log)
	d.mpsUsers = map[job.AttemptID]string{}
	for _, status := range d.adopted {
		d.adopt(status)
	}
	d.adopted = nil
}

// adopt takes note of the devices in a supervisor's full status.
func (d *devices) adopt(status *wire.Status) {
	id, limits := job.AttemptID(status.Running), status.GetLimits()
	d.monitor.Adopt(id, device.Grant{Devices: d.resolve(status.Devices), Share: resource.Amount(status.GpuShare), Gang: limits.GetGang()})
	d.noteMPSUser(id, limits)
}

// watch adds the monitor to watchers, until ctx ends, and returns once the devices have had their
// first check, and the fence its proof. The context that it returns ends early if more GPUs are found. The worker should then
// start again with d.better.
func (d *devices) watch(ctx context.Context, watchers *sync.WaitGroup) context.Context {
	n := d.node
	ctx, cancel := context.WithCancel(ctx)
	watchers.Go(func() {
		defer cancel()
		d.monitor.Run(ctx)
	})
	// An ephemeral worker does not search, since it could not start again without ending its attempts.
	if n.cfg.Inventory.Partial() && !n.cfg.Ephemeral {
		watchers.Go(func() {
			d.better = searchAgain(ctx, n.cfg.Inventory)
			cancel()
		})
	}
	n.mu.Lock()
	d.ctx = ctx
	n.mu.Unlock()
	d.proveFence(ctx)
	d.monitor.Recheck(ctx)
	return ctx
}

// searchAgain looks for the GPUs that a driver failed to show, until it finds more or ctx ends.
func searchAgain(ctx context.Context, inventory *device.Inventory) *device.Inventory {
	backoff := pace.Backoff{First: 2 * time.Second, Max: 30 * time.Second}
	for backoff.Wait(ctx) {
		if better := inventory.Again(ctx); better != nil && ctx.Err() == nil {
			return better
		}
	}
	return nil
}

func (d *devices) resolve(listed []*wire.Device) (offered []resource.Device) {
	for _, l := range listed {
		if found, ok := d.monitor.Resolve(resource.Device{Name: resource.Name(l.Name), Address: l.Address, UUID: l.Uuid}); ok {
			offered = append(offered, found)
		}
	}
	return offered
}

func (d *devices) join(join *wire.Join) {
	capacity := d.node.claims.Capacity
	join.Fence = fenceStatus(d.proved)
	for _, offered := range capacity.Devices {
		join.Devices = append(join.Devices, &wire.Device{
			Name: string(offered.Name), Address: offered.Address, Model: offered.Model, MemoryMib: int64(offered.Memory), Uuid: offered.UUID,
		})
	}
	for _, link := range capacity.Links {
		join.Links = append(join.Links, &wire.Link{A: link.A, B: link.B, Quality: int32(link.Quality)})
	}
	d.refresh()
}

// report returns the devices' conditions for a message to the server, and counts them as told.
func (d *devices) report() *wire.Conditions {
	d.told = true
	message := new(wire.Conditions)
	for _, c := range d.conditions {
		message.Devices = append(message.Devices, &wire.Condition{
			Name: string(c.Device.Name), Address: c.Device.Address, Fault: c.Fault, Foreign: int64(c.Foreign), Holder: c.Holder,
			Drain: c.Drain, Exclusive: d.takesOneAttempt(c),
		})
	}
	return message
}

// takesOneAttempt reports whether a device can serve only one attempt at a time. A card in exclusive
// mode can serve several through MPS, whose server is then its one process.
func (d *devices) takesOneAttempt(c device.Condition) bool {
	return c.Exclusive && (!d.node.mps.Answers || c.Device.IsSlice())
}

// route gathers the facts that decide whether a launch goes through MPS.
func (d *devices) route(launch *wire.Launch) gpushare.Route {
	n := d.node
	route := gpushare.Route{MPS: n.mps, User: n.self.Name}
	if !route.Answers {
		return route
	}
	if n.self.UID == 0 {
		route.User = launch.User
	}
	route.Clients = slices.Collect(maps.Values(d.mpsUsers))
	for _, given := range d.resolve(launch.Devices) {
		route.Exclusive = route.Exclusive || conditionOf(given, d.conditions).Exclusive
		route.Unlimited = route.Unlimited || n.cfg.Inventory.PreVolta(given)
	}
	return route
}

func (d *devices) noteMPSUser(id job.AttemptID, limits *wire.Limits) {
	if user := limits.GetMpsUser(); user != "" {
		d.mpsUsers[id] = user
	}
}

// refresh reads the monitor's conditions. If they have changed, they go to the server ahead of any
// result.
func (d *devices) refresh() {
	n, conditions := d.node, d.monitor.Conditions()
	if slices.Equal(conditions, d.conditions) {
		return
	}
	for _, offered := range n.claims.Capacity.Devices {
		log := n.log.With("device", string(offered.Name)+" "+offered.Address)
		before, now := conditionOf(offered, d.conditions), conditionOf(offered, conditions)
		switch was, fault := cmp.Or(before.Fault, before.Drain), cmp.Or(now.Fault, now.Drain); {
		case was == "" && fault != "":
			log.Warn("a device is withdrawn", "reason", fault)
		case was != "" && fault == "":
			log.Info("a device is well again")
		}
	}
	d.conditions = conditions
	n.conditionsChanged()
}

func conditionOf(offered resource.Device, conditions []device.Condition) device.Condition {
	if i := slices.IndexFunc(conditions, func(c device.Condition) bool { return c.Device == offered }); i >= 0 {
		return conditions[i]
	}
	return device.Condition{}
}

// claim returns the claim files of an order's devices. If it cannot claim them, it returns the
// attempt's result instead.
func (d *devices) claim(order *wire.Order) ([]*os.File, *wire.Result) {
	launch := order.Launch
	if len(launch.Devices) == 0 {
		return nil, nil
	}
	id, limits := job.AttemptID(order.Attempt), launch.GetLimits()
	files, err := d.monitor.Begin(id, device.Grant{Devices: d.resolve(launch.Devices), Share: resource.Amount(limits.GetGpuShare()), Gang: limits.GetGang()})
	switch {
	case errors.Is(err, device.ErrTaken):
		d.refresh()
		return nil, &wire.Result{Attempt: order.Attempt, Ending: wire.Ending_ENDING_DECLINED, Note: err.Error()}
	case err != nil:
		return nil, failedLaunch(id, supervise.BlameNode(err))
	}
	d.noteMPSUser(id, limits)
	return files, nil
}

// observe frees the devices of attempts that have ended.
//
// It takes the results of failed attempts out of the status, and passes them on later, once a check has
// shown whether a device was to blame. It does the same for gang members that were stopped, because a
// member that hangs on a faulty card makes its peers fail first.
func (d *devices) observe(status *wire.Status) {
	if d.monitor == nil {
		if len(status.Devices) > 0 {
			d.adopted[job.AttemptID(status.Running)] = status
		}
		for _, ended := range status.Ended {
			delete(d.adopted, job.AttemptID(ended.GetResult().GetAttempt()))
		}
		return
	}
	if len(status.Devices) > 0 {
		d.adopt(status) // its supervisor has answered late
	}
	status.Ended = slices.DeleteFunc(status.Ended, func(ended *wire.Ended) bool {
		result := ended.GetResult()
		id := job.AttemptID(result.GetAttempt())
		delete(d.mpsUsers, id)
		attempt := d.monitor.End(id)
		failed := result.GetEnding() == wire.Ending_ENDING_EXITED && result.GetExitCode() != 0
		stoppedWithGang := result.GetEnding() == wire.Ending_ENDING_STOPPED && attempt.Gang != ""
		doubtful := attempt.Checked && d.ctx != nil && (failed || stoppedWithGang)
		if doubtful {
			go d.passAfterCheck(d.ctx, ended, attempt)
		}
		return doubtful
	})
}

func (d *devices) passAfterCheck(ctx context.Context, ended *wire.Ended, attempt device.Ended) {
	if finding := d.monitor.Examine(ctx, attempt); finding.Note != "" {
		result := ended.Result
		result.Note, result.DeviceFault = strings.TrimPrefix(result.Note+"; "+finding.Note, "; "), finding.DeviceFault
	}
	d.node.mu.Lock()
	defer d.node.mu.Unlock()
	if ctx.Err() == nil { // otherwise its supervisor keeps the result for the next worker
		d.node.pass(&wire.Status{Ended: []*wire.Ended{ended}})
	}
}

// Owner implements device.Watcher.
func (d *devices) Owner(pid int) (job.AttemptID, bool) {
	id, local := supervise.Owner(pid)
	d.node.mu.Lock()
	defer d.node.mu.Unlock()
	return d.node.supervisors.attemptUnder(id), local
}

// Sampled implements device.Watcher.
func (d *devices) Sampled(cards []device.Card) {
	d.node.mu.Lock()
	defer d.node.mu.Unlock()
	d.node.measureGPUs(cards)
}

// Changed implements device.Watcher.
func (d *devices) Changed() {
	d.node.mu.Lock()
	defer d.node.mu.Unlock()
	d.refresh()
}

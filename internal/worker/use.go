package worker

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/cgroup"
	"github.com/allot/allot/internal/worker/device"
	"github.com/allot/allot/internal/worker/gpushare"
	"github.com/allot/allot/internal/worker/supervise"
)

const mpsPause = 10 * time.Second

// prepareCgroups comes before the worker has any child.
func prepareCgroups(log *slog.Logger) {
	parent, err := cgroup.Prepare()
	cpus, memory := job.Advisory, job.Watched
	if parent.WeighsCPUs() {
		cpus = job.Enforced
	}
	if parent.LimitsMemory() {
		memory = job.Enforced
	}
	log = log.With("cpus", cpus, "memory", memory)
	if err != nil {
		log = log.With("cgroup2", err)
	}
	log.Info("how tasks are held to their requests")
}

// followMPS keeps n.mps current until stop is called. The first answer is in when it returns.
func (n *node) followMPS(ctx context.Context) (stop func()) {
	if !slices.ContainsFunc(n.claims.Capacity.Devices, func(d resource.Device) bool { return d.UUID != "" }) {
		return func() {}
	}
	ctx, stop = context.WithCancel(ctx)
	probe := func() {
		mps := gpushare.ProbeMPS(ctx)
		n.mu.Lock()
		defer n.mu.Unlock()
		if mps.Answers != n.mps.Answers && ctx.Err() == nil {
			n.log.Info("the MPS daemon has come or gone", "answers", mps.Answers)
			n.devices.told = false // it decides how many attempts an exclusive card takes
			n.wake.Raise()
		}
		n.mps = mps
	}
	probe()
	go func() {
		for pace.Sleep(ctx, mpsPause) {
			probe()
		}
	}()
	return stop
}

// attemptUnder returns the attempt that a supervisor runs, or zero. The caller holds the lock.
func (p *pool) attemptUnder(id supervise.ID) job.AttemptID {
	for s := range p.live {
		if s.id == id {
			return s.running
		}
	}
	return 0
}

// measureGPUs tells each busy supervisor what its attempt uses of each card. The
// supervisor judges, since it knows the share even if this worker has only adopted it.
// The caller holds the lock.
func (n *node) measureGPUs(sample device.Sample) {
	strangers := map[int]bool{}
	for _, card := range sample.Cards {
		for _, p := range card.Processes {
			if p.Attempt == 0 {
				_, strangers[p.PID] = supervise.Owner(p.PID)
			}
		}
	}
	for s := range n.pool.live {
		if s.running == 0 {
			continue
		}
		look := &wire.GPULook{Attempt: int64(s.running)}
		for i := range sample.Cards {
			look.Readings = append(look.Readings, gpushare.Read(&sample.Cards[i], s.running, func(pid int) bool { return strangers[pid] }))
		}
		n.pool.send(s, &wire.Directive{Gpus: look})
	}
}

package worker

import (
	"context"
	"slices"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/device"
	"github.com/allot/allot/internal/worker/gpushare"
	"github.com/allot/allot/internal/worker/supervise"
)

const mpsPause = 10 * time.Second

// followMPS keeps n.mps current until stop is called. It returns after the first probe.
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

// measureGPUs tells each busy supervisor what its attempt uses of each card. The supervisor compares
// that with the share, which it knows even if this worker has only adopted it. The caller holds the
// lock.
func (n *node) measureGPUs(sample device.Sample) {
	foreign := map[int]bool{}
	for _, card := range sample.Cards {
		for _, p := range card.Processes {
			if p.Attempt == 0 {
				_, foreign[p.PID] = supervise.Owner(p.PID)
			}
		}
	}
	for s := range n.supervisors.live {
		if s.running == 0 {
			continue
		}
		readings := &wire.GPULook{Attempt: int64(s.running)}
		for i := range sample.Cards {
			readings.Readings = append(readings.Readings, gpushare.Read(&sample.Cards[i], s.running, func(pid int) bool { return foreign[pid] }))
		}
		n.supervisors.send(s, &wire.Directive{Gpus: readings})
	}
}

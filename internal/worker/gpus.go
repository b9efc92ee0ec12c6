package worker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/worker/device"
	"github.com/allot/allot/internal/worker/gpushare"
	"github.com/allot/allot/internal/worker/supervise"
)

// mpsPause is the time between probes of the MPS daemon.
const mpsPause = 10 * time.Second

// followMPS keeps n.mps current until ctx ends. It returns after the first probe.
func (n *node) followMPS(ctx context.Context, watchers *sync.WaitGroup) {
	if !slices.ContainsFunc(n.claims.Capacity.Devices, func(d resource.Device) bool { return d.UUID != "" }) {
		return
	}
	probe := func() {
		mps := gpushare.ProbeMPS(ctx)
		n.mu.Lock()
		defer n.mu.Unlock()
		if mps.Answers != n.mps.Answers && ctx.Err() == nil {
			n.log.Info("the MPS daemon has come or gone", "answers", mps.Answers)
			n.conditionsChanged() // it decides how many attempts an exclusive card takes
		}
		n.mps = mps
	}
	probe()
	watchers.Go(func() {
		for pace.Sleep(ctx, mpsPause) {
			probe()
		}
	})
}

// measureGPUs tells each busy supervisor what its attempt uses of each card. The supervisor compares
// that with the share, which it knows even if this worker has only adopted it. The caller holds the
// lock.
func (n *node) measureGPUs(cards []device.Card) {
	foreign := map[int]bool{}
	for _, card := range cards {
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
		for i := range cards {
			readings.Readings = append(readings.Readings, gpushare.Read(&cards[i], s.running, func(pid int) bool { return foreign[pid] }))
		}
		n.supervisors.send(s, &wire.Directive{Gpus: readings})
	}
}

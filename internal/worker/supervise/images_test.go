package supervise

import (
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/protocol/wire"
)

func TestAGPUIsNotIdleWhileItsTaskWaitsForAnImage(t *testing.T) {
	for _, starting := range []bool{true, false} {
		order := &wire.Order{Launch: &wire.Launch{Devices: []*wire.Device{{Name: "gpu", Address: "0"}}}}
		a := newAttempt(order, nil, tasklog.Folder{}, &images{starting: starting})
		a.limits.sampler.Stop()
		a.pid = 1 // a starter is a first process too
		for range 2 {
			a.began = a.began.Add(-time.Second)
			a.observeGPUs([]*wire.GPUReading{{Address: "0", Idle: true}})
		}
		expect.Equal(t, "it counts as idle", a.use().GetGpuIdleTime().AsDuration() > 0, !starting)
	}
}

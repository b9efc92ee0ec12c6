package job

import (
	"time"

	"github.com/allot/allot/internal/model/resource"
)

// Enforcement says how an attempt is held to one part of its request. It is empty
// for a part that the attempt did not ask for.
type Enforcement string

// The kinds of enforcement.
const (
	Enforced Enforcement = "enforced" // the kernel or the driver holds it
	Watched  Enforcement = "watched"  // allot measures it, and ends an attempt that is over
	Advisory Enforcement = "advisory"
)

// Use is what an attempt was measured to use. Zero stands for not measured.
type Use struct {
	CPUTime        time.Duration
	Age            time.Duration // of a running attempt, when CPUTime was measured
	PeakMemory     resource.MiB
	PeakGPUMemory  resource.MiB
	GPUMemoryLimit resource.MiB
	GPUPercent     *int

	GPUBusy, GPUIdle time.Duration // how long its GPUs were in use by it, and unused, as a mean over its cards
	GPUIdleFor       time.Duration // of a running attempt: how long none of them had been used

	CPUs, Memory, GPU Enforcement
	Fence             Fence
	Warning           string
}

// Fence says how an attempt is kept from opening the GPUs that it was not given. At most one field is set.
type Fence struct {
	Kind string `json:"kind,omitempty"` // such as "cgroup v2"
	Lack string `json:"lack,omitempty"` // why there is none
}

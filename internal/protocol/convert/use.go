package convert

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
)

var enforcements = []job.Enforcement{
	allotv1.Enforcement_ENFORCEMENT_ENFORCED: job.Enforced,
	allotv1.Enforcement_ENFORCEMENT_WATCHED:  job.Watched,
	allotv1.Enforcement_ENFORCEMENT_ADVISORY: job.Advisory,
}

// UseToAPI returns use as a message, or nil if nothing was measured.
func UseToAPI(use job.Use) *allotv1.Use {
	if use == (job.Use{}) {
		return nil
	}
	enforcement := enumOf[allotv1.Enforcement, job.Enforcement]
	message := &allotv1.Use{
		CpuTime: durationpb.New(use.CPUTime), PeakMemoryMib: int64(use.PeakMemory),
		PeakGpuMemoryMib: int64(use.PeakGPUMemory), GpuMemoryLimitMib: int64(use.GPUMemoryLimit),
		Cpus: enforcement(enforcements, use.CPUs), Memory: enforcement(enforcements, use.Memory), Gpu: enforcement(enforcements, use.GPU),
		Warning: use.Warning,
	}
	if use.Fence != (job.Fence{}) {
		message.Fence = &allotv1.Fence{Kind: use.Fence.Kind, Lack: use.Fence.Lack}
	}
	message.Age, message.GpuIdleFor = SpanToAPI(use.Age), SpanToAPI(use.GPUIdleFor)
	message.GpuBusyTime, message.GpuIdleTime = SpanToAPI(use.GPUBusy), SpanToAPI(use.GPUIdle)
	if use.GPUPercent != nil {
		message.GpuPercent = new(clamp(*use.GPUPercent))
	}
	return message
}

// SpanToAPI returns a time as a message, or nil unless it is above zero.
func SpanToAPI(span time.Duration) *durationpb.Duration {
	if span <= 0 {
		return nil
	}
	return durationpb.New(span)
}

// UseFromAPI is the inverse of UseToAPI. It brings numbers within their range.
func UseFromAPI(message *allotv1.Use) job.Use {
	if message == nil {
		return job.Use{}
	}
	size := func(n int64) resource.MiB { return min(max(resource.MiB(n), 0), resource.MaxNodeMemory) }
	use := job.Use{
		CPUTime: max(message.CpuTime.AsDuration(), 0), PeakMemory: size(message.PeakMemoryMib),
		PeakGPUMemory: size(message.PeakGpuMemoryMib), GPUMemoryLimit: size(message.GpuMemoryLimitMib),
		CPUs: wordOf(enforcements, message.Cpus), Memory: wordOf(enforcements, message.Memory), GPU: wordOf(enforcements, message.Gpu),
		Warning: message.Warning, Age: max(message.Age.AsDuration(), 0), Fence: FenceFromAPI(message.Fence),
		GPUBusy: max(message.GpuBusyTime.AsDuration(), 0), GPUIdle: max(message.GpuIdleTime.AsDuration(), 0),
		GPUIdleFor: max(message.GpuIdleFor.AsDuration(), 0),
	}
	if message.GpuPercent != nil {
		use.GPUPercent = new(min(max(int(*message.GpuPercent), 0), 100))
	}
	return use
}

// FenceFromAPI reads a message, which may be nil.
func FenceFromAPI(message *allotv1.Fence) job.Fence {
	return job.Fence{Kind: message.GetKind(), Lack: message.GetLack()}
}
